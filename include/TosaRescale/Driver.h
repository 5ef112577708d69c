// What the opt tool and the Python binding share around the passes.

#ifndef TOSA_RESCALE_DRIVER_H
#define TOSA_RESCALE_DRIVER_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"

namespace mlir::tosa_rescale {

/// Registers the upstream passes that are useful beside ours.
void registerUpstreamPasses();

/// Why `screenSource` refused a file.
struct SourceError : llvm::ErrorInfo<SourceError> {
  SourceError(StringRef file, int line, const Twine &cause)
      : file(file), line(line), cause(cause.str()) {}
  void log(raw_ostream &stream) const override {
    stream << file << ":" << line << ":1: error: " << cause;
  }
  std::error_code convertToErrorCode() const override {
    return llvm::inconvertibleErrorCode();
  }

  inline static char ID;
  std::string file;
  int line;
  std::string cause;
};

/// Makes a file safe for MLIR's parser: drops a byte-order mark, and refuses an
/// empty file or nesting that would overflow the stack.
llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>>
screenSource(std::unique_ptr<llvm::MemoryBuffer> source);

/// The name, shape, storage type and quantization of each port of the entry
/// function, which `--quantize-ports` has been run on.
FailureOr<llvm::json::Value> describePorts(ModuleOp module);

} // namespace mlir::tosa_rescale

#endif // TOSA_RESCALE_DRIVER_H
