#include "Rules/Lowering.h"

namespace mlir::tosa_rescale::qdq {

/// Longer sums are collapsed, so that each add takes constant time.
constexpr size_t kMaxTerms = 6;
/// Infinite masks act like the largest float.
constexpr Interval kFinite{-std::numeric_limits<float>::max(),
                           std::numeric_limits<float>::max()};

Demand Lowering::demand(Value value) const {
  const Demand *demand = facts.demands.find(value);
  return demand ? *demand : Demand();
}

Real Lowering::real(Value value) {
  if (!constants.contains(value))
    return reals.at(value);
  return Real::constant(constants.evaluate(value).map([](double x) {
    return std::isnan(x) ? 0 : std::isinf(x) ? kFinite.clamp(x) : x;
  }));
}

std::optional<Real> Lowering::narrowConstant(Value value) {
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
  return Real::dequantized(codes, quantization);
}

Real Lowering::quantized(Value value, const Quantization &quantization) {
  if (!constants.contains(value)) {
    Real result = requantize(builder, reals.at(value), quantization);
    result.terms[0].codes = builder.broadcast(result.codes(), shapeOf(value));
    return result;
  }
  Field codes = quantization.quantize(constants.evaluate(value));
  return Real::dequantized(
      builder.constant(codes, shapeOf(value), quantization.bits), quantization);
}

Real Lowering::simple(Value value) {
  Demand wanted = demand(value);
  if (constants.contains(value)) {
    if (std::optional<Real> narrow = narrowConstant(value))
      return *narrow;
    if (wanted.target)
      return quantized(value, *wanted.target);
    Field held = real(value).offset.clampedTo(wanted.window);
    double unit = pow2(ceilLog2(std::max(held.magnitude(), 1e-290)) - 30);
    Real result = Term{
        builder.constant((held / unit).rounded(), shapeOf(value), 32), unit};
    result.error = ((held / unit).rounded() * unit - held).magnitude();
    return result;
  }
  Real &bound = reals.at(value);
  if (bound.isSimple() && bound.codes().shape() == shapeOf(value))
    return bound;
  // Other readers, maybe in other regions, share the result.
  OpBuilder::InsertionGuard guard(builder.ops);
  builder.ops.setInsertionPointAfterValue(value);
  bound = collapse(builder, bound, wanted);
  return bound = bound.with(builder.broadcast(bound.codes(), shapeOf(value)));
}

SmallVector<Real> Lowering::unified(ValueRange values, const Demand &demand) {
  return unify(
      builder,
      llvm::map_to_vector(values, [&](Value value) { return real(value); }),
      shapeOf(values.front()).size(), demand);
}

LogicalResult Lowering::bind(Value value, Real real) {
  Demand wanted = demand(value);
  bool isNarrow = real.isSimple() && real.term().isNarrow() && real.error == 0;
  if (wanted.target && !isNarrow && isFloat(value)) {
    real = requantize(builder, real, *wanted.target);
    if (failed(judge(value.getDefiningOp(), real, *wanted.target)))
      return failure();
    real.error = 0;
    real.approximate = 0;
  } else if (real.terms.size() > kMaxTerms ||
             (real.terms.size() > 1 && facts.demands.readersOf(value) > 1)) {
    // Readers share one sum, unless it is too coarse for some of them.
    Real sum = collapse(builder, real, wanted);
    if (sum.error <= wanted.tolerance + real.error ||
        real.terms.size() > kMaxTerms)
      real = sum;
  }
  reals[value] = std::move(real);
  return success();
}

LogicalResult Lowering::judge(Operation *op, const Real &real,
                              const Quantization &quantization) {
  double step = quantization.scale.range().lo;
  double allowed = quantization.tolerance();
  // A 32-bit result has no spare bits: its multiplier alone may cost a step.
  if (quantization.bits == 32)
    allowed += real.range().magnitude() * pow2(-27);
  // With the rounding, 2 steps of an 8-bit result and 1.5 of a 16-bit one.
  if (real.approximate)
    allowed = std::max(allowed, (quantization.bits == 8 ? 1.49 : 0.99) * step);
  // The bound is for the largest value: 1% of half of the type's range.
  if (real.approximate & kRelative)
    allowed = std::max(allowed, step * pow2(quantization.bits - 1) / 100);
  if (real.error <= allowed * (1 + pow2(-20)))
    return success();
  return refuse(
      op, llvm::formatv("cannot keep the numeric promise here: the "
                        "result could be off by {0:F2} steps before "
                        "rounding, where {1:F2} are allowed; quantize "
                        "the values that lead here",
                        std::min(real.error / step, 1e9), allowed / step));
}

LogicalResult Lowering::requireOrder(Operation *op, double error) {
  for (Value operand : op->getOperands())
    if (!constants.contains(operand) &&
        error > facts.ranges.grainOf(operand) * pow2(-8))
      return refuse(op, "cannot be exact, because an operand is only "
                        "approximated; quantize the operands");
  return success();
}

LogicalResult Lowering::decline(Operation *op, const Twine &reason) {
  failures[op] = {reason.str(), false};
  return failure();
}

LogicalResult Lowering::refuse(Operation *op, const Twine &reason) {
  failures[op] = {reason.str(), true};
  return failure();
}

} // namespace mlir::tosa_rescale::qdq
