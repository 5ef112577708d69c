// An mlir-opt with our passes, which screens its input and writes its output
// atomically.

#include "TosaRescale/Driver.h"
#include "TosaRescale/Passes.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/InitLLVM.h"

using namespace mlir;

static llvm::Error run(StringRef input, StringRef output,
                       DialectRegistry &registry) {
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  std::string cause;
  std::unique_ptr<llvm::MemoryBuffer> file = openInputFile(input, &cause);
  if (!file)
    return llvm::createStringError("error: " + cause);
  auto source = tosa_rescale::screenSource(std::move(file));
  if (!source)
    return source.takeError();
  return llvm::writeToOutput(output, [&](raw_ostream &stream) -> llvm::Error {
    // MLIR has printed the diagnostics of a failure by now.
    if (failed(MlirOptMain(stream, std::move(*source), registry, config)))
      return llvm::createStringError("");
    return llvm::Error::success();
  });
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  DialectRegistry registry;
  tosa_rescale::registerDialects(registry);
  tosa_rescale::registerPasses();
  tosa_rescale::registerUpstreamPasses();
  auto [input, output] = registerAndParseCLIOptions(
      argc, argv, "Quantized TOSA to integer TOSA\n", registry);

  llvm::Error error = run(input, output, registry);
  if (!error)
    return EXIT_SUCCESS;
  if (std::string message = toString(std::move(error)); !message.empty())
    llvm::errs() << message << "\n";
  return EXIT_FAILURE;
}
