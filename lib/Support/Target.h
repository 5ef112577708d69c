// What each target has, and what it charges. Rules ask this table and never
// test a target's name.

#ifndef TOSA_RESCALE_SUPPORT_TARGET_H
#define TOSA_RESCALE_SUPPORT_TARGET_H

#include "mlir/IR/Diagnostics.h"

namespace mlir::tosa_rescale::qdq {

/// Vela's cycles for each element, for forms that compute the same. Of each
/// group the cheapest is chosen, and the first of equals.
struct Costs {
  /// A rescale of 8 or 16 bits alone, or after a multiplication by 1.
  double rescale = 0, rescaleAfterMultiply = 0;
  /// A table alone, or after a maximum that changes nothing.
  double table = 0, tableAfterMaximum = 0;
  /// A per-channel rescale of int32, or a multiplication that does the same.
  double channelRescale = 0, channelMultiply = 0;
  /// A maximum of unequal scales in int32, or at the result's scale.
  double wideMaximum = 0, narrowMaximum = 0;
  /// A sum over height and width: reduce_sum, a pool, or two depthwise
  /// convolutions, of which the first sums strips and the second the rest.
  double reduceSum = 0, averagePool = 0, stripSum = 0, windowSum = 0;
  /// A maximum over the last axis: reduce_max, or max pools in stages.
  double reduceMax = 0, pooledMax = 0;
  /// A transpose to channels-last: as it is, or with neighbouring axes merged.
  double transpose = 0, mergedTranspose = 0;
  /// The same for three channels: as it is, or in two steps.
  double thinTranspose = 0, steppedTranspose = 0;
};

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
  /// reduce_max and reduce_min of int32, and argmax of any tensor.
  bool hasWideExtrema = true;
  bool hasUnsigned16 = true;
  /// Every form of resize, reverse, convolution and average pool.
  bool hasAllWindows = true;
  /// Weights are staged in SRAM, of which a tall kernel takes more.
  bool stagesWeights = false;
  /// An NPU runs each op as a pass over memory, and fuses only some forms.
  bool isNpu = false;
  Costs costs;
};

/// Reports an unknown name at `location`.
FailureOr<Target> findTarget(StringRef name, Location location);

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_SUPPORT_TARGET_H
