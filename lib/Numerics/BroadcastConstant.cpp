#include "Numerics/BroadcastConstant.h"

namespace mlir::tosa_rescale::qdq {

BroadcastConstant::BroadcastConstant(ArrayRef<int64_t> shape, Values values)
    : sizes(shape), elements(std::move(values)) {
  if (llvm::all_equal(elements)) {
    sizes.clear();
    elements.resize(1);
  }
  // Likewise along each axis, so that a scale by channel is seen to be one.
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    int64_t inner = countOf(ArrayRef(sizes).drop_front(axis + 1));
    int64_t repeated = inner * (sizes[axis] - 1);
    bool repeats = repeated > 0;
    for (auto at = elements.begin(); repeats && at != elements.end();
         at += inner + repeated)
      repeats = std::equal(at, at + repeated, at + inner);
    if (repeats) {
      View view = View::of(sizes);
      view.strides[axis] = 0;
      *this = gathered(view);
    }
  }
}

BroadcastConstant BroadcastConstant::alongAxis(int64_t rank, int64_t axis,
                                               Values values) {
  Shape shape(rank, 1);
  shape[axis] = values.size();
  return BroadcastConstant(shape, std::move(values));
}

bool BroadcastConstant::variesOnlyAlong(int64_t axis) const {
  return isUniform() || sizes[axis] == int64_t(elements.size());
}

Interval BroadcastConstant::range() const {
  auto [lo, hi] = std::minmax_element(elements.begin(), elements.end());
  return {*lo, *hi};
}

BroadcastConstant::Values
BroadcastConstant::expanded(ArrayRef<int64_t> shape) const {
  Values values;
  values.reserve(countOf(shape));
  View::of(sizes, shape).forEach([&](int64_t i) {
    values.push_back(elements[i]);
  });
  return values;
}

BroadcastConstant BroadcastConstant::gathered(View view) const {
  view.shape = view.storedShape();
  Values values;
  view.forEach([&](int64_t i) { values.push_back(elements[i]); });
  return BroadcastConstant(view.shape, std::move(values));
}

BroadcastConstant
BroadcastConstant::moved(ArrayRef<int64_t> shape,
                         function_ref<View(const View &)> move) const {
  return gathered(move(View::of(sizes, shape)));
}

BroadcastConstant BroadcastConstant::reshaped(ArrayRef<int64_t> from,
                                              ArrayRef<int64_t> to) const {
  if (std::optional<View> view = View::of(sizes, from).reshaped(to))
    return gathered(*view);
  return BroadcastConstant(to, expanded(from));
}

BroadcastConstant
BroadcastConstant::reduced(ArrayRef<int64_t> shape, int64_t axis,
                           function_ref<double(double, double)> fold) const {
  Shape kept = broadcastShape(sizes, Shape(shape.size(), 1));
  kept[axis] = 1;
  View view = View::of(sizes, kept);
  Values values;
  view.forEach([&](int64_t first) {
    double result = elements[first];
    for (int64_t i = 1; i < shape[axis]; ++i)
      result = fold(result, elements[first + i * view.strides[axis]]);
    values.push_back(result);
  });
  return BroadcastConstant(kept, std::move(values));
}

BroadcastConstant
BroadcastConstant::map(function_ref<double(double)> function) const {
  return BroadcastConstant(sizes, llvm::map_to_vector<1>(elements, function));
}

BroadcastConstant BroadcastConstant::combine(
    const BroadcastConstant &other,
    function_ref<double(double, double)> function) const {
  if (other.isUniform())
    return map([&](double x) { return function(x, other.scalar()); });
  Shape shape = broadcastShape(sizes, other.sizes);
  Values values = expanded(shape);
  double *value = values.data();
  View::of(other.sizes, shape).forEach([&](int64_t i) {
    *value = function(*value, other.elements[i]);
    ++value;
  });
  return BroadcastConstant(shape, std::move(values));
}

BroadcastConstant BroadcastConstant::rounded() const {
  return map([](double x) { return std::nearbyint(x); });
}

BroadcastConstant
BroadcastConstant::clampedTo(const BroadcastConstant &lo,
                             const BroadcastConstant &hi) const {
  return combine(lo, [](double x, double least) { return std::max(x, least); })
      .combine(hi, [](double x, double most) { return std::min(x, most); });
}

BroadcastConstant operator+(const BroadcastConstant &a,
                            const BroadcastConstant &b) {
  return a.combine(b, std::plus<double>());
}
BroadcastConstant operator-(const BroadcastConstant &a,
                            const BroadcastConstant &b) {
  return a.combine(b, std::minus<double>());
}
BroadcastConstant operator*(const BroadcastConstant &a,
                            const BroadcastConstant &b) {
  return a.combine(b, boundProduct);
}
BroadcastConstant operator/(const BroadcastConstant &a,
                            const BroadcastConstant &b) {
  return a.combine(b, std::divides<double>());
}

} // namespace mlir::tosa_rescale::qdq
