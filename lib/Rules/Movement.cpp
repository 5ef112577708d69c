// Ops that move elements, which work on codes just as on reals.

#include "Lowering/Lowering.h"

namespace mlir::tosa_rescale::qdq {
namespace {

/// The same op on the codes of its first operand.
ScaledSum onCodes(Builder &builder, Operation *op, const ScaledSum &x) {
  SmallVector<Value> operands(op->getOperands());
  operands[0] = x.codes().value;
  Type type = builder.type(shapeOf(op->getResult(0)), x.codes().bits());
  return x.with({builder.recreate(op, operands, type), x.codes().range});
}

struct Move : SelectionRule<Operation *> {
  using SelectionRule::SelectionRule;

  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    ScaledSum x = lowering.simple(op->getOperand(0));
    return lowering.bind(op->getResult(0), onCodes(builder, op, x));
  }
};

struct Slice : SelectionRule<tosa::SliceOp> {
  using SelectionRule::SelectionRule;

  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    std::optional<Shape> start = constantShape(op.getStart());
    if (!start)
      return lowering.leaveInFloat(op, "has a start that is not a constant");
    ScaledSum x = lowering.simple(op.getInput1());
    return lowering.bind(op,
                         x.with(builder.slice(x.codes(), *start, shapeOf(op))));
  }
};

struct Identity : SelectionRule<tosa::IdentityOp> {
  using SelectionRule::SelectionRule;

  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    return lowering.bind(op, lowering.lookUp(op.getInput1()));
  }
};

struct Reshape : SelectionRule<tosa::ReshapeOp> {
  using SelectionRule::SelectionRule;

  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    ArrayRef<int64_t> from = shapeOf(op.getInput1()), to = shapeOf(op);
    ScaledSum x = lowering.lookUp(op.getInput1());
    // A sum keeps its terms, unless one of them would have to be repeated.
    SmallVector<std::optional<View>> views;
    for (const Term &term : x.terms)
      views.push_back(View::of(term.codes.shape(), from).reshaped(to));
    if (!llvm::all_of(views, [](auto &view) { return view.has_value(); })) {
      x = lowering.simple(op.getInput1());
      views = {View::of(to)};
    }
    for (auto [term, view] : llvm::zip(x.terms, views)) {
      term.codes = builder.reshape(term.codes, view->storedShape());
      term.scale = term.scale.reshaped(from, to);
    }
    x.offset = x.offset.reshaped(from, to);
    if (from.empty() || to.empty() || from.back() != to.back())
      x.rowError = kInfinity;
    return lowering.bind(op, x);
  }
};

struct Gather : SelectionRule<tosa::GatherOp> {
  using SelectionRule::SelectionRule;

  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    ScaledSum x = lowering.simple(op.getValues());
    // An index outside the table would be unpredictable: take the nearest row.
    Codes indices = Codes::unknown(op.getIndices());
    Interval valid{0, x.codes().shape()[1] - 1.0};
    if (constants.contains(indices.value)) {
      BroadcastConstant known =
          constants.evaluate(indices.value).clampedTo(valid);
      if (!builder.target.hasGather && known.variesOnlyAlong(1))
        return lowering.bind(
            op, x.with(takeAlong(builder, x.codes(), 1,
                                 known.expanded({1, shapeOf(op)[1]}))));
      indices = builder.constant(known, indices.shape(), 32);
    }
    indices = builder.clamp(indices, valid);
    Value rows = builder.create<tosa::GatherOp>(
        builder.type(shapeOf(op), x.codes().bits()), x.codes().value,
        indices.value);
    return lowering.bind(op, x.with({rows, x.codes().range}));
  }
};

struct MaxPool : SelectionRule<tosa::MaxPool2dOp> {
  using SelectionRule::SelectionRule;

  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    ScaledSum x = toInt16(builder, lowering.simple(op.getInput()),
                          lowering.demand(op.getInput()).window);
    return lowering.bind(op, onCodes(builder, op, x));
  }
};

} // namespace

void addMovementRules(RuleSet &rules) {
  using namespace tosa;
  rules.add<Move, TransposeOp, TileOp, ReverseOp>();
  rules.add<Slice, SliceOp>();
  rules.add<Identity, IdentityOp>();
  rules.add<Reshape, ReshapeOp>();
  rules.add<Gather, GatherOp>();
  rules.add<MaxPool, MaxPool2dOp>();
}

} // namespace mlir::tosa_rescale::qdq
