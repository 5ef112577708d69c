#include "Graph/Quantization.h"

namespace mlir::tosa_rescale::qdq {

std::optional<Quantization> Quantization::of(Value value) {
  auto tensor = dyn_cast<RankedTensorType>(value.getType());
  if (!tensor)
    return std::nullopt;
  Quantization result;
  Type element = tensor.getElementType();
  if (auto type = dyn_cast<quant::UniformQuantizedType>(element)) {
    result.scale = type.getScale();
    result.zeroPoint = type.getZeroPoint();
  } else if (auto type =
                 dyn_cast<quant::UniformQuantizedPerAxisType>(element)) {
    auto along = [&](auto values) {
      return BroadcastConstant::alongAxis(
          tensor.getRank(), type.getQuantizedDimension(),
          llvm::to_vector_of<double, 1>(values));
    };
    result.scale = along(type.getScales());
    result.zeroPoint = along(type.getZeroPoints());
  } else {
    return std::nullopt;
  }
  auto type = cast<quant::QuantizedType>(element);
  unsigned width = type.getStorageTypeIntegralWidth();
  result.bits = std::max<unsigned>(8, llvm::PowerOf2Ceil(width));
  if (!type.isSigned() && width == result.bits)
    result.unsignedOffset = pow2(width - 1);
  result.zeroPoint = result.zeroPoint - result.unsignedOffset;
  result.codes = Interval{double(type.getStorageTypeMin()),
                          double(type.getStorageTypeMax())} -
                 result.unsignedOffset;
  return result;
}

Type Quantization::type(Type expressed) const {
  return quant::UniformQuantizedType::get(
      quant::QuantizationFlags::Signed,
      IntegerType::get(expressed.getContext(), bits), expressed, scale.scalar(),
      zeroPoint.scalar(), codes.lo, codes.hi);
}

BroadcastConstant Quantization::quantize(const BroadcastConstant &real) const {
  BroadcastConstant steps = real.combine(scale, [](double x, double step) {
    return std::isnan(x) ? 0 : std::nearbyint(x / step);
  });
  return (steps + zeroPoint).clampedTo(codes);
}

static LogicalResult verifyType(Value value) {
  auto type = dyn_cast<quant::QuantizedType>(elementOf(value));
  if (!type)
    return success();
  auto refuse = [&] { return emitError(value.getLoc()); };
  if (auto perAxis = dyn_cast<quant::UniformQuantizedPerAxisType>(type)) {
    auto tensor = dyn_cast<RankedTensorType>(value.getType());
    int64_t axis = perAxis.getQuantizedDimension();
    if (!tensor || axis >= tensor.getRank() ||
        tensor.getDimSize(axis) != int64_t(perAxis.getScales().size()))
      return refuse() << "the " << perAxis.getScales().size()
                      << " scales do not match axis " << axis
                      << " of the tensor";
  }
  std::optional<Quantization> quantization = Quantization::of(value);
  if (!quantization || !isa<IntegerType>(type.getStorageType()))
    return refuse() << "only ranked tensors with uniform integer quantization, "
                       "per tensor or per axis, are supported, not "
                    << value.getType();
  for (double scale : quantization->scale.values())
    if (!(scale > 0) || std::isinf(scale))
      return refuse() << "the scale " << scale << " is not positive and finite";
  unsigned width = type.getStorageTypeIntegralWidth();
  Interval storage = Interval::ofBits(std::max(width, 2u)) +
                     (type.isSigned() ? 0 : pow2(width - 1));
  for (double zeroPoint : quantization->zeroPoint.values()) {
    double stored = zeroPoint + quantization->unsignedOffset;
    if (!storage.contains(stored))
      return refuse() << "the zero point " << int64_t(stored)
                      << " is out of the storage type's range, "
                      << int64_t(storage.lo) << " to " << int64_t(storage.hi);
  }
  if (quantization->bits == 32 && quantization->unsignedOffset)
    return refuse() << "TOSA has no unsigned 32-bit integers";
  return success();
}

LogicalResult verifyQuantizedTypes(Operation *root) {
  DenseSet<Type> seen;
  bool valid = true;
  auto verify = [&](ValueRange values) {
    for (Value value : values)
      if (seen.insert(value.getType()).second)
        valid &= succeeded(verifyType(value));
  };
  root->walk([&](Block *block) {
    verify(block->getArguments());
    for (Operation &op : *block)
      verify(op.getResults());
  });
  return success(valid);
}

} // namespace mlir::tosa_rescale::qdq
