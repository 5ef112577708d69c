#include "Layout/Layouts.h"
#include "TosaRescale/Passes.h"

namespace mlir::tosa_rescale {
#define GEN_PASS_DEF_CHOOSELAYOUTS
#include "TosaRescale/Passes.h.inc"

namespace {
using namespace qdq;

struct ChooseLayoutsPass : impl::ChooseLayoutsBase<ChooseLayoutsPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Target> found = findTarget(target, getOperation().getLoc());
    if (failed(found))
      return signalPassFailure();
    bool changed = false;
    if (found->isCompiledByVela) {
      changed |= sweep(getOperation(), *found, expandDepthwise);
      changed |= sweep(getOperation(), *found, hoistAboveConcat);
      changed |= replanMovement(getOperation(), *found);
      changed |= sweep(getOperation(), *found, speedUpConcat);
      changed |= sweep(getOperation(), *found, pairThinPixels);
    }
    if (!changed)
      markAllAnalysesPreserved();
  }
};

} // namespace
} // namespace mlir::tosa_rescale
