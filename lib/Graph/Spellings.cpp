#include "Graph/Spellings.h"

#include "Graph/Elementwise.h"

namespace mlir::tosa_rescale::qdq {

using namespace tosa;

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

bool spansRows(Value value, const Reduction &over) {
  Shape rows(shapeOf(over.input));
  for (int64_t axis : over.axes)
    rows[axis] = 1;
  return shapeOf(skip<TileOp>(value)) == ArrayRef(rows) &&
         typeOf(over.input).hasStaticShape();
}

Affine matchAffine(Value value, Constants &constants) {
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

std::optional<Quotient> matchInverse(Value value, Constants &constants) {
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

std::optional<Reduction> matchLessMaximum(Operation *op) {
  auto sub = dyn_cast_if_present<SubOp>(op);
  if (!sub)
    return std::nullopt;
  auto over = matchReduction<ReduceMaxOp>(skip<TileOp>(sub.getInput2()));
  if (over && over->input == sub.getInput1() &&
      spansRows(sub.getInput2(), *over))
    return over;
  return std::nullopt;
}

std::optional<Reduction> matchCentred(Value value, Constants &constants) {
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

} // namespace mlir::tosa_rescale::qdq
