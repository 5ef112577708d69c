#include "Graph/Demands.h"

#include "Graph/Composites.h"
#include "Graph/Elementwise.h"
#include "mlir/IR/Iterators.h"

namespace mlir::tosa_rescale::qdq {

using namespace tosa;

Demand Demand::of(const Quantization &quantization) {
  Demand demand{quantization.reals(quantization.codes + Interval::symmetric(1)),
                quantization.tolerance(),
                // About 1.2 steps of an 8-bit result, and 0.4 of a wider one.
                quantization.bits == 8 ? 120.0 : 4.0};
  if (quantization.isPerTensor() && quantization.bits <= 16)
    demand.target = quantization;
  return demand;
}

Demand Demand::before(const BroadcastConstant &gain) const {
  Demand demand = within(tolerance / std::max(gain.magnitude(), 1e-300));
  Interval inverse =
      gain.map([](double g) { return g == 0 ? 0 : 1 / g; }).range();
  demand.window = window * inverse;
  if (target && gain.isUniform() && gain.scalar() > 0 &&
      std::isnormal(target->scale.scalar() / gain.scalar())) {
    demand.target = target;
    demand.target->scale = target->scale / gain;
  } else {
    demand.tolerance /= 2;
  }
  return demand;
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
                 Ranges &ranges, ElementwiseChains &chains)
    : constants(constants), ranges(ranges), chains(chains) {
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
  if (!op->getNumOperands() || !isFloat(op->getOperand(0)))
    return std::nullopt;
  if (constants.contains(result))
    return Demand();
  if (isa<CastOp>(op) && bitsOf(result) > 1)
    return Demand::of(
        Quantization::symmetric(1, std::min(bitsOf(result), 32u)));
  if (isa<CastOp, EqualOp, GreaterOp, GreaterEqualOp, ArgMaxOp>(op))
    return Demand();
  return std::nullopt;
}

void Demands::merge(Value value, const Demand &demand) {
  auto [entry, isNew] = demands.try_emplace(value, demand);
  if (!isNew)
    entry->second = entry->second.merged(demand);
  ++readers[value];
}

void Demands::need(Operation *reader, Value value, const Demand &demand) {
  inputs[reader].push_back(value);
  merge(value, demand);
}

void Demands::propagate(Operation *op, const Demand &demand) {
  Value result = op->getResult(0);
  inputs[op];
  if (isa<DequantizeOp>(op))
    return merge(op->getOperand(0), Demand());
  if (constants.contains(result))
    return;
  if (chains.isTabulated(result)) {
    Value root = chains.endingAt(result).root;
    if (chains.bitsOfRoot(root) <= 16)
      return need(op, root, {});
    // A table resolves at most 20 bits of the inputs that matter.
    Interval live = chains.liveInputs(result, ranges.of(root), demand.window,
                                      demand.tolerance);
    double reach = std::min(live.magnitude(), 256.0);
    return need(op, root,
                {live + Interval::symmetric(reach), reach * pow2(-24)});
  }
  propagateComposite(op, demand);
  if (inputs[op].empty())
    propagatePrimitive(op, demand);
}

void Demands::propagateComposite(Operation *op, const Demand &demand) {
  double tolerance = demand.tolerance;
  double largest =
      ranges.of(op->getResult(0)).clampedTo(demand.window).magnitude();
  if (auto softmax = matchSoftmax(op, constants)) {
    Demand logits = demand.within(tolerance / std::max(largest, tolerance));
    // A scalar far below the other choice of a select can come closer.
    if (auto select = softmax->input.getDefiningOp<SelectOp>())
      for (int side : {1, 2})
        if (constants.scalar(select->getOperand(side)) &&
            !constants.contains(select->getOperand(3 - side)))
          logits.window.lo =
              ranges.of(select->getOperand(3 - side)).lo - kSoftmaxReach;
    return need(op, softmax->input, logits);
  }
  if (auto over = matchLogSumExp(op))
    return need(op, over->input, demand.within(tolerance / 4));
  if (auto norm = matchNormalization(op, constants))
    return need(op, norm->over.input, Demand());
  if (auto quotient = matchQuotient(op, constants)) {
    if (quotient->isSquareRoot())
      return need(op, quotient->denominator,
                  {{0, largest * largest}, tolerance * tolerance});
    if (quotient->numerator)
      need(op, quotient->numerator, Demand());
    return need(op, quotient->denominator, Demand());
  }
  if (auto linear = matchLinear(op, constants)) {
    double gain = ranges.of(linear->weights).magnitude() *
                  productsPerResult(linear->matmul);
    return need(op, linear->matmul.getA(), demand.within(tolerance / gain / 2));
  }
  if (auto clamp = matchClamp(op, constants)) {
    Demand before = demand;
    before.window = demand.window.clampedTo(clamp->second);
    if (demand.target)
      before.target = clampedQuantization(*demand.target, clamp->second);
    else
      before.tolerance /= 2;
    return need(op, clamp->first, before);
  }
}

void Demands::propagatePrimitive(Operation *op, const Demand &demand) {
  auto eachFloat = [&](const Demand &each) {
    for (Value operand : op->getOperands())
      if (isFloat(operand))
        need(op, operand, each);
  };
  double tolerance = demand.tolerance;

  if (isa<QuantizeOp, CastOp>(op) || movesData(op))
    return eachFloat(demand);
  if (picksElements(op)) {
    Demand each = demand;
    each.tolerance /= demand.target ? 1 : 2;
    return eachFloat(each);
  }
  if (isa<EqualOp, GreaterOp, GreaterEqualOp>(op)) {
    // Each side matters only as far as the other reaches.
    for (int side : {0, 1}) {
      Interval other = ranges.of(op->getOperand(!side));
      double margin = std::max(other.magnitude(),
                               ranges.finestStepOf(op->getOperand(side)));
      need(op, op->getOperand(side), {other + Interval::symmetric(margin)});
    }
    return;
  }
  if (isa<NegateOp>(op))
    return need(op, op->getOperand(0), demand.before(-1));
  if (isa<AbsOp>(op))
    return eachFloat({Interval::symmetric(demand.window.magnitude()),
                      tolerance / 2, demand.compositeFactor});
  if (isa<AddOp, SubOp>(op)) {
    Interval a = ranges.of(op->getOperand(0)), b = ranges.of(op->getOperand(1));
    bool add = isa<AddOp>(op);
    bool both = llvm::none_of(op->getOperands(),
                              [&](Value v) { return constants.contains(v); });
    double share = tolerance / (both ? 3 : 2);
    need(op, op->getOperand(0),
         {add ? demand.window - b : demand.window + b, share,
          demand.compositeFactor});
    return need(op, op->getOperand(1),
                {add ? demand.window - a : a - demand.window, share,
                 demand.compositeFactor});
  }
  if (isa<MulOp>(op))
    for (int side : {0, 1})
      if (constants.contains(op->getOperand(side)))
        return need(op, op->getOperand(!side),
                    demand.before(constants.evaluate(op->getOperand(side))));
  if (isa<MulOp>(op) && op->getOperand(0) == op->getOperand(1)) {
    Interval window =
        Interval::symmetric(std::sqrt(std::max(demand.window.hi, 0.0)));
    double largest = ranges.of(op->getOperand(0)).clampedTo(window).magnitude();
    return need(op, op->getOperand(0),
                {window, tolerance / std::max(6 * largest, 1e-300),
                 demand.compositeFactor});
  }
  if (isa<MulOp, MatMulOp, Conv2DOp, Conv3DOp, DepthwiseConv2DOp,
          TransposeConv2DOp>(op)) {
    double count = isa<MulOp>(op) ? 1 : productsPerResult(op);
    for (int side : {0, 1}) {
      double gain = count * ranges.of(op->getOperand(!side)).magnitude();
      need(op, op->getOperand(side),
           demand.within(gain > 0 ? tolerance / gain / 3 : tolerance));
    }
    if (op->getNumOperands() == 5)
      need(op, op->getOperand(2), demand.within(tolerance / 3));
    return;
  }
  if (isa<ReduceSumOp>(op)) {
    Reduction sum = Reduction::endingAt(op);
    Demand each = demand.within(tolerance / sum.count() / 2);
    // Nothing can cancel one large term of a sum of squares.
    if (ranges.of(sum.input).lo >= 0)
      each.window = {0, std::max(demand.window.hi, 0.0)};
    return need(op, sum.input, each);
  }
  eachFloat(demand.within(tolerance / 2));
}

} // namespace mlir::tosa_rescale::qdq
