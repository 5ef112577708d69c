//===- TensorRange.cpp - What is known of a tensor's values ---------------===//

#include "TensorRange.h"

#include "mlir/Dialect/Quant/IR/QuantTypes.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/TypeUtilities.h"

#include <cstring>

namespace mlir::tosa_rescale::checker {

static constexpr int64_t kMaxChannels = 1 << 20;

unsigned integerWidth(Type type) {
  type = getElementTypeOrSelf(type);
  if (auto integer = dyn_cast<IntegerType>(type))
    return integer.getWidth();
  if (auto quantized = dyn_cast<quant::QuantizedType>(type))
    return quantized.getStorageTypeIntegralWidth();
  return 0;
}

Interval typeLimits(Type type) {
  unsigned width = integerWidth(type);
  if (width == 0 || width >= 64)
    return Interval::ofSigned(64);
  type = getElementTypeOrSelf(type);
  auto quantized = dyn_cast<quant::QuantizedType>(type);
  bool isUnsigned =
      quantized ? !quantized.isSigned() : type.isUnsignedInteger();
  return isUnsigned || width == 1 ? Interval::ofUnsigned(width)
                                  : Interval::ofSigned(width);
}

std::optional<ArrayRef<int64_t>> staticShape(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  if (!type)
    return std::nullopt;
  int64_t size = 1;
  for (int64_t length : type.getShape())
    if (length <= 0 || llvm::MulOverflow(size, length, size))
      return std::nullopt;
  return type.getShape();
}

Interval axisLength(Value value, int64_t axis) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  if (!type || axis < 0 || axis >= type.getRank() || type.getDimSize(axis) <= 0)
    return {1, INT64_MAX};
  return Interval::point(type.getDimSize(axis));
}

Channels Channels::along(Value value, int64_t axis) {
  auto shape = staticShape(value);
  if (!shape || axis < 0 || axis >= int64_t(shape->size()) ||
      (*shape)[axis] > kMaxChannels)
    return {};
  return {llvm::product_of(shape->drop_front(axis + 1)), (*shape)[axis]};
}

//===----------------------------------------------------------------------===//
// Constant
//===----------------------------------------------------------------------===//

static ArrayRef<char> rawBytes(ElementsAttr attr) {
  if (auto dense = dyn_cast<DenseIntElementsAttr>(attr))
    return dense.getRawData();
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(attr))
    if (AsmResourceBlob *blob = resource.getRawHandle().getBlob())
      return blob->getData();
  return {};
}

template <typename T>
static ArrayRef<T> viewAs(ArrayRef<char> bytes) {
  return {reinterpret_cast<const T *>(bytes.data()), bytes.size() / sizeof(T)};
}

/// Copies out little-endian elements that are `width` bits of whole bytes.
template <typename T>
static std::vector<T> decode(ArrayRef<char> bytes, unsigned width,
                             bool isSigned) {
  size_t step = llvm::divideCeil(width, 8);
  std::vector<T> values(bytes.size() / step);
  for (size_t i = 0; i < values.size(); ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, bytes.data() + i * step, step);
    values[i] = isSigned ? llvm::SignExtend64(bits, width)
                         : int64_t(bits & llvm::maxUIntN(width));
  }
  return values;
}

std::shared_ptr<const Constant> Constant::read(ElementsAttr attr, Type type) {
  unsigned width = integerWidth(type);
  if (width == 0 || width > 64 || attr.empty())
    return nullptr;
  auto result = std::make_shared<Constant>();
  if (auto dense = dyn_cast<DenseIntElementsAttr>(attr); dense && width == 1) {
    // MLIR packs booleans into bits.
    llvm::append_range(result->narrowCopy, dense.getValues<bool>());
    result->elements = ArrayRef(result->narrowCopy);
    return result;
  }

  ArrayRef<char> bytes = rawBytes(attr);
  size_t step = llvm::divideCeil(width, 8);
  if (bytes.size() / step != size_t(attr.getNumElements()))
    return nullptr;
  bool isSigned = typeLimits(type).min < 0;
  bool inPlace =
      isSigned && reinterpret_cast<uintptr_t>(bytes.data()) % step == 0;
  if (inPlace && width == 8) {
    result->elements = viewAs<int8_t>(bytes);
  } else if (inPlace && width == 16) {
    result->elements = viewAs<int16_t>(bytes);
  } else if (inPlace && width == 32) {
    result->elements = viewAs<int32_t>(bytes);
  } else if (width < 8) {
    result->narrowCopy = decode<int8_t>(bytes, width, isSigned);
    result->elements = ArrayRef(result->narrowCopy);
  } else {
    result->wideCopy = decode<int64_t>(bytes, width, isSigned);
    result->elements = ArrayRef(result->wideCopy);
  }
  return result;
}

std::vector<Interval> Constant::scan(int64_t begin, int64_t end,
                                     Channels channels) const {
  int64_t run = channels.count == 1 ? end - begin : channels.stride;
  std::vector<Interval> found(channels.count, {INT64_MAX, INT64_MIN});
  visit([&](auto values) {
    for (int64_t position = begin; position < end;)
      for (Interval &interval : found) {
        // In the element's own type, so that the loop vectorizes.
        auto min = values[position], max = min;
        for (auto value : values.slice(position, run)) {
          min = std::min(min, value);
          max = std::max(max, value);
        }
        interval = interval.join({min, max});
        position += run;
      }
  });
  return found;
}

//===----------------------------------------------------------------------===//
// TensorRange
//===----------------------------------------------------------------------===//

TensorRange::TensorRange(int64_t stride, std::vector<Interval> perChannel)
    : bounds(perChannel.front()) {
  if (llvm::all_equal(perChannel))
    return;
  for (Interval interval : perChannel)
    bounds = bounds.join(interval);
  layout = {stride, int64_t(perChannel.size())};
  intervals = std::make_shared<std::vector<Interval>>(std::move(perChannel));
}

TensorRange TensorRange::ofConstant(ElementsAttr attr, Value result) {
  Interval limits = typeLimits(result.getType());
  auto dense = dyn_cast<DenseIntElementsAttr>(attr);
  if (dense && dense.isSplat() && integerWidth(dense.getType()) <= 64)
    return Interval::point(dense.getSplatValue<APInt>().getSExtValue())
        .wrapTo(limits);
  auto constant = Constant::read(attr, result.getType());
  if (!constant)
    return limits;
  // A vector, in whatever rank, is a value per channel. Other constants are
  // scanned when a user asks about particular channels.
  int64_t size = constant->size();
  bool isVector = size <= kMaxChannels &&
                  llvm::is_contained(attr.getShapedType().getShape(), size);
  TensorRange range(1, constant->scan(0, size, {1, isVector ? size : 1}));
  if (!range.bounds.isPoint())
    range.elements = std::move(constant);
  return range;
}

Interval TensorRange::element(int64_t position) const {
  if (elements)
    return Interval::point((*elements)[position]);
  return (*this)[position / layout.stride % layout.count];
}

/// Whether each of the target's channels lies inside one of ours.
bool TensorRange::refines(Channels target) const {
  return intervals && layout.stride % target.stride == 0 &&
         target.stride * target.count % (layout.stride * layout.count) == 0;
}

TensorRange TensorRange::regroup(Channels target) const {
  if (target.count == 1)
    return bounds;
  if (target == layout)
    return *this;
  if (elements && elements->size() % (target.stride * target.count) == 0)
    return {target.stride, elements->scan(0, elements->size(), target)};
  if (!refines(target))
    return bounds;
  return build(target, [&](int64_t channel) {
    return (*this)[channel * target.stride / layout.stride % layout.count];
  });
}

TensorRange TensorRange::movedTo(Value value, int64_t axis) const {
  Channels target = Channels::along(value, axis);
  TensorRange moved(bounds);
  if (intervals && target.count == layout.count) {
    moved.layout = target;
    moved.intervals = intervals;
  }
  return moved;
}

std::optional<int64_t> TensorRange::axisIn(Value value) const {
  if (auto shape = intervals ? staticShape(value) : std::nullopt)
    for (int64_t axis = 0; axis < int64_t(shape->size()); ++axis)
      if (refines(Channels::along(value, axis)))
        return axis;
  return std::nullopt;
}

TensorRange TensorRange::join(const TensorRange &other) const {
  if (*this == other)
    return *this;
  Channels common = isUniform() ? other.layout : layout;
  TensorRange a = regroup(common), b = other.regroup(common);
  TensorRange joined =
      build(common, [&](int64_t c) { return a[c].join(b[c]); });
  joined.unboundedSource =
      unboundedSource ? unboundedSource : other.unboundedSource;
  return joined;
}

bool TensorRange::operator==(const TensorRange &other) const {
  return bounds == other.bounds && layout == other.layout &&
         elements == other.elements &&
         (intervals == other.intervals || *intervals == *other.intervals);
}

} // namespace mlir::tosa_rescale::checker
