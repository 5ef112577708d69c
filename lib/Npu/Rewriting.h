// What the passes on integer TOSA share: queries on rescales and their
// neighbours, and a sweep over all ops.

#ifndef TOSA_RESCALE_NPU_REWRITING_H
#define TOSA_RESCALE_NPU_REWRITING_H

#include "Emit/Builder.h"

namespace mlir::tosa_rescale::qdq {

inline bool isBoolean(Value value) { return elementOf(value).isInteger(1); }
inline bool isNarrow(Value value) {
  return bitsOf(value) == 8 || bitsOf(value) == 16;
}

/// Arithmetic and logic, which the NPU's elementwise unit runs.
bool isElementwise(Operation *op);

/// Whether `op` treats each pixel of its first operand, `value`, alike and on
/// its own. Its other operands are then constants with one row at most.
bool worksByPixel(Operation *op, Value value);

/// The value of a constant whose elements are all equal.
std::optional<double> scalarOf(Value value);
/// Null unless `value` is a constant. Equal constants have one attribute.
Attribute constantOf(Value value);
/// Empty unless it is per tensor.
std::optional<double> gainOf(tosa::RescaleOp op);

/// What `value` is made from by reshapes alone.
Value beforeReshapes(Value value);
/// The op that makes `value` for this one reader, through reshapes.
Operation *soleProducer(Value value);
Operation *soleReader(Value value);
/// Whether any op that reads `value`, through reshapes, passes `test`.
bool anyReader(Value value, function_ref<bool(Operation *)> test);

/// (x - zeroPoint) * factor in int32, for 8 or 16 bits and a factor that fits
/// them. Vela runs it as one multiplication.
Codes widenByMultiply(Builder &builder, Value x, double zeroPoint,
                      double factor = 1);
/// A copy of 8 or 16 bits by an elementwise op, which Vela cannot remove.
Value throughMaximum(Builder &builder, Value value);
/// A copy that is free after most ops, but ends what Vela fuses into them.
Value throughClamp(Builder &builder, Value value);

/// Sets the builder before `op`, with its location.
void buildBefore(Builder &builder, Operation *op);
/// Gives the readers of `value` what `make` builds from it.
void separateReaders(Builder &builder, Value value, function_ref<Value()> make);

/// Copies the broadcast constants of `op` to SRAM, where that is faster.
void stageConstants(Builder &builder, Operation *op);

/// Lets the rescale after a multiplication of int32 run on the elementwise
/// unit.
void chainRescale(Builder &builder, Operation *op);

using Rewrite = function_ref<void(Builder &, Operation *)>;

/// Calls `rewrite` on each op, with the builder set before it, and then erases
/// what is dead. Returns whether it created an op.
bool sweep(Operation *root, const Target &target, Rewrite rewrite);
/// One sweep for each of `rewrites`, in turn.
bool sweepEach(Operation *root, const Target &target,
               ArrayRef<Rewrite> rewrites);

/// A pass that has a `target` option, on top of its generated base.
template <typename Generated>
struct TargetPass : Generated {
  using Generated::Generated;

  /// Returns whether it changed anything. If not, the verifier need not run.
  virtual bool rewriteFor(const Target &target) = 0;

  void runOnOperation() final {
    FailureOr<Target> found =
        findTarget(this->target, this->getOperation().getLoc());
    if (failed(found))
      return this->signalPassFailure();
    if (!rewriteFor(*found))
      this->markAllAnalysesPreserved();
  }
};

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_NPU_REWRITING_H
