#include "Transforms/Diagnose.h"

#include "Graph/Elementwise.h"
#include "Transforms/Stages.h"

namespace mlir::tosa_rescale::qdq {

static bool touchesFloat(Operation *op) {
  return llvm::any_of(op->getOperands(), isFloat) ||
         llvm::any_of(op->getResults(), isFloat);
}

/// Reports the ops that first compute on a float argument.
static int reportArgument(func::FuncOp function, BlockArgument argument) {
  std::string name = "argument " + std::to_string(argument.getArgNumber());
  if (auto given = function.getArgAttrOfType<StringAttr>(
          argument.getArgNumber(), "tosa.name"))
    name += " ('" + given.str() + "')";
  else
    name += " (%arg" + std::to_string(argument.getArgNumber()) + ")";

  SetVector<Operation *> readers(argument.user_begin(), argument.user_end());
  int count = 0;
  for (size_t i = 0; i < readers.size(); ++i)
    if (movesData(readers[i])) {
      readers.insert_range(readers[i]->getUsers());
    } else if (!isa<QuantizeOp>(readers[i])) {
      report(readers[i], Fault::Unquantized)
          << "reads the float " << name << ", which is never quantized for it";
      ++count;
    }
  if (!count)
    report(argument.getLoc(), Fault::Unquantized)
        << "the float " << name
        << " is quantized in several ways, so no one integer port can stand "
           "for it";
  return std::max(count, 1);
}

LogicalResult diagnose(func::FuncOp function, const Lowering &lowering,
                       bool requireInteger) {
  int errors = 0;
  Operation *firstFloat = nullptr;
  function.walk<WalkOrder::PreOrder>([&](Operation *op) {
    auto failure = lowering.failures.find(op);
    if (failure != lowering.failures.end() &&
        (requireInteger || failure->second.fault == Fault::Precision)) {
      report(op, failure->second.fault) << failure->second.reason;
      ++errors;
    }
    if (!firstFloat && touchesFloat(op) && op->getNumOperands())
      firstFloat = op;
  });
  if (!requireInteger)
    return success(!errors);

  if (firstFloat && findQuantizedFlow(function).empty() &&
      lowering.replacements.empty())
    return report(firstFloat, Fault::Unquantized)
           << "is float arithmetic in a model that is not quantized; quantize "
              "it first, for example with tosa_rescale.quantize";
  for (BlockArgument argument : function.getArguments())
    if (isFloat(argument))
      errors += reportArgument(function, argument);
  if (errors)
    return failure();

  Operation *terminator = function.front().getTerminator();
  for (OpOperand &result : terminator->getOpOperands())
    if (isFloat(result.get())) {
      report(result.get().getDefiningOp(), Fault::Unquantized)
          << "stays in float, because result " << result.getOperandNumber()
          << " of the function is never quantized";
      ++errors;
    }
  if (!errors && firstFloat) {
    // Whatever reads the floats has no rule.
    function.walk([&](Operation *op) {
      if (llvm::any_of(op->getOperands(), isFloat) && !op->getNumRegions() &&
          llvm::none_of(op->getResults(), isFloat))
        report(op, Fault::Unsupported)
            << "stays in float: it has no integer form";
    });
    return failure();
  }
  return success(!errors);
}

} // namespace mlir::tosa_rescale::qdq
