#include "Graph/Ranges.h"

#include "Graph/Elementwise.h"

namespace mlir::tosa_rescale::qdq {

/// A larger quantized constant is bounded by its type, without a scan.
constexpr int64_t kMaxScannedElements = 4096;

static Interval rangeOfType(Value quantized) {
  Quantization quantization = *Quantization::of(quantized);
  return quantization.reals(quantization.codes);
}

Ranges::Ranges(Operation *root, ArrayRef<Join> joins, Constants &constants,
               Rules &rules)
    : constants(constants), rules(rules) {
  auto joinOfSender = indexSenders(joins);
  DenseSet<Value> receivers;
  for (const Join &join : joins)
    receivers.insert_range(join.receivers);
  root->walk([&](Block *block) {
    for (Value argument : block->getArguments())
      if (!receivers.contains(argument))
        ranges[argument] = {};
  });

  DenseMap<const Join *, int> changes;
  bool again = false;
  auto send = [&](const Join &join, Interval sent) {
    std::optional<Interval> old = find(join.receivers.front());
    if (old && old->contains(sent))
      return;
    Interval range = old ? old->hull(sent) : sent;
    if (++changes[&join] > kChangesBeforeWidening)
      range = {range.lo < old->lo ? -kInfinity : range.lo,
               range.hi > old->hi ? kInfinity : range.hi};
    for (Value receiver : join.receivers)
      ranges[receiver] = range;
    again |= join.isInLoop();
  };
  do {
    again = false;
    root->walk<WalkOrder::PreOrder>([&](Operation *op) {
      for (OpOperand &operand : op->getOpOperands())
        if (const Join *join = joinOfSender.lookup(&operand))
          if (std::optional<Interval> sent = find(operand.get()))
            send(*join, *sent);
      for (Value result : op->getResults())
        if (!receivers.contains(result) && !constants.contains(result))
          if (std::optional<Interval> range = compute(op))
            ranges[result] = *range;
    });
  } while (again);
}

Interval Ranges::of(Value value) { return find(value).value_or(Interval()); }

double Ranges::finestStepOf(Value value, int depth) {
  constexpr int kMaxDepth = 64;
  Operation *op = value.getDefiningOp();
  // Where there is no step to follow, the value counts as an int16.
  if (!op || op->getNumRegions() || depth == kMaxDepth ||
      constants.contains(value) || rules.is(op, Kind::Composite) ||
      (rules.is(op, Kind::Product) && op->getNumOperands() == 1))
    return std::min(of(value).magnitude(), 1 / kLeastMagnitude) * pow2(-15);
  if (isa<DequantizeOp>(op)) {
    Quantization quantization = *Quantization::of(op->getOperand(0));
    return quantization.scale.range().lo *
           (quantization.bits == 32 ? pow2(12) : 1);
  }
  if (auto known = finestSteps.find(value); known != finestSteps.end())
    return known->second;
  bool isProduct = rules.is(op, Kind::Product);
  double step =
      isProduct || !llvm::any_of(op->getOperands(), isFloat) ? 1 : kInfinity;
  for (Value operand :
       isProduct ? op->getOperands().take_front(2) : op->getOperands()) {
    if (isProduct && isFloat(operand))
      step *= constants.contains(operand) ? of(operand).magnitude()
                                          : finestStepOf(operand, depth + 1);
    else if (isFloat(operand) && !constants.contains(operand))
      step = std::min(step, finestStepOf(operand, depth + 1));
  }
  return finestSteps[value] = std::min(step, of(value).magnitude());
}

std::optional<Interval> Ranges::find(Value value) {
  if (!isFloat(value))
    return Quantization::of(value)        ? rangeOfType(value)
           : elementOf(value).isInteger() ? Interval::ofBits(bitsOf(value))
                                          : Interval();
  if (auto known = ranges.find(value); known != ranges.end())
    return known->second;
  if (!constants.contains(value))
    return std::nullopt;
  Operation *op = value.getDefiningOp();
  bool large = typeOf(value).getNumElements() > kMaxScannedElements;
  Interval range = large && (movesData(op) || isa<DequantizeOp>(op))
                       ? of(op->getOperand(0))
                       : constants.evaluate(value).range();
  return ranges[value] = range;
}

std::optional<Interval> Ranges::compute(Operation *op) {
  if (!isFloat(op->getResult(0)) ||
      !isa<RankedTensorType>(op->getResult(0).getType()))
    return std::nullopt;
  if (!op->getNumOperands() || op->getNumRegions())
    return Interval();
  SmallVector<Interval, 5> operands;
  for (Value operand : op->getOperands()) {
    std::optional<Interval> range = find(operand);
    if (!range)
      return std::nullopt;
    operands.push_back(*range);
  }
  Rule *rule = rules.of(op);
  return rule && hasUsableShapes(op) ? rule->range(operands) : Interval();
}

} // namespace mlir::tosa_rescale::qdq
