// x / y and x / sqrt(y), in a floating point made of integers: both operands
// are shifted up to 31 bits, their mantissas multiplied, and the product
// shifted down by what their exponents say.

#include "Graph/Composites.h"
#include "Rules/Lowering.h"

namespace mlir::tosa_rescale::qdq {
namespace {

template <typename Op>
struct Divide : Rule<Op> {
  using Rule<Op>::Rule;
  LogicalResult lower(Op op) const override {
    Lowering &lowering = this->lowering;
    Builder &builder = this->builder;
    std::optional<Quotient> quotient = matchQuotient(op, this->constants);
    if (!quotient)
      return failure();
    double power = quotient->power;
    Real y = lowering.simple(quotient->denominator);
    Real x = quotient->numerator
                 ? lowering.simple(quotient->numerator)
                 : Term{builder.constant(1, Shape(shapeOf(op).size(), 1), 32)};
    auto centred = [&](const Real &value) {
      return builder.clamp(
          builder.centre(value.codes(), value.term().zeroPoint),
          Interval::symmetric(INT32_MAX));
    };

    Codes below = centred(y);
    Codes size =
        power == 1 ? builder.abs(below) : builder.clamp(below, {0, kInfinity});
    auto [mantissa, exponent] = invert(builder, size, power);
    if (power == 1 && below.range.lo < 0) {
      Codes sign = builder.shiftLeft(builder.clamp(below, {-1, 0}), 1);
      mantissa = builder.multiply(mantissa, builder.add(sign, 1));
    }
    // Division by zero saturates.
    if (size.range.lo == 0)
      exponent = builder.add(
          exponent, builder.shiftLeft(
                        builder.subtractFrom(1, builder.minimum(size, 1)), 8));

    Codes above = quotient->isSquareRoot() ? size : centred(x);
    Codes up = builder.subtract(builder.leadingZeros(builder.abs(above)), 1);
    Codes product =
        builder.multiply(builder.shiftLeft(above, up), mantissa, 31);

    // The product is at least 2^27, so with no shift it is past the window.
    Interval divisors = lowering.facts.ranges.of(quotient->denominator);
    double least = std::max(divisors.clearance(), y.error ? 0 : y.scale());
    double gain = x.scale() * std::pow(y.scale(), -power);
    double reach = lowering.demand(op).window.magnitude();
    if (divisors.clearance() > 0 || std::isinf(reach))
      reach = std::min(reach, x.range().magnitude() *
                                  std::pow(std::max(least, y.scale()), -power));
    if (quotient->isSquareRoot())
      reach = std::min(reach, std::sqrt(y.range().magnitude()));
    double base = gain * std::exp2(31 - Inverse::kMantissaBits - 31 * power);
    int headroom = ceilLog2(std::max(reach, 1e-290) / base) - 26;
    Codes down = builder.clamp(
        builder.add(up, builder.subtractFrom(headroom, exponent)), {0, 31});

    double unit = base * pow2(headroom);
    Real result = Term{builder.shiftRight(product, down), unit};
    least = std::max(least - y.error, 0.0);
    result.error = unit + reach * Inverse::kRelativeError +
                   (quotient->isSquareRoot()
                        ? std::sqrt(y.error)
                        : boundProduct(x.error, std::pow(least, -power)) +
                              boundProduct(y.error, power * reach / least));
    result.approximate = x.approximate | y.approximate;
    if (power != 1 || !quotient->numerator)
      result.approximate |=
          x.error == 0 && y.error <= least / 200 ? kRelative : kFunction;
    return lowering.bind(op, result);
  }
};

} // namespace

void populateDivisionRules(RewritePatternSet &patterns, Lowering &lowering) {
  using namespace tosa;
  patterns
      .add<Divide<MulOp>, Divide<ReciprocalOp>, Divide<RsqrtOp>, Divide<PowOp>>(
          patterns.getContext(), lowering, Division);
}

} // namespace mlir::tosa_rescale::qdq
