// Closed intervals of sums. Doubles hold every TOSA integer exactly, so the
// same type bounds integer codes.

#ifndef TOSA_RESCALE_NUMERICS_INTERVAL_H
#define TOSA_RESCALE_NUMERICS_INTERVAL_H

#include <algorithm>
#include <cmath>
#include <limits>

namespace mlir::tosa_rescale::qdq {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

inline double pow2(int exponent) { return std::ldexp(1.0, exponent); }

/// The least n with 2^n >= x, for x > 0.
inline int ceilLog2(double x) {
  int exponent;
  return std::frexp(x, &exponent) == 0.5 ? exponent - 1 : exponent;
}

/// TOSA's single rounding: ties go up.
inline double roundUp(double x) { return std::floor(x + 0.5); }

/// A product in which zero wins over infinity, as bounds need.
inline double boundProduct(double a, double b) {
  return a == 0 || b == 0 ? 0 : a * b;
}

struct Interval {
  double lo = -kInfinity;
  double hi = kInfinity;

  static Interval point(double x) { return {x, x}; }
  static Interval symmetric(double bound) { return {-bound, bound}; }
  static Interval ofBits(unsigned bits) {
    return bits == 1 ? Interval{0, 1}
                     : Interval{-pow2(bits - 1), pow2(bits - 1) - 1};
  }

  double magnitude() const { return std::max(std::abs(lo), std::abs(hi)); }
  /// The distance from zero to the nearest member.
  double clearance() const { return std::max({lo, -hi, 0.0}); }
  double width() const { return hi - lo; }
  bool contains(double x) const { return lo <= x && x <= hi; }
  bool contains(Interval other) const {
    return lo <= other.lo && other.hi <= hi;
  }
  bool fits(unsigned bits) const { return ofBits(bits).contains(*this); }
  double clamp(double x) const { return std::clamp(x, lo, hi); }
  /// Where the members land when they saturate to `limits`.
  Interval clampedTo(Interval limits) const {
    return {limits.clamp(lo), limits.clamp(hi)};
  }
  Interval hull(Interval other) const {
    return {std::min(lo, other.lo), std::max(hi, other.hi)};
  }
  Interval abs() const { return {clearance(), magnitude()}; }
  Interval rounded() const { return {roundUp(lo), roundUp(hi)}; }
  Interval outward() const { return {std::floor(lo), std::ceil(hi)}; }

  bool operator==(const Interval &) const = default;
};

inline Interval operator+(Interval a, Interval b) {
  // fmax and fmin turn the NaN of opposite infinities into no bound.
  return {std::fmax(a.lo + b.lo, -kInfinity),
          std::fmin(a.hi + b.hi, kInfinity)};
}
inline Interval operator-(Interval a) { return {-a.hi, -a.lo}; }
inline Interval operator-(Interval a, Interval b) { return a + -b; }
inline Interval operator*(Interval a, Interval b) {
  auto [lo, hi] =
      std::minmax({boundProduct(a.lo, b.lo), boundProduct(a.lo, b.hi),
                   boundProduct(a.hi, b.lo), boundProduct(a.hi, b.hi)});
  return {lo, hi};
}
inline Interval operator+(Interval a, double b) {
  return a + Interval::point(b);
}
inline Interval operator-(Interval a, double b) { return a + -b; }
inline Interval operator*(Interval a, double b) {
  return a * Interval::point(b);
}
inline Interval maximum(Interval a, Interval b) {
  return {std::max(a.lo, b.lo), std::max(a.hi, b.hi)};
}
inline Interval minimum(Interval a, Interval b) { return -maximum(-a, -b); }

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_NUMERICS_INTERVAL_H
