#include "Graph/Constants.h"

#include "Graph/Elementwise.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/Support/Endian.h"

namespace mlir::tosa_rescale::qdq {

/// Larger results are not cached, so that weights are never held as doubles.
constexpr size_t kMaxCachedElements = 1 << 16;
/// Evaluation recurses through this many constant ops at most.
constexpr int kMaxDepth = 200;

static size_t byteSize(Type element) {
  return llvm::PowerOf2Ceil(
      llvm::divideCeil(element.getIntOrFloatBitWidth(), 8));
}

/// Calls `visit` with a value of the signed integer type of `size` bytes.
template <typename Visit>
static void withIntegerType(size_t size, Visit visit) {
  if (size == 1)
    visit(int8_t());
  else if (size == 2)
    visit(int16_t());
  else if (size == 4)
    visit(int32_t());
  else
    visit(int64_t());
}

template <typename T>
static T load(ArrayRef<char> bytes, int64_t index) {
  return llvm::support::endian::read<T>(bytes.data() + index * sizeof(T),
                                        llvm::endianness::native);
}

static StoredElements own(std::vector<char> bytes, Type element,
                          ArrayRef<int64_t> shape) {
  auto owner = std::make_shared<std::vector<char>>(std::move(bytes));
  return {*owner, element, View::of(shape), owner};
}

std::optional<StoredElements> StoredElements::of(Value value) {
  Operation *op = value.getDefiningOp();
  if (!isConstantOp(op))
    return std::nullopt;
  auto attribute = op->getAttrOfType<ElementsAttr>(
      isa<arith::ConstantOp>(op) ? "value" : "values");
  if (!attribute || attribute.empty())
    return std::nullopt;
  Type element = attribute.getElementType();
  ArrayRef<int64_t> shape = attribute.getShapedType().getShape();
  if (!element.isIntOrFloat() || element.getIntOrFloatBitWidth() > 64)
    return std::nullopt;
  if (auto dense = dyn_cast<DenseElementsAttr>(attribute)) {
    if (element.isInteger(1)) {
      auto bits = dense.getValues<bool>();
      return own({bits.begin(), bits.end()}, element, shape);
    }
    if (dense.isSplat())
      return StoredElements{dense.getRawData(), element, View::of({}, shape)};
  }
  ArrayRef<char> bytes;
  if (auto dense = dyn_cast<DenseElementsAttr>(attribute))
    bytes = dense.getRawData();
  else if (auto resource = dyn_cast<DenseResourceElementsAttr>(attribute))
    bytes = resource.getData();
  if (bytes.size() != countOf(shape) * byteSize(element))
    return std::nullopt;
  return StoredElements{bytes, element, View::of(shape)};
}

std::vector<char> StoredElements::packed() const {
  size_t size = countOf(view.shape) * byteSize(element);
  if (view.strides == View::of(view.shape).strides)
    return bytes.slice(view.start * byteSize(element), size).vec();
  std::vector<char> result(size);
  withIntegerType(byteSize(element), [&]<typename T>(T) {
    T *next = reinterpret_cast<T *>(result.data());
    view.forEach(
        [&next, bytes = bytes](int64_t i) { *next++ = load<T>(bytes, i); });
  });
  return result;
}

BroadcastConstant::Values StoredElements::numbers(bool isUnsigned) const {
  BroadcastConstant::Values values;
  values.reserve(countOf(view.shape));
  unsigned width = element.getIntOrFloatBitWidth();
  isUnsigned |= element.isUnsignedInteger() || width == 1;
  auto real = dyn_cast<FloatType>(element);
  bool isF32 = element.isF32();
  withIntegerType(byteSize(element), [&]<typename T>(T) {
    view.forEach([&](int64_t i) {
      uint64_t bits =
          load<T>(bytes, i) & llvm::maskTrailingOnes<uint64_t>(width);
      if (isF32)
        values.push_back(llvm::bit_cast<float>(uint32_t(bits)));
      else if (real)
        values.push_back(FloatAttr::getValueAsDouble(
            APFloat(real.getFloatSemantics(), APInt(width, bits))));
      else
        values.push_back(isUnsigned ? double(bits)
                                    : double(llvm::SignExtend64(bits, width)));
    });
  });
  return values;
}

static QuantizedConstant moved(QuantizedConstant constant,
                               function_ref<View(const View &)> move) {
  for (BroadcastConstant *field :
       {&constant.quantization.scale, &constant.quantization.zeroPoint})
    *field = field->moved(constant.codes.view.shape, move);
  constant.codes.view = move(constant.codes.view);
  return constant;
}

QuantizedConstant
QuantizedConstant::transposed(ArrayRef<int64_t> permutation) const {
  return moved(*this,
               [&](const View &view) { return view.transposed(permutation); });
}

QuantizedConstant QuantizedConstant::reshaped(ArrayRef<int64_t> shape) const {
  QuantizedConstant result = *this;
  for (BroadcastConstant *field :
       {&result.quantization.scale, &result.quantization.zeroPoint})
    *field = field->reshaped(codes.view.shape, shape);
  if (std::optional<View> view = codes.view.reshaped(shape))
    result.codes.view = *view;
  else
    result.codes = own(codes.packed(), codes.element, shape);
  return result;
}

BroadcastConstant QuantizedConstant::signedCodes() const {
  return BroadcastConstant(codes.view.shape, codes.numbers(isUnsigned)) -
         quantization.unsignedOffset;
}

/// The change of view that a transpose, slice or reversal stands for.
static std::function<View(const View &)> viewChange(Operation *op) {
  if (auto transpose = dyn_cast<tosa::TransposeOp>(op))
    return [=](const View &view) {
      return view.transposed(permutationOf(transpose));
    };
  if (auto slice = dyn_cast<tosa::SliceOp>(op))
    if (std::optional<Shape> start = constantShape(slice.getStart()))
      return [=](const View &view) {
        return view.sliced(*start, shapeOf(op->getResult(0)));
      };
  if (isa<tosa::ReverseOp>(op))
    return [axis = axisOf(op)](View view) {
      view.start += (view.shape[axis] - 1) * view.strides[axis];
      view.strides[axis] *= -1;
      return view;
    };
  return nullptr;
}

/// The operands that must be constant for `op` to be. Empty if it cannot be.
static OperandRange foldedOperands(Operation *op) {
  if (OperandRange operands = elementwiseOperands(op); !operands.empty())
    return operands;
  if (isa<tosa::ConcatOp>(op))
    return op->getOperands();
  bool folds =
      viewChange(op) ||
      isa<tosa::ReshapeOp, tosa::TileOp, tosa::ReduceSumOp, StorageCastOp>(op);
  return op->getOperands().take_front(folds);
}

Constants::Constants(Operation *root) {
  DenseMap<Value, int> depths;
  root->walk([&](Operation *op) {
    if (op->getNumResults() != 1)
      return;
    auto type = dyn_cast<RankedTensorType>(op->getResult(0).getType());
    if (!type || !type.hasStaticShape())
      return;
    OperandRange operands = foldedOperands(op);
    int depth = 0;
    for (Value operand : operands)
      depth = std::max(depth, depths.lookup_or(operand, kMaxDepth) + 1);
    if (depth > kMaxDepth ||
        (operands.empty() && !StoredElements::of(op->getResult(0))))
      return;
    depths[op->getResult(0)] = depth;
    members.insert(op->getResult(0));
  });
}

static BroadcastConstant concatenate(Operation *op,
                                     ArrayRef<BroadcastConstant> operands) {
  ArrayRef<int64_t> shape = shapeOf(op->getResult(0));
  BroadcastConstant::Values values(countOf(shape));
  Shape begin(shape.size(), 0);
  for (auto [operand, field] : llvm::zip(op->getOperands(), operands)) {
    BroadcastConstant::Values part = field.expanded(shapeOf(operand));
    View::of(shape)
        .sliced(begin, shapeOf(operand))
        .forEach([&, next = part.begin()](int64_t i) mutable {
          values[i] = *next++;
        });
    begin[axisOf(op)] += shapeOf(operand)[axisOf(op)];
  }
  return BroadcastConstant(shape, std::move(values));
}

/// Packs codes into the integer type of their quantization.
static QuantizedConstant store(const BroadcastConstant &codes,
                               Quantization quantization, Value value) {
  size_t size = quantization.bits / 8;
  std::vector<char> bytes(codes.values().size() * size);
  withIntegerType(size, [&]<typename T>(T) {
    llvm::copy(codes.values(), reinterpret_cast<T *>(bytes.data()));
  });
  StoredElements stored =
      own(std::move(bytes),
          IntegerType::get(value.getContext(), quantization.bits), {});
  stored.view = View::of(codes.shape(), shapeOf(value));
  quantization.unsignedOffset = 0;
  return {stored, quantization};
}

std::optional<QuantizedConstant> Constants::quantized(Value value) {
  if (!contains(value))
    return std::nullopt;
  Operation *op = value.getDefiningOp();
  std::optional<Quantization> quantization = Quantization::of(value);
  if (isa<QuantizeOp>(op))
    return store(quantization->quantize(evaluate(op->getOperand(0))),
                 *quantization, value);
  if (quantization && (isa<StorageCastOp>(op) || !op->getNumOperands())) {
    Value source = op->getNumOperands() ? op->getOperand(0) : value;
    std::optional<StoredElements> stored = StoredElements::of(source);
    if (stored)
      return QuantizedConstant{
          *stored, *quantization,
          !cast<quant::QuantizedType>(elementOf(value)).isSigned()};
    BroadcastConstant codes = evaluate(source).map([&](double code) {
      double offset = quantization->unsignedOffset;
      return code < 0 ? code + offset : code - offset;
    });
    return store(codes, *quantization, value);
  }
  if (isa<tosa::ConcatOp>(op)) {
    SmallVector<BroadcastConstant> codes, scales, zeroPoints;
    unsigned bits = 8;
    for (Value operand : op->getOperands()) {
      std::optional<QuantizedConstant> part = quantized(operand);
      if (!part)
        return std::nullopt;
      codes.push_back(part->signedCodes());
      scales.push_back(part->quantization.scale);
      zeroPoints.push_back(part->quantization.zeroPoint);
      bits = std::max(bits, part->quantization.bits);
    }
    return store(concatenate(op, codes),
                 {concatenate(op, scales), concatenate(op, zeroPoints),
                  Interval::ofBits(bits), bits},
                 value);
  }
  auto change = viewChange(op);
  if (!change && !isa<DequantizeOp, tosa::ReshapeOp, tosa::IdentityOp>(op))
    return std::nullopt;
  std::optional<QuantizedConstant> source = quantized(op->getOperand(0));
  if (!source)
    return std::nullopt;
  return change ? moved(*source, change) : source->reshaped(shapeOf(value));
}

BroadcastConstant Constants::evaluate(Value value) {
  if (auto cached = small.find(value); cached != small.end())
    return cached->second;
  BroadcastConstant field = compute(value.getDefiningOp());
  if (field.values().size() <= kMaxCachedElements)
    small[value] = field;
  return field;
}

std::optional<double> Constants::scalar(Value value) {
  if (!contains(value))
    return std::nullopt;
  BroadcastConstant field = evaluate(value);
  return field.isUniform() ? std::optional(field.scalar()) : std::nullopt;
}

BroadcastConstant Constants::compute(Operation *op) {
  Value result = op->getResult(0);
  ArrayRef<int64_t> shape = shapeOf(result);
  if (Quantization::of(result))
    if (std::optional<QuantizedConstant> constant = quantized(result))
      return constant->quantization.dequantize(constant->signedCodes());
  if (!op->getNumOperands()) {
    StoredElements stored = *StoredElements::of(result);
    if (llvm::all_of(stored.view.strides, [](int64_t s) { return s == 0; }))
      stored.view = View::of({});
    return BroadcastConstant(stored.view.shape, stored.numbers());
  }

  Value source = op->getOperand(0);
  if (isa<StorageCastOp>(op)) {
    Quantization quantization = *Quantization::of(source);
    double offset = quantization.unsignedOffset;
    return quantization.quantize(evaluate(source)).map([&](double code) {
      return code < 0 ? code + offset : code - offset;
    });
  }
  SmallVector<BroadcastConstant> operands = llvm::map_to_vector(
      foldedOperands(op), [&](Value operand) { return evaluate(operand); });
  const BroadcastConstant &x = operands.front();
  if (auto change = viewChange(op))
    return x.moved(shapeOf(source), change);
  if (isa<tosa::ReshapeOp>(op))
    return x.reshaped(shapeOf(source), shape);
  if (isa<tosa::ReduceSumOp>(op))
    return x.reduced(shapeOf(source), axisOf(op), std::plus<double>());
  if (isa<tosa::TileOp>(op)) {
    // Each axis becomes a pair: the repeat, which is broadcast, and itself.
    Shape single, repeated;
    for (auto [size, tiled] : llvm::zip(shapeOf(source), shape)) {
      single.append({1, size});
      repeated.append({tiled / size, size});
    }
    return x.reshaped(shapeOf(source), single).reshaped(repeated, shape);
  }
  if (!isa<tosa::ConcatOp>(op))
    return evaluateElementwise(op, operands);

  return concatenate(op, operands);
}

} // namespace mlir::tosa_rescale::qdq
