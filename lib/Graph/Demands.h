// What the readers of each float value need of it, found by walking back from
// the quantizes. This is what lets a rule choose a working scale: it need only
// be right inside a window, and only to a tolerance.

#ifndef TOSA_RESCALE_GRAPH_DEMANDS_H
#define TOSA_RESCALE_GRAPH_DEMANDS_H

#include "Graph/ElementwiseChains.h"
#include "Graph/Ranges.h"

namespace mlir::tosa_rescale::qdq {

struct Demand {
  /// Beyond this, every reader saturates: any value on the same side will do.
  Interval window;
  /// The error to aim for. Zero asks for the best that is possible.
  double tolerance = 0;
  /// How many tolerances a softmax or a normalization may use up.
  double compositeFactor = 1;
  /// Set if every reader is this quantize, or commutes with it. The value may
  /// then be quantized at once.
  std::optional<Quantization> target;

  static Demand of(const Quantization &quantization);
  /// For a value that is multiplied by `gain` before it is read.
  Demand before(const BroadcastConstant &gain) const;
  /// With no target, any window, and this tolerance.
  Demand within(double error) const { return {{}, error, compositeFactor}; }
  /// For the operand of an exact op, which keeps half of the tolerance for its
  /// own rounding. That takes nothing from the far larger share of a composite.
  Demand halved() const { return {window, tolerance / 2, compositeFactor * 2}; }
  Demand merged(const Demand &other) const;

  bool operator==(const Demand &) const = default;
};

/// The quantization that saturates as `limits` followed by `quantization` does.
Quantization clampedQuantization(Quantization quantization, Interval limits);

/// What a rule's `demand` reports to, and the analyses that it may ask.
class Inputs {
public:
  using Need = function_ref<void(Value, const Demand &)>;
  Inputs(Operation *op, Ranges &ranges, ElementwiseChains &chains, Need need)
      : need(need), ranges(ranges), chains(chains), op(op) {}

  /// The rule reads this value, and has this demand on it.
  Need need;
  /// The same for each float operand of the op.
  void needOperands(const Demand &demand) {
    for (Value operand : op->getOperands())
      if (isFloat(operand))
        need(operand, demand);
  }
  /// For a sum of `count` products of the op's first two operands. Each gets a
  /// third of the tolerance, and the last third is the op's own.
  void needFactors(const Demand &demand, double count) {
    for (int side : {0, 1}) {
      double gain = count * ranges.of(op->getOperand(!side)).magnitude();
      need(op->getOperand(side),
           demand.within(gain > 0 ? demand.tolerance / gain / 3
                                  : demand.tolerance));
    }
  }
  /// The largest magnitude of the op's result that `demand` cares about.
  double largestResult(const Demand &demand) {
    return ranges.of(op->getResult(0)).clampedTo(demand.window).magnitude();
  }

  Ranges &ranges;
  ElementwiseChains &chains;

private:
  Operation *op;
};

class Demands {
public:
  Demands(Operation *root, ArrayRef<Join> joins, Constants &constants,
          Rules &rules, Ranges &ranges, ElementwiseChains &chains);

  /// Null for a value that no integer result depends on.
  const Demand *find(Value value) const {
    auto found = demands.find(value);
    return found == demands.end() ? nullptr : &found->second;
  }
  /// What the receivers of a join need together.
  const Demand *find(const Join *join) const {
    auto found = carried.find(join);
    return found == carried.end() ? nullptr : &found->second;
  }
  /// The float values that the rule for `op` reads. Null if it is not needed.
  const SmallVector<Value, 2> *inputsOf(Operation *op) const {
    auto found = inputs.find(op);
    return found == inputs.end() ? nullptr : &found->second;
  }
  /// The rule that meets the demand on `op`: a table's, or else the op's own.
  Rule *ruleOf(Operation *op);
  int readersOf(Value value) const { return readers.lookup(value); }

private:
  std::optional<Demand> demandOn(Operation *op) const;
  void propagate(Operation *op, const Demand &demand);
  void merge(Value value, const Demand &demand);

  Constants &constants;
  Rules &rules;
  Ranges &ranges;
  ElementwiseChains &chains;
  DenseMap<Operation *, std::unique_ptr<Rule>> tables;
  DenseMap<Value, Demand> demands;
  DenseMap<Operation *, SmallVector<Value, 2>> inputs;
  DenseMap<const Join *, Demand> carried;
  DenseMap<Value, int> readers;
};

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_GRAPH_DEMANDS_H
