// What each target has, and what it charges. Rules ask this table and never
// test a target's name.

#ifndef TOSA_RESCALE_SUPPORT_TARGET_H
#define TOSA_RESCALE_SUPPORT_TARGET_H

#include "mlir/IR/Diagnostics.h"

namespace mlir::tosa_rescale::qdq {

struct Target {
  StringRef name;
  /// Comparisons, select, and logic on booleans.
  bool hasBooleans = true;
  bool hasControlFlow = true;
  /// Gather and scatter.
  bool hasGather = true;
  bool hasInt16Matmul = true;
  /// A rescale from int32 to int32. Otherwise a multiplication does it.
  bool hasWideRescale = true;
  /// An NPU runs each op as a pass over memory, and fuses only some forms.
  bool isNpu = false;
  /// Rescales around a maximum or minimum are free.
  bool fusesRescaleIntoExtremum = true;
};

/// Reports an unknown name at `location`.
FailureOr<Target> findTarget(StringRef name, Location location);

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_SUPPORT_TARGET_H
