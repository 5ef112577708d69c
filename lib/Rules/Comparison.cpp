// equal, greater and greater_equal, as the sign of a difference.

#include "Lowering/Lowering.h"
#include "Numerics/Multiplier.h"

namespace mlir::tosa_rescale::qdq {
namespace {

/// Compares codes with thresholds. A difference within `slack` counts as none.
/// The scales may differ by channel, but have one sign.
template <typename Op>
Value compareWithConstant(Builder &builder, const ScaledSum &difference,
                          double slack) {
  Term term = difference.term();
  Codes codes = builder.centre(term.codes, term.zeroPoint);
  BroadcastConstant threshold = (0 - difference.offset) / term.scale;
  // The codes from `first` to `last` count as equal to the threshold.
  auto limit = [&](double side) {
    BroadcastConstant codesAt =
        threshold.combine(term.scale, [&](double t, double scale) {
          t += side * (slack / std::abs(scale) + std::abs(t) * pow2(-40));
          return side < 0 ? std::ceil(t) : std::floor(t);
        });
    return codesAt.clampedTo(codes.range + Interval::symmetric(1));
  };
  BroadcastConstant first = limit(-1), last = limit(1);
  auto constant = [&](const BroadcastConstant &values) {
    Shape ones(codes.shape().size(), 1);
    return builder.constant(values, broadcastShape(values.shape(), ones), 32);
  };
  if (!std::is_same_v<Op, tosa::EqualOp>) {
    bool strict = std::is_same_v<Op, tosa::GreaterOp>;
    return term.scale.range().lo > 0
               ? builder.compare<Op>(codes, strict ? last : first)
               : builder.compare<Op>(constant(strict ? first : last), codes);
  }
  if (first == last)
    return builder.compare<Op>(codes, first);
  Value above = builder.compare<tosa::GreaterEqualOp>(codes, first);
  Value below = builder.compare<tosa::GreaterEqualOp>(constant(last), codes);
  return builder.create<tosa::LogicalAndOp>(
      builder.type(broadcastShape(shapeOf(above), shapeOf(below)), 1), above,
      below);
}

/// Integer gains p and q such that a * p and b * q compare as a and b do.
///
/// a * ratio - b changes sign only where the ratio passes a fraction b / a, so
/// any ratio between the same two such fractions will do.
std::optional<Ratio> orderPreservingGains(const Term &a, const Term &b,
                                          const Target &target) {
  double ratio = a.scale.scalar() / b.scale.scalar();
  auto [below, above] = bracket(ratio, std::max(b.magnitude(), 1.0),
                                std::max(a.magnitude(), 1.0));
  auto distance = [&](Ratio r) { return std::abs(r.value() / ratio - 1); };
  auto fits = [&](Ratio r) {
    Interval x = a.centred() * r.numerator, y = b.centred() * r.denominator;
    // A target with no booleans compares by subtracting, either way round.
    return x.fits(32) && y.fits(32) &&
           (target.hasBooleans || (x - y).abs().fits(32));
  };
  Ratio nearest = distance(below) < distance(above) ? below : above;
  Ratio between{below.numerator + above.numerator,
                below.denominator + above.denominator};
  if (distance(nearest) > pow2(-40) && fits(between))
    return between;
  if (distance(nearest) < promise::kComparisonShare / 2 && fits(nearest))
    return nearest;
  return std::nullopt;
}

template <typename Op>
Value compareWithZero(Builder &builder, ScaledSum difference, double slack) {
  BroadcastConstant offset = std::exchange(difference.offset, 0);
  Term first = difference.term();
  difference = mergeTerms(difference, {});
  difference.offset = offset;
  if (difference.terms.empty())
    difference.terms.push_back({builder.multiply(first.codes, 0.0)});

  bool uniform = llvm::all_of(difference.terms, [](const Term &term) {
    return term.scale.isUniform() && term.magnitude() < INT32_MAX;
  });
  if (const Term &term = difference.terms.front();
      difference.terms.size() == 1 && term.magnitude() < INT32_MAX &&
      (uniform || !term.scale.range().contains(0)))
    return compareWithConstant<Op>(builder, difference, slack);

  if (uniform && difference.terms.size() == 2 &&
      offset == BroadcastConstant(0) && slack == 0) {
    Term a = difference.terms[0], b = difference.terms[1];
    if (a.scale.scalar() < 0)
      std::swap(a, b);
    b.scale = 0 - b.scale;
    if (a.scale.scalar() > 0 && b.scale.scalar() > 0)
      if (std::optional<Ratio> gains =
              orderPreservingGains(a, b, builder.target)) {
        Codes x = builder.rescale(a.codes, a.zeroPoint, gains->numerator, 32);
        return builder.compare<Op>(
            x, builder.rescale(b.codes, b.zeroPoint, gains->denominator, 32));
      }
  }

  // Only the sign matters, so the window around zero can be very narrow.
  double finest = kInfinity;
  for (const Term &term : difference.terms)
    for (double scale : term.scale.values())
      if (scale != 0)
        finest = std::min(finest, std::abs(scale));
  double tolerance = std::max(finest * promise::kComparisonShare / 4, slack);
  difference.error = 0;
  ScaledSum sign = collapse(builder, difference,
                            {Interval::symmetric(4 * tolerance), tolerance});
  return compareWithConstant<Op>(builder, sign, slack + sign.error);
}

/// Op is how `a - b` compares with 0.
template <typename Op>
FailureOr<Value> compare(Lowering &lowering, Operation *op, const ScaledSum &a,
                         const ScaledSum &b) {
  ScaledSum difference = a - b;
  if (failed(lowering.requireOrder(op, difference.error)))
    return failure();
  Value result =
      compareWithZero<Op>(lowering.builder, difference, difference.error);
  return lowering.builder
      .broadcast(Codes::unknown(result), shapeOf(op->getResult(0)))
      .value;
}

template <typename Op>
struct Compare : OpRule<Operation *, Kind::Sum> {
  using OpRule::OpRule;

  Interval range(ArrayRef<Interval>) override { return {0, 1}; }
  void demand(const Demand &, Inputs &inputs) override {
    // Each side matters only as far as the other reaches.
    for (int side : {0, 1}) {
      Interval other = inputs.ranges.of(op->getOperand(!side));
      double margin = std::max(
          other.magnitude(), inputs.ranges.finestStepOf(op->getOperand(side)));
      inputs.need(op->getOperand(side), {other + Interval::symmetric(margin)});
    }
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    FailureOr<Value> result =
        compare<Op>(lowering, op, lowering.lookUp(op->getOperand(0)),
                    lowering.lookUp(op->getOperand(1)));
    return failed(result) ? failure()
                          : lowering.replace(op->getResult(0), *result);
  }
};

struct CastToBoolean : OpRule<tosa::CastOp, Kind::Sum> {
  using OpRule::OpRule;

  Interval range(ArrayRef<Interval> operands) override { return {0, 1}; }
  void demand(const Demand &demand, Inputs &inputs) override {
    inputs.needOperands(demand);
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    FailureOr<Value> isZero = compare<tosa::EqualOp>(
        lowering, op, lowering.lookUp(op.getInput()), {});
    if (failed(isZero))
      return failure();
    return lowering.replace(
        op, builder.create<tosa::LogicalNotOp>(op.getType(), *isZero));
  }
};

} // namespace

void addComparisonRules(RuleSet &rules) {
  using namespace tosa;
  rules.add<Compare<EqualOp>, EqualOp>();
  rules.add<Compare<GreaterOp>, GreaterOp>();
  rules.add<Compare<GreaterEqualOp>, GreaterEqualOp>();
  rules.add<CastToBoolean, CastOp>();
}

} // namespace mlir::tosa_rescale::qdq
