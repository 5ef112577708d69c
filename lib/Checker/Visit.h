//===- Visit.h - One visit of the interval analysis to an op ----*- C++ -*-===//

#ifndef TOSARESCALE_LIB_ANALYSIS_VISIT_H
#define TOSARESCALE_LIB_ANALYSIS_VISIT_H

#include "Findings.h"

#include "mlir/IR/Operation.h"

namespace mlir::tosa_rescale::checker {

using RangeLookup = function_ref<TensorRange(Value)>;

/// Gives an op's rule the ranges of its operands, and collects its checks.
class Visit {
public:
  Visit(Operation *op, RangeLookup lookup)
      : op(op), resultLimits(typeLimits(result().getType())), lookup(lookup) {}

  TensorRange operator[](Value operand) const { return lookup(operand); }
  Value result() const { return op->getResult(0); }

  /// Requires `range` to lie within `limit`, and counts towards the headroom.
  /// Returns the part that does, so that one fault is not reported again by
  /// every later op.
  Interval requireFits(const char *what, Interval range, Interval limit);
  /// The same for indices and shifts, for which headroom has no meaning.
  Interval requireWithin(const char *what, Interval range, Interval limit);
  /// Reports a broken rule that is not a limit. Returns an unknown result.
  Interval reject(const Twine &message);

  /// Applies `function` to the operands' intervals, channel by channel, after
  /// broadcasting them to the result.
  TensorRange zip(ValueRange operands,
                  function_ref<Interval(ArrayRef<Interval>)> function);

  Operation *const op;
  const Interval resultLimits;
  int64_t checks = 0;
  std::optional<Check> tightest;
  /// The worst of the rules that the op may break.
  std::optional<Violation> violation;
  std::optional<RescaleFacts> rescale;

private:
  void violate(const Check &check);

  RangeLookup lookup;
};

/// Each family of ops gives the result's range, or nothing for another's op.
std::optional<TensorRange> visitElementwise(Visit &visit);
std::optional<TensorRange> visitScaling(Visit &visit);
std::optional<TensorRange> visitAccumulation(Visit &visit);
std::optional<TensorRange> visitMovement(Visit &visit);

/// How `op` exceeds TOSA's level 8K, and what to do about it.
std::optional<std::string> exceedsLevel(Operation *op);

/// The values of a shape operand, if it is constant.
std::optional<SmallVector<int64_t>> constantShape(Value shape);

/// The intervals that a condition's outcome imposes on one-element tensors.
using Implications = llvm::SmallDenseMap<Value, Interval>;

/// What follows from `condition` being `outcome`; nothing if it cannot be.
std::optional<Implications> assume(Value condition, bool outcome,
                                   RangeLookup lookup);

} // namespace mlir::tosa_rescale::checker

#endif // TOSARESCALE_LIB_ANALYSIS_VISIT_H
