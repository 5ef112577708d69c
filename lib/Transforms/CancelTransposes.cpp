// Front ends wrap each convolution in transposes. Here a transpose is not
// emitted but noted: its result is a permuted view of its operand. Ops that
// work in any layout are rebuilt on that operand and pass the note on, so that
// the next transpose cancels it. Only an op that needs the layout gets a real
// one.
//
// Upstream's --tosa-reduce-transposes cannot do this. It stops at a quant cast,
// and here one follows nearly every op. Nor does it pass a concat, a slice, a
// pad or a reduction.

#include "Composites/Composites.h"
#include "Graph/Constants.h"
#include "Graph/Elementwise.h"
#include "Transforms/Stages.h"

namespace mlir::tosa_rescale::qdq {

using namespace tosa;

Type permutedType(Type type, ArrayRef<int64_t> permutation) {
  auto tensor = cast<RankedTensorType>(type);
  Type element = tensor.getElementType();
  if (auto perAxis = dyn_cast<quant::UniformQuantizedPerAxisType>(element))
    element = quant::UniformQuantizedPerAxisType::get(
        perAxis.getFlags(), perAxis.getStorageType(),
        perAxis.getExpressedType(), perAxis.getScales(),
        perAxis.getZeroPoints(),
        invertPermutationVector(permutation)[perAxis.getQuantizedDimension()],
        perAxis.getStorageTypeMin(), perAxis.getStorageTypeMax());
  return RankedTensorType::get(applyPermutation(tensor.getShape(), permutation),
                               element);
}

Value transposed(OpBuilder &builder, Location location, Value value,
                 ArrayRef<int64_t> permutation) {
  Type type = permutedType(value.getType(), permutation);
  auto quantized = dyn_cast<quant::QuantizedType>(elementOf(value));
  if (!quantized)
    return TransposeOp::create(builder, location, type, value,
                               llvm::to_vector_of<int32_t>(permutation));
  Value real = DequantizeOp::create(
      builder, location, typeOf(value).clone(quantized.getExpressedType()),
      value);
  return QuantizeOp::create(builder, location, type,
                            transposed(builder, location, real, permutation));
}

namespace {

/// transpose(base, permutation)
struct Permuted {
  Value base;
  Shape permutation;

  Permuted then(ArrayRef<int64_t> next) const {
    return {base, Shape(applyPermutation(ArrayRef(permutation), next))};
  }
  View view() const { return View::of(shapeOf(base)).transposed(permutation); }
  /// Only axes of size 1 move.
  bool isReshape() const {
    return view().strides == View::of(view().shape).strides;
  }
};

bool isReduction(Operation *op) {
  return isa<ReduceSumOp, ReduceMaxOp, ReduceMinOp>(op);
}

/// A reduction of the last axis alone is fastest as it is. Any other is as fast
/// in any layout, and leaves less to transpose.
bool reducesAnyLayout(Operation *op) {
  if (!isReduction(op))
    return false;
  Operation *before = op->getOperand(0).getDefiningOp();
  return axisOf(op) + 1 < typeOf(op->getResult(0)).getRank() ||
         (before && isReduction(before)) ||
         llvm::all_of(op->getUsers(), isReduction);
}

/// The tensors of an op that works in any layout.
OperandRange layoutFreeOperands(Operation *op) {
  if (isa<ConcatOp>(op))
    return op->getOperands();
  bool byShapes =
      isa<SliceOp, PadOp, TileOp>(op) &&
      llvm::all_of(op->getOperands(), [](Value operand) {
        return !isa<shapeType>(operand.getType()) || constantShape(operand);
      });
  // Rows along the last axis are fastest as they are.
  bool hasOtherRows =
      isComposite(op) &&
      axesOf(op) != ArrayRef<int64_t>(typeOf(op->getResult(0)).getRank() - 1);
  if (byShapes || hasOtherRows || isReduction(op) || isa<ReverseOp>(op))
    return op->getOperands().take_front();
  return elementwiseOperands(op);
}

class Canceller {
public:
  explicit Canceller(func::FuncOp function)
      : flow(findQuantizedFlow(function)), constants(function),
        builder(function.getContext()) {}

  void run(Block &block) {
    findWanted(block);
    for (Operation &op : llvm::make_early_inc_range(block)) {
      builder.setInsertionPoint(&op);
      if (isCandidate(&op) && defer(&op))
        continue;
      op.walk([&](Operation *reader) {
        for (OpOperand &operand : reader->getOpOperands())
          if (notes.contains(operand.get()))
            operand.set(emit(notes.at(operand.get()), operand.get().getLoc()));
      });
    }
    notes.clear();
    emitted.clear();
  }

private:
  bool isCandidate(Operation *op) {
    return op->getNumResults() == 1 && flow.contains(op->getResult(0)) &&
           !constants.contains(op->getResult(0)) &&
           typeOf(op->getResult(0)).hasStaticShape() &&
           llvm::all_of(op->getOperandTypes(), [](Type type) {
             auto tensor = dyn_cast<TensorType>(type);
             return !tensor || tensor.hasStaticShape();
           });
  }

  /// A note is worth passing on if it may meet a transpose, or shrink to one
  /// that is free.
  void findWanted(Block &block) {
    for (Operation &op : llvm::reverse(block)) {
      if (!isCandidate(&op))
        continue;
      Value result = op.getResult(0);
      if (isa<TransposeOp>(op) ||
          (isa<ReshapeOp>(op) && wanted.contains(result)) ||
          reducesAnyLayout(&op))
        wanted.insert(op.getOperand(0));
      else if (wanted.contains(result))
        wanted.insert_range(layoutFreeOperands(&op));
    }
  }

  Permuted viewOf(Value value) const {
    return notes.lookup_or(
        value, {value, llvm::to_vector<4>(llvm::seq(typeOf(value).getRank()))});
  }

  Value reshape(Value value, ArrayRef<int64_t> shape, Location location) {
    if (auto inner = value.getDefiningOp<ReshapeOp>())
      if (shapeOf(inner.getInput1()) == shape)
        return inner.getInput1();
    if (shapeOf(value) == shape)
      return value;
    return ReshapeOp::create(builder, location, typeOf(value).clone(shape),
                             value, constShape(shape, location));
  }

  Value constShape(ArrayRef<int64_t> values, Location location) {
    ImplicitLocOpBuilder located(location, builder);
    return getTosaConstShape(located, values);
  }

  Attribute keyOf(const Permuted &view) {
    return builder.getDenseI64ArrayAttr(view.permutation);
  }

  Value emit(const Permuted &view, Location location) {
    if (isIdentityPermutation(view.permutation))
      return view.base;
    if (Value known = emitted.lookup({view.base, keyOf(view)}))
      return known;
    Value result =
        view.isReshape() && !Quantization::of(view.base)
            ? reshape(view.base, view.view().shape, location)
            : transposed(builder, location, view.base, view.permutation);
    return emitted[{view.base, keyOf(view)}] = result;
  }

  bool isFree(const Permuted &view) {
    return view.isReshape() || constants.contains(view.base) ||
           emitted.contains({view.base, keyOf(view)});
  }

  bool defer(Operation *op) {
    Value result = op->getResult(0), input = op->getOperand(0);
    if (auto transpose = dyn_cast<TransposeOp>(op)) {
      notes[result] = viewOf(input).then(permutationOf(transpose));
      return true;
    }
    if (isa<ReshapeOp>(op))
      return notes.contains(input) && wanted.contains(result) &&
             deferReshape(result, notes.at(input));

    // Follow the largest operand that has a note.
    OperandRange operands = layoutFreeOperands(op);
    Value leader;
    for (Value operand : operands)
      if (notes.contains(operand) &&
          !isIdentityPermutation(notes.at(operand).permutation) &&
          (!leader || countOf(shapeOf(operand)) > countOf(shapeOf(leader))))
        leader = operand;
    if (!leader)
      return false;
    Shape permutation = notes.at(leader).permutation;
    Shape inverse(invertPermutationVector(permutation));
    int moves = 0, stays = 0;
    for (Value operand : operands) {
      moves += !isFree(viewOf(operand).then(inverse));
      stays += !isFree(viewOf(operand));
    }
    // Unless it may cancel, a note only passes what costs it nothing, so that
    // the transpose moves few bits.
    bool passes = wanted.contains(result) ? moves <= stays
                  : isReduction(op)
                      ? reducesAnyLayout(op)
                      : moves == 0 && !elementwiseOperands(op).empty() &&
                            shapeOf(leader) == shapeOf(result) &&
                            (leader.hasOneUse() || isa<DequantizeOp>(op));
    if (!passes && !isa<DequantizeOp>(op))
      return false;
    notes[result] = {rebuild(op, operands.size(), inverse), permutation};
    return true;
  }

  /// The op on operands that are permuted by `inverse`.
  Value rebuild(Operation *op, size_t tensors, ArrayRef<int64_t> inverse) {
    SmallVector<Value> operands(op->getOperands());
    for (auto [i, operand] : llvm::enumerate(operands)) {
      if (i < tensors) {
        operand = emit(viewOf(operand).then(inverse), op->getLoc());
      } else if (std::optional<Shape> values = constantShape(operand)) {
        size_t each = values->size() / inverse.size();
        Shape permuted;
        for (int64_t axis : inverse)
          llvm::append_range(permuted,
                             ArrayRef(*values).slice(axis * each, each));
        operand = constShape(permuted, op->getLoc());
      }
    }
    Operation *copy = builder.clone(*op);
    copy->setOperands(operands);
    Value result = copy->getResult(0);
    result.setType(permutedType(result.getType(), inverse));
    if (isComposite(op)) {
      Shape axes = llvm::map_to_vector<4>(axesOf(op), [&](int64_t axis) {
        return invertPermutationVector(inverse)[axis];
      });
      llvm::sort(axes);
      copy->setAttr("axes", builder.getDenseI64ArrayAttr(axes));
    }
    if (copy->hasAttr("axis"))
      copy->setAttr("axis", builder.getI32IntegerAttr(
                                invertPermutationVector(inverse)[axisOf(op)]));
    return result;
  }

  /// A reshape passes a note on if it joins only axes that are joined in the
  /// base too.
  bool deferReshape(Value result, Permuted note) {
    std::optional<View> view = note.view().reshaped(shapeOf(result));
    if (!view || view->shape.empty())
      return false;
    Shape order = llvm::to_vector<4>(llvm::seq<int64_t>(view->shape.size()));
    // Axes of size 1 go first, where they leave the last axis as it is.
    auto weight = [&](int64_t axis) {
      return view->strides[axis] ? view->strides[axis] : INT64_MAX;
    };
    llvm::stable_sort(
        order, [&](int64_t a, int64_t b) { return weight(a) > weight(b); });
    notes[result] = {
        reshape(note.base, view->transposed(order).shape, result.getLoc()),
        Shape(invertPermutationVector(order))};
    return true;
  }

  DenseSet<Value> flow;
  Constants constants;
  OpBuilder builder;
  DenseSet<Value> wanted;
  DenseMap<Value, Permuted> notes;
  DenseMap<std::pair<Value, Attribute>, Value> emitted;
};

} // namespace

void cancelTransposes(func::FuncOp function) {
  SmallVector<Block *> blocks;
  function.walk<WalkOrder::PreOrder>(
      [&](Block *block) { blocks.push_back(block); });
  Canceller canceller(function);
  for (Block *block : blocks)
    canceller.run(*block);
}

} // namespace mlir::tosa_rescale::qdq
