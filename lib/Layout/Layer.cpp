#include "Layout/Layer.h"

namespace mlir::tosa_rescale::qdq {

using namespace tosa;

Channels channelRange(int64_t first, int64_t count, int64_t step) {
  return llvm::map_to_vector(llvm::seq(count),
                             [&](int64_t i) { return first + i * step; });
}

bool worksInAnyLayout(Operation *op) {
  auto rescale = dyn_cast<RescaleOp>(op);
  return (isa<TableOp, ClampOp>(op) || (rescale && !rescale.getPerChannel())) &&
         bitsOf(op->getResult(0)) == bitsOf(op->getOperand(0));
}

static DenseIntElementsAttr denseValues(Value value) {
  return dyn_cast_if_present<DenseIntElementsAttr>(constantOf(value));
}

Layer Layer::startingAt(Operation *conv) {
  Layer layer{conv};
  for (Value last = conv->getResult(0);
       last.hasOneUse() && worksByPixel(*last.user_begin(), last);
       last = layer.result())
    layer.tail.push_back(*last.user_begin());
  // A rescale to int32 belongs to its reader, unless it leaves int48.
  size_t least = bitsOf(conv->getResult(0)) == 48;
  while (layer.tail.size() > least && !isNarrow(layer.result()))
    layer.tail.pop_back();
  return layer;
}

bool hasConstantParameters(Operation *conv) {
  return llvm::all_of(conv->getOperands().drop_front(2), denseValues) &&
         StoredElements::of(conv->getOperand(1)) &&
         elementOf(conv->getOperand(1)).isInteger(8);
}

std::optional<Layer> Layer::endingAt(Value value) {
  Operation *op = value.getDefiningOp();
  while (op && op->getNumOperands() && worksByPixel(op, op->getOperand(0)))
    op = op->getOperand(0).getDefiningOp();
  if (!isa_and_present<Conv2DOp>(op) || !hasConstantParameters(op))
    return std::nullopt;
  Layer layer = startingAt(op);
  return layer.result() == value ? std::optional(layer) : std::nullopt;
}

bool Layer::isPointwise() const {
  auto op = cast<Conv2DOp>(conv);
  return countOf(shapeOf(weights()).slice(1, 2)) == 1 &&
         countOf(op.getStride()) == 1 && *llvm::max_element(op.getPad()) == 0;
}

Value Layer::take(Builder &builder, Value constant,
                  ArrayRef<int64_t> channels) {
  Shape shape(shapeOf(constant));
  if (std::exchange(shape.back(), channels.size()) == 1)
    return constant;
  auto all = denseValues(constant).value_begin<APInt>();
  RankedTensorType type = typeOf(constant).clone(shape);
  return builder.create<ConstOp>(
      type, DenseElementsAttr::get(
                type, llvm::map_to_vector(
                          channels, [&](int64_t i) { return *(all + i); })));
}

Codes Layer::applyTail(Builder &builder, Value sum,
                       ArrayRef<int64_t> channels) const {
  for (Operation *op : tail) {
    SmallVector<Value> operands{sum};
    for (Value operand : op->getOperands().drop_front())
      operands.push_back(isa<TableOp>(op) ? operand
                                          : take(builder, operand, channels));
    sum = builder.recreate(op, operands,
                           typeOf(op->getResult(0)).clone(shapeOf(sum)));
  }
  return Codes::unknown(sum);
}

Codes Layer::someChannels(Builder &builder, Value input,
                          ArrayRef<int64_t> channels) const {
  StoredElements all = *StoredElements::of(weights());
  Shape size(all.view.shape);
  std::vector<char> bytes;
  size[0] = 1;
  for (int64_t channel : channels) {
    StoredElements one = all;
    one.view = all.view.sliced({channel, 0, 0, 0}, size);
    llvm::append_range(bytes, one.packed());
  }
  size[0] = channels.size();
  auto op = cast<Conv2DOp>(conv);
  return rebuild<Conv2DOp>(builder, input, builder.rawConstant(bytes, size, 8),
                           channels, op.getPad(), op.getStride(),
                           op.getDilation());
}

Codes selectByConvolution(Builder &builder, Codes image, int64_t taps,
                          ArrayRef<int64_t> sources) {
  // Vela would merge a rescale of gain 1 into the next one, at a loss after
  // int48.
  constexpr char kWeight = 2;
  Shape shape(image.shape());
  int64_t depth = std::exchange(shape[3], sources.size());
  shape[1] -= taps - 1;
  std::vector<char> weights(sources.size() * taps * depth);
  for (auto [channel, source] : llvm::enumerate(sources))
    weights[channel * taps * depth + source] = kWeight;
  unsigned bits = image.bits() == 8 ? 32 : 48;
  Value kernel = builder.rawConstant(weights, {shape[3], taps, 1, depth}, 8);
  Value bias = builder.constant(0, {shape[3]}, bits).value;
  Value inputZero = builder.scalar(0, image.bits()),
        weightZero = builder.scalar(0, 8);
  Value sum = builder.create<Conv2DOp>(
      builder.type(shape, bits), image.value, kernel, bias, inputZero,
      weightZero, Shape{0, 0, 0, 0}, Shape{1, 1}, Shape{1, 1},
      builder.ops.getIntegerType(bits));
  return builder.rescale({sum, image.range * kWeight}, 0, 1.0 / kWeight,
                         image.bits());
}

} // namespace mlir::tosa_rescale::qdq
