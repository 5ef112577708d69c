// What the rules share while they lower one function.
//
// Rules visit the float ops in order. Each emits integer ops and binds the
// float result to the scaled sum that stands for it. The float graph stays
// intact until the end, so the analyses stay true, an op with no rule keeps its
// operands, and no folder can drop a quantize.

#ifndef TOSA_RESCALE_LOWERING_LOWERING_H
#define TOSA_RESCALE_LOWERING_LOWERING_H

#include "Emit/Arithmetic.h"
#include "Graph/Analyses.h"
#include "Graph/Elementwise.h"
#include "Lowering/Carriers.h"

namespace mlir::tosa_rescale::qdq {

class Lowering {
public:
  Lowering(Analyses &analyses, Builder &builder)
      : analyses(analyses), constants(analyses.constants), builder(builder) {}

  Analyses &analyses;
  Constants &constants;
  Carriers carriers;
  Builder &builder;

  bool has(Value value) const {
    return sums.contains(value) || constants.contains(value);
  }
  /// A constant has no terms.
  ScaledSum lookUp(Value value);
  /// The value as a simple one of its whole shape.
  ScaledSum simple(Value value);
  /// The codes of a constant with one scale and at most 16 bits.
  std::optional<ScaledSum> narrowConstant(Value value);
  /// The value rounded to `quantization`, in its whole shape.
  ScaledSum quantized(Value value, const Quantization &quantization);
  /// The values unified, each of its own shape or one that broadcasts to it.
  SmallVector<ScaledSum> unified(ValueRange values, const Demand &demand);

  Demand demand(Value value) const;

  /// Lets `held` stand for `value`, which is quantized at once if all its
  /// readers agree on how.
  LogicalResult bind(Value value, ScaledSum held);
  /// Fails unless rounding `held` to `quantization` keeps the promise.
  LogicalResult checkErrorBound(Operation *op, const ScaledSum &held,
                                const Quantization &quantization);
  /// Fails unless `op` can put its operands in order despite their `error`.
  LogicalResult requireOrder(Operation *op, double error);
  /// Lets `codes` be the result of a quantize.
  LogicalResult finishQuantize(Value quantized, Codes codes);
  /// Takes effect when all rules have run.
  LogicalResult replace(Value old, Value replacement) {
    replacements.emplace_back(old, replacement);
    return success();
  }
  /// The op has a rule, but not for these operands. It may stay in float.
  LogicalResult leaveInFloat(Operation *op, const Twine &reason,
                             Fault fault = Fault::Unsupported);
  /// The promise cannot be kept. This is an error unless the op proves unused.
  LogicalResult refuse(Operation *op, const Twine &reason);

  struct Failure {
    std::string reason;
    Fault fault;
  };
  DenseMap<Operation *, Failure> failures;
  SmallVector<std::pair<Value, Value>> replacements;

private:
  DenseMap<Value, ScaledSum> sums;
};

/// The base of a rule that only picks among its float operands' elements.
template <typename Op>
class SelectionRule : public OpRule<Op, Kind::Selection> {
public:
  using OpRule<Op, Kind::Selection>::OpRule;

  Interval range(ArrayRef<Interval> operands) override {
    Interval hull{kInfinity, -kInfinity};
    for (auto [operand, range] : llvm::zip(this->op->getOperands(), operands))
      if (isFloat(operand))
        hull = hull.hull(range);
    return hull;
  }
  void demand(const Demand &demand, Inputs &inputs) override {
    // Operands that need a common scale are rounded to it first.
    Demand each = demand;
    each.tolerance /= demand.target || movesData(this->op) ? 1 : 2;
    inputs.needOperands(each);
  }
};

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_LOWERING_LOWERING_H
