#include "Numerics/Field.h"

namespace mlir::tosa_rescale::qdq {

Field::Field(ArrayRef<int64_t> shape, Values values)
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

Field Field::alongAxis(int64_t rank, int64_t axis, Values values) {
  Shape shape(rank, 1);
  shape[axis] = values.size();
  return Field(shape, std::move(values));
}

bool Field::variesOnlyAlong(int64_t axis) const {
  return isUniform() || sizes[axis] == int64_t(elements.size());
}

Interval Field::range() const {
  auto [lo, hi] = std::minmax_element(elements.begin(), elements.end());
  return {*lo, *hi};
}

Field::Values Field::expanded(ArrayRef<int64_t> shape) const {
  Values values;
  values.reserve(countOf(shape));
  View::of(sizes, shape).forEach([&](int64_t i) {
    values.push_back(elements[i]);
  });
  return values;
}

Field Field::gathered(View view) const {
  view.shape = view.storedShape();
  Values values;
  view.forEach([&](int64_t i) { values.push_back(elements[i]); });
  return Field(view.shape, std::move(values));
}

Field Field::moved(ArrayRef<int64_t> shape,
                   function_ref<View(const View &)> move) const {
  return gathered(move(View::of(sizes, shape)));
}

Field Field::reshaped(ArrayRef<int64_t> from, ArrayRef<int64_t> to) const {
  if (std::optional<View> view = View::of(sizes, from).reshaped(to))
    return gathered(*view);
  return Field(to, expanded(from));
}

Field Field::reduced(ArrayRef<int64_t> shape, int64_t axis,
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
  return Field(kept, std::move(values));
}

Field Field::map(function_ref<double(double)> function) const {
  return Field(sizes, llvm::map_to_vector<1>(elements, function));
}

Field Field::combine(const Field &other,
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
  return Field(shape, std::move(values));
}

Field Field::rounded() const {
  return map([](double x) { return std::nearbyint(x); });
}

Field Field::clampedTo(const Field &lo, const Field &hi) const {
  return combine(lo, [](double x, double least) { return std::max(x, least); })
      .combine(hi, [](double x, double most) { return std::min(x, most); });
}

Field operator+(const Field &a, const Field &b) {
  return a.combine(b, std::plus<double>());
}
Field operator-(const Field &a, const Field &b) {
  return a.combine(b, std::minus<double>());
}
Field operator*(const Field &a, const Field &b) {
  return a.combine(b, boundProduct);
}
Field operator/(const Field &a, const Field &b) {
  return a.combine(b, std::divides<double>());
}

} // namespace mlir::tosa_rescale::qdq
