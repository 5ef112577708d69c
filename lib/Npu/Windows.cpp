// Brings convolutions and pools within the target's strides, kernels, padding
// and axes. Each step is exact, and leaves ops that are nearer to those limits.
//
// Vela would refuse some of these, and run a large stride as one op for each
// output pixel.

#include "Emit/Contraction.h"
#include "Graph/Constants.h"
#include "Npu/WindowOp.h"

namespace mlir::tosa_rescale::qdq {
namespace {
using namespace tosa;

constexpr int64_t kSwapSides[] = {0, 2, 1, 3};

WindowGeometry plainWindow(int64_t height, int64_t width) {
  return {{height, width}, {1, 1}, {1, 1}, {0, 0, 0, 0}};
}

class WindowForms : WindowOp {
public:
  using WindowOp::WindowOp;

  void rewrite() {
    for (auto step :
         {&WindowForms::dropIdleSteps, &WindowForms::takeInPad,
          &WindowForms::foldChannels, &WindowForms::gatherDisjointWindows,
          &WindowForms::foldStrideIntoChannels, &WindowForms::swapSides,
          &WindowForms::subsample, &WindowForms::splitKernel,
          &WindowForms::writeOutPadding, &WindowForms::splitLongSide})
      if ((this->*step)())
        return;
  }

private:
  const Target &target = builder.target;
  const KernelLimit &limit = isPool() ? target.poolKernel : target.convKernel;

  bool hasLargeStride(int side) const {
    return geometry.stride[side] > target.maxStride;
  }
  bool hasConstantWeights() const {
    return !isPool() && StoredElements::of(weights().value);
  }
  bool fitsLevel(int side) const {
    return geometry.kernel[side] * geometry.dilation[side] <= kLevelMaxKernel;
  }
  bool kernelFits() const {
    return limit.admits(geometry.kernel) && fitsLevel(0) && fitsLevel(1);
  }

  /// A stride with one output, or a dilation with one tap, has no effect.
  bool dropIdleSteps() {
    WindowGeometry plain = geometry;
    for (int side : {0, 1}) {
      if (resultShape()[side + 1] == 1 &&
          plain.stride[side] > std::min(target.maxStride, kLevelMaxKernel))
        plain.stride[side] = 1;
      if (plain.kernel[side] == 1)
        plain.dilation[side] = 1;
    }
    if (plain.stride == geometry.stride && plain.dilation == geometry.dilation)
      return false;
    replace(on(input(), plain));
    return true;
  }

  /// The NPU pads for free.
  bool takeInPad() {
    auto pad = input().value.getDefiningOp<PadOp>();
    if (!pad || isPool() || !target.isCompiledByVela || !hasConstantWeights() ||
        scalarOf(pad.getPadConst()) != fill())
      return false;
    Shape amounts = *constantShape(pad.getPadding());
    WindowGeometry wider = geometry;
    for (int i : llvm::seq(4))
      wider.pad[i] += std::exchange(amounts[i + 2], 0);
    if (*llvm::max_element(amounts) > 0 ||
        !canPad(wider, shapeOf(pad.getInput1())) || hasLargeStride(0) ||
        hasLargeStride(1))
      return false;
    replace(on(Codes::unknown(pad.getInput1()), wider));
    return true;
  }

  /// Vela goes wrong where a window, or a phase of a large dilation, holds only
  /// padding.
  bool canPad(const WindowGeometry &window, ArrayRef<int64_t> in) const {
    return llvm::all_of(llvm::seq(4), [&](int i) {
      int64_t pad = window.pad[i], dilation = window.dilation[i / 2];
      bool hasEmptyPhase =
          dilation > kMaxDilation &&
          (in[1 + i / 2] < 2 * dilation || window.stride[i / 2] > 1);
      return pad <= std::min(target.maxPadding, kLevelMaxKernel) &&
             (pad == 0 || !target.isCompiledByVela ||
              (pad < window.reach(i / 2) && !hasEmptyPhase));
    });
  }

  bool writeOutPadding() {
    if (canPad(geometry, input().shape()) || isa<AvgPool2dOp>(op))
      return false;
    WindowGeometry plain = geometry;
    plain.pad = {0, 0, 0, 0};
    replace(on(padded(geometry.pad), plain));
    return true;
  }

  /// Too many input channels become the taps of a kernel.
  bool foldChannels() {
    int64_t channels = input().shape()[3];
    if (!isa<Conv2DOp>(op) || channels <= target.maxAxis ||
        !hasConstantWeights() || countOf(geometry.kernel) > 1 ||
        countOf(geometry.stride) > 1 || geometry.pads())
      return false;
    int64_t taps = llvm::divideCeil(channels, target.maxAxis);
    int64_t depth = llvm::divideCeil(channels, taps);
    int64_t pixels = countOf(resultShape().drop_back());
    Codes x = builder.padTo(input(), 3, taps * depth, fill());
    Codes w = reshapeWeights(spreadWeights(weights(), 3, 0, 1, taps * depth),
                             {resultShape()[3], 1, taps, depth});
    replace(on(builder.reshape(x, {1, pixels, taps, depth}),
               plainWindow(1, taps), w.value),
            [&](ArrayRef<Codes> y) {
              return builder.reshape(y[0], resultShape());
            });
    return true;
  }

  /// Windows that tile the image are laid side by side, each in one row, or as
  /// a square image if a row would be too long.
  bool gatherDisjointWindows() {
    ArrayRef<int64_t> in = input().shape(), out = resultShape();
    int64_t height = geometry.kernel[0], width = geometry.kernel[1];
    int64_t taps = height * width, rows = out[0] * out[1], columns = out[2];
    Shape window = taps <= kLevelMaxKernel ? Shape{1, taps} : imageOfRows(taps);
    if (isa<Conv2DOp>(op) || geometry.pads() ||
        countOf(geometry.dilation) > 1 ||
        (kernelFits() && !hasLargeStride(0) && !hasLargeStride(1)) ||
        in[1] != out[1] * height || in[2] != out[2] * width ||
        !limit.admits(window) || window[1] > kLevelMaxKernel)
      return false;
    // Windows of one row are in order as they are.
    if (height == 1)
      rows *= std::exchange(columns, 1);
    Codes x =
        builder.reshape(input(), {1, rows * height, columns, width * in[3]});
    x = builder.transpose(x, kSwapSides);
    int64_t count = rows * columns;
    x = builder.reshape(x, window[0] == 1
                               ? Shape{1, count, taps, in[3]}
                               : Shape{count, window[0], window[1], in[3]});
    Value w;
    if (!isPool())
      w = reshapeWeights(weights(),
                         {window[0], window[1], in[3], out[3] / in[3]})
              .value;
    replace(
        on(x, plainWindow(window[0], window[1]), w), [&](ArrayRef<Codes> y) {
          Codes swapped = builder.reshape(y[0], {1, columns, rows, out[3]});
          return builder.reshape(builder.transpose(swapped, kSwapSides), out);
        });
    return true;
  }

  /// Space to depth along the width, which is only a reshape: each run of
  /// `stride` pixels becomes one, and the stride becomes 1.
  bool foldStrideIntoChannels() {
    Shape shape(input().shape());
    int64_t stride = geometry.stride[1];
    if (!hasLargeStride(1) || !foldsStride(1))
      return false;
    auto tapsAfter = [&](int64_t zeros) -> int64_t {
      return llvm::divideCeil(zeros + geometry.reach(1), stride);
    };
    // Zero weights in front align the padding with the runs, if that costs no
    // further tap. Otherwise the odd part of the padding is written out.
    int64_t odd = geometry.pad[2] % stride, zeros = odd ? stride - odd : 0;
    if (tapsAfter(zeros) == tapsAfter(0))
      odd = 0;
    else
      zeros = 0;
    int64_t taps = tapsAfter(zeros);
    int64_t runs = llvm::divideCeil(odd + shape[2], stride);
    Codes x = padded({0, 0, odd, runs * stride - odd - shape[2]});
    x = builder.reshape(x, {shape[0], shape[1], runs, stride * shape[3]});

    WindowGeometry folded = geometry;
    folded.kernel[1] = taps;
    folded.stride[1] = folded.dilation[1] = 1;
    folded.pad[2] = (geometry.pad[2] + zeros) / stride;
    folded.pad[3] = resultShape()[2] - 1 + taps - runs - folded.pad[2];
    // The pixels that a short kernel skips are left out.
    int64_t used = taps == 1 ? zeros + geometry.reach(1) : stride;
    x = sliceAlong(builder, x.value, 3, 0, used * shape[3]);
    Codes w = reshapeWeights(
        spreadWeights(weights(), 2, zeros, geometry.dilation[1], taps * used),
        {resultShape()[3], folded.kernel[0], taps, used * shape[3]});
    replace(on(x, folded, w.value));
    return true;
  }

  bool foldsStride(int side) const {
    return isa<Conv2DOp>(op) && hasConstantWeights() &&
           geometry.stride[side] * input().shape()[3] <= target.maxAxis;
  }

  /// The width has the looser limits.
  bool swapSides() {
    auto swapped = [](ArrayRef<int64_t> x) { return Shape{x[1], x[0]}; };
    WindowGeometry other{
        swapped(geometry.kernel),
        swapped(geometry.stride),
        swapped(geometry.dilation),
        {geometry.pad[2], geometry.pad[3], geometry.pad[0], geometry.pad[1]}};
    bool forStride = hasLargeStride(0) && foldsStride(0) && !hasLargeStride(1);
    if (!forStride &&
        (limit.admits(geometry.kernel) || !limit.admits(other.kernel) ||
         hasLargeStride(0) || hasLargeStride(1)))
      return false;
    Value w;
    if (!isPool())
      w = transposeWeights(weights(),
                           kernelAxis() ? Shape{0, 2, 1, 3} : Shape{1, 0, 2, 3})
              .value;
    replace(
        on(builder.transpose(input(), kSwapSides), other, w),
        [&](ArrayRef<Codes> y) { return builder.transpose(y[0], kSwapSides); });
    return true;
  }

  /// Runs at the largest stride that divides the wanted one, and drops results.
  bool subsample() {
    int side = hasLargeStride(1);
    if (!hasLargeStride(side))
      return false;
    WindowGeometry dense = geometry;
    int64_t &stride = dense.stride[side];
    for (stride = target.maxStride; geometry.stride[side] % stride;)
      --stride;
    int64_t step = geometry.stride[side] / stride, axis = side + 1;
    ArrayRef<int64_t> out = resultShape();
    replace(on(input(), dense), [&](ArrayRef<Codes> y) {
      // The filling is dropped. A constant would widen the checker's range.
      Codes all = y[0];
      if (int64_t missing = out[axis] * step - all.shape()[axis]; missing > 0)
        all = builder.concat(
            {all, sliceAlong(builder, all.value, axis, 0, missing)}, axis);
      int64_t inner = countOf(out.drop_front(axis + 1));
      all = builder.reshape(
          all, {countOf(out.take_front(axis)), out[axis], step * inner});
      return builder.reshape(sliceAlong(builder, all.value, 2, 0, inner), out);
    });
    return true;
  }

  /// The two halves of a kernel, added. TOSA cannot add int48 sums.
  bool splitKernel() {
    if (kernelFits() || !hasConstantWeights() || bitsOf(op->getResult(0)) != 32)
      return false;
    int side = fitsLevel(0) && geometry.kernel[0] <= limit.height &&
               (!fitsLevel(1) || geometry.kernel[1] >= geometry.kernel[0]);
    int64_t axis = side + 1, taps = geometry.kernel[side];
    Shape pad(4, 0);
    WindowGeometry half = geometry;
    for (int i : {2 * side, 2 * side + 1})
      pad[i] = std::exchange(half.pad[i], 0);
    Value x = padded(pad).value;
    auto part = [&](int64_t first, int64_t count) {
      half.kernel[side] = count;
      int64_t size =
          (resultShape()[axis] - 1) * half.stride[side] + half.reach(side);
      Codes w = spreadWeights(weights(), kernelAxis() + side, -first, 1, count);
      return Codes::unknown(
          on(sliceAlong(builder, x, axis, first * half.dilation[side], size),
             half, w.value));
    };
    Codes first = part(0, taps / 2);
    Value noBias = builder.constant(0, {resultShape()[3]}, 32).value;
    Codes second = part(taps / 2, taps - taps / 2);
    second.value.getDefiningOp()->setOperand(2, noBias);
    replace(builder.add(first, second).value);
    return true;
  }

  /// Two halves of the output, each from the part of the input that it needs.
  bool splitLongSide() {
    ArrayRef<int64_t> in = input().shape(), out = resultShape();
    int side = std::max(in[2], out[2]) > target.maxAxis;
    int64_t axis = side + 1;
    if (std::max(in[axis], out[axis]) <= target.maxAxis || out[axis] == 1)
      return false;
    auto part = [&](int64_t first, int64_t count) {
      WindowGeometry own = geometry;
      int64_t start = first * own.stride[side] - own.pad[2 * side];
      int64_t end = start + (count - 1) * own.stride[side] + own.reach(side);
      own.pad[2 * side] = std::max<int64_t>(-start, 0);
      own.pad[2 * side + 1] = std::max<int64_t>(end - in[axis], 0);
      start += own.pad[2 * side];
      end -= own.pad[2 * side + 1];
      return on(sliceAlong(builder, input().value, axis, start, end - start),
                own);
    };
    int64_t half = out[axis] / 2;
    Value first = part(0, half);
    replace({first, part(half, out[axis] - half)},
            [&](ArrayRef<Codes> y) { return builder.concat(y, axis); });
    return true;
  }
};

} // namespace

void legalizeWindow(Builder &builder, Operation *op) {
  std::optional<WindowGeometry> geometry = WindowGeometry::of(op);
  if (geometry && !isFloat(op->getResult(0)))
    WindowForms(builder, op, *geometry).rewrite();
}

} // namespace mlir::tosa_rescale::qdq
