// Where a float value's elements come from, through ops that only pick them.

#ifndef TOSA_RESCALE_GRAPH_ORIGINS_H
#define TOSA_RESCALE_GRAPH_ORIGINS_H

#include "Graph/Analyses.h"

namespace mlir::tosa_rescale::qdq {

struct Origins {
  /// The quantized tensors that are dequantized.
  SmallVector<Value> quantized;
  SmallVector<BroadcastConstant> constants;
  /// The joins on the way.
  SmallVector<const Join *> joins;
  /// Some elements are results of arithmetic.
  bool computed = false;
  /// Some are results of a function, a softmax or a normalization.
  bool approximate = false;
  /// Some elements are a float argument's.
  bool fromArgument = false;

  /// The one quantization, per tensor, that holds every element exactly.
  std::optional<Quantization> common() const;
};

class OriginFinder {
public:
  explicit OriginFinder(Analyses &analyses);
  Origins of(Value value) const;
  /// Null unless `value` is a receiver.
  const Join *joinOf(Value value) const { return joinOfReceiver.lookup(value); }

private:
  Analyses &analyses;
  DenseMap<Value, const Join *> joinOfReceiver;
};

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_GRAPH_ORIGINS_H
