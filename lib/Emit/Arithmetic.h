// Arithmetic on scaled sums. Each function takes the cheapest form that
// meets the demand, and adds what it rounds away to the result's error. None
// fails: the error is checked where the value is quantized.

#ifndef TOSA_RESCALE_EMIT_ARITHMETIC_H
#define TOSA_RESCALE_EMIT_ARITHMETIC_H

#include "Emit/ScaledSum.h"
#include "Graph/Demands.h"

namespace mlir::tosa_rescale::qdq {

/// Widens a bound by more than the rounding of doubles.
constexpr double kSaturationMargin = 1 + 1e-12;

/// Merges repeated terms, and drops an offset that is too small to matter or
/// moves it into the zero point.
ScaledSum mergeTerms(ScaledSum x, const Demand &demand);

/// The value as a simple one.
ScaledSum collapse(Builder &builder, ScaledSum x, const Demand &demand);

/// Two terms whose sum is exactly `term`: its high bits, and its low bits.
std::pair<Term, Term> split(Builder &builder, const Term &term, int lowBits);

/// The term as int16 codes, so that an NPU can fuse it with another such term.
Term widenTo16(Builder &builder, const Term &term);

/// The value rounded to the codes of `quantization`. The error of the result is
/// the error before that rounding.
ScaledSum requantize(Builder &builder, ScaledSum x,
                     const Quantization &quantization);

/// A narrow tensor with a gain or an offset by channel, in a form that an NPU
/// runs with no int32 in memory. The result is at `target`, or one fused op
/// from it. Empty if no such form meets `demand`.
std::optional<ScaledSum> applyChannelAffine(Builder &builder,
                                            const ScaledSum &x,
                                            const Quantization &target,
                                            const Demand &demand);

/// A simple value in at most 16 bits, as finely as they hold it in `window`.
ScaledSum toInt16(Builder &builder, const ScaledSum &x, Interval window);

/// Whether the codes of `x` already are those of `quantization`, but for
/// saturation.
bool hasQuantization(const ScaledSum &x, const Quantization &quantization);

/// The values with one scale, zero point and type, as picking among them needs.
SmallVector<ScaledSum> unify(Builder &builder, SmallVector<ScaledSum> values,
                             int64_t rank, const Demand &demand);

/// The product of two values of one term and no offset.
ScaledSum multiply(Builder &builder, const ScaledSum &x, const ScaledSum &y,
                   const Demand &demand);

/// The sum of a simple value over `axes`, which stay with size 1.
ScaledSum sumOver(Builder &builder, const ScaledSum &x, ArrayRef<int64_t> axes,
                  const Demand &demand);

/// The largest codes over `axes`, which stay with size 1.
Codes maximumOver(Builder &builder, Codes x, ArrayRef<int64_t> axes);

/// Whether the target runs TOSA's argmax on these codes.
bool hasNativeArgMax(Value codes, int64_t axis, const Target &target);

/// The elements at constant `positions` of `axis`, with a slice for each run.
Codes takeAlong(Builder &builder, Codes x, int64_t axis,
                ArrayRef<double> positions);

/// The smallest codes along `axis`.
Codes minimumAlong(Builder &builder, Codes x, int64_t axis);

/// y^-power = mantissa * 2^(exponent - kMantissaBits - 31 * power)
struct Inverse {
  static constexpr int kMantissaBits = 28;
  static constexpr double kRelativeError = 1.0 / (1 << 25);
  /// With no Newton step. The entries, the interpolation and the index are each
  /// rounded to 2^-14 of the result, and a chord is within 2^-15 of the curve.
  static constexpr int kCoarseBits = 13;
  static constexpr double kCoarseError = 1.0 / (1 << 12);

  /// Between 1 and 2, times 2^kMantissaBits.
  Codes mantissa;
  Codes exponent;
};

/// For y >= 0, and a power of 1 or 1/2. Zero counts as less than 1.
Inverse invert(Builder &builder, Codes y, double power);

/// The same from the table alone: the mantissa is an int16, times
/// 2^kCoarseBits.
Inverse invertCoarsely(Builder &builder, Codes y, double power);

/// The inverse in fixed point, for y of at least `least`.
ScaledSum toFixedPoint(Builder &builder, const Inverse &inverse, double power,
                       double least);

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_EMIT_ARITHMETIC_H
