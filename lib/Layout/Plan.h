// Finds the cheapest passes that permute a tensor's axes.
//
// Vela runs a transpose of three axes as one pass, but sorts more axes one swap
// at a time, often with a last axis of a few bytes. Here the order of the axes
// is a state, each pass that an NPU has is a move, and Dijkstra's search finds
// the path with the fewest cycles by the target's cost table.

#ifndef TOSA_RESCALE_LAYOUT_PLAN_H
#define TOSA_RESCALE_LAYOUT_PLAN_H

#include "Numerics/View.h"
#include "Support/Target.h"

namespace mlir::tosa_rescale::qdq {

/// More axes than this, after merging those that stay together, get no plan.
constexpr size_t kMaxPlannedAxes = 6;

/// One pass. It sees the tensor as `shape`, and permutes those axes.
struct Move {
  enum Kind {
    /// Three axes.
    Transpose,
    /// [N, A, B, C] to [N, B, A, C], as a concat of the A slices or the B
    /// slices.
    CopyOuter,
    CopyInner,
    /// The same as CopyInner, by one convolution for each B in place of the one
    /// that made the tensor. No element is copied.
    SplitLayer,
    /// The first axis stays, and a 1x1 convolution permutes the others.
    Shuffle,
    /// [N, A, P] to [N, P, A] for a small A, by a kernel that is A tall. Its
    /// channels
    /// are runs of neighbouring pixels.
    Interleave,
  };
  Kind kind;
  Shape shape;
  Shape permutation;
};

struct PermutationProblem {
  Shape shape;
  Shape permutation;
  unsigned bits;
  /// If a convolution that may be split made the tensor, its channels.
  int64_t layerChannels = 0;
  /// The bytes that it reads for each pixel.
  int64_t layerInputBytes = 0;
  /// Whether that convolution can take its pixels in any shape.
  bool layerIsPointwise = false;

  bool operator==(const PermutationProblem &) const = default;
};

/// How many of `pixels` an Interleave takes as the channels of one.
int64_t interleavedPixels(int64_t pixels);

/// Empty if there is no plan within the target's limits.
std::optional<SmallVector<Move>> planPermutation(PermutationProblem problem,
                                                 const Target &target);

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_LAYOUT_PLAN_H
