// The parts of --legalize-for-target. Each rewrites an op that is beyond the
// target's limits into ops that give the same codes, and leaves any other
// alone.

#ifndef TOSA_RESCALE_NPU_LEGALIZE_H
#define TOSA_RESCALE_NPU_LEGALIZE_H

#include "Npu/Rewriting.h"

namespace mlir::tosa_rescale::qdq {

/// Computes booleans as 0 and 1 in int32. Returns whether it rewrote anything.
bool legalizeBooleans(Operation *root, const Target &target);
/// Casts, changes of sign, bitwise ops, division and truncating shifts.
void legalizeIntegerOp(Builder &builder, Operation *op);
/// Transposed and 3-D convolutions.
void legalizeConvolution(Builder &builder, Operation *op);
/// The strides, kernels and padding of convolutions and pools. It takes one
/// step at a time, so its result may need it again.
void legalizeWindow(Builder &builder, Operation *op);
/// Long axes, batches and reversals. It takes one step at a time too.
void legalizeAxes(Builder &builder, Operation *op);

/// What `op` needs that the target lacks, and a form that works. Empty if
/// nothing.
std::string describeMissingFeature(Operation *op, const Target &target);

/// The elements `start` to `start + size` of one axis.
Codes sliceAlong(Builder &builder, Value x, int64_t axis, int64_t start,
                 int64_t size);

/// The NPU's own. Vela runs a larger dilation as one op for each phase.
constexpr int64_t kMaxDilation = 2;

/// The geometry of a 2-D convolution or pool. Pairs are height, then width.
struct WindowGeometry {
  Shape kernel, stride, dilation;
  /// Top, bottom, left and right.
  Shape pad;

  /// Empty for any other op.
  static std::optional<WindowGeometry> of(Operation *op);
  int64_t reach(int axis) const {
    return (kernel[axis] - 1) * dilation[axis] + 1;
  }
  bool pads() const { return *llvm::max_element(pad) > 0; }
};

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_NPU_LEGALIZE_H
