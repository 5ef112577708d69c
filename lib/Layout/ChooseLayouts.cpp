#include "Layout/Layouts.h"
#include "TosaRescale/Passes.h"

namespace mlir::tosa_rescale {
#define GEN_PASS_DEF_CHOOSELAYOUTS
#include "TosaRescale/Passes.h.inc"

namespace {
using namespace qdq;

struct ChooseLayoutsPass
    : TargetPass<impl::ChooseLayoutsBase<ChooseLayoutsPass>> {
  using TargetPass::TargetPass;

  bool rewriteFor(const Target &npu) override {
    if (!npu.isCompiledByVela)
      return false;
    ModuleOp module = getOperation();
    bool changed = sweepEach(
        module, npu, {expandDepthwise, mergeThinGroups, hoistAboveConcat});
    changed |= replanMovement(module, npu);
    changed |= sweepEach(module, npu, {speedUpConcat, pairThinPixels});
    return changed;
  }
};

} // namespace
} // namespace mlir::tosa_rescale
