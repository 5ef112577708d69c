// The passes of tosa-rescale, and the pipeline that joins them.

#ifndef TOSA_RESCALE_PASSES_H
#define TOSA_RESCALE_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassOptions.h"

namespace mlir::tosa_rescale {

#define GEN_PASS_DECL
#include "TosaRescale/Passes.h.inc"

struct IntegerTosaOptions : PassPipelineOptions<IntegerTosaOptions> {
  Option<std::string> target{
      *this, "target",
      llvm::cl::desc("tosa, ethos-u55, ethos-u65 or ethos-u85"),
      llvm::cl::init("tosa")};
  Option<std::string> ioLayout{
      *this, "io-layout",
      llvm::cl::desc("source, or nhwc for channels-last images"),
      llvm::cl::init("source")};
};

/// Adds `--lower-to-integer-tosa` to a pass manager that runs on modules.
void buildLowerToIntegerTosa(OpPassManager &manager,
                             const IntegerTosaOptions &options);

/// Registers the passes and the pipeline under their command-line names.
void registerPasses();

/// Adds the dialects that input may use.
void registerDialects(DialectRegistry &registry);

} // namespace mlir::tosa_rescale

#endif // TOSA_RESCALE_PASSES_H
