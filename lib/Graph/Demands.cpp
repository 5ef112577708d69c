#include "Graph/Demands.h"

#include "Graph/Elementwise.h"
#include "mlir/IR/Iterators.h"

namespace mlir::tosa_rescale::qdq {

Demand Demand::of(const Quantization &quantization) {
  Demand demand{quantization.reals(quantization.codes + Interval::symmetric(1)),
                quantization.tolerance(),
                budget::compositeFactor(quantization.bits)};
  if (quantization.isPerTensor() && quantization.bits <= 16)
    demand.target = quantization;
  return demand;
}

Demand Demand::before(const BroadcastConstant &gain) const {
  Demand demand =
      within(tolerance / std::max(gain.magnitude(), kLeastMagnitude));
  Interval inverse =
      gain.map([](double g) { return g == 0 ? 0 : 1 / g; }).range();
  demand.window = window * inverse;
  if (target && gain.isUniform() && gain.scalar() > 0 &&
      std::isnormal(target->scale.scalar() / gain.scalar())) {
    demand.target = target;
    demand.target->scale = target->scale / gain;
    return demand;
  }
  return demand.halved();
}

Demand Demand::merged(const Demand &other) const {
  if (target && target == other.target)
    return {window.hull(other.window), std::min(tolerance, other.tolerance),
            compositeFactor, target};
  // Each reader now has to round again, and needs some of the tolerance.
  auto share = [](const Demand &d) { return d.tolerance / (d.target ? 2 : 1); };
  return {window.hull(other.window), std::min(share(*this), share(other)),
          std::min(compositeFactor, other.compositeFactor)};
}

Quantization clampedQuantization(Quantization quantization, Interval limits) {
  quantization.codes = {quantization.quantize(limits.lo).scalar(),
                        quantization.quantize(limits.hi).scalar()};
  return quantization;
}

Demands::Demands(Operation *root, ArrayRef<Join> joins, Constants &constants,
                 Rules &rules, Ranges &ranges, ElementwiseChains &chains)
    : constants(constants), rules(rules), ranges(ranges), chains(chains) {
  auto joinOfSender = indexSenders(joins);

  DenseMap<const Join *, int> changes;
  bool again = false;
  auto receive = [&](const Join &join) {
    for (Value receiver : join.receivers)
      if (const Demand *read = find(receiver)) {
        const Demand *old = find(&join);
        Demand demand = old ? old->merged(*read) : *read;
        if (old && demand == *old)
          continue;
        carried[&join] =
            ++changes[&join] > kChangesBeforeWidening ? Demand() : demand;
        again |= join.isInLoop();
      }
    return find(&join);
  };
  do {
    again = false;
    inputs.clear();
    readers.clear();
    root->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
      for (OpOperand &operand : op->getOpOperands())
        if (const Join *join = joinOfSender.lookup(&operand);
            join && isFloat(operand.get()))
          if (const Demand *demand = receive(*join))
            merge(operand.get(), *demand);
      if (std::optional<Demand> demand = demandOn(op))
        propagate(op, *demand);
    });
  } while (again);
}

std::optional<Demand> Demands::demandOn(Operation *op) const {
  if (op->getNumResults() != 1 || op->getNumRegions() ||
      !isa<RankedTensorType>(op->getResult(0).getType()))
    return std::nullopt;
  Value result = op->getResult(0);
  if (auto quantize = dyn_cast<QuantizeOp>(op)) {
    // A quantize that a table or a constant absorbs needs no codes of its own.
    bool absorbed =
        constants.contains(result)
            ? llvm::all_of(op->getUsers(), llvm::IsaPred<DequantizeOp>)
            : chains.isInner(quantize) && !find(result);
    if (absorbed)
      return std::nullopt;
    return Demand::of(*Quantization::of(result));
  }
  if (isFloat(result)) {
    const Demand *demand = constants.contains(result) ? nullptr : find(result);
    return demand ? std::optional(*demand) : std::nullopt;
  }
  // A boolean or an integer that is computed from floats must be exact.
  if (op->getNumOperands() && isFloat(op->getOperand(0)) && rules.of(op))
    return Demand();
  return std::nullopt;
}

void Demands::merge(Value value, const Demand &demand) {
  auto [entry, isNew] = demands.try_emplace(value, demand);
  if (!isNew)
    entry->second = entry->second.merged(demand);
  ++readers[value];
}

Rule *Demands::ruleOf(Operation *op) {
  Rule *own = rules.of(op);
  if (!chains.isTabulated(op->getResult(0)))
    return own;
  std::unique_ptr<Rule> &table = tables[op];
  if (!table)
    table = createTableRule(op, *own);
  return table.get();
}

void Demands::propagate(Operation *op, const Demand &demand) {
  inputs[op];
  if (isa<DequantizeOp>(op))
    return merge(op->getOperand(0), Demand());
  if (constants.contains(op->getResult(0)))
    return;
  auto need = [&](Value value, const Demand &needed) {
    inputs[op].push_back(value);
    merge(value, needed);
  };
  Inputs reads(op, ranges, chains, need);
  // Otherwise the op stays in float. It is reported only if its operands could
  // be lowered, and so is the first cause.
  if (Rule *rule = ruleOf(op); rule && hasUsableShapes(op))
    rule->demand(demand, reads);
  else
    reads.needOperands(demand.within(demand.tolerance));
}

} // namespace mlir::tosa_rescale::qdq
