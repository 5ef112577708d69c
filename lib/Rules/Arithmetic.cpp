// add, sub, negate, mul and abs. The first three, and a product with a
// constant, only change the scaled sum.

#include "Rules/Lowering.h"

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

struct Add : Rule<tosa::AddOp> {
  using Rule::Rule;
  LogicalResult lower(tosa::AddOp op) const override {
    ScaledSum a = operand(lowering, op, 0);
    return lowering.bind(op, a + operand(lowering, op, 1));
  }
};

struct Subtract : Rule<tosa::SubOp> {
  using Rule::Rule;
  LogicalResult lower(tosa::SubOp op) const override {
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

struct Negate : Rule<tosa::NegateOp> {
  using Rule::Rule;
  LogicalResult lower(tosa::NegateOp op) const override {
    return lowering.bind(op, lowering.lookUp(op.getInput1()) * -1);
  }
};

struct Multiply : Rule<tosa::MulOp> {
  using Rule::Rule;
  LogicalResult lower(tosa::MulOp op) const override {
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

struct Abs : Rule<tosa::AbsOp> {
  using Rule::Rule;
  LogicalResult lower(tosa::AbsOp op) const override {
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

void populateArithmeticRules(RewritePatternSet &patterns, Lowering &lowering) {
  patterns.add<Add, Subtract, Negate, Multiply, Abs>(patterns.getContext(),
                                                     lowering);
}

} // namespace mlir::tosa_rescale::qdq
