// scf becomes TOSA control flow, and every region is isolated from above.

#include "Emit/Builder.h"
#include "TosaRescale/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

namespace mlir::tosa_rescale {
#define GEN_PASS_DEF_LOWERCONTROLFLOW
#include "TosaRescale/Passes.h.inc"

namespace {
using namespace qdq;

/// TOSA has no scalars: they become tensors of rank 0, of i1 or i32.
void makeTensors(ValueRange values) {
  for (Value value : values)
    if (value.getType().isIntOrIndex())
      value.setType(RankedTensorType::get(
          {}, IntegerType::get(value.getContext(),
                               value.getType().isInteger(1) ? 1 : 32)));
}

Value compare(Builder &builder, arith::CmpIOp op) {
  using Predicate = arith::CmpIPredicate;
  Codes a = Codes::unknown(op->getOperand(0)),
        b = Codes::unknown(op->getOperand(1));
  switch (op.getPredicate()) {
  case Predicate::eq:
    return builder.compare<tosa::EqualOp>(a, b);
  case Predicate::ne:
    return builder.create<tosa::LogicalNotOp>(
        op->getResultTypes()[0], builder.compare<tosa::EqualOp>(a, b));
  case Predicate::sgt:
    return builder.compare<tosa::GreaterOp>(a, b);
  case Predicate::slt:
    return builder.compare<tosa::GreaterOp>(b, a);
  case Predicate::sge:
    return builder.compare<tosa::GreaterEqualOp>(a, b);
  case Predicate::sle:
    return builder.compare<tosa::GreaterEqualOp>(b, a);
  default:
    return nullptr;
  }
}

/// The TOSA form of an arith or tensor op whose scalars are tensors already.
/// Null if it has none.
Value lowerScalarOp(Builder &builder, Operation *op) {
  Value result = op->getResult(0);
  if (!isa<RankedTensorType>(result.getType()) ||
      !elementOf(result).isInteger())
    return nullptr;
  Type type = result.getType();
  auto operand = [&](int i) { return Codes::unknown(op->getOperand(i)); };
  auto same = [&]<typename Op>() {
    return builder.create<Op>(TypeRange(type), op->getOperands());
  };
  bool isBoolean = bitsOf(result) == 1;
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](arith::ConstantOp constant) -> Value {
        if (auto elements = dyn_cast<ElementsAttr>(constant.getValue()))
          return builder.create<tosa::ConstOp>(type, elements);
        int64_t value =
            cast<IntegerAttr>(constant.getValue()).getValue().getSExtValue();
        if (!llvm::isInt<32>(value))
          return nullptr;
        return builder.constant(value, {}, bitsOf(result)).value;
      })
      .Case([&](tensor::ExtractOp) -> Value {
        if (countOf(operand(0).shape()) != 1)
          return nullptr;
        Codes element = builder.reshape(operand(0), {});
        return (isBoolean ? element : builder.centre(element)).value;
      })
      .Case<tensor::FromElementsOp, tensor::SplatOp>([&](auto) -> Value {
        if (op->getNumOperands() != 1 || bitsOf(result) != operand(0).bits())
          return nullptr;
        Shape ones(shapeOf(result).size(), 1);
        return builder
            .broadcast(builder.reshape(operand(0), ones), shapeOf(result))
            .value;
      })
      .Case<arith::IndexCastOp, arith::ExtSIOp>([&](auto) {
        return operand(0).bits() == 32 ? operand(0).value : nullptr;
      })
      .Case([&](arith::AddIOp) {
        return builder.add(operand(0), operand(1)).value;
      })
      .Case([&](arith::SubIOp) {
        return builder.subtract(operand(0), operand(1)).value;
      })
      .Case([&](arith::MulIOp) {
        return builder.multiply(operand(0), operand(1)).value;
      })
      .Case([&](arith::CmpIOp cmp) { return compare(builder, cmp); })
      .Case([&](arith::AndIOp) {
        return isBoolean ? same.operator()<tosa::LogicalAndOp>() : nullptr;
      })
      .Case([&](arith::OrIOp) {
        return isBoolean ? same.operator()<tosa::LogicalOrOp>() : nullptr;
      })
      .Case([&](arith::XOrIOp) {
        return isBoolean ? same.operator()<tosa::LogicalXorOp>() : nullptr;
      })
      .Default(Value());
}

/// Copies `source` but for its terminator, and returns that one's operands.
SmallVector<Value> splice(OpBuilder &ops, Block &source, ValueRange arguments) {
  IRMapping mapping;
  mapping.map(source.getArguments(), arguments);
  for (Operation &op : source.without_terminator())
    ops.clone(op, mapping);
  return llvm::map_to_vector(
      source.getTerminator()->getOperands(),
      [&](Value v) { return mapping.lookupOrDefault(v); });
}

using RegionBody = function_ref<SmallVector<Value>(ValueRange arguments)>;

void fill(Builder &builder, Region &region, ValueRange like, RegionBody body) {
  OpBuilder::InsertionGuard guard(builder.ops);
  Block *block = builder.ops.createBlock(
      &region, {}, like.getTypes(),
      SmallVector<Location>(like.size(), builder.location));
  tosa::YieldOp::create(builder.ops, builder.location,
                        body(block->getArguments()));
}

ValueRange createLoop(Builder &builder, ValueRange initial,
                      RegionBody condition, RegionBody body) {
  auto loop = tosa::WhileOp::create(builder.ops, builder.location,
                                    initial.getTypes(), initial);
  fill(builder, loop.getCondGraph(), initial, condition);
  fill(builder, loop.getBodyGraph(), initial, body);
  return loop.getResults();
}

SmallVector<Value> lowerRegionOp(Builder &builder, Operation *op) {
  OpBuilder &ops = builder.ops;
  if (isa<scf::IfOp>(op)) {
    if (op->getNumResults() == 0)
      return {};
    auto branch = tosa::IfOp::create(ops, op->getLoc(), op->getResultTypes(),
                                     op->getOperand(0), ValueRange());
    for (int i : {0, 1})
      fill(builder, branch->getRegion(i), {}, [&](ValueRange) {
        return splice(ops, op->getRegion(i).front(), {});
      });
    return branch.getResults();
  }
  Block &first = op->getRegion(0).front();
  if (isa<scf::WhileOp>(op)) {
    // TOSA's condition passes nothing on, so whoever needs that computes it.
    auto forwarded = [&](ValueRange carried) {
      return llvm::to_vector(llvm::drop_begin(splice(ops, first, carried)));
    };
    return forwarded(createLoop(
        builder, op->getOperands(),
        [&](ValueRange carried) -> SmallVector<Value> {
          return {splice(ops, first, carried).front()};
        },
        [&](ValueRange carried) {
          return splice(ops, op->getRegion(1).front(), forwarded(carried));
        }));
  }
  Codes end = Codes::unknown(op->getOperand(1));
  Codes step = Codes::unknown(op->getOperand(2));
  SmallVector<Value> initial{op->getOperand(0)};
  llvm::append_range(initial, op->getOperands().drop_front(3));
  return createLoop(
             builder, initial,
             [&](ValueRange carried) -> SmallVector<Value> {
               return {builder.compare<tosa::GreaterOp>(
                   end, Codes::unknown(carried[0]))};
             },
             [&](ValueRange carried) {
               SmallVector<Value> next = splice(ops, first, carried);
               next.insert(next.begin(),
                           builder.add(Codes::unknown(carried[0]), step).value);
               return next;
             })
      .drop_front();
}

/// Turns what the regions of `op` capture into operands. Constants are copied.
void isolate(Operation *op) {
  OpBuilder ops(op);
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(op->getRegions(), captured);
  captured.remove_if(
      [](Value value) { return isConstantOp(value.getDefiningOp()); });
  op->insertOperands(op->getNumOperands(), captured.getArrayRef());
  for (Region &region : op->getRegions()) {
    IRMapping inside;
    for (Value value : captured)
      inside.map(value, region.addArgument(value.getType(), value.getLoc()));
    ops.setInsertionPointToStart(&region.front());
    visitUsedValuesDefinedAbove(region, region, [&](OpOperand *use) {
      if (!inside.contains(use->get()))
        ops.clone(*use->get().getDefiningOp(), inside);
      use->set(inside.lookup(use->get()));
    });
  }
  auto loop = dyn_cast<tosa::WhileOp>(op);
  if (!loop || captured.empty())
    return;
  // A loop hands them on to its next trip, and so has more results.
  Block &body = loop.getBodyGraph().front();
  body.getTerminator()->insertOperands(
      loop.getNumResults(), body.getArguments().take_back(captured.size()));
  ops.setInsertionPoint(op);
  auto wider = tosa::WhileOp::create(ops, op->getLoc(), op->getOperandTypes(),
                                     op->getOperands());
  for (int i : {0, 1})
    wider->getRegion(i).takeBody(op->getRegion(i));
  op->replaceAllUsesWith(wider.getResults().take_front(op->getNumResults()));
  op->erase();
}

LogicalResult lower(func::FuncOp function) {
  function.walk([](Block *block) {
    makeTensors(block->getArguments());
    for (Operation &op : *block)
      makeTensors(op.getResults());
  });
  function.setType(FunctionType::get(
      function.getContext(), function.front().getArgumentTypes(),
      function.front().getTerminator()->getOperandTypes()));

  OpBuilder ops(function);
  Target anyTarget;
  WalkResult walk = function.walk([&](Operation *op) {
    if (isa<tosa::TosaDialect>(op->getDialect()) || isa<func::FuncOp>(op) ||
        isTerminator(op))
      return WalkResult::advance();
    // A builder for each op, because blocks come and go.
    Builder builder(ops, anyTarget);
    ops.setInsertionPoint(op);
    builder.location = op->getLoc();
    SmallVector<Value> results;
    if (isa<scf::IfOp, scf::WhileOp, scf::ForOp>(op))
      results = lowerRegionOp(builder, op);
    else
      results = {op->getNumResults() == 1 ? lowerScalarOp(builder, op)
                                          : nullptr};
    if (llvm::is_contained(results, Value()))
      return WalkResult(report(op, Fault::Unsupported)
                        << "has no form in TOSA");
    op->replaceAllUsesWith(results);
    op->erase();
    return WalkResult::advance();
  });
  if (walk.wasInterrupted())
    return failure();
  eraseDeadOps(function);
  function.walk([&](Operation *op) {
    if (!isa<tosa::IfOp, tosa::WhileOp>(op))
      return;
    // Upstream lowers only conditions of rank 0.
    Operation *test =
        isa<tosa::IfOp>(op) ? op : op->getRegion(0).front().getTerminator();
    Builder builder(ops, anyTarget);
    ops.setInsertionPoint(test);
    builder.location = op->getLoc();
    test->setOperand(
        0, builder.reshape(Codes::unknown(test->getOperand(0)), {}).value);
    isolate(op);
  });
  eraseDeadOps(function);
  return success();
}

struct LowerControlFlowPass : impl::LowerControlFlowBase<LowerControlFlowPass> {
  void runOnOperation() override {
    // Saying that nothing changed saves a run of the verifier.
    WalkResult walk = getOperation().walk([](Operation *op) {
      bool isDone =
          isa<ModuleOp, func::FuncOp, func::ReturnOp>(op) ||
          (isa<tosa::TosaDialect>(op->getDialect()) && !op->getNumRegions());
      return isDone ? WalkResult::advance() : WalkResult::interrupt();
    });
    if (!walk.wasInterrupted())
      return markAllAnalysesPreserved();
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (function.getBody().hasOneBlock() && failed(lower(function)))
        signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tosa_rescale
