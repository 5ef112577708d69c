// y = d / sqrt(sum(d^2) + epsilon), with d = x, or x less its mean.

#ifndef TOSA_RESCALE_EMIT_NORMALIZE_H
#define TOSA_RESCALE_EMIT_NORMALIZE_H

#include "Emit/Arithmetic.h"

namespace mlir::tosa_rescale::qdq {

struct Normalization {
  /// A row is the elements that differ along these axes, in each run of
  /// `groupSize` channels of the last axis. That makes `count` elements.
  Shape axes;
  int64_t groupSize = 1, count;
  bool centred;
  double epsilon;
  /// A tiny number that is added to the root, or that the root is kept above.
  double guard;
};

struct NormDemand {
  /// Only |y| up to this has to be right.
  double largest;
  double tolerance;
  /// More arithmetic follows, so a narrow form ends in int16.
  bool continues;
};

/// For any simple x.
ScaledSum normalize(Builder &builder, const ScaledSum &x,
                    const Normalization &norm, const NormDemand &demand);

/// A layer norm of up to 128 bytes in two passes of an NPU. Empty where that
/// form does not apply, or is too coarse.
std::optional<ScaledSum> normalizeShortRows(Builder &builder,
                                            const ScaledSum &x,
                                            const Normalization &norm,
                                            const NormDemand &demand);

/// One value for each row, with neighbouring rows side by side, where an NPU
/// works on many at once.
Codes packRows(Builder &builder, Codes column);

/// The exact sum of each row, in a shape that broadcasts to `x`.
ScaledSum sumRows(Builder &builder, Codes x, const Normalization &norm);

/// The same as one tensor, for a sum that fits it.
Codes sumOfCodes(Builder &builder, Codes x, const Normalization &norm);

/// The squares of bytes, in int16.
Codes squareBytes(Builder &builder, Codes x);

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_EMIT_NORMALIZE_H
