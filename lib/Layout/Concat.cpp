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

/// A rescale of bytes fuses into a 1x1 convolution that only takes their zero
/// point.
static void putBehindConvolution(Builder &builder, RescaleOp op) {
  OpBuilder::InsertionGuard guard(builder.ops);
  builder.ops.setInsertionPoint(op);
  int64_t depth = shapeOf(op).back();
  std::vector<char> identity(depth * depth);
  for (int64_t i = 0; i < depth; ++i)
    identity[i * depth + i] = 1;
  Value weights = builder.rawConstant(identity, {depth, 1, 1, depth}, 8);
  Value bias = builder.constant(0, {depth}, 32).value;
  op.getInputMutable().set(builder.create<Conv2DOp>(
      builder.type(shapeOf(op), 32), op.getInput(), weights, bias,
      op.getInputZp(), builder.scalar(0, 8), Shape{0, 0, 0, 0}, Shape{1, 1},
      Shape{1, 1}, builder.ops.getI32Type()));
  op.getInputZpMutable().set(builder.scalar(0, 32));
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
    auto rescale = dyn_cast_if_present<RescaleOp>(producer);
    bool isLoneRescale = !isCopied && rescale && worksInAnyLayout(rescale) &&
                         bitsOf(part) == 8 && !rescale.getInputUnsigned() &&
                         rescale.getScale32() &&
                         !rescale.getInput().hasOneUse();
    if (!(isCopied || isLoneRescale) || isConstantOp(producer) ||
        countOf(shape) < kLeastRewritten)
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
    bool isImage = shape.size() == 4 && shape[0] == 1;
    if (isLoneRescale) {
      if (isImage && convolution < costs.rescaleAfterMultiply * group)
        putBehindConvolution(builder, rescale);
    } else if (isImage && convolution < std::min(copy, maximum))
      operand.set(selectByConvolution(builder, Codes::unknown(part), 1,
                                      channelRange(0, depth))
                      .value);
    else if (maximum < copy)
      operand.set(throughMaximum(builder, part));
  }
}

} // namespace mlir::tosa_rescale::qdq
