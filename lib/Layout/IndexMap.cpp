#include "Layout/IndexMap.h"

namespace mlir::tosa_rescale::qdq {

IndexMap::Runs IndexMap::merged(ArrayRef<Run> runs) {
  Runs result;
  for (Run run : runs) {
    if (run.size == 1)
      continue;
    if (!result.empty() && result.back().stride == run.size * run.stride)
      run.size *= result.pop_back_val().size;
    result.push_back(run);
  }
  return result;
}

std::optional<SmallVector<IndexMap::Runs>>
IndexMap::byAxis(ArrayRef<int64_t> shape) const {
  Runs rest = merged(runs);
  SmallVector<Runs> axes(shape.size());
  for (size_t axis = shape.size(); axis--;)
    for (int64_t needed = shape[axis]; needed > 1;) {
      Run run = rest.pop_back_val();
      if (needed % run.size && run.size % needed)
        return std::nullopt;
      if (run.size > needed) {
        rest.push_back({run.size / needed, run.stride * needed});
        run.size = needed;
      }
      axes[axis].insert(axes[axis].begin(), run);
      needed /= run.size;
    }
  return axes;
}

bool IndexMap::transpose(ArrayRef<int64_t> shape,
                         ArrayRef<int64_t> permutation) {
  std::optional<SmallVector<Runs>> axes = byAxis(shape);
  if (!axes)
    return false;
  runs.clear();
  for (int64_t axis : permutation)
    runs.append((*axes)[axis]);
  return true;
}

bool IndexMap::slice(ArrayRef<int64_t> shape, ArrayRef<int64_t> start,
                     ArrayRef<int64_t> size) {
  std::optional<SmallVector<Runs>> axes = byAxis(shape);
  if (!axes)
    return false;
  runs.clear();
  for (auto [axis, length, from, count] :
       llvm::zip(*axes, shape, start, size)) {
    if (count != length) {
      // Only the outermost run of an axis can be cut.
      int64_t inner = length / axis.front().size;
      if (from % inner || count % inner)
        return false;
      first += from / inner * axis.front().stride;
      axis.front().size = count / inner;
    }
    runs.append(axis);
  }
  return box().has_value();
}

std::optional<IndexMap::Box> IndexMap::box() const {
  Runs stored = runs;
  llvm::stable_sort(stored, [](Run a, Run b) { return a.stride > b.stride; });
  stored = merged(stored);
  if (stored.empty() || stored.back().stride > 1)
    stored.push_back({1, 1});
  Box box;
  int64_t outer = total;
  for (Run run : stored) {
    box.shape.push_back(outer / run.stride);
    box.start.push_back(first % outer / run.stride);
    box.size.push_back(run.size);
    if (outer % run.stride || box.start.back() + run.size > box.shape.back())
      return std::nullopt;
    outer = run.stride;
  }
  // An NPU slices three axes in one pass.
  return box.shape.size() <= 3 ? std::optional(box) : std::nullopt;
}

std::pair<Shape, Shape> IndexMap::permutation() const {
  Runs result = merged(runs);
  Shape stored = llvm::to_vector<4>(llvm::seq<int64_t>(result.size()));
  llvm::sort(stored, [&](int64_t a, int64_t b) {
    return result[a].stride > result[b].stride;
  });
  return {
      llvm::map_to_vector<4>(stored, [&](int64_t i) { return result[i].size; }),
      Shape(invertPermutationVector(stored))};
}

} // namespace mlir::tosa_rescale::qdq
