// ScaledSum gains as integer ratios.

#ifndef TOSA_RESCALE_NUMERICS_MULTIPLIER_H
#define TOSA_RESCALE_NUMERICS_MULTIPLIER_H

#include "Numerics/Interval.h"

#include <cstdint>
#include <optional>

namespace mlir::tosa_rescale::qdq {

/// RESCALE's gain: multiplier / 2^shift.
struct Multiplier {
  static constexpr int kMinShift = 2;
  static constexpr int kMaxShift = 62;

  int64_t multiplier;
  int shift;

  /// The nearest that a signed multiplier of `bits` bits gives, for
  /// 0 <= gain < 2^(bits - 3).
  static Multiplier nearest(double gain, unsigned bits);

  double gain() const { return std::ldexp(double(multiplier), -shift); }

  /// round(x * gain), ties up, exactly as TOSA computes it.
  double apply(double x) const;
  Interval apply(Interval x) const { return {apply(x.lo), apply(x.hi)}; }

  /// The inputs, less their zero point, that a 32-bit multiplier accepts.
  Interval legalInputs() const { return Interval::ofBits(shift); }
};

struct Ratio {
  int64_t numerator;
  int64_t denominator;

  double value() const { return double(numerator) / double(denominator); }
};

/// The two fractions nearest to `x` > 0, from below and from above, whose terms
/// keep to the limits. The upper one is 1/0 if `x` exceeds every fraction.
std::pair<Ratio, Ratio> bracket(double x, int64_t maxNumerator,
                                int64_t maxDenominator);

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_NUMERICS_MULTIPLIER_H
