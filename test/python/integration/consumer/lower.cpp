// Another project's tool, which lowers the file that it is given.

#include "TosaRescale/Analysis/Proof.h"
#include "TosaRescale/Passes.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;

int main(int argc, char **argv) {
  DialectRegistry registry;
  tosa_rescale::registerDialects(registry);
  MLIRContext context(registry);
  auto module = parseSourceFile<ModuleOp>(argv[argc - 1], &context);

  PassManager manager(&context);
  tosa_rescale::buildLowerToIntegerTosa(manager, {});
  if (!module || failed(manager.run(*module)))
    return 1;
  llvm::outs() << tosa_rescale::describeProof(*module) << "\n";
}
