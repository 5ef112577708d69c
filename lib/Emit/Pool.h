// Sums and averages over windows of an NHWC tensor.

#ifndef TOSA_RESCALE_EMIT_POOL_H
#define TOSA_RESCALE_EMIT_POOL_H

#include "Emit/Arithmetic.h"

namespace mlir::tosa_rescale::qdq {

struct Window {
  Shape kernel;
  Shape stride{1, 1};
  Shape pad{0, 0, 0, 0};

  Shape resultShape(ArrayRef<int64_t> input) const;
};

/// AVG_POOL2D rounds at its input's scale, so it keeps the promise only where
/// that is the demand's target. Empty elsewhere.
std::optional<ScaledSum> averagePool(Builder &builder, const ScaledSum &x,
                                     const Window &window,
                                     const Demand &demand);

/// The exact sums, by a depthwise convolution. `taps` are small positive
/// weights along the kernel's two axes.
ScaledSum sumWindows(Builder &builder, const ScaledSum &x, const Window &window,
                     const Demand &demand, const BroadcastConstant &taps = 1);

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_EMIT_POOL_H
