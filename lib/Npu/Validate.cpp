// Upstream's tosa-validate, in linear time with a small constant. Its check of
// element types copies a large table for each op, so that check sees only one
// op of each kind, and the other checks see them all.

#include "Support/Ir.h"
#include "TosaRescale/Passes.h"
#include "mlir/Dialect/Tosa/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::tosa_rescale {
#define GEN_PASS_DEF_VALIDATETOSA
#include "TosaRescale/Passes.h.inc"

namespace {
using namespace qdq;

/// A module with one op for each name and list of element types in `module`.
OwningOpRef<ModuleOp> sampleOps(ModuleOp module) {
  OpBuilder builder(module.getContext());
  Location location = module.getLoc();
  OwningOpRef<ModuleOp> samples = ModuleOp::create(location);
  DenseSet<std::pair<OperationName, Type>> seen;
  module.walk([&](Operation *op) {
    if (!isa<tosa::TosaDialect>(op->getDialect()) || op->getNumRegions() ||
        !op->getNumResults())
      return;
    SmallVector<Type> elements;
    for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
      elements.push_back(elementOf(value));
    if (!seen.insert({op->getName(), builder.getTupleType(elements)}).second)
      return;

    builder.setInsertionPointToEnd(samples->getBody());
    auto function = func::FuncOp::create(builder, location,
                                         "sample" + std::to_string(seen.size()),
                                         builder.getFunctionType({}, {}));
    Block *body = function.addEntryBlock();
    builder.setInsertionPointToEnd(body);
    SmallVector<Value> operands;
    for (Value operand : op->getOperands())
      operands.push_back(
          isConstantOp(operand.getDefiningOp())
              ? Value(builder.clone(*operand.getDefiningOp())->getResult(0))
              : body->addArgument(operand.getType(), location));
    builder.clone(*op)->setOperands(operands);
    func::ReturnOp::create(builder, location);
    function.setType(builder.getFunctionType(body->getArgumentTypes(), {}));
  });
  return samples;
}

LogicalResult validate(ModuleOp module, bool checkTypes) {
  auto manager = PassManager::on<ModuleOp>(module.getContext());
  manager.enableVerifier(false);
  // No level: MLIR 22 wrongly finds every pad of rank 4 too large for 8K.
  manager.addPass(
      tosa::createTosaAttachTarget({tosa::SpecificationVersion::V_1_0,
                                    tosa::Level::none,
                                    {"pro_int"},
                                    {"int16", "controlflow"}}));
  manager.addPass(tosa::createTosaValidation(
      {/*strictOpSpecAlignment=*/checkTypes,
       /*allowInvalidOpDatatypeCombinations=*/!checkTypes}));
  return manager.run(module);
}

struct ValidateTosaPass : impl::ValidateTosaBase<ValidateTosaPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(validate(*sampleOps(module), true)) ||
        failed(validate(module, false)))
      signalPassFailure();
    markAllAnalysesPreserved();
  }
};

} // namespace
} // namespace mlir::tosa_rescale
