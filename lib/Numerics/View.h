// Strided views, so that weights are transposed and sliced without copies.

#ifndef TOSA_RESCALE_NUMERICS_VIEW_H
#define TOSA_RESCALE_NUMERICS_VIEW_H

#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::tosa_rescale::qdq {

using Shape = SmallVector<int64_t, 4>;

inline int64_t countOf(ArrayRef<int64_t> shape) {
  return llvm::product_of(shape);
}

/// The shape that two broadcast to. Rank 0 broadcasts to any rank.
inline Shape broadcastShape(ArrayRef<int64_t> a, ArrayRef<int64_t> b) {
  Shape shape(a.size() < b.size() ? b : a);
  for (auto [size, x, y] : llvm::zip(shape, a, b))
    size = x == 1 || (x < 0 && y != 1) ? y : x;
  return shape;
}

/// Where each element of a tensor lies in a flat buffer.
struct View {
  Shape shape;
  Shape strides;
  int64_t start = 0;

  /// A row-major buffer of shape `stored`, broadcast to `shape`.
  static View of(ArrayRef<int64_t> stored, ArrayRef<int64_t> shape) {
    View view{Shape(shape), Shape(shape.size(), 0)};
    int64_t stride = 1;
    for (size_t axis = stored.size(); axis--; stride *= stored[axis])
      view.strides[axis] = stored[axis] == 1 ? 0 : stride;
    return view;
  }
  static View of(ArrayRef<int64_t> shape) { return of(shape, shape); }

  /// The shape with size 1 along each axis that only repeats elements.
  Shape storedShape() const {
    Shape stored = shape;
    for (auto [size, stride] : llvm::zip(stored, strides))
      size = stride == 0 ? 1 : size;
    return stored;
  }

  View transposed(ArrayRef<int64_t> permutation) const {
    return {Shape(applyPermutation(ArrayRef(shape), permutation)),
            Shape(applyPermutation(ArrayRef(strides), permutation)), start};
  }

  View sliced(ArrayRef<int64_t> begin, ArrayRef<int64_t> size) const {
    return {Shape(size), strides, start + linearize(begin, strides)};
  }

  /// Empty if the elements would have to move.
  std::optional<View> reshaped(ArrayRef<int64_t> target) const {
    View view{Shape(target), Shape(target.size(), 0), start};
    // Walk from the fastest axis, taking from a run of evenly spaced elements.
    int64_t run = 1, stride = 0;
    size_t source = shape.size();
    for (size_t axis = target.size(); axis--;) {
      while (run % target[axis] != 0) {
        if (shape[--source] == 1)
          continue;
        if (run == 1)
          stride = strides[source];
        else if (strides[source] != stride * run)
          return std::nullopt;
        run *= shape[source];
      }
      view.strides[axis] = target[axis] == 1 ? 0 : stride;
      stride *= target[axis];
      run /= target[axis];
    }
    return view;
  }

  /// Calls `visit` with each element's position, in row-major order.
  template <typename Visit>
  void forEach(Visit visit) const {
    // Long inner loops: drop the axes of size 1.
    Shape sizes{1}, steps{0};
    for (auto [size, step] : llvm::zip(shape, strides))
      if (size != 1) {
        sizes.push_back(size);
        steps.push_back(step);
      }
    int64_t length = sizes.pop_back_val(), step = steps.pop_back_val();
    Shape index(sizes.size(), 0);
    int64_t row = start;
    for (int64_t rows = countOf(sizes); rows--;) {
      for (int64_t i = 0; i < length; ++i)
        visit(row + i * step);
      for (size_t axis = sizes.size(); axis--;) {
        row += steps[axis];
        if (++index[axis] < sizes[axis])
          break;
        row -= steps[axis] * std::exchange(index[axis], 0);
      }
    }
  }
};

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_NUMERICS_VIEW_H
