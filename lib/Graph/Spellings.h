// Small pieces of float TOSA that several matchers look for.

#ifndef TOSA_RESCALE_GRAPH_SPELLINGS_H
#define TOSA_RESCALE_GRAPH_SPELLINGS_H

#include "Graph/Constants.h"

namespace mlir::tosa_rescale::qdq {

/// A larger addition to a root is part of the function, and no guard against
/// zero.
constexpr double kMaxGuard = 1.5e-5;

/// Looks through these ops, to their first operand.
template <typename... Ops>
Value skip(Value value) {
  while (isa_and_present<Ops...>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

/// A chain of reductions of one kind.
struct Reduction {
  Value input;
  Shape axes;

  int64_t count() const;
  /// Follows the chain back from its last op.
  static Reduction endingAt(Operation *op);

  bool operator==(const Reduction &) const = default;
};

template <typename Op>
std::optional<Reduction> matchReduction(Value value) {
  if (auto op = skip<tosa::ReshapeOp>(value).getDefiningOp<Op>())
    return Reduction::endingAt(op);
  return std::nullopt;
}

/// Whether `value` has one element for each row of the reduction, in place.
bool spansRows(Value value, const Reduction &over);

/// factor * value + addend
struct Affine {
  Value value;
  double factor = 1;
  double addend = 0;
};

/// Looks through reshapes, and through scalars that are multiplied or added.
Affine matchAffine(Value value, Constants &constants);

/// numerator / denominator^power. A null numerator is 1.
struct Quotient {
  Value numerator;
  Value denominator;
  double power;
  /// A tiny number that the denominator is kept above.
  double guard = 0;

  bool isSquareRoot() const { return numerator == denominator && power != 1; }
};

/// 1 / y or 1 / sqrt(y), however it is spelled.
std::optional<Quotient> matchInverse(Value value, Constants &constants);

/// The limits that a clamp, or a maximum or minimum with a scalar, sets on its
/// one varying operand.
std::optional<std::pair<Value, Interval>> matchClamp(Operation *op,
                                                     Constants &constants);

/// x - max(x). `op` may be null.
std::optional<Reduction> matchLessMaximum(Operation *op);

/// x - mean(x)
std::optional<Reduction> matchCentred(Value value, Constants &constants);

/// The factor by which the mean in x - mean(x) is off, because 1 / n was
/// rounded to a float. It is 1 for any other op.
double meanRounding(Operation *op, Constants &constants);

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_GRAPH_SPELLINGS_H
