// Where the elements of a tensor lie in the one that it was reshaped,
// transposed and sliced from. Unlike a View, it can be reshaped after a
// transpose.

#ifndef TOSA_RESCALE_LAYOUT_INDEXMAP_H
#define TOSA_RESCALE_LAYOUT_INDEXMAP_H

#include "Numerics/View.h"

namespace mlir::tosa_rescale::qdq {

class IndexMap {
public:
  /// A tensor of this many elements, as it is.
  explicit IndexMap(int64_t count) : total(count), runs{{count, 1}} {}

  // `shape` is the tensor's present one, so a reshape changes nothing. Each
  // fails, and leaves the map unusable, if its result would be no such map.
  bool transpose(ArrayRef<int64_t> shape, ArrayRef<int64_t> permutation);
  bool slice(ArrayRef<int64_t> shape, ArrayRef<int64_t> start,
             ArrayRef<int64_t> size);

  /// The map is a slice of the source, and then a transpose of that slice.
  struct Box {
    Shape shape, start, size;
  };
  std::optional<Box> box() const;
  /// The slice's shape, and the permutation.
  std::pair<Shape, Shape> permutation() const;

private:
  struct Run {
    int64_t size, stride;
  };
  using Runs = SmallVector<Run, 4>;

  static Runs merged(ArrayRef<Run> runs);
  /// The runs that make up each axis of `shape`.
  std::optional<SmallVector<Runs>> byAxis(ArrayRef<int64_t> shape) const;

  int64_t total, first = 0;
  /// The result's elements in row-major order, outermost first.
  Runs runs;
};

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_LAYOUT_INDEXMAP_H
