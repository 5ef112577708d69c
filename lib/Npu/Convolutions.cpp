// Transposed and 3-D convolutions, as plain ones.

#include "Graph/Constants.h"
#include "Npu/WindowOp.h"

namespace mlir::tosa_rescale::qdq {
namespace {
using namespace tosa;

constexpr int64_t kZeroTap = -1;

/// The plain convolution, along one side, that gives every `stride`-th result
/// of a transposed one.
struct Phase {
  /// Where each tap lies in the transposed kernel.
  Shape taps;
  int64_t padBefore, padAfter;

  /// The result at q * stride + phase sums the inputs q + lead - j, each with
  /// the tap first + j * stride.
  Phase(int64_t phase, int64_t stride, int64_t kernel, int64_t outPad,
        int64_t inputs, int64_t results) {
    int64_t first = llvm::mod(phase - outPad, stride);
    int64_t lead = (phase - outPad - first) / stride;
    for (int64_t tap = first; tap < kernel; tap += stride)
      taps.insert(taps.begin(), tap);
    if (taps.empty())
      taps.push_back(kZeroTap);
    padBefore = taps.size() - 1 - lead;
    padAfter = results + lead - inputs;
    // Zero weights stand for a negative padding.
    for (; padBefore < 0; ++padBefore)
      taps.insert(taps.begin(), kZeroTap);
    for (; padAfter < 0; ++padAfter)
      taps.push_back(kZeroTap);
  }
};

/// A plain convolution with the bias, zero points and sum type of `op`.
Value convolve(Builder &builder, Operation *op, Value input, Value weights,
               ArrayRef<int64_t> shape, ArrayRef<int64_t> pad,
               ArrayRef<int64_t> stride = {1, 1},
               ArrayRef<int64_t> dilation = {1, 1}) {
  RankedTensorType type = typeOf(op->getResult(0)).clone(shape);
  return builder.create<Conv2DOp>(type, input, weights, op->getOperand(2),
                                  op->getOperand(3), op->getOperand(4), pad,
                                  stride, dilation, type.getElementType());
}

/// Vela does the same on Ethos-U85, with no copies, but goes wrong where a
/// result gets no product.
bool isNative(TransposeConv2DOp op, const Target &target) {
  ArrayRef<int64_t> kernel = shapeOf(op.getWeight()).slice(1, 2);
  return !target.isCompiledByVela ||
         (target.hasGeneralTransposeConv && shapeOf(op)[0] == 1 &&
          *llvm::max_element(op.getOutPad()) <= 0 &&
          llvm::all_of(llvm::seq(2), [&](int side) {
            return op.getStride()[side] <= kernel[side] &&
                   shapeOf(op.getInput())[side + 1] >= kernel[side];
          }));
}

/// One convolution for each phase of the strides. Joining the phases of a side
/// along the next axis interleaves them.
void rewrite(Builder &builder, TransposeConv2DOp op) {
  std::optional<StoredElements> stored = StoredElements::of(op.getWeight());
  if (isNative(op, builder.target) || !stored)
    return;
  std::vector<char> weights = stored->packed();
  ArrayRef<int64_t> in = shapeOf(op.getInput()), out = shapeOf(op);
  ArrayRef<int64_t> kernel = shapeOf(op.getWeight()), stride = op.getStride();
  Shape shape(out);
  SmallVector<Phase> phases[2];
  for (int side : {0, 1}) {
    shape[side + 1] = llvm::divideCeil(out[side + 1], stride[side]);
    for (int64_t phase : llvm::seq(std::min(stride[side], out[side + 1])))
      phases[side].emplace_back(phase, stride[side], kernel[side + 1],
                                op.getOutPad()[2 * side], in[side + 1],
                                shape[side + 1]);
  }
  char zero = int8_t(*scalarOf(op.getWeightZp()));
  SmallVector<Value> parts;
  for (const Phase &rows : phases[0])
    for (const Phase &columns : phases[1]) {
      Shape own{out[3], int64_t(rows.taps.size()), int64_t(columns.taps.size()),
                in[3]};
      std::vector<char> bytes(countOf(own), zero);
      char *next = bytes.data();
      for (int64_t channel : llvm::seq(out[3]))
        for (int64_t y : rows.taps)
          for (int64_t x : columns.taps) {
            if (y != kZeroTap && x != kZeroTap)
              std::copy_n(
                  &weights[((channel * kernel[1] + y) * kernel[2] + x) * in[3]],
                  in[3], next);
            next += in[3];
          }
      parts.push_back(convolve(builder, op, op.getInput(),
                               builder.rawConstant(bytes, own, 8), shape,
                               {rows.padBefore, rows.padAfter,
                                columns.padBefore, columns.padAfter}));
    }
  replaceByParts(builder, op, parts, [&](ArrayRef<Codes> results) {
    SmallVector<Codes> rows;
    for (int64_t across = phases[1].size(); !results.empty();
         results = results.drop_front(across))
      rows.push_back(builder.concat(results.take_front(across), 3));
    shape[1] *= phases[0].size();
    shape[2] *= phases[1].size();
    Codes all = builder.reshape(builder.concat(rows, 2), shape);
    return builder.slice(all, Shape(4, 0), out);
  });
}

/// Vela's own steps take only a kernel that is plain in height and width.
bool isNative(Conv3DOp op, const Target &target) {
  return !target.isCompiledByVela ||
         (target.hasConv3d &&
          *llvm::max_element(op.getStride()) <= target.maxStride &&
          *llvm::max_element(op.getDilation()) == 1 &&
          llvm::all_of(llvm::seq(6), [&](int i) {
            return op.getPad()[i] < shapeOf(op.getWeight())[1 + i / 2];
          }));
}

/// The planes under each tap of the depth become channels, and the planes of
/// the result a batch.
void rewrite(Builder &builder, Conv3DOp op) {
  std::optional<StoredElements> stored = StoredElements::of(op.getWeight());
  if (isNative(op, builder.target) || !stored)
    return;
  ArrayRef<int64_t> in = shapeOf(op.getInput()), out = shapeOf(op);
  ArrayRef<int64_t> kernel = shapeOf(op.getWeight());
  int64_t stride = op.getStride()[0], dilation = op.getDilation()[0];
  int64_t plane = countOf(in.drop_front(2)), before = op.getPad()[0];
  int64_t depth = (kernel[1] - 1) * dilation + out[1] * stride;
  Codes x =
      builder.reshape(Codes::unknown(op.getInput()), {in[0], in[1], plane});
  if (depth > in[1])
    x.value = builder.create<PadOp>(
        builder.type({in[0], depth, plane}, x.bits()), x.value,
        builder.shape({0, 0, before, depth - before - in[1], 0, 0}),
        op.getInputZp());
  SmallVector<Codes> taps;
  for (int64_t tap : llvm::seq(kernel[1])) {
    Codes planes = builder.reshape(
        sliceAlong(builder, x.value, 1, tap * dilation, out[1] * stride),
        {in[0], out[1], stride * plane});
    taps.push_back(
        builder.reshape(sliceAlong(builder, planes.value, 2, 0, plane),
                        {1, in[0] * out[1] * in[2], in[3], in[4]}));
  }
  x = builder.reshape(builder.concat(taps, 3),
                      {in[0] * out[1], in[2], in[3], kernel[1] * in[4]});
  stored->view = stored->view.transposed({0, 2, 3, 1, 4});
  Value weights = builder.rawConstant(
      stored->packed(), {kernel[0], kernel[2], kernel[3], kernel[1] * in[4]},
      8);
  Value sums = convolve(builder, op, x.value, weights,
                        {in[0] * out[1], out[2], out[3], out[4]},
                        op.getPad().drop_front(2), op.getStride().drop_front(),
                        op.getDilation().drop_front());
  replaceByParts(builder, op, sums, [&](ArrayRef<Codes> results) {
    return builder.reshape(results[0], out);
  });
}

} // namespace

void legalizeConvolution(Builder &builder, Operation *op) {
  TypeSwitch<Operation *>(op).Case<TransposeConv2DOp, Conv3DOp>(
      [&](auto each) { rewrite(builder, each); });
}

} // namespace mlir::tosa_rescale::qdq
