// Sums that cannot overflow, and maxima in the form that the target runs best.

#include "Emit/Arithmetic.h"

namespace mlir::tosa_rescale::qdq {

/// The shape as [before, axis, after].
static Shape around(ArrayRef<int64_t> shape, int64_t axis) {
  return {countOf(shape.take_front(axis)), shape[axis],
          countOf(shape.drop_front(axis + 1))};
}

static Term exactSum(Builder &builder, const Term &x, int64_t axis) {
  Codes codes = builder.centre(x.codes, x.zeroPoint);
  return {{builder.reduce<tosa::ReduceSumOp>(codes.value, axis),
           codes.range * double(codes.shape()[axis])},
          x.scale};
}

/// Sheds low bits if the tolerance allows. Otherwise it sums exactly, in chunks
/// or with the high and low bits apart.
static Real sumAlong(Builder &builder, const Term &x, int64_t axis,
                     double tolerance) {
  double count = x.codes.shape()[axis];
  if ((x.centred() * count).fits(32))
    return exactSum(builder, x, axis);

  int shed = ceilLog2(x.magnitude() * count) - 30;
  double error = count * x.scale.scalar() * pow2(shed - 1);
  if (error <= tolerance && shed < 31) {
    Codes codes = builder.shiftRight(builder.centre(x.codes, x.zeroPoint), shed,
                                     /*round=*/true);
    Real sum = exactSum(builder, {codes, x.scale * pow2(shed)}, axis);
    sum.error = error;
    return sum;
  }
  if (x.magnitude() > pow2(17)) {
    auto [high, low] = split(builder, x, 15);
    return sumAlong(builder, high, axis, tolerance / 2) +
           sumAlong(builder, low, axis, tolerance / 2);
  }

  int64_t chunks = std::ceil(count / std::floor(INT32_MAX / x.magnitude()));
  int64_t length = llvm::divideCeil(int64_t(count), chunks);
  Shape shape = around(x.codes.shape(), axis), reduced(x.codes.shape());
  reduced[axis] = 1;
  Codes codes = builder.reshape(builder.centre(x.codes, x.zeroPoint), shape);
  codes = builder.reshape(builder.padTo(codes, 1, chunks * length, 0),
                          {shape[0], chunks, length, shape[2]});
  Real sum =
      sumAlong(builder, exactSum(builder, {codes, x.scale}, 2), 1, tolerance);
  for (Term &term : sum.terms)
    term.codes = builder.reshape(term.codes, reduced);
  return sum;
}

Real sumOver(Builder &builder, const Real &x, ArrayRef<int64_t> axes,
             const Demand &demand) {
  if (axes.empty())
    return x;
  // Neighbouring axes are summed as one.
  Shape shape(x.codes().shape()), merged = shape, reduced = shape;
  double remaining = 1;
  for (int64_t axis : axes) {
    remaining *= std::exchange(reduced[axis], 1);
    if (llvm::is_contained(axes, axis - 1))
      merged[axis] *= std::exchange(merged[axis - 1], 1);
  }
  Real sum = x.with(builder.reshape(x.codes(), merged));
  sum.error = boundProduct(x.error, remaining);
  for (int64_t axis : llvm::reverse(axes)) {
    if (merged[axis] == 1)
      continue;
    remaining /= merged[axis];
    double share =
        demand.tolerance / (2 * axes.size() * sum.terms.size() * remaining);
    for (const Term &term : std::exchange(sum.terms, {})) {
      Real part = sumAlong(builder, term, axis, share);
      part.error *= remaining;
      sum = sum + part;
    }
  }
  return sum;
}

Codes maximumOver(Builder &builder, Codes x, ArrayRef<int64_t> axes) {
  for (int64_t axis : axes)
    x.value = builder.reduce<tosa::ReduceMaxOp>(x.value, axis);
  return x;
}

} // namespace mlir::tosa_rescale::qdq
