// Ops that change nothing, but make an NPU's elementwise ops faster.

#include "Npu/Rewriting.h"

namespace mlir::tosa_rescale::qdq {

/// Ethos-U55 reads an elementwise op's broadcast constant from flash again for
/// each block of the result, at four times the op's own cycles. A maximum that
/// changes nothing copies the constant to SRAM once.
void stageConstants(Builder &builder, Operation *op) {
  // The copy is an op too, so it must be read often enough.
  constexpr int64_t kLeastReads = 8, kLeastElements = 1024;
  const Costs &costs = builder.target.costs;
  if (costs.stagedMultiply >= costs.channelMultiply ||
      !isa<tosa::AddOp, tosa::SubOp, tosa::MulOp, tosa::MaximumOp,
           tosa::MinimumOp>(op) ||
      !elementOf(op->getResult(0)).isInteger(32))
    return;
  int64_t elements = countOf(shapeOf(op->getResult(0)));
  for (OpOperand &operand : op->getOpOperands().take_front(2)) {
    auto widening = operand.get().getDefiningOp<tosa::RescaleOp>();
    OpOperand &use = widening ? widening.getInputMutable() : operand;
    Value constant = use.get();
    int64_t count = countOf(shapeOf(constant));
    if (!isConstantOp(constant.getDefiningOp()) || count == 1 ||
        elements < std::max(kLeastReads * count, kLeastElements))
      continue;
    builder.ops.setInsertionPoint(use.getOwner());
    use.set(isNarrow(constant)
                ? throughMaximum(builder, constant)
                : builder.maximum(Codes::unknown(constant), double(INT32_MIN))
                      .value);
  }
}

/// A multiplication of int32 has a shift but no multiplier for its result, so
/// the rescale after it would run on the pooling unit, at 2 cycles an element.
/// An addition of 0 takes the rescale in, at a quarter of that.
void chainRescale(Builder &builder, Operation *op) {
  constexpr int64_t kLeastElements = 1024;
  auto rescale = dyn_cast<tosa::RescaleOp>(op);
  auto product =
      rescale
          ? dyn_cast_if_present<tosa::MulOp>(soleProducer(rescale.getInput()))
          : nullptr;
  if (!product || !builder.target.hasWideRescale ||
      countOf(shapeOf(product)) < kLeastElements)
    return;
  std::optional<double> gain = gainOf(rescale);
  auto isWidened = [](Value operand) {
    auto widening = beforeReshapes(operand).getDefiningOp<tosa::RescaleOp>();
    return isNarrow(widening ? widening.getInput() : operand);
  };
  if (!gain || *gain == pow2(std::ilogb(*gain)) ||
      (isWidened(product.getInput1()) && isWidened(product.getInput2())))
    return;
  Codes x = Codes::unknown(rescale.getInput());
  rescale.getInputMutable().set(
      builder.add(x, builder.constant(0, Shape(x.shape().size(), 1), 32))
          .value);
}

} // namespace mlir::tosa_rescale::qdq
