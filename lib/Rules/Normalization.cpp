// Layer, RMS and group norm. Emit/Normalize.h has the arithmetic.

#include "Composites/Composites.h"
#include "Emit/Normalize.h"
#include "Lowering/Lowering.h"

namespace mlir::tosa_rescale::qdq {
namespace {

Normalization describe(NormalizeOp op) {
  return {{op.getInput(), Shape(op.getAxes())}, op.getCentred(), op.getEpsilon().convertToDouble(), op.getGuard().convertToDouble()};
}

struct Normalize : OpRule<NormalizeOp, Kind::Composite> {
  using OpRule::OpRule;

  Interval range(ArrayRef<Interval> operands) override {
    // No element is larger than the root of the sum of all their squares.
    return Interval::symmetric(op.getGain().convertToDouble());
  }
  void demand(const Demand &demand, Inputs &inputs) override {
    // A row that is almost constant magnifies any error.
    inputs.need(op.getInput(), Demand());
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    Normalization norm = describe(op);
    if (norm.over.count() > 1 << 20)
      return lowering.refuse(op, "normalizes over more than 2^20 elements");
    Demand demand = lowering.demand(op);
    double gain = op.getGain().convertToDouble();
    NormDemand wanted{std::min(1.0, demand.window.magnitude() / gain), demand.tolerance * demand.compositeFactor / gain, !demand.target};
    ScaledSum x = lowering.simple(op.getInput());
    std::optional<ScaledSum> quick = normalizeShortRows(builder, x, norm, wanted);
    ScaledSum y = (quick ? *quick : normalize(builder, x, norm, wanted)) * gain;
    y.approximate = kRelative;
    // A gain by channel comes next, and should meet one tensor.
    if (!demand.target)
      y = collapse(builder, y, demand);
    return lowering.bind(op, y);
  }
};

} // namespace

void addNormalizationRules(RuleSet &rules) {
  rules.add<Normalize, NormalizeOp>();
}

} // namespace mlir::tosa_rescale::qdq
