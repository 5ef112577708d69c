// Reals known at compile time that broadcast over a tensor: a scale per tensor
// or per channel, a bias, a float constant.

#ifndef TOSA_RESCALE_NUMERICS_FIELD_H
#define TOSA_RESCALE_NUMERICS_FIELD_H

#include "Numerics/Interval.h"
#include "Numerics/View.h"

namespace mlir::tosa_rescale::qdq {

class Field {
public:
  using Values = SmallVector<double, 1>;

  Field(double value = 0) : elements{value} {}
  /// An axis along which nothing changes gets size 1, and equal values collapse
  /// to one of rank 0, which fits any tensor.
  Field(ArrayRef<int64_t> shape, Values values);
  static Field alongAxis(int64_t rank, int64_t axis, Values values);

  ArrayRef<int64_t> shape() const { return sizes; }
  ArrayRef<double> values() const { return elements; }
  bool isUniform() const { return elements.size() == 1; }
  /// The value of a uniform field.
  double scalar() const { return elements.front(); }
  bool variesOnlyAlong(int64_t axis) const;
  Interval range() const;
  double magnitude() const { return range().magnitude(); }

  /// The values of a whole tensor of `shape`, in row-major order.
  Values expanded(ArrayRef<int64_t> shape) const;

  /// Applies data movement, given as a change of view, to the field of a tensor
  /// of `shape`. Axes along which the field is constant stay of size 1.
  Field moved(ArrayRef<int64_t> shape,
              function_ref<View(const View &)> move) const;
  Field reshaped(ArrayRef<int64_t> from, ArrayRef<int64_t> to) const;

  /// Folds `axis` of a tensor of `shape` with `fold`.
  Field reduced(ArrayRef<int64_t> shape, int64_t axis,
                function_ref<double(double, double)> fold) const;

  Field map(function_ref<double(double)> function) const;
  Field combine(const Field &other,
                function_ref<double(double, double)> function) const;
  Field rounded() const;
  Field clampedTo(Interval limits) const {
    return clampedTo(limits.lo, limits.hi);
  }
  Field clampedTo(const Field &lo, const Field &hi) const;

  bool operator==(const Field &) const = default;

private:
  Field gathered(View view) const;

  Shape sizes;
  Values elements;
};

Field operator+(const Field &a, const Field &b);
Field operator-(const Field &a, const Field &b);
Field operator*(const Field &a, const Field &b);
Field operator/(const Field &a, const Field &b);

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_NUMERICS_FIELD_H
