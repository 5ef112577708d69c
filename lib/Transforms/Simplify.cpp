// Upstream's CSE and folders cannot do this: they would merge rescales that
// must stay apart, and fold a dequantize of a quantize away.

#include "Graph/Constants.h"
#include "Transforms/Stages.h"

namespace mlir::tosa_rescale::qdq {

DenseSet<Value> findQuantizedFlow(Operation *root) {
  DenseSet<Value> flow;
  root->walk([&](Operation *op) {
    bool reads = llvm::any_of(op->getOperands(), [&](Value operand) {
      return flow.contains(operand) && isFloat(operand);
    });
    if (isa<QuantizeOp, DequantizeOp>(op) || (reads && !op->getNumRegions()))
      for (Value result : op->getResults())
        if (isa<RankedTensorType>(result.getType()))
          flow.insert(result);
  });
  return flow;
}

DenseSet<Value> findUnquantized(Operation *root, ArrayRef<Join> joins) {
  auto joinOfSender = indexSenders(joins);
  SetVector<Value> reached;
  auto reach = [&](ValueRange values) {
    reached.insert_range(llvm::make_filter_range(values, isFloat));
  };
  reach(root->getRegion(0).getArguments());
  for (size_t i = 0; i < reached.size(); ++i)
    for (OpOperand &use : reached[i].getUses()) {
      const Join *join = joinOfSender.lookup(&use);
      reach(join ? ValueRange(join->receivers) : use.getOwner()->getResults());
    }
  return {reached.begin(), reached.end()};
}

namespace {
struct SameOperation : DenseMapInfo<Operation *> {
  static unsigned getHashValue(const Operation *op) {
    return OperationEquivalence::computeHash(
        const_cast<Operation *>(op), OperationEquivalence::directHashValue,
        OperationEquivalence::ignoreHashValue,
        OperationEquivalence::IgnoreLocations);
  }
  static bool isEqual(const Operation *a, const Operation *b) {
    auto isReal = [](const Operation *op) {
      return op != getEmptyKey() && op != getTombstoneKey();
    };
    return a == b ||
           (isReal(a) && isReal(b) &&
            OperationEquivalence::isEquivalentTo(
                const_cast<Operation *>(a), const_cast<Operation *>(b),
                OperationEquivalence::IgnoreLocations));
  }
};
} // namespace

/// What a tile repeats, if broadcasting would do the same.
static Value untiled(Value value) {
  auto tile = value.getDefiningOp<tosa::TileOp>();
  if (!tile || !isa<RankedTensorType>(tile.getInput1().getType()) ||
      !llvm::all_of_zip(
          shapeOf(tile.getInput1()), shapeOf(value),
          [](int64_t from, int64_t to) { return from == 1 || from == to; }))
    return nullptr;
  return tile.getInput1();
}

/// Lets a sum or a product broadcast an operand, or a divisor, that was tiled.
static void broadcastOperands(Operation *op) {
  if (!isa<tosa::AddOp, tosa::SubOp, tosa::MulOp>(op) ||
      !typeOf(op->getResult(0)).hasStaticShape())
    return;
  for (int side : {0, 1}) {
    Value operand = op->getOperand(side);
    if (op->getOperand(!side).getType() != op->getResult(0).getType())
      continue;
    auto inverse = operand.getDefiningOp<tosa::ReciprocalOp>();
    Value small = untiled(inverse ? inverse.getInput1() : operand);
    if (small && inverse) {
      OpBuilder builder(op);
      small = tosa::ReciprocalOp::create(builder, inverse.getLoc(),
                                         small.getType(), small);
    }
    if (small)
      op->setOperand(side, small);
  }
}

void simplify(func::FuncOp function) {
  DenseSet<Value> flow = findQuantizedFlow(function);
  Constants constants(function);
  // The type that a float value was dequantized from, through data movement.
  DenseMap<Value, Type> exactIn;

  auto simpler = [&](Operation *op) -> Value {
    Value result = op->getResult(0), input = op->getOperand(0);
    if (auto quantize = input.getDefiningOp<QuantizeOp>())
      if (isa<DequantizeOp>(op) &&
          quantize.getInput().getType() == result.getType() &&
          exactIn.lookup(quantize.getInput()) == elementOf(input))
        return quantize.getInput();
    if (isa<tosa::IdentityOp>(op))
      return input;
    // A division is recognized only if its inverse is next to its product.
    Operation *inverse = input.getDefiningOp();
    if (isa<tosa::ReshapeOp, tosa::TransposeOp>(op) &&
        isa_and_present<tosa::ReciprocalOp, tosa::RsqrtOp>(inverse) &&
        llvm::all_of(op->getUsers(), llvm::IsaPred<tosa::MulOp>)) {
      OpBuilder builder(op);
      Operation *moved = builder.clone(*op), *last = builder.clone(*inverse);
      moved->setOperand(0, inverse->getOperand(0));
      last->setOperand(0, moved->getResult(0));
      last->getResult(0).setType(result.getType());
      return last->getResult(0);
    }
    if (isa<tosa::PowOp>(op) && constants.scalar(op->getOperand(1)) == 2 &&
        !constants.contains(result) && input.getType() == result.getType()) {
      OpBuilder builder(op);
      Value shift = *tosa::createZeroPointTensor(builder, op->getLoc(),
                                                 builder.getI8Type());
      return tosa::MulOp::create(builder, op->getLoc(), result.getType(), input,
                                 input, shift);
    }
    if (isa<DequantizeOp>(op) &&
        isa<quant::UniformQuantizedType>(elementOf(input)))
      exactIn[result] = elementOf(input);
    else if (Type type = movesData(op) ? exactIn.lookup(input) : nullptr)
      exactIn[result] = type;
    return nullptr;
  };

  function.walk<WalkOrder::PreOrder>([&](Block *block) {
    DenseSet<Operation *, SameOperation> seen;
    for (Operation &op : *block) {
      if (op.getNumResults() != 1 || !flow.contains(op.getResult(0)) ||
          !isMemoryEffectFree(&op))
        continue;
      broadcastOperands(&op);
      Value same = simpler(&op);
      if (!same)
        same = (*seen.insert(&op).first)->getResult(0);
      if (same != op.getResult(0))
        op.getResult(0).replaceAllUsesWith(same);
    }
  });
}

} // namespace mlir::tosa_rescale::qdq
