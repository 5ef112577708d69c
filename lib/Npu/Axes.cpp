// Ops whose axes an NPU's registers cannot describe: too long, in a batch, or
// not the one that it reverses. Vela cuts up elementwise ops by itself.

#include "Npu/Legalize.h"

namespace mlir::tosa_rescale::qdq {

Codes sliceAlong(Builder &builder, Value x, int64_t axis, int64_t start,
                 int64_t size) {
  Shape first(shapeOf(x).size(), 0), sizes(shapeOf(x));
  first[axis] = start;
  sizes[axis] = size;
  return builder.slice(Codes::unknown(x), first, sizes);
}

namespace {
using namespace tosa;

/// The tensor as [before, axis, after].
Shape aroundAxis(Value x, int64_t axis) {
  ArrayRef<int64_t> shape = shapeOf(x);
  return {countOf(shape.take_front(axis)), shape[axis],
          countOf(shape.drop_front(axis + 1))};
}

class AxisForms {
public:
  explicit AxisForms(Builder &builder)
      : builder(builder), target(builder.target), limit(target.maxAxis) {}

  std::optional<Codes> rewrite(ReverseOp op) {
    Value input = op.getInput1();
    ArrayRef<int64_t> shape = shapeOf(input);
    int64_t axis = axisOf(op);
    bool isImageSide = shape.size() == 4 && shape[0] == 1 && axis % 3 != 0;
    if (target.hasGeneralReverse || isImageSide || isBoolean(input))
      return std::nullopt;
    Shape image = aroundAxis(input, axis);
    image.insert(image.begin(), 1);
    Codes x = builder.reshape(Codes::unknown(input), image);
    x.value = builder.create<ReverseOp>(x.value.getType(), x.value, 2u);
    return builder.reshape(x, shape);
  }

  /// Without padding or interpolation, a batch is just a taller image.
  std::optional<Codes> rewrite(ResizeOp op) {
    Shape from(shapeOf(op.getInput())), to(shapeOf(op));
    Shape scale = *constantShape(op.getScale());
    if (target.hasGeneralResize || from[0] == 1 || !movesData(op) ||
        to[1] * scale[1] != from[1] * scale[0])
      return std::nullopt;
    from[1] *= std::exchange(from[0], 1);
    to[1] *= std::exchange(to[0], 1);
    Codes tall = builder.reshape(Codes::unknown(op.getInput()), from);
    return builder.reshape(on(op, {tall.value}, to), shapeOf(op));
  }

  /// With a batch, Vela transposes in steps for which it merges axes.
  std::optional<Codes> rewrite(TransposeOp op) {
    ArrayRef<int64_t> shape = shapeOf(op.getInput1());
    if (target.splitsLongTransposes || countOf(shape) <= limit)
      return std::nullopt;
    int64_t axis = llvm::max_element(shape) - shape.begin();
    auto isLong = [](int64_t size) { return size > 1; };
    if (shape[axis] <= limit) {
      axis = llvm::find_if(shape, isLong) - shape.begin();
      int64_t least =
          *llvm::min_element(llvm::make_filter_range(shape, isLong));
      if (llvm::count_if(shape, isLong) <= 3 || countOf(shape) / least <= limit)
        return std::nullopt;
    }
    Shape permutation = permutationOf(op);
    auto parts = inParts(shape[axis], [&](int64_t start, int64_t size) {
      return builder.transpose(
          sliceAlong(builder, op.getInput1(), axis, start, size), permutation);
    });
    return builder.concat(parts,
                          llvm::find(permutation, axis) - permutation.begin());
  }

  /// Vela would keep the partial results of a long axis in the input's type,
  /// and apply a fused rescale to each.
  template <typename Reduce>
    requires llvm::is_one_of<Reduce, ReduceSumOp, ReduceMaxOp,
                             ReduceMinOp>::value
  std::optional<Codes> rewrite(Reduce op) {
    Shape shape = aroundAxis(op.getInput(), axisOf(op));
    // A sum over any axis but the last starts with a transpose.
    bool transposes = isa<ReduceSumOp>(*op) && !target.splitsLongTransposes &&
                      axisOf(op) + 1 < typeOf(op).getRank();
    int64_t axis = transposes ? llvm::max_element(shape) - shape.begin() : 1;
    if (shape[axis] <= limit)
      return std::nullopt;
    Value x = builder.reshape(Codes::unknown(op.getInput()), shape).value;
    auto parts = inParts(shape[axis], [&](int64_t start, int64_t size) {
      Value part = sliceAlong(builder, x, axis, start, size).value;
      return Codes::unknown(builder.reduce<Reduce>(part, 1));
    });
    if (axis != 1)
      return builder.reshape(builder.concat(parts, axis), shapeOf(op));
    Codes all = isa<ReduceSumOp>(*op)   ? builder.add(parts[0], parts[1])
                : isa<ReduceMaxOp>(*op) ? builder.maximum(parts[0], parts[1])
                                        : builder.minimum(parts[0], parts[1]);
    return builder.reshape(builder.rescale(all, 0, 1, bitsOf(op)), shapeOf(op));
  }

  /// Ethos-U55 cannot keep a sum from one op to the next.
  std::optional<Codes> rewrite(MatMulOp op) {
    Value a = op.getA(), b = op.getB();
    Shape sizes{shapeOf(a)[0], shapeOf(a)[1], shapeOf(b)[2], shapeOf(a)[2]};
    int64_t axis = llvm::max_element(sizes) - sizes.begin();
    bool isSummed = axis == 3;
    if (target.splitsLongTransposes || sizes[axis] <= limit || bitsOf(op) != 32)
      return std::nullopt;
    // For batches, rows, columns and the summed axis: where each operand has
    // it.
    constexpr int kNone = -1, kInA[] = {0, 1, kNone, 2},
                  kInB[] = {0, kNone, 2, 1};
    auto parts = inParts(sizes[axis], [&](int64_t start, int64_t size) {
      auto part = [&](Value x, int own) {
        return own == kNone ? x
                            : sliceAlong(builder, x, own, start, size).value;
      };
      Shape shape(shapeOf(op));
      if (!isSummed)
        shape[axis] = size;
      return on(op, {part(a, kInA[axis]), part(b, kInB[axis])}, shape);
    });
    return isSummed ? builder.add(parts[0], parts[1])
                    : builder.concat(parts, axis);
  }

  /// The count of a copy's rows is a register of 16 bits.
  std::optional<Codes> rewrite(GatherOp op) {
    int64_t count = shapeOf(op.getIndices())[1];
    if (count < limit)
      return std::nullopt;
    auto parts = inParts(count, [&](int64_t start, int64_t size) {
      Shape shape(shapeOf(op));
      shape[1] = size;
      Value indices =
          sliceAlong(builder, op.getIndices(), 1, start, size).value;
      return on(op, {op.getValues(), indices}, shape);
    });
    return builder.concat(parts, 1);
  }

  std::optional<Codes> rewrite(ScatterOp op) {
    int64_t count = shapeOf(op.getIndices())[1];
    if (count < limit)
      return std::nullopt;
    Codes result = Codes::unknown(op.getValuesIn());
    return inParts(count,
                   [&](int64_t start, int64_t size) {
                     auto part = [&](Value x) {
                       return sliceAlong(builder, x, 1, start, size).value;
                     };
                     return result = on(op,
                                        {result.value, part(op.getIndices()),
                                         part(op.getInput())},
                                        shapeOf(op));
                   })
        .back();
  }

private:
  /// Two halves, which are halved again in the next sweep if need be.
  static SmallVector<Codes, 2>
  inParts(int64_t length, function_ref<Codes(int64_t, int64_t)> make) {
    Codes first = make(0, length / 2);
    return {first, make(length / 2, length - length / 2)};
  }

  /// A copy of `op` whose first operands are `inputs`.
  Codes on(Operation *op, ArrayRef<Value> inputs, ArrayRef<int64_t> shape) {
    SmallVector<Value> operands(op->getOperands());
    llvm::copy(inputs, operands.begin());
    return Codes::unknown(
        builder.recreate(op, operands, typeOf(op->getResult(0)).clone(shape)));
  }

  Builder &builder;
  const Target &target;
  int64_t limit;
};

} // namespace

void legalizeAxes(Builder &builder, Operation *op) {
  TypeSwitch<Operation *>(op)
      .Case<ReverseOp, ResizeOp, TransposeOp, ReduceSumOp, ReduceMaxOp,
            ReduceMinOp, MatMulOp, GatherOp, ScatterOp>([&](auto each) {
        if (std::optional<Codes> codes = AxisForms(builder).rewrite(each))
          each.getResult().replaceAllUsesWith(codes->value);
      });
}

} // namespace mlir::tosa_rescale::qdq
