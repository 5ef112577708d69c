// The ops that Composites.td defines.

#ifndef TOSA_RESCALE_COMPOSITES_COMPOSITES_H
#define TOSA_RESCALE_COMPOSITES_COMPOSITES_H

#include "Support/Ir.h"

#include "Composites/CompositeDialect.h.inc"
#define GET_OP_CLASSES
#include "Composites/Composites.h.inc"

namespace mlir::tosa_rescale::qdq {

inline bool isComposite(Operation *op) {
  return isa<SoftmaxOp, LogSumExpOp, NormalizeOp>(op);
}

inline ArrayRef<int64_t> axesOf(Operation *composite) {
  return composite->getAttrOfType<DenseI64ArrayAttr>("axes");
}

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_COMPOSITES_COMPOSITES_H
