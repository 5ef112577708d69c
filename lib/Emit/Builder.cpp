#include "Emit/Builder.h"

#include "Numerics/Multiplier.h"
#include "Numerics/TableFit.h"

namespace mlir::tosa_rescale::qdq {

using namespace tosa;

// Constants are written as the low bytes of an int64.
static_assert(llvm::endianness::native == llvm::endianness::little);

Value Builder::recreate(Operation *op, ValueRange operands, Type result) {
  OperationState state(location, op->getName(), operands, result);
  state.propertiesAttr = op->getPropertiesAsAttribute();
  return ops.create(state)->getResult(0);
}

Value Builder::shared(Attribute key, function_ref<Value()> make) {
  Block *block = ops.getInsertionBlock();
  Value &value = constants[{block, key}];
  if (!value) {
    OpBuilder::InsertionGuard guard(ops);
    ops.setInsertionPointToStart(block);
    value = make();
  }
  return value;
}

Value Builder::rawConstant(ArrayRef<char> bytes, ArrayRef<int64_t> shape,
                           unsigned bits) {
  RankedTensorType tensor = type(shape, bits);
  auto values = DenseElementsAttr::getFromRawBuffer(tensor, bytes);
  auto make = [&] { return create<ConstOp>(tensor, values); };
  return tensor.getNumElements() == 1 ? shared(values, make) : make();
}

Codes Builder::constant(const BroadcastConstant &values,
                        ArrayRef<int64_t> shape, unsigned bits) {
  size_t size = bits / 8;
  BroadcastConstant::Values numbers =
      values.expanded(values.isUniform() ? Shape() : shape);
  if (bits == 1)
    return {
        create<ConstOp>(type(shape, 1),
                        DenseElementsAttr::get(
                            type(shape, 1), llvm::to_vector_of<bool>(numbers))),
        values.range()};
  std::vector<char> bytes(numbers.size() * size);
  for (auto [i, number] : llvm::enumerate(numbers)) {
    int64_t code = number;
    std::memcpy(&bytes[i * size], &code, size);
  }
  return {rawConstant(bytes, shape, bits), values.range()};
}

Value Builder::shape(ArrayRef<int64_t> values) {
  DenseIntElementsAttr attribute = ops.getIndexTensorAttr(values);
  return shared(attribute, [&] {
    return create<ConstShapeOp>(shapeType::get(ops.getContext(), values.size()),
                                attribute);
  });
}

std::pair<Codes, Codes> Builder::widened(Codes a, const Operand &b) {
  Codes x = centre(a);
  if (b.codes)
    return {x, centre(*b.codes)};
  Shape shape = broadcastShape(b.constant.shape(), Shape(a.shape().size(), 1));
  return {x, constant(b.constant, shape, 32)};
}

static bool is(const Operand &operand, double value) {
  return !operand.codes && operand.constant == BroadcastConstant(value);
}

/// The range of a result that wraps around instead of overflowing.
static Interval wrapped(Interval range) {
  return range.fits(32) ? range : Interval::ofBits(32);
}

Codes Builder::add(Codes a, Operand b) {
  if (is(b, 0))
    return centre(a);
  auto [x, y] = widened(a, b);
  return {create<AddOp>(broadcastType(x, y), x.value, y.value),
          x.range + y.range};
}

Codes Builder::subtract(Codes a, Operand b) {
  if (is(b, 0))
    return centre(a);
  auto [x, y] = widened(a, b);
  return {create<SubOp>(broadcastType(x, y), x.value, y.value),
          x.range - y.range};
}

Codes Builder::subtractFrom(double a, Codes b) {
  auto [y, x] = widened(b, a);
  return subtract(x, y);
}

Codes Builder::multiply(Codes a, Operand b, int shift) {
  if (is(b, 1) && shift == 0)
    return centre(a);
  bool native = b.codes && b.codes->bits() == a.bits() && shift == 0;
  auto [x, y] = native ? std::pair(a, *b.codes) : widened(a, b);
  Interval range{kInfinity, -kInfinity};
  for (double factor : {y.range.lo, y.range.hi})
    for (double value : {x.range.lo, x.range.hi})
      range = range.hull(
          Interval::point(Multiplier{int64_t(factor), shift}.apply(value)));
  // A positive constant becomes a rescale, which can take any shift.
  bool isGain = !b.codes && b.constant.isUniform() && b.constant.scalar() >= 0;
  if (shift > target.maxMultiplyShift && !isGain) {
    // The first rounding is as fine as int32 allows, so it adds 2^-31 of the
    // largest result.
    int first = std::clamp(ceilLog2((x.range * y.range).magnitude()) - 30,
                           shift - 31, target.maxMultiplyShift);
    return shiftRight(multiply(x, y, first), shift - first);
  }
  if (x.value == y.value)
    range.lo = std::max(range.lo, 0.0);
  return {
      create<MulOp>(broadcastType(x, y), x.value, y.value, scalar(shift, 8)),
      shift ? range : wrapped(range)};
}

Codes Builder::maximum(Codes a, Operand b) {
  auto [x, y] = widened(a, b);
  return {create<MaximumOp>(broadcastType(x, y), x.value, y.value),
          qdq::maximum(x.range, y.range)};
}

Codes Builder::minimum(Codes a, Operand b) {
  auto [x, y] = widened(a, b);
  return {create<MinimumOp>(broadcastType(x, y), x.value, y.value),
          qdq::minimum(x.range, y.range)};
}

Codes Builder::abs(Codes a) {
  a = centre(a);
  if (a.range.lo >= 0)
    return a;
  return {create<AbsOp>(a.value.getType(), a.value), a.range.abs()};
}

Codes Builder::leadingZeros(Codes a) {
  a = centre(a);
  auto count = [](double x) -> double {
    return llvm::countl_zero(uint32_t(x));
  };
  Interval range = a.range.lo < 0
                       ? Interval{0, 32}
                       : Interval{count(a.range.hi), count(a.range.lo)};
  return {create<ClzOp>(a.value.getType(), a.value), range};
}

Codes Builder::shiftLeft(Codes a, Operand amount) {
  if (is(amount, 0))
    return centre(a);
  auto [x, n] = widened(a, amount);
  return {create<LogicalLeftShiftOp>(broadcastType(x, n), x.value, n.value),
          wrapped(x.range * Interval{pow2(n.range.lo), pow2(n.range.hi)})};
}

Codes Builder::shiftRight(Codes a, Operand amount) {
  if (is(amount, 0))
    return centre(a);
  auto [x, n] = widened(a, amount);
  Interval range = x.range * Interval{pow2(-n.range.hi), pow2(-n.range.lo)};
  return {create<ArithmeticRightShiftOp>(broadcastType(x, n), x.value, n.value,
                                         /*round=*/true),
          range.rounded()};
}

Codes Builder::clamp(Codes a, Interval limits) {
  limits = limits.clampedTo(Interval::ofBits(a.bits()));
  if (limits.contains(a.range))
    return a;
  if (a.bits() == 32) {
    if (a.range.lo < limits.lo)
      a = maximum(a, limits.lo);
    return a.range.hi > limits.hi ? minimum(a, limits.hi) : a;
  }
  Interval range = a.range.clampedTo(limits);
  // One clamp does the work of two.
  if (auto inner = a.value.getDefiningOp<ClampOp>()) {
    a.value = inner.getInput();
    limits = range;
  }
  auto attribute = [&](double limit) {
    return ops.getIntegerAttr(elementOf(a.value), int64_t(limit));
  };
  return {create<ClampOp>(a.value.getType(), a.value, attribute(limits.lo),
                          attribute(limits.hi)),
          range};
}

Codes Builder::table(Codes index, ArrayRef<double> entries, bool keepFraction) {
  Shape size{int64_t(entries.size())};
  Codes values =
      constant(BroadcastConstant(size, BroadcastConstant::Values(entries)),
               size, index.bits());
  if (index.bits() == 8)
    return {create<TableOp>(index.value.getType(), index.value, values.value),
            values.range};
  double fraction = pow2(InterpolatedTable::kFractionBits);
  Codes wide{
      create<TableOp>(type(index.shape(), 32), index.value, values.value),
      values.range * fraction};
  return keepFraction ? wide : rescale(wide, 0, 1 / fraction, 16);
}

Codes Builder::reshape(Codes a, ArrayRef<int64_t> target) {
  if (auto inner = a.value.getDefiningOp<ReshapeOp>())
    a.value = inner.getInput1();
  if (a.shape() == target)
    return a;
  return {create<ReshapeOp>(type(target, a.bits()), a.value, shape(target)),
          a.range};
}

Codes Builder::transpose(Codes a, ArrayRef<int64_t> permutation) {
  View view = View::of(a.shape()).transposed(permutation);
  if (view.strides == View::of(view.shape).strides)
    return reshape(a, view.shape);
  return {create<TransposeOp>(type(view.shape, a.bits()), a.value,
                              llvm::to_vector_of<int32_t>(permutation)),
          a.range};
}

Codes Builder::slice(Codes a, ArrayRef<int64_t> start, ArrayRef<int64_t> size) {
  if (a.shape() == size)
    return a;
  Shape first(start);
  if (auto inner = a.value.getDefiningOp<SliceOp>())
    if (std::optional<Shape> before = constantShape(inner.getStart())) {
      a.value = inner.getInput1();
      for (auto [at, offset] : llvm::zip(first, *before))
        at += offset;
    }
  return {
      create<SliceOp>(type(size, a.bits()), a.value, shape(first), shape(size)),
      a.range};
}

/// A constant takes flash for each element, so a larger one is made at run
/// time.
constexpr int64_t kLargestFilled = 4096;

Codes Builder::broadcast(Codes a, ArrayRef<int64_t> target) {
  Shape multiples;
  for (auto [size, wanted] : llvm::zip(a.shape(), target))
    multiples.push_back(size == 1 && wanted > 1 ? wanted : 1);
  if (countOf(multiples) == 1)
    return a;
  // Vela runs a tile as one op for each copy.
  if (isConstantOp(a.value.getDefiningOp()) && a.range.width() == 0 &&
      countOf(target) <= kLargestFilled)
    return constant(a.range.lo, target, a.bits());
  return {create<TileOp>(type(target, a.bits()), a.value, shape(multiples)),
          a.range};
}

Codes Builder::padTo(Codes a, int64_t axis, int64_t size, double fill) {
  Shape padded(a.shape()), padding(2 * padded.size(), 0);
  padding[2 * axis + 1] = size - std::exchange(padded[axis], size);
  if (a.shape() == ArrayRef(padded))
    return a;
  return {create<PadOp>(type(padded, a.bits()), a.value, shape(padding),
                        scalar(fill, a.bits())),
          a.range.hull(Interval::point(fill))};
}

Codes Builder::concat(ArrayRef<Codes> parts, int64_t axis) {
  if (parts.size() == 1)
    return parts.front();
  if (parts.size() > kLevelMaxOperands) {
    SmallVector<Codes> groups;
    for (size_t i = 0; i < parts.size(); i += kLevelMaxOperands)
      groups.push_back(
          concat(parts.drop_front(i).take_front(kLevelMaxOperands), axis));
    return concat(groups, axis);
  }
  Shape whole(parts.front().shape());
  whole[axis] = 0;
  Interval range = parts.front().range;
  SmallVector<Value> values;
  for (Codes part : parts) {
    whole[axis] += part.shape()[axis];
    range = range.hull(part.range);
    values.push_back(part.value);
  }
  return {create<ConcatOp>(type(whole, parts.front().bits()), values,
                           uint32_t(axis)),
          range};
}

} // namespace mlir::tosa_rescale::qdq
