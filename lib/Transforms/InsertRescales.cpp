// `--insert-rescales`, and each of its stages as a pass.

#include "Composites/Composites.h"
#include "TosaRescale/Passes.h"
#include "Transforms/Stages.h"

namespace mlir::tosa_rescale {
#define GEN_PASS_DEF_SIMPLIFYQUANTIZED
#define GEN_PASS_DEF_RECOGNIZECOMPOSITES
#define GEN_PASS_DEF_SPLITJOINS
#define GEN_PASS_DEF_INSERTCARRIERS
#define GEN_PASS_DEF_CANCELTRANSPOSES
#define GEN_PASS_DEF_SEPARATEREADERS
#define GEN_PASS_DEF_PRINTANALYSES
#define GEN_PASS_DEF_APPLYRULES
#define GEN_PASS_DEF_INSERTRESCALES
#include "TosaRescale/Passes.h.inc"

namespace {
using namespace qdq;

/// TOSA's 8K level allows no deeper regions.
constexpr int kMaxRegionDepth = 6;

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

/// A function on its way through the stages.
struct Function {
  func::FuncOp op;
  Target target;
  bool requireInteger = false;
  /// Ops that were dead already and have nothing to do with quantization.
  DenseSet<Operation *> kept;

  void run(void (*stage)(func::FuncOp)) {
    stage(op);
    eraseDeadOps(op, kept);
  }
  LogicalResult lower(Analyses &analyses) {
    return applyRules(op, analyses, target, requireInteger, kept);
  }
};

/// Runs `body` on each function that has something to lower.
LogicalResult forEachFunction(ModuleOp module,
                              function_ref<LogicalResult(Function &)> body,
                              StringRef targetName = "tosa",
                              bool requireInteger = false) {
  FailureOr<Target> target = findTarget(targetName, module.getLoc());
  if (failed(target))
    return failure();
  auto visit = [&](func::FuncOp op) {
    if (failed(checkLimits(op)) || failed(verifyQuantizedTypes(op)))
      return failure();
    Function function{op, *target, requireInteger};
    if (!requireInteger) {
      DenseSet<Value> flow = findQuantizedFlow(op);
      if (flow.empty())
        return success();
      op.walk([&](Operation *each) {
        if (each->use_empty() && each->getNumResults() &&
            !flow.contains(each->getResult(0)))
          function.kept.insert(each);
      });
    }
    return body(function);
  };
  bool anyFailed = false;
  for (auto op : module.getOps<func::FuncOp>())
    anyFailed |= !op.isExternal() && failed(visit(op));
  return failure(anyFailed);
}

/// Each stage walks the whole graph, so those with nothing to do are left out.
LogicalResult runAllStages(Function &function) {
  // Each composite has one of these. Most convolutional networks have none.
  bool mayHaveComposites =
      containsOp<tosa::ExpOp, tosa::RsqrtOp, tosa::PowOp>(function.op);
  function.run(simplify);
  if (mayHaveComposites)
    function.run(recognizeComposites);
  if (!findJoins(function.op).empty()) {
    splitJoins(function.op);
    if (failed(insertCarriers(function.op)))
      return failure();
    function.run(simplify);
  }
  if (containsOp<tosa::TransposeOp>(function.op)) {
    function.run(cancelTransposes);
    function.run(simplify);
    // A transpose may have stood between the parts of one.
    if (mayHaveComposites && containsOp<tosa::ReduceSumOp>(function.op))
      function.run(recognizeComposites);
  }
  return function.lower(*separateReaders(function.op, function.target));
}

/// One remark for each float value that is not a constant.
void printAnalyses(func::FuncOp function, Analyses &analyses) {
  auto text = [](Interval interval) {
    return llvm::formatv("[{0}, {1}]", llvm::format("%g", interval.lo),
                         llvm::format("%g", interval.hi))
        .str();
  };
  function.walk<WalkOrder::PreOrder>([&](Operation *op) {
    for (Value value : op->getResults()) {
      if (!isFloat(value) || analyses.constants.contains(value))
        continue;
      std::string line;
      llvm::raw_string_ostream stream(line);
      stream << op->getName() << ": range " << text(analyses.ranges.of(value));
      if (const Demand *demand = analyses.demands.find(value)) {
        stream << ", window " << text(demand->window) << ", tolerance "
               << llvm::format("%.3g", demand->tolerance);
        if (demand->target)
          stream << ", quantized at once as "
                 << demand->target->type(elementOf(value));
        if (analyses.chains.isTabulated(value))
          stream << ", by table";
      } else {
        stream << ", not demanded";
      }
      emitRemark(op->getLoc(), line);
    }
  });
}

/// A pass that runs `body` on each function.
template <typename Base>
struct StagePass : Base {
  using Base::Base;

  void runStage(function_ref<LogicalResult(Function &)> body,
                StringRef target = "tosa", bool requireInteger = false) {
    if (failed(forEachFunction(this->getOperation(), body, target,
                               requireInteger)))
      this->signalPassFailure();
  }
  void runStage(void (*stage)(func::FuncOp)) {
    runStage([&](Function &function) {
      function.run(stage);
      return success();
    });
  }
};

struct SimplifyQuantizedPass
    : StagePass<impl::SimplifyQuantizedBase<SimplifyQuantizedPass>> {
  void runOnOperation() override { runStage(simplify); }
};

struct RecognizeCompositesPass
    : StagePass<impl::RecognizeCompositesBase<RecognizeCompositesPass>> {
  void runOnOperation() override { runStage(recognizeComposites); }
};

struct SplitJoinsPass : StagePass<impl::SplitJoinsBase<SplitJoinsPass>> {
  void runOnOperation() override { runStage(splitJoins); }
};

struct InsertCarriersPass
    : StagePass<impl::InsertCarriersBase<InsertCarriersPass>> {
  void runOnOperation() override {
    runStage([](Function &function) { return insertCarriers(function.op); });
  }
};

struct CancelTransposesPass
    : StagePass<impl::CancelTransposesBase<CancelTransposesPass>> {
  void runOnOperation() override { runStage(cancelTransposes); }
};

struct SeparateReadersPass
    : StagePass<impl::SeparateReadersBase<SeparateReadersPass>> {
  using StagePass::StagePass;
  void runOnOperation() override {
    runStage(
        [](Function &function) {
          separateReaders(function.op, function.target);
          return success();
        },
        target);
  }
};

struct PrintAnalysesPass
    : StagePass<impl::PrintAnalysesBase<PrintAnalysesPass>> {
  using StagePass::StagePass;
  void runOnOperation() override {
    runStage(
        [](Function &function) {
          Analyses analyses(function.op, function.target.fusesTables);
          printAnalyses(function.op, analyses);
          return success();
        },
        target);
  }
};

struct ApplyRulesPass : StagePass<impl::ApplyRulesBase<ApplyRulesPass>> {
  using StagePass::StagePass;
  void runOnOperation() override {
    runStage(
        [](Function &function) {
          Analyses analyses(function.op, function.target.fusesTables);
          return function.lower(analyses);
        },
        target, requireInteger);
  }
};

struct InsertRescalesPass
    : StagePass<impl::InsertRescalesBase<InsertRescalesPass>> {
  using StagePass::StagePass;
  void runOnOperation() override {
    runStage(runAllStages, target, requireInteger);
  }
};

} // namespace
} // namespace mlir::tosa_rescale
