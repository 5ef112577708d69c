// x / y and x / sqrt(y), in a floating point made of integers: both operands
// are shifted up to 31 bits, their mantissas multiplied, and the product
// shifted down by what their exponents say. sqrt(y) is y / sqrt(y).

#include "Lowering/Lowering.h"

namespace mlir::tosa_rescale::qdq {
namespace {

Codes centred(Builder &builder, const ScaledSum &x, double least = -INT32_MAX) {
  return builder.clamp(builder.centre(x.codes(), x.term().zeroPoint),
                       {least, INT32_MAX});
}

/// gain * x / y^power, which has to be right up to a size of `reach`.
ScaledSum divide(Builder &builder, Codes x, Codes y, double power, double gain,
                 double reach) {
  Codes size = builder.abs(y);
  auto [mantissa, exponent] = invert(builder, size, power);
  if (y.range.lo < 0) {
    Codes sign = builder.shiftLeft(builder.clamp(y, {-1, 0}), 1);
    mantissa = builder.multiply(mantissa, builder.add(sign, 1));
  }
  // Division by zero saturates.
  if (size.range.lo == 0)
    exponent = builder.add(
        exponent, builder.shiftLeft(
                      builder.subtractFrom(1, builder.minimum(size, 1)), 8));

  Codes up = builder.subtract(builder.leadingZeros(builder.abs(x)), 1);
  Codes product = builder.multiply(builder.shiftLeft(x, up), mantissa, 31);

  // The product is at least 2^27, so with no shift it is past the reach.
  double base = gain * std::exp2(31 - Inverse::kMantissaBits - 31 * power);
  int headroom = ceilLog2(std::max(reach, kLeastMagnitude) / base) - 26;
  Codes down = builder.clamp(
      builder.add(up, builder.subtractFrom(headroom, exponent)), {0, 31});
  double unit = base * pow2(headroom);
  ScaledSum result = Term{builder.shiftRight(product, down), unit};
  result.error = unit + reach * Inverse::kRelativeError;
  return result;
}

/// The same for a y that many x share: only y is inverted, and each x takes one
/// product. Where the inverse saturates, so does its product with any x but 0.
ScaledSum multiplyByInverse(Builder &builder, const Term &x, Codes y,
                            double power, double gain, double reach) {
  Codes one = builder.constant(1, Shape(y.shape().size(), 1), 32);
  ScaledSum inverse = divide(builder, one, y, power, gain, reach);
  // A product with no shift fuses with the rescale after it.
  double most = std::floor(INT32_MAX / std::max(x.magnitude(), 1.0)),
         unit = std::max(reach, kLeastMagnitude) / (most - 1);
  inverse =
      requantize(builder, inverse, {unit, 0, Interval::symmetric(most), 32});
  inverse.error += unit / 2;
  return multiply(builder, Term{x.codes, 1, x.zeroPoint}, inverse, {});
}

/// The root of y, for y up to `most`.
ScaledSum rootUpTo(Builder &builder, const ScaledSum &y, double most,
                   double tolerance) {
  ScaledSum sum = collapse(builder, y, {{0, most}, tolerance * tolerance});
  Codes codes = centred(builder, sum, 0);
  ScaledSum root = divide(builder, codes, codes, 0.5, std::sqrt(sum.scale()),
                          std::sqrt(most));
  root.error += std::sqrt(sum.error);
  root.approximate = y.approximate | kFunction;
  return root;
}

/// Near zero, a root magnifies what y loses to one int32. There, the root of
/// y's low bits corrects it.
ScaledSum squareRoot(Builder &builder, const ScaledSum &y,
                     const Demand &demand) {
  double reach = demand.window.magnitude();
  double most = std::min(y.range().magnitude(), reach * reach);
  ScaledSum coarse = rootUpTo(builder, y, most, demand.tolerance);
  if (coarse.error <= demand.tolerance * demand.compositeFactor)
    return coarse;
  // sqrt(y) = min(sqrt(y), edge) + max(sqrt(y), edge) - edge
  double edge = std::sqrt(most) / 32;
  ScaledSum fine = rootUpTo(builder, y, 4 * edge * edge, demand.tolerance);
  edge = std::nearbyint(edge / coarse.scale()) * coarse.scale();
  ScaledSum low = fine.with(
      builder.minimum(fine.codes(), std::nearbyint(edge / fine.scale())));
  ScaledSum high =
      coarse.with(builder.maximum(coarse.codes(), edge / coarse.scale()));
  high.error = coarse.error * coarse.error / edge + 16 * coarse.scale();
  low.error += fine.scale();
  return low + high - ScaledSum::constant(edge);
}

std::optional<Quotient> matchQuotient(Operation *op, Constants &constants) {
  if (isa<tosa::PowOp>(op) && constants.scalar(op->getOperand(1)) == 0.5)
    return Quotient{op->getOperand(0), op->getOperand(0), 0.5};
  if (!isa<tosa::MulOp>(op))
    return matchInverse(op->getResult(0), constants);
  for (int side : {1, 0})
    if (auto quotient = matchInverse(op->getOperand(side), constants)) {
      quotient->numerator = op->getOperand(!side);
      Operation *last = quotient->denominator.getDefiningOp();
      auto clamp = last && quotient->power == 1 ? matchClamp(last, constants)
                                                : std::nullopt;
      if (clamp && clamp->second.lo > 0 &&
          clamp->second.lo <= kMaxGuard / 100 &&
          clamp->second.hi >= std::numeric_limits<float>::max() &&
          shapeOf(clamp->first) == shapeOf(quotient->denominator)) {
        quotient->denominator = clamp->first;
        quotient->guard = clamp->second.lo;
      }
      return quotient;
    }
  return std::nullopt;
}

struct Divide : OpRule<Operation *, Kind::Function> {
  Divide(Operation *op, Constants &constants, Quotient quotient)
      : OpRule(op, constants), quotient(quotient) {}

  static std::unique_ptr<Rule> match(Operation *op, Constants &constants) {
    std::optional<Quotient> quotient = matchQuotient(op, constants);
    return quotient ? std::make_unique<Divide>(op, constants, *quotient)
                    : nullptr;
  }

  Quotient quotient;

  Kind kind() const override {
    return isa<tosa::MulOp>(op) ? Kind::Product : Kind::Function;
  }
  bool hasPole() const override { return true; }
  Interval range(ArrayRef<Interval> operands) override {
    return isa<tosa::MulOp>(op) ? operands[0] * operands[1]
                                : boundFunction(op, operands);
  }
  void demand(const Demand &demand, Inputs &inputs) override {
    if (quotient.isSquareRoot()) {
      double largest = inputs.largestResult(demand);
      return inputs.need(
          quotient.denominator,
          {{0, largest * largest}, demand.tolerance * demand.tolerance});
    }
    // A small divisor magnifies any error.
    if (quotient.numerator)
      inputs.need(quotient.numerator, Demand());
    inputs.need(quotient.denominator, Demand());
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    Value value = op->getResult(0);
    auto [numerator, denominator, power, guard] = quotient;
    Demand demand = lowering.demand(value);
    if (quotient.isSquareRoot())
      return lowering.bind(
          value, squareRoot(builder, lowering.lookUp(denominator), demand));

    ScaledSum y = lowering.simple(denominator);
    ScaledSum x =
        numerator
            ? lowering.simple(numerator)
            : Term{builder.constant(1, Shape(shapeOf(value).size(), 1), 32)};
    double clearance = lowering.analyses.ranges.of(denominator).clearance();
    double least = std::max(clearance, y.error ? 0 : y.scale());
    double reach = demand.window.magnitude();
    if (clearance > 0 || std::isinf(reach))
      reach = std::min(reach, x.range().magnitude() *
                                  std::pow(std::max(least, y.scale()), -power));
    // A guard must act only on zero, and still saturate.
    if (guard > 0 &&
        (guard > least || (clearance == 0 && x.scale() / guard < reach)))
      return lowering.refuse(op,
                             "divides by a value that is clamped too close to "
                             "zero; quantize the divisor after its clamp");

    Codes below =
        centred(builder, y, power == 1 && guard == 0 ? -INT32_MAX : 0);
    double size = x.term().magnitude(),
           gain = x.scale() * std::pow(y.scale(), -power);
    // The inverse is good to 2^-24 of the reach, is rounded to the bits that x
    // leaves
    // it, and x magnifies both.
    bool sharesInverse =
        countOf(below.shape()) < countOf(x.codes().shape()) &&
        size * reach * (pow2(-24) + size * pow2(-32)) <= demand.tolerance / 2;
    ScaledSum result =
        sharesInverse
            ? multiplyByInverse(builder, x.term(), below, power, gain, reach)
            : divide(builder, centred(builder, x), below, power, gain, reach);
    least = std::max(least - y.error, 0.0);
    result.error += boundProduct(x.error, std::pow(least, -power)) +
                    boundProduct(y.error, power * reach / least);
    result.approximate = x.approximate | y.approximate;
    if (power != 1 || !numerator)
      result.approximate |=
          x.error == 0 && y.error <= least * promise::kShareOfInt16 / 2
              ? kRelative
              : kFunction;
    return lowering.bind(value, result);
  }
};

} // namespace

void addDivisionRules(RuleSet &rules) {
  using namespace tosa;
  rules.addMatcher<MulOp, ReciprocalOp, RsqrtOp, PowOp>(Divide::match);
}

} // namespace mlir::tosa_rescale::qdq
