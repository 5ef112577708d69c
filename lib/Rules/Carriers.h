// Takes floats across the boundaries of regions.
//
// Each join of floats gets a quantization, its carrier: a quantize before each
// sender and a dequantize after each receiver. The other rules then need to
// know nothing of control flow. The carrier is the first of these that exists:
//
//  1. the one quantization that all senders have;
//  2. the one quantization that all receivers are given;
//  3. int32 over everything that may be sent and can matter.

#ifndef TOSA_RESCALE_RULES_CARRIERS_H
#define TOSA_RESCALE_RULES_CARRIERS_H

#include "Emit/ScaledSum.h"

#include <deque>

namespace mlir::tosa_rescale::qdq {

/// An int32 carrier is no quantize of the source, so error passes through it.
struct Carrier {
  bool inLoop = false;
  double error = 0;
  unsigned approximate = 0;
  /// A loop's body has been lowered trusting `error`, which must now hold.
  bool sealed = false;

  bool send(const ScaledSum &sum) {
    if (sealed)
      return sum.error <= error;
    error = std::max(error, sum.error);
    approximate |= sum.approximate;
    return true;
  }
  void receive(ScaledSum &sum) {
    sealed = inLoop;
    sum.error = error;
    sum.approximate = approximate;
  }
};

class Carriers {
public:
  /// Inserts the casts under `root`.
  LogicalResult insert(Operation *root);

  /// The int32 carrier that a cast belongs to, if any.
  Carrier *find(Operation *cast) const { return ofCast.lookup(cast); }

private:
  std::deque<Carrier> wide;
  DenseMap<Operation *, Carrier *> ofCast;
};

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_RULES_CARRIERS_H
