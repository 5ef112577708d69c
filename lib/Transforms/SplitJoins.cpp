// No int32 holds values whose scales are many decades apart. Such a join
// becomes one join for each quantization: a sender fills its own and sends
// zeros through the others, and the receivers add them up, which is exact.

#include "Graph/Origins.h"
#include "Transforms/Prepare.h"

namespace mlir::tosa_rescale::qdq {

/// Adds a result to `op`, which it replaces by a copy.
static Operation *withResult(Operation *op, Type type) {
  OperationState state(op->getLoc(), op->getName(), op->getOperands(),
                       op->getResultTypes(), op->getAttrs());
  state.addTypes(type);
  for (Region &region : op->getRegions())
    state.addRegion()->takeBody(region);
  Operation *wider = OpBuilder(op).create(state);
  op->replaceAllUsesWith(wider->getResults().drop_back());
  op->erase();
  return wider;
}

/// Adds a join beside `join`, in which each sender sends one of `twins`.
static void addTwin(const Join &join, ArrayRef<Value> twins) {
  RankedTensorType type = typeOf(join.receivers.front());
  Operation *owner = join.owner;
  Location location = owner->getLoc();
  OpBuilder builder(owner);
  for (auto [sender, twin] : llvm::zip(join.senders, twins)) {
    Operation *op = sender->getOwner();
    op->insertOperands(op->getNumOperands(), twin);
  }

  for (Value receiver : join.receivers) {
    Value twin;
    if (auto result = dyn_cast<OpResult>(receiver)) {
      unsigned index = result.getResultNumber();
      owner = withResult(owner, type);
      receiver = owner->getResult(index);
      twin = owner->getResults().back();
    } else {
      twin = receiver.getParentBlock()->addArgument(type, location);
    }
    builder.setInsertionPointAfterValue(twin);
    auto sum = tosa::AddOp::create(builder, location, type, receiver, twin);
    receiver.replaceAllUsesExcept(sum, sum);
  }
}

/// Lets `sender` send zeros, and returns what it sent before.
static Value silence(OpOperand *sender) {
  OpBuilder builder(sender->getOwner());
  Value sent = sender->get();
  auto zeros = cast<ElementsAttr>(builder.getZeroAttr(sent.getType()));
  sender->set(
      tosa::ConstOp::create(builder, sent.getLoc(), sent.getType(), zeros));
  return sent;
}

/// Splits one join, if any needs it.
static bool splitOne(func::FuncOp function) {
  Facts facts(function);
  OriginFinder finder(facts);
  auto isExact = [&](Value value) {
    return finder.of(value).common().has_value();
  };
  for (const Join &join : facts.joins) {
    Value value = join.receivers.front();
    const Demand *demand = facts.demands.find(&join);
    if (!demand || demand->target || !typeOf(value).hasStaticShape() ||
        isExact(value))
      continue;
    double reach = facts.ranges.of(value).clampedTo(demand->window).magnitude();
    if (demand->tolerance == 0 || reach <= demand->tolerance * pow2(26))
      continue;

    OpOperand *first = join.senders.front(), *last = join.senders.back();
    // A sum is sent as its two operands, as when an earlier join was split.
    auto sum = first->get().getDefiningOp<tosa::AddOp>();
    if (first == last && sum &&
        llvm::all_of(sum->getOperands(), [&](Value term) {
          return term.getType() == sum.getType() && isExact(term);
        })) {
      first->set(sum.getInput1());
      addTwin(join, {sum.getInput2()});
      return true;
    }
    if (first != last && isExact(first->get()) && isExact(last->get())) {
      Value moved = silence(first);
      addTwin(join, {moved, OpBuilder(last->getOwner())
                                .clone(*first->get().getDefiningOp())
                                ->getResult(0)});
      return true;
    }
  }
  return false;
}

void splitJoins(func::FuncOp function) {
  // Each join splits at most once.
  for (size_t left = findJoins(function).size();
       left > 0 && splitOne(function);)
    --left;
}

} // namespace mlir::tosa_rescale::qdq
