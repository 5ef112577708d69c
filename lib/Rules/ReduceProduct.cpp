// reduce_product, as a tree of products of the axis's halves.

#include "Lowering/Lowering.h"

namespace mlir::tosa_rescale::qdq {

namespace {

struct ReduceProduct : OpRule<tosa::ReduceProductOp, Kind::Product> {
  using OpRule::OpRule;

  double count() { return shapeOf(op.getInput())[axisOf(op)]; }

  Interval range(ArrayRef<Interval> operands) override {
    return Interval::symmetric(std::pow(operands[0].magnitude(), count()));
  }
  void demand(const Demand &demand, Inputs &inputs) override {
    // Each factor's error is multiplied by all the other factors.
    double largest = inputs.ranges.of(op.getInput()).magnitude();
    double gain = count() * std::pow(largest, count() - 1);
    inputs.need(
        op.getInput(),
        demand.within(demand.tolerance / std::max(2 * gain, kLeastMagnitude)));
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    int64_t axis = axisOf(op);
    // An empty demand asks for all the precision that int32 has.
    auto times = [&](const ScaledSum &a, const ScaledSum &b) {
      return collapse(builder, multiply(builder, a, b, {}), {});
    };
    ScaledSum x = lowering.simple(op.getInput());
    auto part = [&](int64_t first, int64_t length) {
      Shape start(x.codes().shape().size(), 0), size(x.codes().shape());
      start[axis] = first;
      size[axis] = length;
      return x.with(builder.slice(x.codes(), start, size));
    };
    SmallVector<ScaledSum> leftOver;
    for (int64_t length = count(); length > 1; length /= 2) {
      if (length % 2)
        leftOver.push_back(part(length - 1, 1));
      ScaledSum front = part(0, length / 2);
      x = times(front, part(length / 2, length / 2));
    }
    for (const ScaledSum &factor : leftOver)
      x = times(x, factor);
    return lowering.bind(op, x);
  }
};

} // namespace

void addReduceProductRules(RuleSet &rules) {
  rules.add<ReduceProduct, tosa::ReduceProductOp>();
}

} // namespace mlir::tosa_rescale::qdq
