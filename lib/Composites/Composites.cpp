#include "Composites/Composites.h"

#include "Composites/CompositeDialect.cpp.inc"
#define GET_OP_CLASSES
#include "Composites/Composites.cpp.inc"

namespace mlir::tosa_rescale::qdq {

void CompositeDialect::initialize() {
  addOperations<SoftmaxOp, LogSumExpOp, NormalizeOp>();
}

static LogicalResult verifyRows(Operation *op, bool reduces) {
  Shape shape(shapeOf(op->getOperand(0)));
  int64_t least = 0;
  for (int64_t axis : axesOf(op)) {
    if (axis < least || axis >= int64_t(shape.size()))
      return op->emitOpError("needs ascending axes of its input");
    least = axis + 1;
    if (reduces)
      shape[axis] = 1;
  }
  Type expected = typeOf(op->getOperand(0)).clone(shape);
  if (op->getResult(0).getType() != expected)
    return op->emitOpError("needs the result type ") << expected;
  return success();
}

LogicalResult SoftmaxOp::verify() { return verifyRows(*this, false); }
LogicalResult LogSumExpOp::verify() { return verifyRows(*this, true); }
LogicalResult NormalizeOp::verify() {
  if (!(getGain().convertToDouble() > 0) || getEpsilon().isNegative() ||
      getGuard().isNegative())
    return emitOpError(
        "needs a positive gain, and no negative epsilon or guard");
  return verifyRows(*this, false);
}

} // namespace mlir::tosa_rescale::qdq
