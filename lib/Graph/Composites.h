// Groups of float ops that are lowered as one, because the errors of their
// parts are only small relative to each other.

#ifndef TOSA_RESCALE_GRAPH_COMPOSITES_H
#define TOSA_RESCALE_GRAPH_COMPOSITES_H

#include "Graph/Constants.h"

namespace mlir::tosa_rescale::qdq {

/// A chain of reductions of one kind.
struct Reduction {
  Value input;
  Shape axes;

  int64_t count() const;
  /// Follows the chain back from its last op.
  static Reduction endingAt(Operation *op);
};

/// numerator / denominator^power. A null numerator is 1.
struct Quotient {
  Value numerator;
  Value denominator;
  double power;
  /// A tiny number that the denominator is kept above.
  double guard = 0;

  bool isSquareRoot() const { return numerator == denominator && power != 1; }
};

/// gain * d / sqrt(sum(d^2) + epsilon), with d = x, or x less its mean.
struct Normalization {
  Reduction over;
  bool centred;
  double gain;
  double epsilon;
  /// A tiny number that is added to the root, or that the root is kept above.
  double guard = 0;
};

/// A matmul by constant weights, with the reshapes and the bias that follow it.
struct Linear {
  tosa::MatMulOp matmul;
  Value weights;
  Value bias;
};

/// Each takes the last op of the group.
std::optional<Quotient> matchQuotient(Operation *op, Constants &constants);
std::optional<Reduction> matchSoftmax(Operation *op, Constants &constants);
/// log(sum(exp(x - max(x))))
std::optional<Reduction> matchLogSumExp(Operation *op);
std::optional<Normalization> matchNormalization(Operation *op,
                                                Constants &constants);
std::optional<Linear> matchLinear(Operation *op, Constants &constants);

/// The limits that a clamp, or a maximum or minimum with a scalar, sets on its
/// one varying operand.
std::optional<std::pair<Value, Interval>> matchClamp(Operation *op,
                                                     Constants &constants);

/// The factor by which the mean in x - mean(x) is off, because 1 / n was
/// rounded to a float. It is 1 for any other op.
double meanRounding(Operation *op, Constants &constants);

/// Whether `op` is x - max(x).
bool subtractsOwnMaximum(Operation *op);

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_GRAPH_COMPOSITES_H
