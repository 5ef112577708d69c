// The upstream dialects that the passes work on, and small queries on them.

#ifndef TOSA_RESCALE_SUPPORT_IR_H
#define TOSA_RESCALE_SUPPORT_IR_H

#include "Numerics/View.h"
#include "Support/Dialects.h"
#include "Support/Report.h"

namespace mlir::tosa_rescale::qdq {

using DequantizeOp = quant::DequantizeCastOp;
using QuantizeOp = quant::QuantizeCastOp;
using StorageCastOp = quant::StorageCastOp;

inline RankedTensorType typeOf(Value value) {
  return cast<RankedTensorType>(value.getType());
}
inline ArrayRef<int64_t> shapeOf(Value value) {
  return typeOf(value).getShape();
}
inline Type elementOf(Value value) { return getElementTypeOrSelf(value); }
inline unsigned bitsOf(Value value) {
  return elementOf(value).getIntOrFloatBitWidth();
}
inline bool isFloat(Value value) { return isa<FloatType>(elementOf(value)); }

// These two name ops and not traits. A trait's TypeID depends on the compiler,
// so a plugin from GCC sees none in a host from Clang.
inline bool isConstantOp(Operation *op) {
  return isa_and_present<tosa::ConstOp, tosa::ConstShapeOp, arith::ConstantOp>(
      op);
}
inline bool isTerminator(Operation *op) {
  return isa<func::ReturnOp, tosa::YieldOp, scf::YieldOp, scf::ConditionOp>(op);
}

/// The values of a `tosa.const_shape`; empty for any other shape.
inline std::optional<Shape> constantShape(Value shape) {
  SmallVector<int64_t> values;
  if (!tosa::getConstShapeValues(shape.getDefiningOp(), values))
    return std::nullopt;
  return Shape(ArrayRef(values));
}

inline Shape permutationOf(tosa::TransposeOp op) {
  return llvm::to_vector_of<int64_t, 4>(op.getPerms());
}

/// The axis that a reduction, a concatenation or a reversal works along.
inline int64_t axisOf(Operation *op) {
  return op->getAttrOfType<IntegerAttr>("axis").getInt();
}

/// Whether each result element is a copy of an element of operand 0.
inline bool movesData(Operation *op) {
  if (auto resize = dyn_cast<tosa::ResizeOp>(op))
    return resize.getMode() == tosa::ResizeMode::NEAREST_NEIGHBOR;
  if (isa<tosa::CastOp>(op))
    return isFloat(op->getOperand(0)) && isFloat(op->getResult(0));
  return isa<tosa::ReshapeOp, tosa::TransposeOp, tosa::SliceOp, tosa::TileOp,
             tosa::ReverseOp, tosa::GatherOp, tosa::IdentityOp>(op);
}

template <typename... Ops>
bool containsOp(Operation *root) {
  return root
      ->walk([](Operation *op) {
        return isa<Ops...>(op) ? WalkResult::interrupt()
                               : WalkResult::advance();
      })
      .wasInterrupted();
}

/// Erases the ops under `root` whose results nothing needs, except `kept` ones.
inline void eraseDeadOps(Operation *root,
                         const DenseSet<Operation *> &kept = {}) {
  for (Region &region : root->getRegions())
    for (Block &block : region)
      for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
        if (isOpTriviallyDead(&op) && !kept.contains(&op))
          op.erase();
        else
          eraseDeadOps(&op, kept);
      }
}

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_SUPPORT_IR_H
