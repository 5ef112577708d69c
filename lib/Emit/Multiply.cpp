// Products, and the inverses that turn a division into one.

#include "Emit/Arithmetic.h"
#include "Numerics/TableFit.h"

namespace mlir::tosa_rescale::qdq {

static Term product(Builder &builder, Term x, Term y, int shift) {
  if (builder.target.fusesOperandRescales &&
      x.codes.bits() + y.codes.bits() == 24) {
    x = widenTo16(builder, x);
    y = widenTo16(builder, y);
  }
  // On an NPU the rescales are free, and let each operand keep its own shape.
  if (x.zeroPoint != 0 || y.zeroPoint != 0 || x.codes.bits() == 1 ||
      builder.target.fusesOperandRescales) {
    x.codes = builder.centre(x.codes, x.zeroPoint);
    y.codes = builder.centre(y.codes, y.zeroPoint);
  }
  return {builder.multiply(x.codes, y.codes, shift),
          x.scale * y.scale * pow2(shift)};
}

/// The product as a sum of products of parts that are small enough.
static ScaledSum exactProduct(Builder &builder, const Term &x, const Term &y) {
  if ((x.centred() * y.centred()).fits(32) && x.centred().fits(32) &&
      y.centred().fits(32))
    return product(builder, x, y, 0);
  if (x.magnitude() < y.magnitude())
    return exactProduct(builder, y, x);
  auto [high, low] = split(builder, x, ceilLog2(x.magnitude()) / 2);
  return exactProduct(builder, high, y) + exactProduct(builder, low, y);
}

ScaledSum multiply(Builder &builder, const ScaledSum &x, const ScaledSum &y,
                   const Demand &demand) {
  // The factors of a square matter only up to the root of its window.
  bool isSquare = x.codes().value == y.codes().value &&
                  x.term().scale == y.term().scale &&
                  x.term().zeroPoint == y.term().zeroPoint;
  double limit =
      isSquare ? std::sqrt(std::max(demand.window.hi, 0.0)) : kInfinity;
  double inherited =
      boundProduct(x.error, std::min(y.range().magnitude(), limit) + y.error) +
      boundProduct(y.error, std::min(x.range().magnitude(), limit));
  Interval codes = x.term().centred() * y.term().centred();
  int shift = codes.fits(32) ? 0 : ceilLog2(codes.magnitude()) - 30;
  double unit = x.term().scale.magnitude() * y.term().scale.magnitude();
  double rounding = shift ? unit * pow2(shift - 1) : 0;
  // Parts would be no more precise than the operands are.
  bool good = rounding <= std::max(demand.tolerance / 2, inherited) &&
              x.term().centred().fits(32) && y.term().centred().fits(32);

  ScaledSum result = good ? product(builder, x.term(), y.term(), shift)
                          : exactProduct(builder, x.term(), y.term());
  result.error = inherited + (good ? rounding : 0);
  result.approximate = x.approximate | y.approximate;
  return result;
}

/// Also gives y's own mantissa.
static std::pair<Inverse, Codes> lookUpInverse(Builder &builder, Codes y,
                                               double power) {
  bool root = power != 1;
  // y = m * 2^(31 - shift), with m in [1/2, 1), or in [1/4, 1) for a root.
  Codes exponent = builder.shiftRight(
      builder.subtract(builder.leadingZeros(y), 1 + root), root);
  Codes shift = builder.shiftLeft(exponent, root);
  double least = root ? 0.25 : 0.5;
  Codes m = builder.maximum(builder.shiftLeft(y, shift), least * pow2(31));

  // The table is over [0, 1).
  constexpr int kHalf = InterpolatedTable::kIntervals / 2;
  SmallVector<double> entries;
  for (int i = -kHalf; i <= kHalf; ++i)
    entries.push_back(
        std::nearbyint(pow2(Inverse::kCoarseBits) *
                       std::pow(std::max(least, 1.0 * i / kHalf), -power)));
  return {
      {builder.table(builder.rescale(m, 0, pow2(-16), 16), entries), exponent},
      m};
}

Inverse invertCoarsely(Builder &builder, Codes y, double power) {
  return lookUpInverse(builder, y, power).first;
}

Inverse invert(Builder &builder, Codes y, double power) {
  constexpr int kBits = Inverse::kMantissaBits;
  bool root = power != 1;
  auto [coarse, m] = lookUpInverse(builder, y, power);
  Codes r = builder.rescale(coarse.mantissa, 0,
                            pow2(kBits - Inverse::kCoarseBits), 32);

  // A Newton step doubles the bits: r * (2 - m r), or r * (3 - m r^2) / 2.
  Codes near = builder.multiply(m, r, 31);
  if (root)
    near = builder.multiply(near, r, kBits);
  Codes correction = builder.subtractFrom((2 + root) * pow2(kBits), near);
  return {builder.multiply(r, correction, kBits + root), coarse.exponent};
}

ScaledSum toFixedPoint(Builder &builder, const Inverse &inverse, double power,
                       double least) {
  int shift = llvm::countl_zero(uint32_t(std::max(least, 1.0))) - 1;
  int largest = power == 1 ? shift : shift / 2;
  Codes down =
      builder.clamp(builder.subtractFrom(largest, inverse.exponent), {0, 31});
  double unit = std::exp2(largest - Inverse::kMantissaBits - 31 * power);
  Codes codes = builder.shiftRight(inverse.mantissa, down);
  ScaledSum result = Term{codes, unit};
  result.error = unit / 2;
  return result;
}

} // namespace mlir::tosa_rescale::qdq
