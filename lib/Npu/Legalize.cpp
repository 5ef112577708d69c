// Rewrites the integer ops that the target lacks, reports those that are left,
// and gives the graph the form that Arm's serializer needs.

#include "Npu/Legalize.h"

#include "TosaRescale/Passes.h"

namespace mlir::tosa_rescale {
#define GEN_PASS_DEF_LEGALIZEFORTARGET
#include "TosaRescale/Passes.h.inc"

namespace {
using namespace qdq;
using namespace tosa;

/// Vela wants a writer for each output, and the serializer names regions after
/// their location, which a name keeps apart. Returns whether it added an op.
bool prepareForSerializer(func::FuncOp function) {
  bool changed = false;
  OpBuilder ops(function);
  function.walk([&](Operation *op) {
    if (isa<IfOp, WhileOp>(op) && !isa<NameLoc>(op->getLoc()))
      op->setLoc(NameLoc::get(ops.getStringAttr("region"), op->getLoc()));
    if (!isTerminator(op))
      return;
    ops.setInsertionPoint(op);
    for (OpOperand &output : op->getOpOperands())
      if (isa<BlockArgument>(output.get())) {
        output.set(IdentityOp::create(ops, op->getLoc(), output.get().getType(),
                                      output.get()));
        changed = true;
      }
  });
  return changed;
}

struct LegalizeForTargetPass
    : TargetPass<impl::LegalizeForTargetBase<LegalizeForTargetPass>> {
  using TargetPass::TargetPass;

  bool rewriteFor(const Target &chosen) override {
    bool changed = false;
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      changed |= rewrite(function, chosen);
      function.getBody().walk<WalkOrder::PreOrder>([&](Operation *op) {
        std::string missing = describeMissingFeature(op, chosen);
        if (missing.empty())
          return WalkResult::advance();
        report(op, Fault::Target)
            << "cannot run on " << chosen.name << ", which has no " << missing;
        signalPassFailure();
        return WalkResult::skip();
      });
      changed |= prepareForSerializer(function);
    }
    return changed;
  }

  static bool rewrite(func::FuncOp function, const Target &target) {
    bool changed = !target.hasBooleans && legalizeBooleans(function, target);
    // Each step leaves smaller ops, so this ends.
    while (sweep(function, target, [](Builder &builder, Operation *op) {
      for (auto step : {legalizeIntegerOp, legalizeConvolution, legalizeWindow,
                        legalizeAxes})
        if (op->getNumResults() == 1 && !op->use_empty())
          step(builder, op);
    }))
      changed = true;
    return changed;
  }
};

} // namespace
} // namespace mlir::tosa_rescale
