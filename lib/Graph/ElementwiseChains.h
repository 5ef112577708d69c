// Chains of elementwise ops that depend on one tensor, their root, and
// on scalars. A chain can be evaluated for every code of its root, so a table
// can stand for any of them.

#ifndef TOSA_RESCALE_GRAPH_ELEMENTWISECHAINS_H
#define TOSA_RESCALE_GRAPH_ELEMENTWISECHAINS_H

#include "Graph/Rule.h"

namespace mlir::tosa_rescale::qdq {

/// The chain that ends at a value.
struct ElementwiseChain {
  Value root;
  /// The ops that compute, the casts aside.
  int length = 0;
  /// Since the last quantize there is an op that only a table computes.
  bool needsTable = false;
  /// More than a positive gain and clamps, which one rescale does.
  bool beyondRescale = false;
  /// More than gains and sums.
  bool nonlinear = false;
  bool hasInnerQuantize = false;
};

class ElementwiseChains {
public:
  ElementwiseChains(Operation *root, Constants &constants, Rules &rules,
                    bool preferTables);

  /// A value in no chain is the root of an empty one.
  ElementwiseChain endingAt(Value value) const {
    return chains.lookup_or(value, ElementwiseChain{value});
  }
  /// The quantized tensor whose codes `value` only moves and dequantizes.
  Value sourceOf(Value value) const { return sources.lookup(value); }
  /// The width of those codes, if they have one scale. Otherwise 32.
  unsigned bitsOfRoot(Value root) const;

  /// Whether the value is computed from its root by a table.
  bool isTabulated(Value value) const;
  /// Whether only the quantize's own chain reads its result.
  bool isInner(QuantizeOp op) const;

  /// The value for each of the root's `inputs`, which never vary for one root.
  BroadcastConstant evaluate(Value value, const BroadcastConstant &inputs);
  /// The part of the root's `range` outside which the value, clamped to
  /// `window`, moves by at most `tolerance`.
  Interval liveInputs(Value value, Interval range, Interval window,
                      double tolerance);

private:
  /// Bounds on the value while the root stays in `input`.
  Interval bound(Value value, Interval input);
  std::optional<ElementwiseChain> extend(Operation *op);
  bool continuesInto(Value value, Operation *user) const;
  template <typename T>
  T interpret(Value value, DenseMap<Value, T> &known,
              function_ref<T(double)> ofScalar,
              function_ref<T(Operation *, ArrayRef<T>)> apply);

  Constants &constants;
  Rules &rules;
  bool preferTables;
  DenseMap<Value, ElementwiseChain> chains;
  DenseMap<Value, Value> sources;
  /// Results of 8-bit roots, so that a long chain is evaluated only once.
  DenseMap<Value, BroadcastConstant> evaluated;
};

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_GRAPH_ELEMENTWISECHAINS_H
