// What the readers of each float value need of it, found by walking back from
// the quantizes. This is what lets a rule choose a working scale: it need only
// be right inside a window, and only to a tolerance.

#ifndef TOSA_RESCALE_GRAPH_DEMANDS_H
#define TOSA_RESCALE_GRAPH_DEMANDS_H

#include "Graph/Composites.h"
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
  Demand merged(const Demand &other) const;

  bool operator==(const Demand &) const = default;
};

/// The quantization that saturates as `limits` followed by `quantization` does.
Quantization clampedQuantization(Quantization quantization, Interval limits);

/// exp(-x) of anything larger is below the last bit of a softmax's terms.
constexpr double kSoftmaxReach = 21;

class Demands {
public:
  Demands(Operation *root, ArrayRef<Join> joins, Constants &constants,
          Ranges &ranges, ElementwiseChains &chains);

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
  int readersOf(Value value) const { return readers.lookup(value); }

private:
  std::optional<Demand> demandOn(Operation *op) const;
  void propagate(Operation *op, const Demand &demand);
  void propagateComposite(Operation *op, const Demand &demand);
  void propagatePrimitive(Operation *op, const Demand &demand);
  void need(Operation *reader, Value value, const Demand &demand);
  void merge(Value value, const Demand &demand);

  Constants &constants;
  Ranges &ranges;
  ElementwiseChains &chains;
  DenseMap<Value, Demand> demands;
  DenseMap<Operation *, SmallVector<Value, 2>> inputs;
  DenseMap<const Join *, Demand> carried;
  DenseMap<Value, int> readers;
};

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_GRAPH_DEMANDS_H
