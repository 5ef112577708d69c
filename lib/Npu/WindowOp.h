// A convolution or pool that is being rewritten: its geometry, and the means
// to make it again with another one.

#ifndef TOSA_RESCALE_NPU_WINDOWOP_H
#define TOSA_RESCALE_NPU_WINDOWOP_H

#include "Npu/Legalize.h"

namespace mlir::tosa_rescale::qdq {

using JoinParts = function_ref<Codes(ArrayRef<Codes>)>;

/// Replaces `op` by what `join` makes of `parts`, which have its channels. The
/// rescale, clamp and table after it move to each part, where Vela fuses them.
void replaceByParts(Builder &builder, Operation *op, ArrayRef<Value> parts,
                    JoinParts join);

class WindowOp {
public:
  WindowOp(Builder &builder, Operation *op, WindowGeometry geometry)
      : builder(builder), op(op), geometry(std::move(geometry)) {}

  Builder &builder;
  Operation *const op;
  const WindowGeometry geometry;

  bool isPool() const { return isa<tosa::AvgPool2dOp, tosa::MaxPool2dOp>(op); }
  Codes input() const { return Codes::unknown(op->getOperand(0)); }
  Codes weights() const { return Codes::unknown(op->getOperand(1)); }
  ArrayRef<int64_t> resultShape() const { return shapeOf(op->getResult(0)); }
  /// The axis of the weights that holds the kernel's height.
  int kernelAxis() const { return isa<tosa::Conv2DOp>(op); }

  /// The code that padding stands for, in the input and in the weights.
  double fill() const;
  double weightFill() const;
  /// The input with this padding written out.
  Codes padded(ArrayRef<int64_t> pad) const;

  // These give constants for constant weights, since Vela needs them so.
  Codes transposeWeights(Codes weights, ArrayRef<int64_t> permutation) const;
  Codes reshapeWeights(Codes weights, ArrayRef<int64_t> shape) const;
  /// Takes every element of `axis` from `start` on, `spacing` apart in the
  /// result, which has `size` elements there. The others are zero weights.
  Codes spreadWeights(Codes weights, int64_t axis, int64_t start,
                      int64_t spacing, int64_t size) const;

  /// The same op on another input. Null weights stay as they are.
  Value on(Codes input, const WindowGeometry &geometry,
           Value weights = {}) const;

  void replace(ArrayRef<Value> parts, JoinParts join) const {
    replaceByParts(builder, op, parts, join);
  }
  void replace(Value result) const {
    op->getResult(0).replaceAllUsesWith(result);
  }
};

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_NPU_WINDOWOP_H
