// Vela lets an op write straight into a concat's result if nothing else reads
// it. These keep a concat from costing passes of its own.

#include "Layout/Layouts.h"

namespace mlir::tosa_rescale::qdq {

using namespace tosa;

void hoistAboveConcat(Builder &builder, Operation *op) {
  // Each operand is an op, and a concat of thin strips has many.
  constexpr unsigned kMaxOperands = 8;
  auto concat = worksInAnyLayout(op)
                    ? op->getOperand(0).getDefiningOp<ConcatOp>()
                    : nullptr;
  if (!concat || !concat->hasOneUse() || !isNarrow(concat) ||
      concat.getNumOperands() > kMaxOperands ||
      concat->getBlock() != op->getBlock() ||
      llvm::any_of(concat.getOperands(), [](Value part) {
        return isConstantOp(part.getDefiningOp());
      }))
    return;
  SmallVector<Value> operands(op->getOperands());
  SmallVector<Codes> parts;
  for (Value part : concat.getOperands()) {
    operands[0] = part;
    parts.push_back(
        Codes::unknown(builder.recreate(op, operands, part.getType())));
  }
  op->getResult(0).replaceAllUsesWith(
      builder.concat(parts, concat.getAxis()).value);
}

void speedUpConcat(Builder &builder, Operation *op) {
  const Costs &costs = builder.target.costs;
  if (!isa<ConcatOp>(op) || !elementOf(op->getResult(0)).isInteger() ||
      !isNarrow(op->getResult(0)))
    return;
  for (OpOperand &operand : op->getOpOperands()) {
    Value part = operand.get();
    Operation *producer = part.getDefiningOp();
    // Otherwise Vela lets the producer write into the result.
    bool isCopied = !part.hasOneUse() || !producer ||
                    isa<SliceOp, ReshapeOp, ConcatOp>(producer);
    ArrayRef<int64_t> shape = shapeOf(part);
    if (!isCopied || isConstantOp(producer) || countOf(shape) < kLeastRewritten)
      continue;
    // For each pixel. Only a convolution works on half a group of channels.
    int64_t depth = shape.back();
    double group = llvm::alignTo(depth, kChannelGroup),
           copy = costs.copy * group, maximum = costs.copyByMaximum * group;
    double products = (bitsOf(part) == 8 ? builder.target.int8Costs
                                         : builder.target.int16Costs)
                          .convolution *
                      group;
    double convolution = std::max(costs.convolutionResult, products) *
                         llvm::alignTo(depth, kChannelGroup / 2);
    if (shape.size() == 4 && shape[0] == 1 &&
        convolution < std::min(copy, maximum))
      operand.set(selectByConvolution(builder, Codes::unknown(part), 1,
                                      channelRange(0, depth))
                      .value);
    else if (maximum < copy)
      operand.set(throughMaximum(builder, part));
  }
}

} // namespace mlir::tosa_rescale::qdq
