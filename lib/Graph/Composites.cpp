#include "Graph/Composites.h"

#include "Graph/Elementwise.h"

namespace mlir::tosa_rescale::qdq {

using namespace tosa;

/// A larger addition to a root is part of the function, and no guard against
/// zero.
constexpr double kMaxGuard = 1.5e-5;

int64_t Reduction::count() const {
  int64_t count = 1;
  for (int64_t axis : axes)
    count *= shapeOf(input)[axis];
  return count;
}

Reduction Reduction::endingAt(Operation *op) {
  Reduction reduction;
  for (Operation *link = op; link && link->getName() == op->getName() &&
                             (link == op || link->hasOneUse());
       link = reduction.input.getDefiningOp()) {
    reduction.input = link->getOperand(0);
    if (shapeOf(reduction.input)[axisOf(link)] != 1)
      reduction.axes.push_back(axisOf(link));
  }
  llvm::sort(reduction.axes);
  return reduction;
}

template <typename... Ops>
static Value skip(Value value) {
  while (isa_and_present<Ops...>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

static bool operator==(const Reduction &a, const Reduction &b) {
  return a.input == b.input && a.axes == b.axes;
}

/// Whether `value` has one element for each row of the reduction, in place.
static bool spansRows(Value value, const Reduction &over) {
  Shape rows(shapeOf(over.input));
  for (int64_t axis : over.axes)
    rows[axis] = 1;
  return shapeOf(skip<TileOp>(value)) == ArrayRef(rows) &&
         typeOf(over.input).hasStaticShape();
}

namespace {
/// factor * value + addend
struct Affine {
  Value value;
  double factor = 1;
  double addend = 0;
};
} // namespace

/// Looks through reshapes, and through scalars that are multiplied or added.
static Affine matchAffine(Value value, Constants &constants) {
  Affine affine{skip<ReshapeOp>(value)};
  while (isa_and_present<MulOp, AddOp>(affine.value.getDefiningOp())) {
    Operation *op = affine.value.getDefiningOp();
    int side = constants.contains(op->getOperand(0));
    std::optional<double> scalar = constants.scalar(op->getOperand(!side));
    if (!scalar)
      break;
    if (isa<MulOp>(op))
      affine.factor *= *scalar;
    else
      affine.addend += affine.factor * *scalar;
    affine.value = skip<ReshapeOp>(op->getOperand(side));
  }
  return affine;
}

template <typename Op>
static std::optional<Reduction> matchReduction(Value value) {
  if (auto op = skip<ReshapeOp>(value).getDefiningOp<Op>())
    return Reduction::endingAt(op);
  return std::nullopt;
}

/// 1 / y or 1 / sqrt(y), however it is spelled.
static std::optional<Quotient> matchInverse(Value value, Constants &constants) {
  auto exponentOf = [&](Operation *op) {
    return isa_and_present<PowOp>(op) ? constants.scalar(op->getOperand(1))
                                      : std::nullopt;
  };
  Operation *op = value.getDefiningOp();
  if (!op || constants.contains(value))
    return std::nullopt;
  if (isa<RsqrtOp>(op) || exponentOf(op) == -0.5)
    return Quotient{{}, op->getOperand(0), 0.5};
  if (!isa<ReciprocalOp>(op) && exponentOf(op) != -1)
    return std::nullopt;
  Operation *root = op->getOperand(0).getDefiningOp();
  if (exponentOf(root) == 0.5)
    return Quotient{{}, root->getOperand(0), 0.5};
  return Quotient{{}, op->getOperand(0), 1};
}

std::optional<Quotient> matchQuotient(Operation *op, Constants &constants) {
  if (op->getNumResults() != 1)
    return std::nullopt;
  if (isa<PowOp>(op) && constants.scalar(op->getOperand(1)) == 0.5)
    return Quotient{op->getOperand(0), op->getOperand(0), 0.5};
  if (!isa<MulOp>(op))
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

/// A product with the inverse of a statistic of each row.
static std::optional<Quotient>
matchRowQuotient(Operation *op, Constants &constants, Value &inverse) {
  for (int side = 0; isa<MulOp>(op) && side < 2; ++side) {
    inverse = op->getOperand(side);
    if (auto quotient =
            matchInverse(skip<ReshapeOp>(skip<TileOp>(inverse)), constants)) {
      quotient->numerator = op->getOperand(!side);
      return quotient;
    }
  }
  return std::nullopt;
}

static std::optional<Reduction> matchLessMaximum(Operation *op) {
  auto sub = dyn_cast_if_present<SubOp>(op);
  if (!sub)
    return std::nullopt;
  auto over = matchReduction<ReduceMaxOp>(skip<TileOp>(sub.getInput2()));
  if (over && over->input == sub.getInput1() &&
      spansRows(sub.getInput2(), *over))
    return over;
  return std::nullopt;
}

bool subtractsOwnMaximum(Operation *op) {
  return matchLessMaximum(op).has_value();
}

std::optional<Reduction> matchSoftmax(Operation *op, Constants &constants) {
  Value inverse;
  std::optional<Quotient> quotient = matchRowQuotient(op, constants, inverse);
  if (!quotient || quotient->power != 1)
    return std::nullopt;
  auto exp = quotient->numerator.getDefiningOp<ExpOp>();
  auto over = matchReduction<ReduceSumOp>(skip<TileOp>(quotient->denominator));
  if (!exp || !over || over->input != exp.getResult() ||
      !(spansRows(inverse, *over) || spansRows(quotient->denominator, *over)))
    return std::nullopt;
  auto shifted = matchLessMaximum(exp.getInput1().getDefiningOp());
  if (shifted && shifted->axes == over->axes)
    return shifted;
  return Reduction{exp.getInput1(), over->axes};
}

std::optional<Reduction> matchLogSumExp(Operation *op) {
  auto over = isa<LogOp>(op) ? matchReduction<ReduceSumOp>(op->getOperand(0))
                             : std::nullopt;
  auto exp = over ? over->input.getDefiningOp<ExpOp>() : nullptr;
  auto shifted =
      exp ? matchLessMaximum(exp.getInput1().getDefiningOp()) : std::nullopt;
  return shifted && shifted->axes == over->axes ? shifted : std::nullopt;
}

/// x - mean(x)
static std::optional<Reduction> matchCentred(Value value,
                                             Constants &constants) {
  auto sub = value.getDefiningOp<SubOp>();
  if (!sub)
    return std::nullopt;
  Affine mean = matchAffine(skip<TileOp>(sub.getInput2()), constants);
  auto over = matchReduction<ReduceSumOp>(mean.value);
  // 1 / n arrives rounded to a float.
  if (over && over->input == sub.getInput1() && mean.addend == 0 &&
      spansRows(sub.getInput2(), *over) &&
      std::abs(mean.factor * over->count() - 1) < pow2(-22))
    return over;
  return std::nullopt;
}

double meanRounding(Operation *op, Constants &constants) {
  std::optional<Reduction> over = matchCentred(op->getResult(0), constants);
  if (!over)
    return 1;
  return matchAffine(skip<TileOp>(op->getOperand(1)), constants).factor *
         over->count();
}

std::optional<Normalization> matchNormalization(Operation *op,
                                                Constants &constants) {
  Value inverse;
  std::optional<Quotient> quotient = matchRowQuotient(op, constants, inverse);
  if (!quotient)
    return std::nullopt;
  double guard = 0;
  if (quotient->power == 1) {
    Value root = skip<TileOp, ReshapeOp>(quotient->denominator);
    if (skip<TileOp>(quotient->denominator) != quotient->denominator)
      inverse = quotient->denominator;
    auto clamp = root.getDefiningOp()
                     ? matchClamp(root.getDefiningOp(), constants)
                     : std::nullopt;
    Affine guarded = clamp ? Affine{clamp->first, 1, clamp->second.lo}
                           : matchAffine(root, constants);
    auto pow = skip<ReshapeOp>(guarded.value).getDefiningOp<PowOp>();
    if (!pow || constants.scalar(pow.getInput2()) != 0.5 ||
        guarded.factor != 1 ||
        !Interval{0, kMaxGuard}.contains(guarded.addend) ||
        (clamp && clamp->second.hi < std::numeric_limits<float>::max()))
      return std::nullopt;
    guard = guarded.addend;
    quotient->denominator = pow.getInput1();
  }
  Affine variance = matchAffine(quotient->denominator, constants);
  auto squares = matchReduction<ReduceSumOp>(variance.value);
  auto square = squares ? squares->input.getDefiningOp<MulOp>() : nullptr;
  if (!square || !spansRows(inverse, *squares) || variance.factor <= 0 ||
      variance.addend < 0)
    return std::nullopt;

  Value uses[] = {quotient->numerator, square.getInput1(), square.getInput2()};
  Normalization norm{{uses[0], squares->axes},
                     false,
                     1 / std::sqrt(variance.factor),
                     variance.addend / variance.factor,
                     guard / std::sqrt(variance.factor)};
  std::optional<Reduction> centred = matchCentred(uses[0], constants);
  if (centred && centred->axes == squares->axes &&
      llvm::all_of(uses, [&](Value use) {
        return matchCentred(use, constants) == centred;
      })) {
    norm.over = *centred;
    norm.centred = true;
    return norm;
  }
  return llvm::all_equal(uses) ? std::optional(norm) : std::nullopt;
}

std::optional<std::pair<Value, Interval>> matchClamp(Operation *op,
                                                     Constants &constants) {
  if (auto clamp = dyn_cast<ClampOp>(op))
    return std::pair(Value(clamp.getInput()), limitsOf(clamp));
  if (!isa<MaximumOp, MinimumOp>(op))
    return std::nullopt;
  int side = constants.contains(op->getOperand(0));
  std::optional<double> limit = constants.scalar(op->getOperand(!side));
  if (!limit)
    return std::nullopt;
  return std::pair(op->getOperand(side), isa<MaximumOp>(op)
                                             ? Interval{*limit, kInfinity}
                                             : Interval{-kInfinity, *limit});
}

std::optional<Linear> matchLinear(Operation *op, Constants &constants) {
  if (!isa<AddOp, MatMulOp>(op))
    return std::nullopt;
  Linear linear;
  Value product = op->getResult(0);
  if (isa<AddOp>(op)) {
    int side = constants.contains(op->getOperand(0));
    linear.bias = op->getOperand(!side);
    product = op->getOperand(side);
    if (!constants.contains(linear.bias) ||
        product.getType() != op->getResult(0).getType())
      return std::nullopt;
    while (product.hasOneUse() && product.getDefiningOp<ReshapeOp>())
      product = product.getDefiningOp()->getOperand(0);
    if (!product.hasOneUse())
      return std::nullopt;
  }
  linear.matmul = product.getDefiningOp<MatMulOp>();
  if (!linear.matmul || !typeOf(product).hasStaticShape())
    return std::nullopt;
  // Weights may be repeated over the batch.
  linear.weights = linear.matmul.getB();
  if (auto tile = linear.weights.getDefiningOp<TileOp>())
    if (shapeOf(tile.getInput1()).drop_front() == shapeOf(tile).drop_front())
      linear.weights = tile.getInput1();
  if (!constants.contains(linear.weights) || shapeOf(linear.weights)[0] != 1)
    return std::nullopt;
  if (linear.bias && !constants.evaluate(linear.bias)
                          .reshaped(shapeOf(op->getResult(0)), shapeOf(product))
                          .variesOnlyAlong(2))
    return std::nullopt;
  return linear;
}

} // namespace mlir::tosa_rescale::qdq
