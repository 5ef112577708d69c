// Visits each demanded op once, in order, and lets its rule lower it.

#include "Lowering/Lowering.h"
#include "Transforms/Diagnose.h"
#include "Transforms/Stages.h"

namespace mlir::tosa_rescale::qdq {

static LogicalResult lowerOp(Operation *op, Lowering &lowering) {
  Builder &builder = lowering.builder;
  builder.ops.setInsertionPoint(op);
  builder.location = op->getLoc();
  Value result = op->getResult(0);
  // A boolean or an integer that is computed from float constants alone.
  if (lowering.constants.contains(result) && !isa<QuantizeOp>(op))
    return lowering.replace(result,
                            builder
                                .constant(lowering.constants.evaluate(result),
                                          shapeOf(result), bitsOf(result))
                                .value);
  if (!hasUsableShapes(op))
    return lowering.leaveInFloat(op,
                                 "has a dynamic shape; its rule needs sizes");
  if (Rule *rule = lowering.analyses.demands.ruleOf(op))
    return rule->lower(lowering, builder);
  return lowering.leaveInFloat(op, "has no integer form");
}

/// A storage cast there and back is what is left of a quantize and its readers.
static void dropStorageCastPairs(func::FuncOp function) {
  function.walk([](StorageCastOp op) {
    auto inner = op.getInput().getDefiningOp<StorageCastOp>();
    if (inner && inner.getInput().getType() == op.getType())
      op.replaceAllUsesWith(inner.getInput());
  });
}

LogicalResult applyRules(func::FuncOp function, Analyses &analyses,
                         const Target &target, bool requireInteger,
                         const DenseSet<Operation *> &kept) {
  OpBuilder ops(function.getContext());
  Builder builder(ops, target);
  Lowering lowering(analyses, builder);
  SmallVector<Operation *> all;
  function.walk<WalkOrder::PreOrder>([&](Operation *op) { all.push_back(op); });
  for (Operation *op : all) {
    const auto *inputs = analyses.demands.inputsOf(op);
    // `lowering` keeps each failure, which matters only if the op stays.
    if (inputs &&
        llvm::all_of(*inputs, [&](Value input) { return lowering.has(input); }))
      (void)lowerOp(op, lowering);
    op->removeDiscardableAttr(Carriers::kAttribute);
  }
  for (auto [old, replacement] : lowering.replacements)
    old.replaceAllUsesWith(replacement);
  dropStorageCastPairs(function);
  eraseDeadOps(function, kept);
  if (failed(diagnose(function, lowering, requireInteger)))
    return failure();
  if (!requireInteger)
    expandComposites(function);
  return success();
}

} // namespace mlir::tosa_rescale::qdq
