#include "TosaRescale/Driver.h"
#include "mlir/Dialect/Tosa/Transforms/Passes.h"
#include "mlir/Transforms/Passes.h"

void mlir::tosa_rescale::registerUpstreamPasses() {
  registerCanonicalizerPass();
  registerCSEPass();
  registerInlinerPass();
  registerStripDebugInfoPass();
  registerSymbolDCEPass();
  tosa::registerTosaAttachTargetPass();
  tosa::registerTosaInferShapesPass();
  tosa::registerTosaValidationPass();
}
