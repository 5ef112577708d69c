// Lets a stock mlir-opt load our passes with --load-pass-plugin.

#include "TosaRescale/Passes.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

extern "C" LLVM_ATTRIBUTE_VISIBILITY_DEFAULT mlir::PassPluginLibraryInfo
mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "TosaRescale", TOSA_RESCALE_VERSION,
          mlir::tosa_rescale::registerPasses};
}
