// A `!quant.uniform` type as numbers.

#ifndef TOSA_RESCALE_GRAPH_QUANTIZATION_H
#define TOSA_RESCALE_GRAPH_QUANTIZATION_H

#include "Numerics/BroadcastConstant.h"
#include "Numerics/ErrorBudget.h"
#include "Support/Ir.h"

namespace mlir::tosa_rescale::qdq {

/// real = scale * (code - zeroPoint). Codes are always signed: those of an
/// unsigned type are moved down by half of the type's range.
struct Quantization {
  BroadcastConstant scale = 1;
  BroadcastConstant zeroPoint = 0;
  /// The codes that a quantize saturates to.
  Interval codes;
  /// The TOSA type that holds the codes: 8, 16 or 32 bits.
  unsigned bits = 8;
  /// What a code is below its stored value: 0 for a signed type.
  double unsignedOffset = 0;

  /// Empty unless `value` is a tensor of a uniform quantized type.
  static std::optional<Quantization> of(Value value);
  static Quantization symmetric(double scale, unsigned bits) {
    return {scale, 0, Interval::ofBits(bits), bits};
  }

  bool isPerTensor() const {
    return scale.isUniform() && zeroPoint.isUniform();
  }
  /// The signed per-tensor type with these codes.
  Type type(Type expressed) const;

  BroadcastConstant quantize(const BroadcastConstant &real) const;
  BroadcastConstant dequantize(const BroadcastConstant &code) const {
    return (code - zeroPoint) * scale;
  }
  /// The real values of the codes in `range`.
  Interval reals(Interval range) const {
    return (range - zeroPoint.range()) * scale.range();
  }
  /// How far a value may be from the truth before it is rounded to a code.
  double tolerance() const {
    return budget::arithmeticSteps(bits) * scale.range().lo;
  }

  bool operator==(const Quantization &) const = default;
};

/// Reports each quantized type under `root` that has no meaning, or none that
/// TOSA's integers can hold.
LogicalResult verifyQuantizedTypes(Operation *root);

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_GRAPH_QUANTIZATION_H
