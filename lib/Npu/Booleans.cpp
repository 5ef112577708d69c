// Computes booleans as 0 and 1 in int32, for a target that has none.

#include "Graph/Constants.h"
#include "Npu/Legalize.h"

namespace mlir::tosa_rescale::qdq {
namespace {
using namespace tosa;

class BooleanArithmetic {
public:
  explicit BooleanArithmetic(Builder &builder) : builder(builder) {}

  void rewrite(Operation *op) {
    for (Value operand : op->getOperands())
      if (isBoolean(operand))
        if (std::optional<StoredElements> stored = StoredElements::of(operand))
          flags[operand] = builder.constant(
              BroadcastConstant(shapeOf(operand), stored->numbers()),
              shapeOf(operand), 32);
    if (op->getNumResults() != 1 ||
        !llvm::all_of(op->getOperands(), [&](Value operand) {
          return !isBoolean(operand) || flags.contains(operand);
        }))
      return;
    Value result = op->getResult(0);
    if (!isBoolean(result)) {
      if (std::optional<Codes> codes = consume(op))
        result.replaceAllUsesWith(
            builder.rescale(*codes, 0, 1, bitsOf(result)).value);
    } else if (std::optional<Codes> flag = produce(op)) {
      flags[result] = {flag->value, {0, 1}};
    }
  }

private:
  Codes at(Operation *op, int i) const {
    return flags.lookup_or(op->getOperand(i),
                           Codes::unknown(op->getOperand(i)));
  }

  Codes isGreater(Codes a, Codes b) {
    return builder.clamp(builder.subtract(a, b), {0, 1});
  }

  Codes choose(Codes flag, Codes a, Codes b) {
    Codes unset = builder.subtractFrom(1, flag);
    Codes sum =
        builder.add(builder.multiply(a, flag), builder.multiply(b, unset));
    // These change nothing, but show the checker the range.
    return builder.minimum(builder.maximum(sum, builder.minimum(a, b)),
                           builder.maximum(a, b));
  }

  std::optional<Codes> produce(Operation *op) {
    auto differ = [&](Codes a, Codes b) {
      return builder.minimum(builder.abs(builder.subtract(a, b)), 1);
    };
    if (isa<GreaterOp>(op))
      return isGreater(at(op, 0), at(op, 1));
    if (isa<GreaterEqualOp>(op))
      return builder.subtractFrom(1, isGreater(at(op, 1), at(op, 0)));
    if (isa<EqualOp>(op))
      return builder.subtractFrom(1, differ(at(op, 0), at(op, 1)));
    if (isa<LogicalNotOp>(op))
      return builder.subtractFrom(1, at(op, 0));
    if (isa<LogicalAndOp>(op))
      return builder.minimum(at(op, 0), at(op, 1));
    if (isa<LogicalOrOp>(op))
      return builder.maximum(at(op, 0), at(op, 1));
    if (isa<ReduceAnyOp, ReduceAllOp>(op)) {
      Codes small = builder.rescale(at(op, 0), 0, 1, 8);
      small.value = isa<ReduceAnyOp>(op)
                        ? builder.reduce<ReduceMaxOp>(small.value, axisOf(op))
                        : builder.reduce<ReduceMinOp>(small.value, axisOf(op));
      return builder.centre(small);
    }
    if (isa<LogicalXorOp>(op))
      return differ(at(op, 0), at(op, 1));
    if (isa<CastOp>(op))
      return builder.abs(builder.clamp(at(op, 0), {-1, 1}));
    if (isa<SelectOp>(op))
      return choose(at(op, 0), at(op, 1), at(op, 2));
    Value result = op->getResult(0);
    if (!movesData(op) && !isa<ConcatOp>(op))
      return std::nullopt;
    SmallVector<Value> operands;
    for (Value operand : op->getOperands())
      operands.push_back(isBoolean(operand) ? flags.at(operand).value
                                            : operand);
    return Codes{
        builder.recreate(op, operands, builder.type(shapeOf(result), 32))};
  }

  std::optional<Codes> consume(Operation *op) {
    if (isa<SelectOp>(op))
      return choose(at(op, 0), at(op, 1), at(op, 2));
    if (isa<CastOp>(op) && isBoolean(op->getOperand(0)))
      return at(op, 0);
    return std::nullopt;
  }

  Builder &builder;
  DenseMap<Value, Codes> flags;
};

} // namespace

bool legalizeBooleans(Operation *root, const Target &target) {
  std::optional<BooleanArithmetic> booleans;
  return sweep(root, target, [&](Builder &builder, Operation *op) {
    if (!booleans)
      booleans.emplace(builder);
    booleans->rewrite(op);
  });
}

} // namespace mlir::tosa_rescale::qdq
