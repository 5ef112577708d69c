// An elementwise op takes as long for 8 channels as for a whole group of 16.
// Seen with two pixels as one, the tensor fills the group.

#include "Layout/Layouts.h"

namespace mlir::tosa_rescale::qdq {

using namespace tosa;

/// The per-tensor rescale that is the only reader of `value`, or that makes it
/// for its only reader.
static RescaleOp asPlainRescale(Value value, Operation *op) {
  auto rescale = dyn_cast_if_present<RescaleOp>(op);
  return rescale && value.hasOneUse() && !rescale.getPerChannel() ? rescale
                                                                  : nullptr;
}

static bool isPointwiseReader(Operation *op, Value value) {
  return isa<Conv2DOp>(op) && op->getOperand(0) == value &&
         hasConstantParameters(op) && Layer::startingAt(op).isPointwise();
}

/// The layer on pairs of pixels has its weights twice, along the diagonal.
static void runOnPairs(Builder &builder, const Layer &layer, Value pairs) {
  int64_t channels = shapeOf(layer.weights())[0],
          depth = shapeOf(layer.weights())[3];
  std::vector<char> from = StoredElements::of(layer.weights())->packed();
  std::vector<char> to(4 * from.size(), layer.zeroWeight());
  Channels twice;
  for (int64_t row = 0; row < 2 * channels; ++row) {
    twice.push_back(row % channels);
    std::copy_n(&from[twice.back() * depth], depth,
                &to[(2 * row + row / channels) * depth]);
  }
  builder.ops.setInsertionPointAfterValue(layer.result());
  builder.location = layer.conv->getLoc();
  Codes y = layer.rebuild<Conv2DOp>(
      builder, pairs,
      builder.rawConstant(to, {2 * channels, 1, 1, 2 * depth}, 8), twice,
      {0, 0, 0, 0});
  layer.result().replaceAllUsesWith(
      builder.reshape(y, shapeOf(layer.result())).value);
}

void pairThinPixels(Builder &builder, Operation *op) {
  if (!isa<AddOp, SubOp>(op) || op->use_empty())
    return;
  Value sum = op->getResult(0);
  Shape shape(shapeOf(sum));
  RescaleOp last = asPlainRescale(sum, *sum.user_begin());
  if (!last || !isNarrow(last) || shape.size() != 4 || shape[2] % 2 ||
      shape[3] > kChannelGroup / 2 || countOf(shape) < kLeastRewritten)
    return;
  SmallVector<RescaleOp, 2> widenings;
  for (Value operand : op->getOperands()) {
    RescaleOp widening = asPlainRescale(operand, operand.getDefiningOp());
    Value source = widening ? widening.getInput() : Value();
    // Vela would copy a tensor that is read in both shapes.
    if (!source || !isNarrow(source) || shapeOf(source) != shapeOf(sum) ||
        isConstantOp(source.getDefiningOp()) ||
        !llvm::all_of(source.getUsers(), [&](Operation *reader) {
          return reader == widening || isPointwiseReader(reader, source);
        }))
      return;
    widenings.push_back(widening);
  }

  Shape paired{shape[0], shape[1], shape[2] / 2, shape[3] * 2};
  auto again = [&](Operation *original, ValueRange inputs) {
    SmallVector<Value> operands(original->getOperands());
    llvm::copy(inputs, operands.begin());
    builder.ops.setInsertionPoint(original);
    builder.location = original->getLoc();
    return builder.recreate(original, operands,
                            typeOf(original->getResult(0)).clone(paired));
  };
  SmallVector<Value, 2> operands;
  for (RescaleOp widening : widenings) {
    Value source = widening.getInput();
    SmallVector<Operation *> readers(source.getUsers());
    builder.ops.setInsertionPointAfterValue(source);
    Value pairs = builder.reshape(Codes::unknown(source), paired).value;
    for (Operation *reader : readers)
      if (reader != widening)
        runOnPairs(builder, Layer::startingAt(reader), pairs);
    operands.push_back(again(widening, pairs));
  }
  Value result = again(last, again(op, operands));
  last.replaceAllUsesWith(builder.reshape(Codes::unknown(result), shape).value);
}

} // namespace mlir::tosa_rescale::qdq
