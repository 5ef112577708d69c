// The steps of `--choose-layouts`. None changes a result by a bit.

#ifndef TOSA_RESCALE_LAYOUT_LAYOUTS_H
#define TOSA_RESCALE_LAYOUT_LAYOUTS_H

#include "Layout/Layer.h"

namespace mlir::tosa_rescale::qdq {

/// A smaller tensor is not worth the ops that a faster form adds.
constexpr int64_t kLeastRewritten = 4096;

/// Runs an add of up to 8 channels on pairs of pixels.
void pairThinPixels(Builder &builder, Operation *op);

/// Writes a depthwise convolution that has few channels, or that multiplies
/// them, as plain ones and data movement.
void expandDepthwise(Builder &builder, Operation *op);

/// Merges the neighbours among the thin convolutions that a concat joins.
void mergeThinGroups(Builder &builder, Operation *op);

/// Replaces each chain of reshapes, transposes and slices under `root` by the
/// cheapest passes with the same result. Returns whether it changed anything.
bool replanMovement(Operation *root, const Target &target);

/// Moves a table, a clamp or a rescale from a concat's result to its operands,
/// where it can fuse into what makes them.
void hoistAboveConcat(Builder &builder, Operation *op);

/// Gives the operands that a concat would have to copy a faster op to do it.
void speedUpConcat(Builder &builder, Operation *op);

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_LAYOUT_LAYOUTS_H
