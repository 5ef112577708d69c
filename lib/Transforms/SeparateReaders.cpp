// A value has one scaled sum, which must meet the demands of all its readers.
// Where no one sum can, each reader gets its own copy of the op.

#include "Transforms/Stages.h"

namespace mlir::tosa_rescale::qdq {

/// Each round can double the ops that it reaches.
constexpr int kMaxSeparations = 4;

/// Returns whether it copied an op, which outdates `analyses`.
static bool separateOnce(func::FuncOp function, Analyses &analyses) {
  SmallVector<Operation *> shared;
  function.walk([&](Operation *op) {
    if (!analyses.demands.inputsOf(op) || isa<DequantizeOp>(op) ||
        !isFloat(op->getResult(0)))
      return;
    Value value = op->getResult(0);
    const Demand &demand = *analyses.demands.find(value);
    if (analyses.demands.readersOf(value) < 2 || demand.target ||
        analyses.chains.sourceOf(value))
      return;
    double reach =
        analyses.ranges.of(value).clampedTo(demand.window).magnitude();
    bool tooFine = demand.tolerance > 0 && reach > demand.tolerance * pow2(28);
    // A table is as precise as the promise asks only at a quantize's own scale.
    while (value.getDefiningOp() && movesData(value.getDefiningOp()))
      value = value.getDefiningOp()->getOperand(0);
    bool isTable = analyses.chains.isTabulated(value) &&
                   llvm::any_of(op->getUsers(), [](Operation *user) {
                     return isa<QuantizeOp>(user) || movesData(user);
                   });
    if (tooFine || isTable)
      shared.push_back(op);
  });
  for (Operation *op : llvm::reverse(shared)) {
    SetVector<Operation *> readers(op->user_begin(), op->user_end());
    for (Operation *reader : llvm::drop_begin(readers))
      reader->replaceUsesOfWith(op->getResult(0),
                                OpBuilder(op).clone(*op)->getResult(0));
  }
  return !shared.empty();
}

std::unique_ptr<Analyses> separateReaders(func::FuncOp function,
                                          const Target &target) {
  auto analyses = std::make_unique<Analyses>(function, target.fusesTables);
  for (int round = 0;
       round < kMaxSeparations && separateOnce(function, *analyses); ++round)
    analyses = std::make_unique<Analyses>(function, target.fusesTables);
  return analyses;
}

} // namespace mlir::tosa_rescale::qdq
