// Rounds scaled sums to a given quantization, or to a common one.

#include "Emit/Arithmetic.h"

namespace mlir::tosa_rescale::qdq {

/// Scales that differ only by the rounding of doubles.
static bool isSameScale(double a, double b) {
  return std::abs(a - b) <= a * pow2(-45);
}

bool hasQuantization(const ScaledSum &x, const Quantization &quantization) {
  return x.isSimple() && quantization.isPerTensor() &&
         x.codes().bits() == quantization.bits &&
         x.term().zeroPoint == quantization.zeroPoint.scalar() &&
         isSameScale(x.scale(), quantization.scale.scalar());
}

/// One rescale can finish this value.
static bool isRescalable(const ScaledSum &x, unsigned bits) {
  if (x.terms.size() != 1 || x.offset != BroadcastConstant(0))
    return false;
  const Term &term = x.term();
  return term.scale.range().lo > 0 && term.magnitude() <= INT32_MAX + 1.0 &&
         (term.scale.isUniform() ||
          (bits < 32 &&
           term.scale.variesOnlyAlong(term.codes.shape().size() - 1) &&
           term.scale.shape().back() == term.codes.shape().back()));
}

/// Nothing saturates an int32 result, so the input is clamped first.
static ScaledSum rescaleToInt32(Builder &builder, ScaledSum x, double step,
                                Interval codes) {
  // From this gain on, every input but zero saturates.
  double gain = std::min(x.scale() / step, codes.magnitude() + 1);
  Interval inputs = (codes * (1 / gain)).outward();
  if (!(inputs * gain + Interval::symmetric(2)).fits(32)) {
    Interval safe = Interval::symmetric(std::floor((INT32_MAX - 2) / gain));
    // Saturation at the very end of int32 is off by up to one input step.
    if (!safe.contains(x.term().centred()))
      x.error += (gain + 2) * step;
    inputs = inputs.clampedTo(safe);
  }
  Term term = x.term();
  if (!inputs.contains(term.centred()))
    term = {builder.clamp(builder.centre(term.codes, term.zeroPoint), inputs)};
  Codes result = builder.rescale(term.codes, term.zeroPoint, gain, 32);
  double slip = gain == std::floor(gain) ? 0 : pow2(-31);
  return x.as({result}, result.range.magnitude() * slip * step);
}

ScaledSum requantize(Builder &builder, ScaledSum x,
                     const Quantization &quantization) {
  const auto &[scale, zeroPoint, range, bits, unused] = quantization;
  auto finish = [&](Codes codes, const ScaledSum &before) {
    ScaledSum result =
        ScaledSum::dequantized(builder.clamp(codes, range), quantization);
    result.error = before.error;
    result.approximate = before.approximate;
    return result;
  };
  if (hasQuantization(x, quantization))
    return finish(x.codes(), x);

  // RESCALE has one output scale, and a zero point only on int8. Anything else
  // goes into the value beforehand.
  if (!quantization.isPerTensor() ||
      (bits > 8 && zeroPoint != BroadcastConstant(0))) {
    ScaledSum steps = x * (1 / scale) + ScaledSum::constant(zeroPoint);
    steps = requantize(builder, steps, {1, 0, range, bits});
    return finish(steps.codes(), steps * scale.range().lo);
  }

  Demand demand = Demand::of(quantization);
  if (x.approximate && bits <= 16)
    demand.tolerance *= budget::approximateSumFactor(bits);
  if (std::optional<ScaledSum> cheaper =
          applyChannelAffine(builder, x, quantization, demand))
    x = *cheaper;
  if (hasQuantization(x, quantization))
    return finish(x.codes(), x);
  if (ScaledSum merged = mergeTerms(x, demand); isRescalable(merged, bits))
    x = merged;
  else
    x = collapse(builder, x, demand);
  if (bits == 32) {
    x = rescaleToInt32(builder, x, scale.scalar(), range);
    return finish(x.codes(), x);
  }
  const Term &term = x.term();
  return finish(builder.rescale(term.codes, term.zeroPoint, term.scale / scale,
                                bits, zeroPoint.scalar()),
                x);
}

ScaledSum toInt16(Builder &builder, const ScaledSum &x, Interval window) {
  if (x.term().isNarrow())
    return x;
  double reach = x.range().clampedTo(window).magnitude();
  double step = std::max(x.scale(), reach / INT16_MAX);
  ScaledSum narrow = requantize(builder, x, Quantization::symmetric(step, 16));
  double rounding = step == x.scale() ? 0 : step / 2;
  narrow.error += rounding;
  if (!x.codes().shape().empty())
    narrow.rowError = x.rowError + rounding * x.codes().shape().back();
  return narrow;
}

/// Constants have no terms until they are given a quantization.
static ScaledSum place(Builder &builder, const ScaledSum &x, int64_t rank,
                       const Quantization &quantization) {
  if (!x.terms.empty())
    return requantize(builder, x, quantization);
  BroadcastConstant codes = quantization.quantize(x.offset);
  Shape shape = broadcastShape(codes.shape(), Shape(rank, 1));
  return ScaledSum::dequantized(
      builder.constant(codes, shape, quantization.bits), quantization);
}

/// The error of putting `x` into `quantization`, if its codes need no change.
static double errorAsItIs(const ScaledSum &x, const Quantization &quantization,
                          Interval window) {
  if (!x.terms.empty())
    return hasQuantization(x, quantization) ? 0 : kInfinity;
  BroadcastConstant held =
      quantization.dequantize(quantization.quantize(x.offset));
  return (held.clampedTo(window) - x.offset.clampedTo(window)).magnitude();
}

static Quantization commonQuantization(ArrayRef<ScaledSum> values,
                                       const Demand &demand) {
  double reach = kLeastMagnitude;
  for (const ScaledSum &x : values)
    reach = std::max(reach, x.range().clampedTo(demand.window).magnitude());
  for (const ScaledSum &x : values) {
    // With a target, wide codes would only be carried along in vain.
    if (!x.isSimple() || (demand.target && !x.term().isNarrow()))
      continue;
    Quantization own{x.scale(), x.term().zeroPoint,
                     Interval::ofBits(x.codes().bits()), x.codes().bits()};
    if (llvm::all_of(values, [&](const ScaledSum &other) {
          return errorAsItIs(other, own, demand.window) <= demand.tolerance / 8;
        }))
      return own;
  }
  if (demand.target)
    return *demand.target;
  double unit = reach / pow2(kWorkingBits);
  // A power-of-two gain leaves the finest operand exact, and a carrier as it
  // is.
  double finest = kInfinity;
  for (const ScaledSum &x : values)
    if (x.isSimple())
      finest = std::min(finest, x.scale());
  if (finest < kInfinity)
    unit = finest *
           pow2(ceilLog2(unit / finest * (finest < 2 * unit ? 0.999 : 1.001)));
  return {unit, 0, Interval::symmetric(std::ceil(reach / unit) + 1), 32};
}

SmallVector<ScaledSum> unify(Builder &builder, SmallVector<ScaledSum> values,
                             int64_t rank, const Demand &demand) {
  // A wide value can keep its scale if its offset is a whole number of steps.
  for (ScaledSum &x : values)
    if (x.terms.size() == 1 && !x.term().isNarrow())
      if (ScaledSum merged = mergeTerms(x, demand.within(0)); merged.isSimple())
        x = merged;
  Quantization common = commonQuantization(values, demand);
  return llvm::map_to_vector(values, [&](const ScaledSum &x) {
    ScaledSum result = place(builder, x, rank, common);
    // Rounding to the target is the quantize itself, and no error.
    if (common != demand.target)
      result.error += std::min(errorAsItIs(x, common, demand.window),
                               common.scale.scalar() / 2);
    return result;
  });
}

} // namespace mlir::tosa_rescale::qdq
