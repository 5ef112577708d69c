// Bounds on the real value of each float tensor, for any input.

#ifndef TOSA_RESCALE_GRAPH_RANGES_H
#define TOSA_RESCALE_GRAPH_RANGES_H

#include "Graph/Joins.h"
#include "Graph/Rule.h"

namespace mlir::tosa_rescale::qdq {

class Ranges {
public:
  Ranges(Operation *root, ArrayRef<Join> joins, Constants &constants,
         Rules &rules);

  /// Unbounded for a value that depends on a float input, or on an op with no
  /// rule.
  Interval of(Value value);

  /// The finest step of the quantized values that `value` is computed from, at
  /// `value`'s scale.
  double finestStepOf(Value value, int depth = 0);

private:
  std::optional<Interval> find(Value value);
  std::optional<Interval> compute(Operation *op);

  Constants &constants;
  Rules &rules;
  /// A missing value has not been reached yet: it waits for a back edge.
  DenseMap<Value, Interval> ranges;
  DenseMap<Value, double> finestSteps;
};

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_GRAPH_RANGES_H
