// Errors that carry their kind and their op as data, beside the text.

#ifndef TOSA_RESCALE_SUPPORT_REPORT_H
#define TOSA_RESCALE_SUPPORT_REPORT_H

#include "mlir/IR/Operation.h"

namespace mlir::tosa_rescale::qdq {

/// Why a program is refused. An error with none, such as the parser's, counts
/// as `Invalid`.
enum class Fault {
  /// The input or an option has no meaning.
  Invalid,
  /// A stated limit of size or nesting is passed.
  Limit,
  /// A value lacks the quantize that would give it a scale.
  Unquantized,
  /// An op has no integer form.
  Unsupported,
  /// The numeric promise cannot be kept.
  Precision,
  /// The target lacks an op.
  Target,
};

/// The name that the binding gives it.
inline StringRef nameOf(Fault fault) {
  constexpr const char *kNames[] = {"invalid",     "limit",     "unquantized",
                                    "unsupported", "precision", "target"};
  return kNames[llvm::to_underlying(fault)];
}

/// The error's metadata is the fault's name.
inline InFlightDiagnostic report(Location location, Fault fault) {
  InFlightDiagnostic error = emitError(location);
  error.getUnderlyingDiagnostic()->getMetadata().emplace_back(nameOf(fault));
  return error;
}

/// The text starts with the op's name, which is also the second metadata item.
inline InFlightDiagnostic report(Operation *op, Fault fault) {
  InFlightDiagnostic error = report(op->getLoc(), fault);
  error.getUnderlyingDiagnostic()->getMetadata().emplace_back(
      op->getName().getStringRef());
  error << "'" << op->getName() << "' ";
  return error;
}

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_SUPPORT_REPORT_H
