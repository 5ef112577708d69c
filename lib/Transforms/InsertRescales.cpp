// Runs the rules over each function.

#include "Graph/Elementwise.h"
#include "Rules/Lowering.h"
#include "TosaRescale/Passes.h"
#include "Transforms/Diagnose.h"
#include "Transforms/Prepare.h"
#include "mlir/Rewrite/PatternApplicator.h"

namespace mlir::tosa_rescale {
#define GEN_PASS_DEF_INSERTRESCALES
#include "TosaRescale/Passes.h.inc"

namespace {
using namespace qdq;

/// TOSA's 8K level allows no deeper regions.
constexpr int kMaxRegionDepth = 6;
/// Each round can double the ops that it reaches.
constexpr int kMaxSeparations = 4;

LogicalResult checkLimits(func::FuncOp function) {
  if (!function.getBody().hasOneBlock())
    return emitError(function.getLoc(), "a function must have a single block");
  WalkResult walk = function.walk<WalkOrder::PreOrder>([&](Operation *op) {
    int depth = 0;
    for (Operation *at = op; op->getNumRegions() && at != function;
         at = at->getParentOp())
      ++depth;
    if (depth > kMaxRegionDepth)
      return WalkResult(report(op->getLoc(), Fault::Limit)
                        << "regions nest deeper than the limit of "
                        << kMaxRegionDepth);
    for (Value value :
         llvm::concat<Value>(op->getOperands(), op->getResults())) {
      auto tensor = dyn_cast<RankedTensorType>(value.getType());
      if (tensor && llvm::is_contained(tensor.getShape(), 0) && isFloat(value))
        return WalkResult(emitError(op->getLoc(), "TOSA has no empty tensors"));
    }
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

/// Only elementwise rules do without sizes.
bool hasUsableShapes(Operation *op) {
  bool elementwise = !elementwiseOperands(op).empty();
  return llvm::all_of(llvm::concat<Value>(op->getOperands(), op->getResults()),
                      [&](Value value) {
                        auto tensor = dyn_cast<TensorType>(value.getType());
                        return !tensor || tensor.hasStaticShape() ||
                               elementwise;
                      });
}

void applyRules(func::FuncOp function, Lowering &lowering,
                PatternRewriter &rewriter) {
  RewritePatternSet patterns(function.getContext());
  for (auto populate :
       {populateCastRules, populateArithmeticRules, populateComparisonRules,
        populateSelectionRules, populateMovementRules, populateResizeRules,
        populateReductionRules, populateConvolutionRules, populateTableRules,
        populateDivisionRules, populateSoftmaxRules,
        populateNormalizationRules})
    populate(patterns, lowering);
  FrozenRewritePatternSet frozen(std::move(patterns));
  PatternApplicator applicator(frozen);
  applicator.applyDefaultCostModel();

  SmallVector<Operation *> ops;
  function.walk<WalkOrder::PreOrder>([&](Operation *op) { ops.push_back(op); });
  for (Operation *op : ops) {
    const auto *inputs = lowering.analyses.demands.inputsOf(op);
    if (!inputs || !llvm::all_of(*inputs, [&](Value input) {
          return lowering.has(input);
        }))
      continue;
    if (!hasUsableShapes(op)) {
      (void)lowering.leaveInFloat(op,
                                  "has a dynamic shape; its rule needs sizes");
      continue;
    }
    lowering.builder.location = op->getLoc();
    if (failed(applicator.matchAndRewrite(op, rewriter)) &&
        !lowering.failures.contains(op))
      (void)lowering.leaveInFloat(op, "has no integer form");
  }
}

/// A storage cast there and back is what is left of a quantize and its readers.
void dropStorageCastPairs(func::FuncOp function) {
  function.walk([](StorageCastOp op) {
    auto inner = op.getInput().getDefiningOp<StorageCastOp>();
    if (inner && inner.getInput().getType() == op.getType())
      op.replaceAllUsesWith(inner.getInput());
  });
}

LogicalResult lower(func::FuncOp function, const Target &target,
                    bool requireInteger) {
  if (failed(checkLimits(function)) || failed(verifyQuantizedTypes(function)))
    return failure();
  DenseSet<Operation *> untouched;
  if (!requireInteger) {
    DenseSet<Value> flow = findQuantizedFlow(function);
    if (flow.empty())
      return success();
    function.walk([&](Operation *op) {
      if (op->use_empty() && op->getNumResults() &&
          !flow.contains(op->getResult(0)))
        untouched.insert(op);
    });
  }

  // Each step walks the whole graph, so those with nothing to do are left out.
  bool hasRegions = false, hasTransposes = false;
  function.getBody().walk([&](Operation *op) {
    hasRegions |= op->getNumRegions() > 0;
    hasTransposes |= isa<tosa::TransposeOp>(op);
  });
  auto run = [&](void (*step)(func::FuncOp)) {
    step(function);
    eraseDeadOps(function, untouched);
  };
  Carriers carriers;
  if (hasRegions) {
    eraseDeadOps(function, untouched);
    splitJoins(function);
    if (failed(carriers.insert(function)))
      return failure();
  }
  run(simplify);
  if (hasTransposes) {
    run(cancelTransposes);
    run(simplify);
  }

  std::optional<Analyses> analyses(std::in_place, function, target.fusesTables);
  for (int round = 0;
       round < kMaxSeparations && separateReaders(function, *analyses); ++round)
    analyses.emplace(function, target.fusesTables);
  PatternRewriter rewriter(function.getContext());
  Builder builder(rewriter, target);
  Lowering lowering(*analyses, carriers, builder);
  applyRules(function, lowering, rewriter);
  for (auto [old, replacement] : lowering.replacements)
    old.replaceAllUsesWith(replacement);
  dropStorageCastPairs(function);
  eraseDeadOps(function, untouched);
  return diagnose(function, lowering, requireInteger);
}

struct InsertRescalesPass : impl::InsertRescalesBase<InsertRescalesPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Target> found = findTarget(target, getOperation().getLoc());
    if (failed(found))
      return signalPassFailure();
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (!function.isExternal() &&
          failed(lower(function, *found, requireInteger)))
        signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tosa_rescale
