#include "Graph/Ranges.h"

#include "Graph/Composites.h"
#include "Graph/Elementwise.h"

namespace mlir::tosa_rescale::qdq {

using namespace tosa;

/// A larger quantized constant is bounded by its type, without a scan.
constexpr int64_t kMaxScannedElements = 4096;

double productsPerResult(Operation *op) {
  ArrayRef<int64_t> weights = shapeOf(op->getOperand(1));
  if (isa<MatMulOp>(op))
    return weights[1];
  return countOf(isa<DepthwiseConv2DOp>(op) ? weights.take_front(2)
                                            : weights.drop_front());
}

static Interval rangeOfType(Value quantized) {
  Quantization quantization = *Quantization::of(quantized);
  return quantization.reals(quantization.codes);
}

Ranges::Ranges(Operation *root, ArrayRef<Join> joins, Constants &constants)
    : constants(constants) {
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
  if (!op || op->getNumRegions() || depth == kMaxDepth ||
      constants.contains(value))
    return std::min(of(value).magnitude(), 1e300) * pow2(-15);
  if (isa<DequantizeOp>(op)) {
    Quantization quantization = *Quantization::of(op->getOperand(0));
    return quantization.scale.range().lo *
           (quantization.bits == 32 ? pow2(12) : 1);
  }
  if (auto known = finestSteps.find(value); known != finestSteps.end())
    return known->second;
  bool isProduct = isa<MulOp, MatMulOp, Conv2DOp, Conv3DOp, DepthwiseConv2DOp,
                       TransposeConv2DOp>(op);
  double step =
      isProduct || !llvm::any_of(op->getOperands(), isFloat) ? 1 : kInfinity;
  for (Value operand :
       isProduct ? op->getOperands().take_front(2) : op->getOperands()) {
    if (isProduct)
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
  Interval x = operands.front(), zero = Interval::point(0);

  if (matchSoftmax(op, constants))
    return Interval{0, 1};
  if (auto norm = matchNormalization(op, constants))
    return Interval::symmetric(norm->gain);
  if (subtractsOwnMaximum(op))
    return Interval{-x.width(), 0};
  if (size_t count = elementwiseOperands(op).size())
    return boundElementwise(op, ArrayRef(operands).take_front(count));
  if (picksElements(op) || isa<AvgPool2dOp, ResizeOp>(op)) {
    for (auto [operand, range] : llvm::zip(op->getOperands(), operands))
      if (isFloat(operand) && !isa<AvgPool2dOp>(op))
        x = x.hull(range);
    return x;
  }
  if (!typeOf(op->getResult(0)).hasStaticShape())
    return Interval();
  if (auto sum = dyn_cast<ReduceSumOp>(op)) {
    Interval total = x * double(shapeOf(sum.getInput())[sum.getAxis()]);
    // The largest element of a row gives exp(0).
    auto exp = sum.getInput().getDefiningOp<ExpOp>();
    Operation *shift = exp ? exp.getInput1().getDefiningOp() : nullptr;
    if (subtractsOwnMaximum(shift) &&
        countOf(shapeOf(shift->getOperand(1))) == countOf(shapeOf(sum)) &&
        shapeOf(shift->getOperand(1))[sum.getAxis()] == 1)
      total.lo = 1;
    return total;
  }
  if (isa<MatMulOp>(op))
    return x * operands[1] * productsPerResult(op);
  if (isa<Conv2DOp, Conv3DOp, DepthwiseConv2DOp, TransposeConv2DOp>(op))
    return (x * operands[1]).hull(zero) * productsPerResult(op) + operands[2];
  return Interval();
}

} // namespace mlir::tosa_rescale::qdq
