// Real numbers known at compile time that broadcast over a tensor: a scale per
// tensor or per channel, a bias, a float constant.

#ifndef TOSA_RESCALE_NUMERICS_BROADCASTCONSTANT_H
#define TOSA_RESCALE_NUMERICS_BROADCASTCONSTANT_H

#include "Numerics/Interval.h"
#include "Numerics/View.h"

namespace mlir::tosa_rescale::qdq {

class BroadcastConstant {
public:
  using Values = SmallVector<double, 1>;

  BroadcastConstant(double value = 0) : elements{value} {}
  /// An axis along which nothing changes gets size 1, and equal values collapse
  /// to one of rank 0, which fits any tensor.
  BroadcastConstant(ArrayRef<int64_t> shape, Values values);
  static BroadcastConstant alongAxis(int64_t rank, int64_t axis, Values values);

  ArrayRef<int64_t> shape() const { return sizes; }
  ArrayRef<double> values() const { return elements; }
  bool isUniform() const { return elements.size() == 1; }
  /// The value of a uniform constant.
  double scalar() const { return elements.front(); }
  bool variesOnlyAlong(int64_t axis) const;
  Interval range() const;
  double magnitude() const { return range().magnitude(); }

  /// The values of a whole tensor of `shape`, in row-major order.
  Values expanded(ArrayRef<int64_t> shape) const;

  /// Applies data movement, given as a change of view, to the constant of a
  /// tensor of `shape`. Axes along which the constant is constant stay of
  /// size 1.
  BroadcastConstant moved(ArrayRef<int64_t> shape,
                          function_ref<View(const View &)> move) const;
  BroadcastConstant reshaped(ArrayRef<int64_t> from,
                             ArrayRef<int64_t> to) const;

  /// Folds `axis` of a tensor of `shape` with `fold`.
  BroadcastConstant reduced(ArrayRef<int64_t> shape, int64_t axis,
                            function_ref<double(double, double)> fold) const;

  BroadcastConstant map(function_ref<double(double)> function) const;
  BroadcastConstant
  combine(const BroadcastConstant &other,
          function_ref<double(double, double)> function) const;
  BroadcastConstant rounded() const;
  BroadcastConstant clampedTo(Interval limits) const {
    return clampedTo(limits.lo, limits.hi);
  }
  BroadcastConstant clampedTo(const BroadcastConstant &lo,
                              const BroadcastConstant &hi) const;

  bool operator==(const BroadcastConstant &) const = default;

private:
  BroadcastConstant gathered(View view) const;

  Shape sizes;
  Values elements;
};

BroadcastConstant operator+(const BroadcastConstant &a,
                            const BroadcastConstant &b);
BroadcastConstant operator-(const BroadcastConstant &a,
                            const BroadcastConstant &b);
BroadcastConstant operator*(const BroadcastConstant &a,
                            const BroadcastConstant &b);
BroadcastConstant operator/(const BroadcastConstant &a,
                            const BroadcastConstant &b);

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_NUMERICS_BROADCASTCONSTANT_H
