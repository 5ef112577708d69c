// Creates integer TOSA ops, and with each the interval that its result is
// proven to stay in.

#ifndef TOSA_RESCALE_EMIT_BUILDER_H
#define TOSA_RESCALE_EMIT_BUILDER_H

#include "Numerics/BroadcastConstant.h"
#include "Support/Ir.h"
#include "Support/Target.h"

namespace mlir::tosa_rescale::qdq {

/// An integer tensor. Plain interval arithmetic must be able to prove `range`,
/// because the checker has to.
struct Codes {
  Value value;
  Interval range;

  /// With the whole range of its type.
  static Codes unknown(Value value) {
    return {value, Interval::ofBits(bitsOf(value))};
  }
  unsigned bits() const { return bitsOf(value); }
  ArrayRef<int64_t> shape() const { return shapeOf(value); }
};

/// The second operand of an elementwise op: a tensor or a constant.
struct Operand {
  Operand(Codes codes) : codes(codes) {}
  Operand(BroadcastConstant constant) : constant(std::move(constant)) {}
  Operand(double constant) : constant(constant) {}

  std::optional<Codes> codes;
  BroadcastConstant constant;
};

class Builder {
public:
  Builder(OpBuilder &ops, const Target &target)
      : ops(ops), target(target), location(ops.getUnknownLoc()) {}

  OpBuilder &ops;
  const Target &target;
  /// Given to each new op.
  Location location;

  RankedTensorType type(ArrayRef<int64_t> shape, unsigned bits) {
    return RankedTensorType::get(shape, ops.getIntegerType(bits));
  }
  template <typename Op, typename... Args>
  Value create(Args &&...args) {
    return Op::create(ops, location, std::forward<Args>(args)...);
  }
  /// A copy of `op` with other operands and another result type.
  Value recreate(Operation *op, ValueRange operands, Type result);

  Codes constant(const BroadcastConstant &values, ArrayRef<int64_t> shape,
                 unsigned bits);
  Value rawConstant(ArrayRef<char> bytes, ArrayRef<int64_t> shape,
                    unsigned bits);
  /// A one-element tensor, as zero points and shifts are.
  Value scalar(double value, unsigned bits) {
    return constant(value, {1}, bits).value;
  }
  Value shape(ArrayRef<int64_t> values);

  // Elementwise ops. They work in int32, and widen narrower operands.
  Codes add(Codes a, Operand b);
  Codes subtract(Codes a, Operand b);
  Codes subtractFrom(double a, Codes b);
  /// round(a * b / 2^shift). With no shift, it wraps as TOSA's MUL does.
  Codes multiply(Codes a, Operand b, int shift = 0);
  Codes maximum(Codes a, Operand b);
  Codes minimum(Codes a, Operand b);
  Codes abs(Codes a);
  Codes leadingZeros(Codes a);
  Codes shiftLeft(Codes a, Operand amount);
  /// round(a / 2^amount), ties up. Ethos-U55 has no shift that truncates.
  Codes shiftRight(Codes a, Operand amount);
  template <typename Comparison>
  Value compare(Codes a, Operand b) {
    auto [x, y] = widened(a, b);
    return create<Comparison>(broadcastType(x, y, 1), x.value, y.value);
  }

  /// Keeps the type, and emits nothing for a limit that cannot be reached.
  Codes clamp(Codes a, Interval limits);
  /// a - zeroPoint as int32. Each call makes a new rescale, because an NPU only
  /// fuses one that has a single user.
  Codes centre(Codes a, double zeroPoint = 0);
  /// saturate(round((a - zeroPoint) * gain) + outputZeroPoint) in `bits` bits,
  /// for any gain >= 0 along the last axis. An int32 result must fit.
  Codes rescale(Codes a, double zeroPoint, const BroadcastConstant &gain,
                unsigned bits, double outputZeroPoint = 0);
  /// Converts between signed codes and the bits of an unsigned type.
  Value flipSign(Value codes, bool fromUnsigned);

  /// 256 int8 entries, or 513 int16 entries with the result rounded to int16
  /// unless its fraction bits are kept.
  Codes table(Codes index, ArrayRef<double> entries, bool keepFraction = false);

  Codes reshape(Codes a, ArrayRef<int64_t> shape);
  Codes transpose(Codes a, ArrayRef<int64_t> permutation);
  Codes slice(Codes a, ArrayRef<int64_t> start, ArrayRef<int64_t> size);
  Codes broadcast(Codes a, ArrayRef<int64_t> shape);
  /// Pads `axis` at its end.
  Codes padTo(Codes a, int64_t axis, int64_t size, double fill);
  Codes concat(ArrayRef<Codes> parts, int64_t axis);
  template <typename Reduce>
  Value reduce(Value a, int64_t axis) {
    Shape shape(shapeOf(a));
    shape[axis] = 1;
    return create<Reduce>(type(shape, bitsOf(a)), a, uint32_t(axis));
  }

private:
  std::pair<Codes, Codes> widened(Codes a, const Operand &b);
  RankedTensorType broadcastType(Codes a, Codes b, unsigned bits = 32) {
    return type(broadcastShape(a.shape(), b.shape()), bits);
  }
  Value shared(Attribute key, function_ref<Value()> make);

  /// Small constants are made once, at the start of each block.
  DenseMap<std::pair<Block *, Attribute>, Value> constants;
};

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_EMIT_BUILDER_H
