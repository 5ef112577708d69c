#include "Graph/Origins.h"

namespace mlir::tosa_rescale::qdq {

std::optional<Quantization> Origins::common() const {
  if (computed || fromArgument || quantized.empty())
    return std::nullopt;
  Quantization first = *Quantization::of(quantized.front());
  for (Value value : quantized) {
    Quantization other = *Quantization::of(value);
    if (!other.isPerTensor() || other.scale != first.scale ||
        other.zeroPoint != first.zeroPoint || other.bits != first.bits)
      return std::nullopt;
    first.codes = first.codes.hull(other.codes);
  }
  for (const BroadcastConstant &constant : constants)
    if (first.dequantize(first.quantize(constant)) != constant)
      return std::nullopt;
  return first;
}

static bool involvesFunction(Operation *last, Analyses &analyses) {
  SetVector<Operation *> ops;
  ops.insert(last);
  for (size_t i = 0; i < ops.size(); ++i) {
    if (analyses.rules.is(ops[i], Kind::Function) ||
        analyses.rules.is(ops[i], Kind::Composite))
      return true;
    for (Value operand : ops[i]->getOperands())
      if (isFloat(operand) && operand.getDefiningOp() &&
          !analyses.constants.contains(operand))
        ops.insert(operand.getDefiningOp());
  }
  return false;
}

OriginFinder::OriginFinder(Analyses &analyses) : analyses(analyses) {
  for (const Join &join : analyses.joins)
    for (Value receiver : join.receivers)
      joinOfReceiver[receiver] = &join;
}

Origins OriginFinder::of(Value value) const {
  Origins origins;
  SetVector<Value> reached;
  reached.insert(value);
  for (size_t i = 0; i < reached.size(); ++i) {
    Value next = reached[i];
    Operation *op = next.getDefiningOp();
    if (const Join *join = joinOf(next)) {
      origins.joins.push_back(join);
      for (OpOperand *sender : join->senders)
        reached.insert(sender->get());
    } else if (!op) {
      origins.fromArgument = true;
    } else if (isa<DequantizeOp>(op)) {
      origins.quantized.push_back(op->getOperand(0));
    } else if (auto clamp = matchClamp(op, analyses.constants)) {
      reached.insert(clamp->first);
      for (double limit : {clamp->second.lo, clamp->second.hi})
        if (analyses.ranges.of(clamp->first).contains(limit) &&
            !std::isinf(limit))
          origins.constants.push_back(limit);
    } else if (analyses.rules.is(op, Kind::Selection)) {
      reached.insert_range(llvm::make_filter_range(op->getOperands(), isFloat));
    } else if (analyses.constants.contains(next)) {
      origins.constants.push_back(analyses.constants.evaluate(next));
    } else {
      origins.computed = true;
      origins.approximate |= involvesFunction(op, analyses);
    }
  }
  return origins;
}

} // namespace mlir::tosa_rescale::qdq
