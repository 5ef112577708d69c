//===- Conditions.cpp - What a condition says about its operands ----------===//
//
// Walks back from a branch's or loop's condition through one-element tensors.
// This is what bounds a counter: the body of `while (i < n)` sees i <= max - 1.
//
//===----------------------------------------------------------------------===//

#include "Visit.h"

#include "mlir/Dialect/Tosa/IR/TosaOps.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::tosa_rescale::checker {

/// Conditions are short. Stopping early only leaves intervals wider.
static constexpr size_t kMaxImplications = 256;

static bool isIntegerScalar(Value value) {
  auto shape = staticShape(value);
  return shape && llvm::product_of(*shape) == 1 &&
         integerWidth(value.getType()) != 0;
}

std::optional<Implications> assume(Value condition, bool outcome,
                                   RangeLookup lookup) {
  using namespace tosa;
  Implications known;
  auto current = [&](Value value) {
    auto found = known.find(value);
    return found == known.end() ? lookup(value).hull() : found->second;
  };
  SmallVector<std::pair<Value, Interval>> pending{
      {condition, Interval::point(outcome)}};
  auto imply = [&](Value value, Interval bound) {
    pending.emplace_back(value, bound);
  };
  // larger >= smaller + gap.
  auto order = [&](Value larger, Value smaller, int64_t gap) {
    imply(larger, {saturatingAdd(current(smaller).min, gap), INT64_MAX});
    imply(smaller, {INT64_MIN, saturatingAdd(current(larger).max, -gap)});
  };

  for (size_t next = 0; next < std::min(pending.size(), kMaxImplications);
       ++next) {
    Value value = pending[next].first;
    Interval bound = pending[next].second, before = current(value);
    if (!isIntegerScalar(value))
      continue;
    if (!before.overlaps(bound))
      return std::nullopt;
    bound = known[value] = before.clampTo(bound);
    Operation *op = value.getDefiningOp();
    if (!op || bound == before)
      continue;

    // A boolean that was narrowed is now decided.
    bool isTrue = bound.min != 0;
    TypeSwitch<Operation *>(op)
        .Case<IdentityOp, ReshapeOp, ReduceAllOp, ReduceAnyOp>(
            [&](auto) { imply(op->getOperand(0), bound); })
        .Case([&](CastOp cast) {
          if (typeLimits(cast.getType()).contains(current(cast.getInput())))
            imply(cast.getInput(), bound);
        })
        .Case([&](LogicalNotOp negation) {
          imply(negation.getInput1(), Interval::point(!isTrue));
        })
        .Case<LogicalAndOp, LogicalOrOp>([&](auto) {
          if (isTrue == isa<LogicalAndOp>(op))
            for (Value operand : op->getOperands())
              imply(operand, bound);
        })
        .Case<GreaterOp, GreaterEqualOp>([&](auto compare) {
          bool isStrict = isa<GreaterOp>(op);
          if (isTrue)
            order(compare.getInput1(), compare.getInput2(), isStrict);
          else
            order(compare.getInput2(), compare.getInput1(), !isStrict);
        })
        .Case([&](AddOp add) {
          imply(add.getInput1(), bound - current(add.getInput2()));
          imply(add.getInput2(), bound - current(add.getInput1()));
        })
        .Case([&](SubOp sub) {
          imply(sub.getInput1(), bound + current(sub.getInput2()));
          imply(sub.getInput2(), current(sub.getInput1()) - bound);
        });
  }
  return known;
}

} // namespace mlir::tosa_rescale::checker
