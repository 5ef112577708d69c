//===- Interval.h - Closed intervals of integers ----------------*- C++ -*-===//
//
// TOSA's widest integer has 48 bits. Arithmetic here saturates at 64, so a
// bound that saturates still lies outside every limit that it is held against.
//
//===----------------------------------------------------------------------===//

#ifndef TOSARESCALE_LIB_ANALYSIS_INTERVAL_H
#define TOSARESCALE_LIB_ANALYSIS_INTERVAL_H

#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <cstdint>

namespace mlir::tosa_rescale::checker {

inline int64_t saturatingAdd(int64_t a, int64_t b) {
  int64_t sum;
  if (llvm::AddOverflow(a, b, sum))
    return a < 0 ? INT64_MIN : INT64_MAX;
  return sum;
}

inline int64_t saturatingMultiply(int64_t a, int64_t b) {
  int64_t product;
  if (llvm::MulOverflow(a, b, product))
    return (a < 0) != (b < 0) ? INT64_MIN : INT64_MAX;
  return product;
}

/// value / 2^shift with ties rounded up, which is how TOSA rounds a shift.
inline int64_t roundingShiftRight(int64_t value, int64_t shift) {
  return shift == 0 ? value : (value >> shift) + ((value >> (shift - 1)) & 1);
}

/// The integers from `min` to `max`, both included. Never empty.
struct Interval {
  int64_t min = 0;
  int64_t max = 0;

  static Interval point(int64_t value) { return {value, value}; }
  static Interval ofSigned(unsigned bits) {
    return {llvm::minIntN(bits), llvm::maxIntN(bits)};
  }
  static Interval ofUnsigned(unsigned bits) {
    return {0, static_cast<int64_t>(llvm::maxUIntN(std::min(bits, 63u)))};
  }

  bool operator==(Interval other) const {
    return min == other.min && max == other.max;
  }
  bool operator!=(Interval other) const { return !(*this == other); }
  bool isPoint() const { return min == max; }
  bool contains(int64_t value) const { return min <= value && value <= max; }
  bool contains(Interval other) const {
    return min <= other.min && other.max <= max;
  }
  bool overlaps(Interval other) const {
    return min <= other.max && other.min <= max;
  }

  Interval join(Interval other) const {
    return {std::min(min, other.min), std::max(max, other.max)};
  }
  Interval withZero() const { return join(point(0)); }

  /// Saturates to `limit`. Where the two overlap, this is their intersection.
  Interval clampTo(Interval limit) const {
    return {std::clamp(min, limit.min, limit.max),
            std::clamp(max, limit.min, limit.max)};
  }

  /// Keeps the low bits, read as the integer type whose values are `type`.
  Interval wrapTo(Interval type) const {
    if (type.contains(*this))
      return *this;
    uint64_t mask = uint64_t(type.max) - uint64_t(type.min);
    uint64_t width = uint64_t(max) - uint64_t(min);
    uint64_t offset = (uint64_t(min) - uint64_t(type.min)) & mask;
    bool saturated = min == INT64_MIN || max == INT64_MAX;
    if (saturated || width > mask - offset)
      return type;
    return {type.min + int64_t(offset), type.min + int64_t(offset + width)};
  }

  Interval operator-() const {
    return {saturatingMultiply(max, -1), saturatingMultiply(min, -1)};
  }
  Interval abs() const {
    Interval negated = -*this;
    return {std::max({min, negated.min, int64_t(0)}),
            std::max(max, negated.max)};
  }
};

/// The image of a function that is monotonic in each argument on its own.
template <typename Function>
Interval overCorners(Interval a, Interval b, Function function) {
  auto [min, max] =
      std::minmax({function(a.min, b.min), function(a.min, b.max),
                   function(a.max, b.min), function(a.max, b.max)});
  return {min, max};
}

inline Interval operator+(Interval a, Interval b) {
  return {saturatingAdd(a.min, b.min), saturatingAdd(a.max, b.max)};
}
inline Interval operator-(Interval a, Interval b) { return a + -b; }
inline Interval operator*(Interval a, Interval b) {
  return overCorners(a, b, saturatingMultiply);
}
inline Interval operator*(Interval a, int64_t b) {
  return a * Interval::point(b);
}
inline Interval maximum(Interval a, Interval b) {
  return {std::max(a.min, b.min), std::max(a.max, b.max)};
}
inline Interval minimum(Interval a, Interval b) {
  return {std::min(a.min, b.min), std::min(a.max, b.max)};
}

} // namespace mlir::tosa_rescale::checker

#endif // TOSARESCALE_LIB_ANALYSIS_INTERVAL_H
