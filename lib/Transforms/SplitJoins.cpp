// No int32 holds values whose scales are many decades apart. Such a join
// becomes one join for each quantization: a sender fills its own and sends
// zeros through the others, and the receivers add them up, which is exact.

#include "Graph/Origins.h"
#include "Transforms/Stages.h"
#include "llvm/ADT/EquivalenceClasses.h"

namespace mlir::tosa_rescale::qdq {

/// Each split takes one quantization out of one family of joins.
constexpr int kMaxSplits = 256;
/// int32 keeps 12 fraction bits for values up to this many of the finest steps.
constexpr double kMaxSteps = 1 << 17;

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

/// The sum that stands for a receiver, and that is its only reader.
static tosa::AddOp sumOf(Value receiver) {
  return cast<tosa::AddOp>(*receiver.user_begin());
}

/// Adds a join of zeros beside `join`, as the second operand of its sums.
static void addTwin(const Join &join) {
  RankedTensorType type = typeOf(join.receivers.front());
  auto sums = llvm::map_to_vector(join.receivers, sumOf);
  for (Operation *sender : llvm::map_to_vector(
           join.senders, [](OpOperand *each) { return each->getOwner(); })) {
    OpBuilder builder(sender);
    Value zeros =
        tosa::ConstOp::create(builder, join.owner->getLoc(), type,
                              cast<ElementsAttr>(builder.getZeroAttr(type)));
    sender->insertOperands(sender->getNumOperands(), zeros);
  }
  for (tosa::AddOp sum : sums) {
    Value receiver = sum.getInput1();
    Operation *owner = receiver.getDefiningOp();
    sum.getInput2Mutable().set(
        owner
            ? Value(withResult(owner, type)->getResults().back())
            : receiver.getParentBlock()->addArgument(type, receiver.getLoc()));
  }
}

/// Moves the values in `moved` from each join of `family` to a twin of it.
static void split(func::FuncOp function, ArrayRef<const Join *> family,
                  const DenseSet<Operation *> &moved) {
  // Adding a twin rebuilds ops, so a join is found again by one of its sums.
  DenseSet<Operation *> sums;
  SmallVector<tosa::AddOp> handles;
  for (const Join *join : family) {
    for (Value receiver : join->receivers) {
      OpBuilder builder(function);
      builder.setInsertionPointAfterValue(receiver);
      auto sum = tosa::AddOp::create(builder, receiver.getLoc(),
                                     receiver.getType(), receiver, receiver);
      receiver.replaceAllUsesExcept(sum, sum);
      sums.insert(sum);
    }
    handles.push_back(sumOf(join->receivers.front()));
  }
  auto joinOf = [&](Value receiver) {
    std::vector<Join> joins = findJoins(function);
    return *llvm::find_if(joins, [&](const Join &join) {
      return join.receivers.front() == receiver;
    });
  };
  for (tosa::AddOp handle : handles)
    addTwin(joinOf(handle.getInput1()));

  for (tosa::AddOp handle : handles) {
    Join join = joinOf(handle.getInput1()), twin = joinOf(handle.getInput2());
    for (auto [sender, other] : llvm::zip(join.senders, twin.senders)) {
      Value sent = sender->get();
      Operation *source = sent.getDefiningOp();
      if (sums.contains(source)) {
        sender->set(source->getOperand(0));
        other->set(source->getOperand(1));
      } else if (moved.contains(source)) {
        sender->set(other->get());
        other->set(sent);
      }
    }
  }
}

/// Splits one family, if any needs it. A family is the joins that pass values
/// straight to each other.
static bool splitOne(func::FuncOp function) {
  Analyses analyses(function);
  OriginFinder finder(analyses);
  llvm::EquivalenceClasses<const Join *> families;
  for (const Join &join : analyses.joins) {
    auto type = dyn_cast<RankedTensorType>(join.receivers.front().getType());
    if (!type || !type.hasStaticShape() || !isFloat(join.receivers.front()))
      continue;
    families.insert(&join);
    for (OpOperand *sender : join.senders)
      if (const Join *before = finder.joinOf(sender->get()))
        families.unionSets(&join, before);
  }

  for (const auto *leader : families) {
    if (!leader->isLeader())
      continue;
    SmallVector<const Join *> family(families.members(*leader));
    double reach = 0, finest = kInfinity;
    SmallVector<std::pair<Operation *, std::optional<Quantization>>> sources;
    for (const Join *join : family) {
      Value value = join->receivers.front();
      const Demand *demand = analyses.demands.find(join);
      if (demand && !demand->target && !finder.of(value).common()) {
        reach = std::max(
            reach,
            analyses.ranges.of(value).clampedTo(demand->window).magnitude());
        // A reader may need more, and a comparison the values as they are.
        // What is computed in a loop stays in one piece, to gather no error.
        bool mixesIn = demand->tolerance == 0 && finder.of(value).computed;
        if (!mixesIn && reach >= demand->tolerance * pow2(26))
          reach = kInfinity;
      }
      for (OpOperand *sender : join->senders) {
        Value sent = sender->get();
        if (finder.joinOf(sent) || analyses.constants.scalar(sent) == 0)
          continue;
        sources.emplace_back(sent.getDefiningOp(), finder.of(sent).common());
        if (const auto &quantization = sources.back().second)
          finest = std::min(finest, quantization->scale.scalar());
      }
    }
    DenseSet<Operation *> moved;
    bool othersStay = false;
    for (auto &[source, quantization] : sources) {
      if (quantization && quantization->scale == BroadcastConstant(finest))
        moved.insert(source);
      else
        othersStay = true;
    }
    if (othersStay && !moved.empty() && reach > finest * kMaxSteps) {
      split(function, family, moved);
      return true;
    }
  }
  return false;
}

void splitJoins(func::FuncOp function) {
  if (!findJoins(function).empty())
    for (int left = kMaxSplits; left > 0 && splitOne(function);)
      --left;
}

} // namespace mlir::tosa_rescale::qdq
