// clamp, maximum, minimum and select. Each picks one of its operands, so they
// only need a common quantization, and that of the result is as good as any.

#include "Lowering/Lowering.h"

namespace mlir::tosa_rescale::qdq {
namespace {

/// The first of the unified values, with other codes and the worst error.
ScaledSum picked(ArrayRef<ScaledSum> values, Codes codes) {
  ScaledSum result = values.front().with(codes);
  for (const ScaledSum &value : values) {
    result.error = std::max(result.error, value.error);
    result.approximate |= value.approximate;
  }
  return result;
}

/// A clamp, or a maximum or minimum with a scalar.
struct Clamp : OpRule<Operation *, Kind::Selection> {
  Clamp(Operation *op, Constants &constants, Value input, Interval limits)
      : OpRule(op, constants), input(input), limits(limits) {}

  static std::unique_ptr<Rule> match(Operation *op, Constants &constants) {
    auto clamp =
        isFloat(op->getResult(0)) ? matchClamp(op, constants) : std::nullopt;
    return clamp ? std::make_unique<Clamp>(op, constants, clamp->first,
                                           clamp->second)
                 : nullptr;
  }

  Value input;
  Interval limits;

  Interval range(ArrayRef<Interval> operands) override {
    return operands[input != op->getOperand(0)].clampedTo(limits);
  }
  void demand(const Demand &demand, Inputs &inputs) override {
    Demand before = demand;
    before.window = demand.window.clampedTo(limits);
    if (demand.target)
      before.target = clampedQuantization(*demand.target, limits);
    else
      before.tolerance /= 2;
    inputs.need(input, before);
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    Demand demand = lowering.demand(op->getResult(0));
    ScaledSum x = lowering.lookUp(input);
    if (demand.target)
      return lowering.bind(
          op->getResult(0),
          requantize(builder, x, clampedQuantization(*demand.target, limits)));

    Interval reached = x.range().clampedTo(limits);
    // With room to see how far a rounded limit is from the true one.
    demand.window = demand.window.clampedTo(
        reached + Interval::symmetric(reached.magnitude() + demand.tolerance));
    SmallVector<ScaledSum> values = unify(
        builder,
        {x, ScaledSum::constant(reached.lo), ScaledSum::constant(reached.hi)},
        shapeOf(input).size(), demand);
    Interval codes{values[1].codes().range.lo, values[2].codes().range.hi};
    return lowering.bind(
        op->getResult(0),
        picked(values, builder.clamp(values[0].codes(), codes)));
  }
};

struct Extremum : SelectionRule<Operation *> {
  using SelectionRule::SelectionRule;

  Interval range(ArrayRef<Interval> operands) override {
    return isa<tosa::MaximumOp>(op) ? maximum(operands[0], operands[1])
                                    : minimum(operands[0], operands[1]);
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    Demand demand = lowering.demand(op->getResult(0));
    SmallVector<ScaledSum> values = {lowering.lookUp(op->getOperand(0)),
                                     lowering.lookUp(op->getOperand(1))};
    // Where a rescale fuses into the op, only the wide form is one pass.
    if (builder.target.costs.wideMaximum <=
            builder.target.costs.narrowMaximum &&
        llvm::all_of(values, [](const ScaledSum &x) { return x.isSimple(); })) {
      Demand wide = demand.within(demand.tolerance / 2);
      if (values[0].range().hull(values[1].range()).magnitude() * pow2(-27) <
          wide.tolerance)
        demand = wide;
    }
    values = unify(builder, values, shapeOf(op->getResult(0)).size(), demand);
    auto pick =
        isa<tosa::MaximumOp>(op) ? &Builder::maximum : &Builder::minimum;
    Codes codes = (builder.*pick)(values[0].codes(), values[1].codes());
    if (values[0].term().isNarrow())
      codes = builder.rescale(codes, 0, 1, values[0].codes().bits());
    return lowering.bind(op->getResult(0), picked(values, codes));
  }
};

struct Select : SelectionRule<tosa::SelectOp> {
  using SelectionRule::SelectionRule;

  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    Value condition = op.getInput1();
    ScaledSum chosen = lowering.lookUp(op.getInput2());
    ScaledSum other = lowering.lookUp(op.getInput3());
    Demand demand = lowering.demand(op);
    // A choice of constants, as a mask is, stays exact however far apart.
    if (chosen.terms.empty() && other.terms.empty()) {
      BroadcastConstant a = chosen.offset.clampedTo(demand.window);
      BroadcastConstant b = other.offset.clampedTo(demand.window);
      Term flag{builder.centre(Codes::unknown(condition)), a - b};
      bool fromChosen = a.magnitude() < b.magnitude();
      flag.zeroPoint = fromChosen;
      return lowering.bind(op, flag + ScaledSum::constant(fromChosen ? a : b));
    }
    SmallVector<ScaledSum> values =
        lowering.unified({op.getInput2(), op.getInput3()}, demand);
    Codes a = values[0].codes(), b = values[1].codes();
    Shape shape = broadcastShape(broadcastShape(a.shape(), b.shape()),
                                 shapeOf(condition));
    Value result = builder.create<tosa::SelectOp>(builder.type(shape, a.bits()),
                                                  condition, a.value, b.value);
    return lowering.bind(op, picked(values, {result, a.range.hull(b.range)}));
  }
};

struct Concat : SelectionRule<tosa::ConcatOp> {
  using SelectionRule::SelectionRule;

  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    SmallVector<ScaledSum> values =
        lowering.unified(op.getOperands(), lowering.demand(op));
    SmallVector<Codes> parts;
    for (auto [value, operand] : llvm::zip(values, op.getOperands()))
      parts.push_back(builder.broadcast(value.codes(), shapeOf(operand)));
    return lowering.bind(op,
                         picked(values, builder.concat(parts, op.getAxis())));
  }
};

/// pad and scatter, whose operands 0 and 2 hold values.
struct Overlay : SelectionRule<Operation *> {
  using SelectionRule::SelectionRule;

  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    Value base = op->getOperand(0), added = op->getOperand(2);
    SmallVector<ScaledSum> values =
        lowering.unified({base, added}, lowering.demand(op->getResult(0)));
    Codes a = builder.broadcast(values[0].codes(), shapeOf(base));
    Codes b = values[1].codes();
    if (b.range.width() == 0)
      b = builder.constant(b.range.lo, shapeOf(added), b.bits());
    else if (isa<tosa::PadOp>(op))
      return lowering.leaveInFloat(op,
                                   "pads with a value that is not a constant");
    Value result =
        builder.recreate(op,
                         {a.value, op->getOperand(1),
                          builder.broadcast(b, shapeOf(added)).value},
                         builder.type(shapeOf(op->getResult(0)), a.bits()));
    return lowering.bind(op->getResult(0),
                         picked(values, {result, a.range.hull(b.range)}));
  }
};

} // namespace

void addSelectionRules(RuleSet &rules) {
  using namespace tosa;
  rules.addMatcher<ClampOp, MaximumOp, MinimumOp>(Clamp::match);
  rules.add<Extremum, MaximumOp, MinimumOp>();
  rules.add<Select, SelectOp>();
  rules.add<Concat, ConcatOp>();
  rules.add<Overlay, PadOp, ScatterOp>();
}

} // namespace mlir::tosa_rescale::qdq
