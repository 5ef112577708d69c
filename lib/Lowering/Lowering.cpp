#include "Lowering/Lowering.h"

namespace mlir::tosa_rescale::qdq {

/// Longer sums are collapsed, so that each add takes constant time.
constexpr size_t kMaxTerms = 6;
/// Infinite masks act like the largest float.
constexpr Interval kFinite{-std::numeric_limits<float>::max(),
                           std::numeric_limits<float>::max()};

Demand Lowering::demand(Value value) const {
  const Demand *demand = analyses.demands.find(value);
  return demand ? *demand : Demand();
}

ScaledSum Lowering::lookUp(Value value) {
  if (!constants.contains(value))
    return sums.at(value);
  return ScaledSum::constant(constants.evaluate(value).map([](double x) {
    return std::isnan(x) ? 0 : std::isinf(x) ? kFinite.clamp(x) : x;
  }));
}

std::optional<ScaledSum> Lowering::narrowConstant(Value value) {
  std::optional<QuantizedConstant> constant = constants.quantized(value);
  if (!constant || !constant->quantization.isPerTensor() ||
      constant->quantization.bits > 16)
    return std::nullopt;
  const Quantization &quantization = constant->quantization;
  bool asStored = !constant->isUnsigned &&
                  constant->codes.element.isInteger(quantization.bits);
  Codes codes =
      asStored
          ? Codes::unknown(builder.rawConstant(
                constant->codes.packed(), shapeOf(value), quantization.bits))
          : builder.constant(constant->signedCodes(), shapeOf(value),
                             quantization.bits);
  return ScaledSum::dequantized(codes, quantization);
}

ScaledSum Lowering::quantized(Value value, const Quantization &quantization) {
  if (!constants.contains(value)) {
    ScaledSum result = requantize(builder, sums.at(value), quantization);
    result.terms[0].codes = builder.broadcast(result.codes(), shapeOf(value));
    return result;
  }
  BroadcastConstant codes = quantization.quantize(constants.evaluate(value));
  return ScaledSum::dequantized(
      builder.constant(codes, shapeOf(value), quantization.bits), quantization);
}

ScaledSum Lowering::simple(Value value) {
  Demand wanted = demand(value);
  if (constants.contains(value)) {
    if (std::optional<ScaledSum> narrow = narrowConstant(value))
      return *narrow;
    if (wanted.target)
      return quantized(value, *wanted.target);
    BroadcastConstant clamped = lookUp(value).offset.clampedTo(wanted.window);
    double unit =
        pow2(ceilLog2(std::max(clamped.magnitude(), kLeastMagnitude)) - 30);
    ScaledSum result = Term{
        builder.constant((clamped / unit).rounded(), shapeOf(value), 32), unit};
    result.error = ((clamped / unit).rounded() * unit - clamped).magnitude();
    return result;
  }
  ScaledSum &bound = sums.at(value);
  if (bound.isSimple() && bound.codes().shape() == shapeOf(value))
    return bound;
  // Other readers, maybe in other regions, share the result.
  OpBuilder::InsertionGuard guard(builder.ops);
  builder.ops.setInsertionPointAfterValue(value);
  bound = collapse(builder, bound, wanted);
  return bound = bound.with(builder.broadcast(bound.codes(), shapeOf(value)));
}

SmallVector<ScaledSum> Lowering::unified(ValueRange values,
                                         const Demand &demand) {
  return unify(
      builder,
      llvm::map_to_vector(values, [&](Value value) { return lookUp(value); }),
      shapeOf(values.front()).size(), demand);
}

LogicalResult Lowering::bind(Value value, ScaledSum held) {
  Demand wanted = demand(value);
  bool isNarrow = held.isSimple() && held.term().isNarrow() && held.error == 0;
  if (wanted.target && !isNarrow && isFloat(value)) {
    held = requantize(builder, held, *wanted.target);
    if (failed(checkErrorBound(value.getDefiningOp(), held, *wanted.target)))
      return failure();
    held.error = 0;
    held.approximate = 0;
  } else if (held.terms.size() > kMaxTerms ||
             (held.terms.size() > 1 && analyses.demands.readersOf(value) > 1)) {
    // Readers share one sum, unless it is too coarse for some of them.
    ScaledSum sum = collapse(builder, held, wanted);
    if (sum.error <= wanted.tolerance + held.error ||
        held.terms.size() > kMaxTerms)
      held = sum;
  }
  sums[value] = std::move(held);
  return success();
}

LogicalResult Lowering::checkErrorBound(Operation *op, const ScaledSum &held,
                                        const Quantization &quantization) {
  double step = quantization.scale.range().lo;
  double allowed = quantization.tolerance();
  // A 32-bit result has no spare bits: its multiplier alone may cost a step.
  if (quantization.bits == 32)
    allowed += held.range().magnitude() * promise::kShareOfInt32;
  if (held.approximate)
    allowed =
        std::max(allowed, budget::approximateSteps(quantization.bits) * step);
  // The bound is for the largest value, which is half of the type's range.
  if (held.approximate & kRelative)
    allowed = std::max(allowed, step * pow2(quantization.bits - 1) *
                                    promise::kShareOfInt16);
  if (held.error <= allowed * (1 + pow2(-20)))
    return success();
  return refuse(
      op, llvm::formatv("cannot keep the numeric promise here: the "
                        "result could be off by {0:F2} steps before "
                        "rounding, where {1:F2} are allowed; quantize "
                        "the values that lead here",
                        std::min(held.error / step, 1e9), allowed / step));
}

LogicalResult Lowering::requireOrder(Operation *op, double error) {
  for (Value operand : op->getOperands())
    if (!constants.contains(operand) &&
        error > analyses.ranges.finestStepOf(operand) *
                    budget::kComparedOperandSteps)
      return refuse(op, "cannot be exact, because an operand is only "
                        "approximated; quantize the operands");
  return success();
}

LogicalResult Lowering::leaveInFloat(Operation *op, const Twine &reason,
                                     Fault fault) {
  failures[op] = {reason.str(), fault};
  return failure();
}

LogicalResult Lowering::refuse(Operation *op, const Twine &reason) {
  failures[op] = {reason.str(), Fault::Precision};
  return failure();
}

} // namespace mlir::tosa_rescale::qdq
