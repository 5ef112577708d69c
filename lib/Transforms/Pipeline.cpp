// The whole pipeline, and registration.

#include "Composites/Composites.h"
#include "TosaRescale/Analysis/Proof.h"
#include "TosaRescale/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/Extensions/InlinerExtension.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

namespace mlir::tosa_rescale {
#define GEN_PASS_DEF_VERIFYRESCALES
#include "TosaRescale/Passes.h.inc"

namespace {
#define GEN_PASS_REGISTRATION
#include "TosaRescale/Passes.h.inc"

struct VerifyRescalesPass : impl::VerifyRescalesBase<VerifyRescalesPass> {
  using Base::Base;

  void runOnOperation() override {
    if (annotate)
      annotateRanges(getOperation());
    else
      markAllAnalysesPreserved();
    if (failed(verifyRescales(getOperation())))
      signalPassFailure();
  }
};
} // namespace

void buildLowerToIntegerTosa(OpPassManager &manager,
                             const IntegerTosaOptions &options) {
  // The inliner's default clean-up would fold quantizes away.
  manager.addPass(createInlinerPass({}, [](OpPassManager &) {}));
  manager.addPass(createQuantizePorts({options.ioLayout}));
  manager.addPass(
      createInsertRescales({options.target, /*requireInteger=*/true}));
  manager.addPass(createStripQuantizedTypes());
  manager.addPass(createLowerControlFlow());
  manager.addPass(createChooseLayouts({options.target}));
  manager.addPass(createLegalizeForTarget({options.target}));
  manager.addPass(createChooseNpuForms({options.target}));
  manager.addPass(createWorkAroundVela({options.target}));
  manager.addPass(createValidateTosa());
  manager.addPass(createVerifyRescales());
}

void registerPasses() {
  registerTosaRescalePasses();
  PassPipelineRegistration<IntegerTosaOptions>(
      "lower-to-integer-tosa",
      "Lower quantized TOSA to integer-only TOSA, and prove the result",
      buildLowerToIntegerTosa);
}

void registerDialects(DialectRegistry &registry) {
  registry.insert<qdq::CompositeDialect, arith::ArithDialect, func::FuncDialect,
                  quant::QuantDialect, scf::SCFDialect, tensor::TensorDialect,
                  tosa::TosaDialect>();
  func::registerInlinerExtension(registry);
}

} // namespace mlir::tosa_rescale
