// add, sub, negate, mul and abs. The first three, and a product with a
// constant, only change the scaled sum.

#include "Lowering/Lowering.h"

namespace mlir::tosa_rescale::qdq {
namespace {

/// An operand of a binary op. An NPU fuses a quantized constant with a narrow
/// tensor, so there it keeps its codes.
ScaledSum operand(Lowering &lowering, Operation *op, int side) {
  Value value = op->getOperand(side), other = op->getOperand(!side);
  if (lowering.constants.contains(value)) {
    ScaledSum varying = lowering.lookUp(other);
    bool isGain = isa<tosa::MulOp>(op) && lowering.constants.scalar(value);
    if (!isGain && varying.isSimple() && varying.term().isNarrow())
      if (std::optional<ScaledSum> codes = lowering.narrowConstant(value))
        return *codes;
  }
  return lowering.lookUp(value);
}

/// Each operand of a sum matters only where the other can bring it into the
/// window. `sign` is the second one's.
void demandAddends(Operation *op, double sign, const Demand &demand,
                   Inputs &inputs, Constants &constants) {
  Value a = op->getOperand(0), b = op->getOperand(1);
  // The varying operands and the sum itself share the tolerance.
  Demand share = constants.contains(a) || constants.contains(b)
                     ? demand.halved()
                     : demand.within(demand.tolerance / 3);
  share.window = demand.window - inputs.ranges.of(b) * sign;
  inputs.need(a, share);
  share.window = (demand.window - inputs.ranges.of(a)) * sign;
  inputs.need(b, share);
}

struct Add : OpRule<tosa::AddOp, Kind::Sum> {
  using OpRule::OpRule;

  Interval range(ArrayRef<Interval> operands) override {
    return operands[0] + operands[1];
  }
  void demand(const Demand &demand, Inputs &inputs) override {
    demandAddends(op, 1, demand, inputs, constants);
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    ScaledSum a = operand(lowering, op, 0);
    return lowering.bind(op, a + operand(lowering, op, 1));
  }
};

struct Subtract : OpRule<tosa::SubOp, Kind::Sum> {
  using OpRule::OpRule;

  Interval range(ArrayRef<Interval> operands) override {
    if (matchLessMaximum(op))
      return {-operands[0].width(), 0};
    return operands[0] - operands[1];
  }
  void demand(const Demand &demand, Inputs &inputs) override {
    demandAddends(op, -1, demand, inputs, constants);
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    ScaledSum a = operand(lowering, op, 0);
    // A variance is taken about the exact mean, which keeps it in integers.
    bool isSquared = llvm::all_of(op->getUsers(), [](Operation *user) {
      return isa<tosa::MulOp>(user) &&
             user->getOperand(0) == user->getOperand(1);
    });
    double rounding = isSquared ? meanRounding(op, constants) : 1;
    return lowering.bind(op, a - operand(lowering, op, 1) * (1 / rounding));
  }
};

struct Negate : OpRule<tosa::NegateOp, Kind::Sum> {
  using OpRule::OpRule;

  Interval range(ArrayRef<Interval> operands) override { return -operands[0]; }
  void demand(const Demand &demand, Inputs &inputs) override {
    inputs.need(op.getInput1(), demand.before(-1));
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    return lowering.bind(op, lowering.lookUp(op.getInput1()) * -1);
  }
};

struct Multiply : OpRule<tosa::MulOp, Kind::Product> {
  using OpRule::OpRule;

  Interval range(ArrayRef<Interval> operands) override {
    return op.getInput1() == op.getInput2()
               ? operands[0].abs() * operands[0].abs()
               : operands[0] * operands[1];
  }
  void demand(const Demand &demand, Inputs &inputs) override {
    for (int side : {0, 1})
      if (constants.contains(op->getOperand(side)))
        return inputs.need(
            op->getOperand(!side),
            demand.before(constants.evaluate(op->getOperand(side))));
    if (op.getInput1() != op.getInput2())
      return inputs.needFactors(demand, 1);
    // An error e in x moves its square by 2 x e, which may take a third.
    Interval window =
        Interval::symmetric(std::sqrt(std::max(demand.window.hi, 0.0)));
    double largest =
        inputs.ranges.of(op.getInput1()).clampedTo(window).magnitude();
    inputs.need(op.getInput1(),
                {window,
                 demand.tolerance / std::max(6 * largest, kLeastMagnitude),
                 demand.compositeFactor});
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    ScaledSum factors[] = {operand(lowering, op, 0), operand(lowering, op, 1)};
    for (int side : {0, 1})
      if (factors[side].terms.empty())
        return lowering.bind(op, factors[!side] * factors[side].offset);

    // A scale of any shape and sign passes through the product.
    for (int side : {0, 1})
      if (factors[side].terms.size() > 1 ||
          factors[side].offset != BroadcastConstant(0))
        factors[side] = lowering.simple(op->getOperand(side));
    return lowering.bind(
        op, multiply(builder, factors[0], factors[1], lowering.demand(op)));
  }
};

struct Abs : OpRule<tosa::AbsOp, Kind::Sum> {
  using OpRule::OpRule;

  Interval range(ArrayRef<Interval> operands) override {
    return operands[0].abs();
  }
  void demand(const Demand &demand, Inputs &inputs) override {
    inputs.need(op.getInput1(), {Interval::symmetric(demand.window.magnitude()),
                                 demand.tolerance / 2, demand.compositeFactor});
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    ScaledSum x = lowering.simple(op.getInput1());
    Codes centred = builder.centre(x.codes(), x.term().zeroPoint);
    // The least int32 has no opposite.
    bool lossy = centred.range.lo == INT32_MIN;
    centred = builder.clamp(centred, Interval::symmetric(INT32_MAX));
    return lowering.bind(
        op, x.as({builder.abs(centred), x.scale()}, lossy * x.scale()));
  }
};

} // namespace

void addArithmeticRules(RuleSet &rules) {
  using namespace tosa;
  rules.add<Add, AddOp>();
  rules.add<Subtract, SubOp>();
  rules.add<Negate, NegateOp>();
  rules.add<Multiply, MulOp>();
  rules.add<Abs, AbsOp>();
}

} // namespace mlir::tosa_rescale::qdq
