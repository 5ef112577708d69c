// The last changes to integer TOSA: ops that the target lacks, and forms that
// Arm's serializer and Vela need.

#include "Emit/Builder.h"
#include "Graph/Constants.h"
#include "TosaRescale/Passes.h"

namespace mlir::tosa_rescale {
#define GEN_PASS_DEF_LEGALIZEFORTARGET
#include "TosaRescale/Passes.h.inc"

namespace {
using namespace qdq;
using namespace tosa;

bool isBoolean(Value value) { return elementOf(value).isInteger(1); }

/// Computes booleans as 0 and 1 in int32, for a target that has none.
class BooleanArithmetic {
public:
  explicit BooleanArithmetic(Builder &builder) : builder(builder) {}

  void rewrite(Operation *op) {
    if (op->getNumResults() != 1 ||
        !llvm::all_of(op->getOperands(), [&](Value operand) {
          return !isBoolean(operand) || flags.contains(operand);
        }))
      return;
    Value result = op->getResult(0);
    if (!isBoolean(result)) {
      if (std::optional<Codes> codes = consume(op))
        result.replaceAllUsesWith(
            builder.rescale(*codes, 0, 1, bitsOf(result)).value);
    } else if (std::optional<Codes> flag = produce(op)) {
      flags[result] = {flag->value, {0, 1}};
    }
  }

  bool rewroteAny() const { return !flags.empty(); }

private:
  Codes at(Operation *op, int i) const {
    return flags.lookup_or(op->getOperand(i),
                           Codes::unknown(op->getOperand(i)));
  }

  Codes isGreater(Codes a, Codes b) {
    return builder.clamp(builder.subtract(a, b), {0, 1});
  }

  Codes choose(Codes flag, Codes a, Codes b) {
    Codes unset = builder.subtractFrom(1, flag);
    Codes sum =
        builder.add(builder.multiply(a, flag), builder.multiply(b, unset));
    // These change nothing, but show the checker the range.
    return builder.minimum(builder.maximum(sum, builder.minimum(a, b)),
                           builder.maximum(a, b));
  }

  std::optional<Codes> produce(Operation *op) {
    auto differ = [&](Codes a, Codes b) {
      return builder.minimum(builder.abs(builder.subtract(a, b)), 1);
    };
    if (isa<GreaterOp>(op))
      return isGreater(at(op, 0), at(op, 1));
    if (isa<GreaterEqualOp>(op))
      return builder.subtractFrom(1, isGreater(at(op, 1), at(op, 0)));
    if (isa<EqualOp>(op))
      return builder.subtractFrom(1, differ(at(op, 0), at(op, 1)));
    if (isa<LogicalNotOp>(op))
      return builder.subtractFrom(1, at(op, 0));
    if (isa<LogicalAndOp>(op))
      return builder.minimum(at(op, 0), at(op, 1));
    if (isa<LogicalOrOp>(op))
      return builder.maximum(at(op, 0), at(op, 1));
    if (isa<LogicalXorOp>(op))
      return differ(at(op, 0), at(op, 1));
    if (isa<CastOp>(op))
      return builder.abs(builder.clamp(at(op, 0), {-1, 1}));
    if (isa<SelectOp>(op))
      return choose(at(op, 0), at(op, 1), at(op, 2));
    Value result = op->getResult(0);
    if (std::optional<StoredElements> stored = StoredElements::of(result))
      return builder.constant(
          BroadcastConstant(shapeOf(result), stored->numbers()),
          shapeOf(result), 32);
    if (!movesData(op) && !isa<ConcatOp>(op))
      return std::nullopt;
    SmallVector<Value> operands;
    for (Value operand : op->getOperands())
      operands.push_back(isBoolean(operand) ? flags.at(operand).value
                                            : operand);
    return Codes{
        builder.recreate(op, operands, builder.type(shapeOf(result), 32))};
  }

  std::optional<Codes> consume(Operation *op) {
    if (isa<SelectOp>(op))
      return choose(at(op, 0), at(op, 1), at(op, 2));
    if (isa<CastOp>(op) && isBoolean(op->getOperand(0)))
      return at(op, 0);
    return std::nullopt;
  }

  Builder &builder;
  DenseMap<Value, Codes> flags;
};

/// Vela reverses only the height and the width of an image on Ethos-U55.
bool respell(Builder &builder, ReverseOp op) {
  ArrayRef<int64_t> shape = shapeOf(op);
  int64_t axis = axisOf(op);
  if (shape.size() == 4)
    return false;
  Codes x = builder.reshape(Codes::unknown(op.getInput1()),
                            {1, countOf(shape.take_front(axis)), shape[axis],
                             countOf(shape.drop_front(axis + 1))});
  x.value = builder.create<ReverseOp>(x.value.getType(), x.value, 2u);
  op.replaceAllUsesWith(builder.reshape(x, shape).value);
  return true;
}

/// It unrolls a stride above 3 only if the convolution pads nothing.
bool respell(Builder &builder, Conv2DOp op) {
  ArrayRef<int64_t> pad = op.getPad();
  if (*llvm::max_element(op.getStride()) <= 3 || *llvm::max_element(pad) == 0)
    return false;
  Shape padded(shapeOf(op.getInput()));
  padded[1] += pad[0] + pad[1];
  padded[2] += pad[2] + pad[3];
  op.getInputMutable().set(builder.create<PadOp>(
      typeOf(op.getInput()).clone(padded), op.getInput(),
      builder.shape({0, 0, pad[0], pad[1], pad[2], pad[3], 0, 0}),
      op.getInputZp()));
  op.setPad({0, 0, 0, 0});
  return true;
}

/// Returns whether it rewrote anything.
bool rewriteMissingOps(func::FuncOp function, const Target &target) {
  OpBuilder ops(function);
  Builder builder(ops, target);
  BooleanArithmetic booleans(builder);
  bool changed = false;
  function.getBody().walk([&](Operation *op) {
    ops.setInsertionPoint(op);
    builder.location = op->getLoc();
    if (!target.hasBooleans)
      booleans.rewrite(op);
    if (auto reverse = dyn_cast<ReverseOp>(op);
        reverse && !target.hasGeneralReverse)
      changed |= bitsOf(reverse) > 1 && respell(builder, reverse);
    if (auto conv = dyn_cast<Conv2DOp>(op);
        conv && !target.hasPaddedLargeStride)
      changed |= respell(builder, conv);
  });
  changed |= booleans.rewroteAny();
  if (changed)
    eraseDeadOps(function);
  return changed;
}

/// A nearest enlargement by 2, 4 or 8, as the rules spell it.
bool isPlainResize(ResizeOp op) {
  Shape scale = *constantShape(op.getScale());
  int64_t factor = scale[0] / 2;
  return movesData(op) && llvm::is_contained({2, 4, 8}, factor) &&
         scale == Shape{2 * factor, 2, 2 * factor, 2} &&
         constantShape(op.getOffset()) == Shape(2, 1 - factor);
}

bool isPlainStride(TransposeConv2DOp op) {
  for (int i : {0, 1}) {
    bool isFlat = shapeOf(op.getInput())[i + 1] == 1 &&
                  shapeOf(op.getWeight())[i + 1] == 1;
    if (op.getStride()[i] > 2 ||
        (op.getStride()[i] < op.getStride()[!i] && !isFlat))
      return false;
  }
  return true;
}

/// What `op` needs that the target lacks. Empty if nothing.
StringRef missingFeature(Operation *op, const Target &target) {
  if (!target.hasControlFlow && op->getNumRegions())
    return "control flow";
  if (!target.hasGather && isa<GatherOp, ScatterOp>(op))
    return "indexed access";
  if (auto resize = dyn_cast<ResizeOp>(op);
      resize && !target.hasGeneralResize && !isPlainResize(resize))
    return "resize of this form";
  if (auto conv = dyn_cast<TransposeConv2DOp>(op);
      conv && !target.hasGeneralTransposeConv && !isPlainStride(conv))
    return "transposed convolution but with strides of 1 by 1 or 2 by 2";
  if (auto conv = dyn_cast<Conv3DOp>(op);
      conv && !target.hasConv3d && shapeOf(conv.getWeight())[1] > 1)
    return "kernels of three dimensions";
  if (!target.hasBooleans && !isa<func::ReturnOp, YieldOp, ConstOp>(op) &&
      (llvm::any_of(op->getOperands(), isBoolean) ||
       llvm::any_of(op->getResults(), isBoolean)))
    return "booleans";
  for (Type type : op->getResultTypes())
    if (auto tensor = dyn_cast<RankedTensorType>(type);
        tensor && tensor.getRank() > 6)
      return "tensors of rank above 6";
  return {};
}

/// Vela wants a writer for each output, and the serializer names regions after
/// their location, which a name keeps apart. Returns whether it added an op.
bool prepareForSerializer(func::FuncOp function) {
  bool changed = false;
  OpBuilder ops(function);
  function.walk([&](Operation *op) {
    if (isa<IfOp, WhileOp>(op) && !isa<NameLoc>(op->getLoc()))
      op->setLoc(NameLoc::get(ops.getStringAttr("region"), op->getLoc()));
    if (!isTerminator(op))
      return;
    ops.setInsertionPoint(op);
    for (OpOperand &output : op->getOpOperands())
      if (isa<BlockArgument>(output.get())) {
        output.set(IdentityOp::create(ops, op->getLoc(), output.get().getType(),
                                      output.get()));
        changed = true;
      }
  });
  return changed;
}

struct LegalizeForTargetPass
    : impl::LegalizeForTargetBase<LegalizeForTargetPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Target> found = findTarget(target, getOperation().getLoc());
    if (failed(found))
      return signalPassFailure();
    // Saying that nothing changed saves a run of the verifier.
    bool changed = false;
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      changed |= rewriteMissingOps(function, *found);
      function.getBody().walk<WalkOrder::PreOrder>([&](Operation *op) {
        StringRef feature = missingFeature(op, *found);
        if (feature.empty())
          return WalkResult::advance();
        report(op, Fault::Target)
            << "cannot run on " << found->name << ", which has no " << feature;
        signalPassFailure();
        return WalkResult::skip();
      });
      changed |= prepareForSerializer(function);
    }
    if (!changed)
      markAllAnalysesPreserved();
  }
};

} // namespace
} // namespace mlir::tosa_rescale
