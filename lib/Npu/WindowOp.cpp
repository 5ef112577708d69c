#include "Npu/WindowOp.h"

#include "Graph/Constants.h"

namespace mlir::tosa_rescale::qdq {

using namespace tosa;

std::optional<WindowGeometry> WindowGeometry::of(Operation *op) {
  using Result = std::optional<WindowGeometry>;
  return TypeSwitch<Operation *, Result>(op)
      .Case<Conv2DOp, DepthwiseConv2DOp>([&](auto conv) {
        return WindowGeometry{
            Shape(shapeOf(conv.getWeight()).slice(isa<Conv2DOp>(op), 2)),
            Shape(conv.getStride()), Shape(conv.getDilation()),
            Shape(conv.getPad())};
      })
      .Case<AvgPool2dOp, MaxPool2dOp>([](auto pool) {
        return WindowGeometry{Shape(pool.getKernel()), Shape(pool.getStride()),
                              Shape{1, 1}, Shape(pool.getPad())};
      })
      .Default(std::nullopt);
}

double WindowOp::fill() const {
  if (isa<MaxPool2dOp>(op))
    return input().range.lo;
  return *scalarOf(op->getOperand(isPool() ? 1 : 3));
}

double WindowOp::weightFill() const { return *scalarOf(op->getOperand(4)); }

Codes WindowOp::padded(ArrayRef<int64_t> pad) const {
  Codes x = input();
  if (*llvm::max_element(pad) == 0)
    return x;
  Shape shape(x.shape());
  shape[1] += pad[0] + pad[1];
  shape[2] += pad[2] + pad[3];
  x.value = builder.create<PadOp>(
      builder.type(shape, x.bits()), x.value,
      builder.shape({0, 0, pad[0], pad[1], pad[2], pad[3], 0, 0}),
      builder.scalar(fill(), x.bits()));
  return x;
}

Codes WindowOp::transposeWeights(Codes weights,
                                 ArrayRef<int64_t> permutation) const {
  std::optional<StoredElements> stored = StoredElements::of(weights.value);
  if (!stored)
    return builder.transpose(weights, permutation);
  stored->view = stored->view.transposed(permutation);
  return {builder.rawConstant(stored->packed(), stored->view.shape, 8)};
}

Codes WindowOp::reshapeWeights(Codes weights, ArrayRef<int64_t> shape) const {
  if (std::optional<StoredElements> stored = StoredElements::of(weights.value))
    return {builder.rawConstant(stored->packed(), shape, 8)};
  return builder.reshape(weights, shape);
}

Codes WindowOp::spreadWeights(Codes weights, int64_t axis, int64_t start,
                              int64_t spacing, int64_t size) const {
  std::vector<char> from = StoredElements::of(weights.value)->packed();
  Shape shape(weights.shape());
  int64_t outer = countOf(ArrayRef(shape).take_front(axis));
  int64_t inner = countOf(ArrayRef(shape).drop_front(axis + 1));
  int64_t length = std::exchange(shape[axis], size);
  std::vector<char> to(countOf(shape), char(int8_t(weightFill())));
  for (int64_t row = 0; row < outer; ++row)
    for (int64_t i = 0; i < length; ++i)
      if (int64_t at = start + i * spacing; at >= 0 && at < size)
        std::copy_n(&from[(row * length + i) * inner], inner,
                    &to[(row * size + at) * inner]);
  return {builder.rawConstant(to, shape, 8)};
}

Value WindowOp::on(Codes input, const WindowGeometry &wanted,
                   Value weights) const {
  Shape shape(input.shape());
  for (int i : {0, 1}) {
    int64_t size = shape[i + 1] + wanted.pad[2 * i] + wanted.pad[2 * i + 1];
    shape[i + 1] = (size - wanted.reach(i)) / wanted.stride[i] + 1;
  }
  shape[3] = resultShape()[3];
  SmallVector<Value> operands(op->getOperands());
  operands[0] = input.value;
  if (weights)
    operands[1] = weights;
  Value result =
      builder.recreate(op, operands, typeOf(op->getResult(0)).clone(shape));
  auto set = [&](StringRef name, ArrayRef<int64_t> values) {
    result.getDefiningOp()->setAttr(name,
                                    builder.ops.getDenseI64ArrayAttr(values));
  };
  set("pad", wanted.pad);
  set("stride", wanted.stride);
  if (isPool())
    set("kernel", wanted.kernel);
  else
    set("dilation", wanted.dilation);
  return result;
}

void replaceByParts(Builder &builder, Operation *op, ArrayRef<Value> parts,
                    JoinParts join) {
  auto results = llvm::map_to_vector(parts, Codes::unknown);
  Value last = op->getResult(0);
  while (last.hasOneUse() && worksByPixel(*last.user_begin(), last)) {
    Operation *next = *last.user_begin();
    // The constant of a binary op broadcasts only at its own rank.
    if (!isa<RescaleOp, ClampOp, TableOp>(next) &&
        shapeOf(last).size() != shapeOf(parts[0]).size())
      break;
    last = next->getResult(0);
    buildBefore(builder, next);
    SmallVector<Value> operands(next->getOperands());
    for (Codes &result : results) {
      operands[0] = result.value;
      result = Codes::unknown(
          builder.recreate(next, operands, typeOf(last).clone(result.shape())));
    }
  }
  last.replaceAllUsesWith(join(results).value);
}

} // namespace mlir::tosa_rescale::qdq
