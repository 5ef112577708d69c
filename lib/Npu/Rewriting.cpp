#include "Npu/Rewriting.h"

#include "Graph/Constants.h"

namespace mlir::tosa_rescale::qdq {

// Ops go by their classes here, not by traits as in m_Constant. In a plugin, a
// trait's ID differs from the host's if their compilers spell its name apart.
bool isElementwise(Operation *op) {
  using namespace tosa;
  return isa<AbsOp, AddOp, ArithmeticRightShiftOp, BitwiseAndOp, BitwiseNotOp,
             BitwiseOrOp, BitwiseXorOp, ClzOp, EqualOp, GreaterEqualOp,
             GreaterOp, IntDivOp, LogicalAndOp, LogicalLeftShiftOp,
             LogicalNotOp, LogicalOrOp, LogicalRightShiftOp, LogicalXorOp,
             MaximumOp, MinimumOp, MulOp, NegateOp, SelectOp, SubOp>(op);
}

bool worksByPixel(Operation *op, Value value) {
  using namespace tosa;
  if (!isa<RescaleOp, ClampOp, TableOp, MulOp, AddOp, SubOp, MaximumOp,
           MinimumOp, ArithmeticRightShiftOp>(op) ||
      op->getOperand(0) != value || op->getBlock() != value.getParentBlock() ||
      shapeOf(op->getResult(0)) != shapeOf(value))
    return false;
  return llvm::all_of(op->getOperands().drop_front(), [](Value operand) {
    return isa_and_present<DenseIntElementsAttr>(constantOf(operand)) &&
           countOf(shapeOf(operand).drop_back()) == 1;
  });
}

std::optional<double> scalarOf(Value value) {
  std::optional<StoredElements> stored = StoredElements::of(value);
  if (!stored || countOf(stored->view.storedShape()) != 1)
    return std::nullopt;
  stored->view.shape = stored->view.storedShape();
  return stored->numbers().front();
}

Attribute constantOf(Value value) {
  Operation *op = value.getDefiningOp();
  if (auto constant = dyn_cast_if_present<tosa::ConstOp>(op))
    return constant.getValues();
  if (auto shape = dyn_cast_if_present<tosa::ConstShapeOp>(op))
    return shape.getValues();
  auto other = dyn_cast_if_present<arith::ConstantOp>(op);
  return other ? other.getValue() : Attribute();
}

std::optional<double> gainOf(tosa::RescaleOp op) {
  std::optional<double> multiplier = scalarOf(op.getMultiplier()),
                        shift = scalarOf(op.getShift());
  if (!multiplier || !shift)
    return std::nullopt;
  return std::ldexp(*multiplier, -*shift);
}

/// Vela removes these, and gives their neighbours both shapes.
static bool isMereReshape(Operation *op) {
  return isa_and_present<tosa::ReshapeOp, tosa::IdentityOp>(op);
}

Value beforeReshapes(Value value) {
  while (isMereReshape(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

Operation *soleProducer(Value value) {
  while (value.hasOneUse() && isMereReshape(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value.hasOneUse() ? value.getDefiningOp() : nullptr;
}

Operation *soleReader(Value value) {
  while (value.hasOneUse() && isMereReshape(*value.user_begin()))
    value = value.user_begin()->getResult(0);
  return value.hasOneUse() ? *value.user_begin() : nullptr;
}

bool anyReader(Value value, function_ref<bool(Operation *)> test) {
  return llvm::any_of(value.getUsers(), [&](Operation *reader) {
    return isMereReshape(reader) ? anyReader(reader->getResult(0), test)
                                 : test(reader);
  });
}

/// An operand that fuses with one of `like`'s type.
static Codes constantLike(Builder &builder, Value like, double value) {
  Shape ones(shapeOf(like).size(), 1);
  return builder.centre(builder.constant(value, ones, bitsOf(like)));
}

Codes widenByMultiply(Builder &builder, Value x, double zeroPoint,
                      double factor) {
  Codes centred = builder.centre(Codes::unknown(x), zeroPoint);
  return builder.multiply(centred, constantLike(builder, x, factor));
}

Value throughMaximum(Builder &builder, Value value) {
  Codes x = Codes::unknown(value);
  Codes same = builder.maximum(x, constantLike(builder, value, x.range.lo));
  return builder.rescale(same, 0, 1, x.bits()).value;
}

Value throughClamp(Builder &builder, Value x) {
  if (isBoolean(x))
    return builder.create<tosa::LogicalOrOp>(x.getType(), x, x);
  Interval all = Interval::ofBits(bitsOf(x));
  if (!isNarrow(x))
    return builder.maximum(Codes::unknown(x), all.lo).value;
  auto limit = [&](double value) {
    return builder.ops.getIntegerAttr(elementOf(x), int64_t(value));
  };
  return builder.create<tosa::ClampOp>(x.getType(), x, limit(all.lo),
                                       limit(all.hi));
}

void buildBefore(Builder &builder, Operation *op) {
  builder.ops.setInsertionPoint(op);
  builder.location = op->getLoc();
}

void separateReaders(Builder &builder, Value value,
                     function_ref<Value()> make) {
  auto uses = llvm::to_vector(llvm::make_pointer_range(value.getUses()));
  builder.ops.setInsertionPointAfterValue(value);
  Value made = make();
  for (OpOperand *use : uses)
    use->set(made);
}

namespace {
struct InsertionListener : OpBuilder::Listener {
  void notifyOperationInserted(Operation *, OpBuilder::InsertPoint) override {
    inserted = true;
  }
  bool inserted = false;
};
} // namespace

bool sweep(Operation *root, const Target &target, Rewrite rewrite) {
  InsertionListener listener;
  OpBuilder ops(root->getContext(), &listener);
  // The builder's shared constants may not outlive the erasing.
  Builder builder(ops, target);
  SmallVector<Operation *> all;
  root->walk([&](Operation *op) {
    if (op != root && !isConstantOp(op))
      all.push_back(op);
  });
  for (Operation *op : all) {
    buildBefore(builder, op);
    rewrite(builder, op);
  }
  if (listener.inserted)
    eraseDeadOps(root);
  return listener.inserted;
}

bool sweepEach(Operation *root, const Target &target,
               ArrayRef<Rewrite> rewrites) {
  bool changed = false;
  for (Rewrite rewrite : rewrites)
    changed |= sweep(root, target, rewrite);
  return changed;
}

} // namespace mlir::tosa_rescale::qdq
