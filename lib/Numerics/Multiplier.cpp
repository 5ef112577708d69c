#include "Numerics/Multiplier.h"

namespace mlir::tosa_rescale::qdq {

Multiplier Multiplier::nearest(double gain, unsigned bits) {
  int exponent;
  std::frexp(gain, &exponent);
  // A gain too small for the longest shift gives up multiplier bits instead.
  int shift =
      gain == 0 ? kMaxShift : std::min(int(bits) - 1 - exponent, kMaxShift);
  int64_t multiplier = std::llround(std::ldexp(gain, shift));
  if (multiplier == int64_t(1) << (bits - 1))
    return {multiplier / 2, shift - 1};
  return {multiplier, shift};
}

double Multiplier::apply(double x) const {
  __int128 half = __int128(1) << shift >> 1;
  return double((__int128(x) * multiplier + half) >> shift);
}

std::pair<Ratio, Ratio> bracket(double x, int64_t maxNumerator,
                                int64_t maxDenominator) {
  // Descend the Stern-Brocot tree, taking each run of equal turns at once.
  auto advance = [&](Ratio &from, Ratio toward) {
    auto gap = [&](Ratio r) {
      return std::abs(std::fma(x, r.denominator, -double(r.numerator)));
    };
    double steps = std::floor(gap(from) / gap(toward));
    if (toward.numerator)
      steps =
          std::fmin(steps, (maxNumerator - from.numerator) / toward.numerator);
    if (toward.denominator)
      steps = std::fmin(steps, (maxDenominator - from.denominator) /
                                   toward.denominator);
    from.numerator += int64_t(steps) * toward.numerator;
    from.denominator += int64_t(steps) * toward.denominator;
    return steps > 0;
  };
  Ratio below{0, 1}, above{1, 0};
  while (advance(below, above) || advance(above, below))
    ;
  return {below, above};
}

} // namespace mlir::tosa_rescale::qdq
