// The pass --work-around-vela, and the faults that concern shapes and
// ports. Each function says what Vela does, and what avoids it.

#include "Npu/VelaFaults.h"

#include "Npu/Legalize.h"
#include "TosaRescale/Passes.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::tosa_rescale {
#define GEN_PASS_DEF_WORKAROUNDVELA
#include "TosaRescale/Passes.h.inc"

namespace {
using namespace qdq;
using namespace tosa;

class VelaFaults {
public:
  explicit VelaFaults(Builder &builder)
      : builder(builder), target(builder.target) {}

  /// Vela moves a slice into the op after it and a concat into the op before
  /// it, and then cuts that op up without regard to the offsets.
  void slicedDecomposition(Operation *op) {
    if (!isDecomposed(op))
      return;
    for (OpOperand &use : op->getOpOperands()) {
      OpOperand *read = &use;
      if (auto fused = beforeReshapes(use.get()).getDefiningOp<RescaleOp>();
          fused && isNarrow(fused.getInput()) && bitsOf(fused) == 32)
        read = &fused.getInputMutable();
      if (beforeReshapes(read->get()).getDefiningOp<SliceOp>()) {
        builder.ops.setInsertionPoint(read->getOwner());
        read->set(copy(read->get()));
      }
    }
    keepOutOfConcat(op->getResult(0));
  }

  /// Vela reduces the last axis as an image of one channel. If the op before
  /// writes that shape too, the tensor is stored in bricks of 16 channels, but
  /// gets only the memory of its own shape.
  void undersizedBricks(Operation *op) {
    Value input = op->getOperand(0), result = op->getResult(0);
    ArrayRef<int64_t> shape = shapeOf(input);
    if (axisOf(op) + 1 != int64_t(shape.size()) || shape.back() == 1 ||
        !followsReduction(input))
      return;
    int64_t rows = countOf(shape.drop_back());
    Value image =
        builder.reshape(Codes::unknown(input), {rows, shape.back(), 1}).value;
    Shape reduced(isa<ArgMaxOp>(op) ? 2 : 3, 1);
    reduced[0] = rows;
    Value made = builder.recreate(op, {image}, typeOf(result).clone(reduced));
    made.getDefiningOp()->setAttr("axis", builder.ops.getI32IntegerAttr(1));
    result.replaceAllUsesWith(
        builder.reshape(Codes::unknown(made), shapeOf(result)).value);
  }

  /// Ethos-U85: a unary op in a chain gets the shape of the chain's first op,
  /// even if it writes to a part of a larger tensor.
  void chainedUnary(Operation *op) {
    if (target.chainsOps)
      keepOutOfConcat(op->getResult(0));
  }

  /// Vela gives each part of a tile its own copy of the rescale after it, and
  /// those do not follow that rescale into a concat.
  void scaledTile(TileOp op) {
    if (isa_and_present<RescaleOp>(soleReader(op)))
      keepOutOfConcat(op);
  }

  /// Ethos-U85: Vela fuses a reversal of the channels into a convolution or
  /// pool, and may then find no block size. It fuses none into a chain.
  void reversedChannels(ReverseOp op) {
    Value input = op.getInput1();
    Operation *producer = soleProducer(input);
    while (isa_and_present<RescaleOp, ClampOp, TableOp>(producer))
      producer = soleProducer(producer->getOperand(0));
    if (target.chainsOps && producer && WindowGeometry::of(producer) &&
        axisOf(op) + 1 == typeOf(op).getRank())
      op.getInput1Mutable().set(isNarrow(input) ? throughMaximum(builder, input)
                                                : copy(input));
  }

  /// A reshape gives its shape to the tensor itself. Where Vela rewrites a
  /// select, or on Ethos-U55 a reduce_min, it takes the shape from there.
  void borrowedShape(Operation *op) {
    if (isa<ReduceMinOp>(op) && target.hasWideExtrema)
      return;
    auto isReshaped = [](Value value) {
      return llvm::any_of(value.getUsers(), llvm::IsaPred<ReshapeOp>);
    };
    for (OpOperand &use : op->getOpOperands()) {
      Value source = beforeReshapes(use.get());
      if (isReshaped(use.get()) || (isReshaped(source) && !source.hasOneUse()))
        use.set(copy(use.get()));
    }
    if (Value result = op->getResult(0);
        isa<ReduceMinOp>(op) && isReshaped(result))
      separateReaders(builder, result, [&] { return copy(result); });
  }

  /// Ethos-U55: where Vela cuts up an op of over four axes, it loses a first
  /// operand of one element. With such an operand axes can merge.
  void scalarOfHighRank(Operation *op) {
    if (target.hasWideRescale || !isElementwise(op) ||
        op->getNumOperands() < 2 || shapeOf(op->getResult(0)).size() <= 4 ||
        countOf(shapeOf(op->getOperand(0))) != 1)
      return;
    SmallVector<Value> operands(op->getOperands());
    for (Value &each : MutableArrayRef(operands).take_front(2)) {
      ArrayRef<int64_t> shape = shapeOf(each);
      each = builder
                 .reshape(Codes::unknown(each), {countOf(shape.drop_back(2)),
                                                 shape.end()[-2], shape.back()})
                 .value;
    }
    Value result = op->getResult(0);
    Value made = builder.recreate(op, operands,
                                  typeOf(result).clone(shapeOf(operands[1])));
    result.replaceAllUsesWith(
        builder.reshape(Codes::unknown(made), shapeOf(result)).value);
  }

  /// Vela takes a pad with the code 0 into the convolution after it, whatever
  /// that one's zero point and limits. It leaves a concat alone.
  void droppedZeroPoint(PadOp op) {
    if (scalarOf(op.getPadConst()) != 0 ||
        !anyReader(op, llvm::IsaPred<Conv2DOp, DepthwiseConv2DOp>))
      return;
    Codes x = Codes::unknown(op.getInput1());
    Shape amounts = *constantShape(op.getPadding());
    for (int64_t axis : llvm::seq<int64_t>(x.shape().size())) {
      SmallVector<Codes> parts{x};
      Shape shape(x.shape());
      for (int isAfter : {0, 1})
        if ((shape[axis] = amounts[2 * axis + isAfter]))
          parts.insert(isAfter ? parts.end() : parts.begin(),
                       builder.constant(0, shape, x.bits()));
      x = builder.concat(parts, axis);
    }
    op.replaceAllUsesWith(x.value);
  }

  /// Inside the NPU true is -1, and at a port 1. Vela converts a result in
  /// place, for its other readers too, and never converts one back.
  void convertedBooleans(Operation *op) {
    if (isTerminator(op))
      for (OpOperand &use : op->getOpOperands())
        if (isBoolean(use.get()) && !isOwnResult(use.get()))
          use.set(copy(use.get()));
    if (isa<IfOp, WhileOp>(op))
      for (Value result : op->getResults())
        if (isBoolean(result) && !result.use_empty())
          separateReaders(builder, result, [&] {
            Value byte = builder.create<CastOp>(
                builder.type(shapeOf(result), 8), result);
            return builder.create<CastOp>(result.getType(), byte);
          });
  }

  /// Vela merges a transpose with the reshape or transpose before it, even if
  /// that one writes a result.
  void droppedResults(Operation *terminator) {
    for (OpOperand &use : terminator->getOpOperands())
      if (isa_and_present<ReshapeOp, TransposeOp>(use.get().getDefiningOp()) &&
          anyReader(use.get(), llvm::IsaPred<TransposeOp>))
        use.set(copy(use.get()));
  }

  /// Where two transposes cancel, Vela has the op before them write their
  /// result in place of its own, which may be a result of the graph.
  void cancellingTransposes(TransposeOp op) {
    auto first = op.getInput1().getDefiningOp<TransposeOp>();
    if (first &&
        isIdentityPermutation(applyPermutation(
            ArrayRef<int64_t>(permutationOf(first)), permutationOf(op))))
      op.replaceAllUsesWith(
          builder.create<IdentityOp>(op.getType(), first.getInput1()));
  }

  /// Vela moves a slice or concat across a reshape that only adds or drops axes
  /// of one, and then steps wrongly through an op of over four axes.
  void slicedHighRank(ReshapeOp op) {
    Value input = op.getInput1();
    if (typeOf(op).getRank() > 4 && input.getDefiningOp<SliceOp>())
      op.getInput1Mutable().set(copy(input));
    if (typeOf(input).getRank() > 4)
      keepOutOfConcat(op);
  }

  /// A loop writes each trip's values over its operands, even if another
  /// operand or a later op reads the same tensor.
  void sharedCarriers(WhileOp op) {
    for (OpOperand &use : op->getOpOperands())
      if (Value source = beforeReshapes(use.get());
          !isConstantOp(source.getDefiningOp()) &&
          !(use.get().hasOneUse() && source.hasOneUse()))
        use.set(copy(use.get()));
  }

  /// Vela drops an input that nothing reads, so that later ones change places.
  /// One element of each is joined to the smallest result, and cut off again.
  void droppedInputs(func::ReturnOp op) {
    auto unused = llvm::make_filter_range(
        op->getBlock()->getArguments(), [](Value x) { return x.use_empty(); });
    if (unused.empty() || op.getNumOperands() == 0)
      return;
    OpOperand &use =
        *llvm::min_element(op->getOpOperands(), [](OpOperand &a, OpOperand &b) {
          return countOf(shapeOf(a.get())) < countOf(shapeOf(b.get()));
        });
    Value result = use.get();
    int64_t size = countOf(shapeOf(result));
    SmallVector<Codes> parts{builder.reshape(Codes::unknown(result), {size})};
    for (Value input : llvm::to_vector_of<Value>(unused)) {
      Shape ones(shapeOf(input).size(), 1);
      Codes one = builder.reshape(
          builder.slice(Codes::unknown(input), Shape(ones.size(), 0), ones),
          {1});
      if (isBoolean(input) && !target.hasBooleans) {
        report(input.getLoc(), Fault::Target)
            << target.name << " has no booleans at its ports";
        failed = true;
      } else if (isBoolean(result) && !isBoolean(input)) {
        one.value = builder.create<CastOp>(builder.type({1}, 1), one.value);
      } else if (one.bits() != bitsOf(result)) {
        one = builder.rescale(one, 0, 1, bitsOf(result));
      }
      parts.push_back(one);
    }
    Codes first = builder.slice(builder.concat(parts, 0), {0}, {size});
    use.set(builder.reshape(first, shapeOf(result)).value);
  }

  bool failed = false;

private:
  /// Whether `value` may be written by a reduction, with what is fused to it.
  static bool followsReduction(Value value, int chained = 0) {
    Operation *op = soleProducer(value);
    while (isa_and_present<RescaleOp, ClampOp, TableOp, CastOp>(op))
      op = soleProducer(op->getOperand(0));
    if (op && isElementwise(op) && chained < kMaxChainedOps)
      return llvm::any_of(op->getOperands(), [&](Value operand) {
        return followsReduction(operand, chained + 1);
      });
    return isa_and_present<ReduceSumOp, ReduceMaxOp, ReduceMinOp, ReduceAnyOp,
                           ReduceAllOp, ArgMaxOp>(op);
  }

  void keepOutOfConcat(Value result) {
    while (auto fused = dyn_cast_if_present<RescaleOp>(soleReader(result)))
      result = fused;
    if (isa_and_present<ConcatOp, PadOp>(soleReader(result)))
      separateReaders(builder, result, [&] { return copy(result); });
  }

  static bool isOwnResult(Value value) {
    Operation *producer = soleProducer(value);
    return producer && !isConstantOp(producer) && !producer->getNumRegions();
  }

  Value copy(Value x) { return throughClamp(builder, x); }

  Builder &builder;
  const Target &target;
};

struct WorkAroundVelaPass
    : TargetPass<impl::WorkAroundVelaBase<WorkAroundVelaPass>> {
  using TargetPass::TargetPass;

  bool rewriteFor(const Target &npu) override {
    if (!npu.isCompiledByVela)
      return false;
    // First, since these add reshapes.
    bool changed =
        sweep(getOperation(), npu, [&](Builder &builder, Operation *op) {
          VelaFaults faults(builder);
          if (isa<ReduceMaxOp, ReduceMinOp, ReduceAnyOp, ReduceAllOp, ArgMaxOp>(
                  op))
            faults.undersizedBricks(op);
          if (auto transpose = dyn_cast<TransposeOp>(op))
            faults.cancellingTransposes(transpose);
          if (auto results = dyn_cast<func::ReturnOp>(op))
            faults.droppedInputs(results);
          if (faults.failed)
            signalPassFailure();
        });
    changed |= sweep(getOperation(), npu, [&](Builder &builder, Operation *op) {
      VelaFaults faults(builder);
      TypeSwitch<Operation *>(op)
          .Case([&](ReverseOp each) { faults.reversedChannels(each); })
          .Case<SelectOp, ReduceMinOp>([&](auto) { faults.borrowedShape(op); })
          .Case<AbsOp, ClzOp, BitwiseNotOp, LogicalNotOp>(
              [&](auto) { faults.chainedUnary(op); })
          .Case([&](ReshapeOp each) { faults.slicedHighRank(each); })
          .Case([&](WhileOp each) { faults.sharedCarriers(each); })
          .Case([&](TileOp each) { faults.scaledTile(each); })
          .Case([&](PadOp each) { faults.droppedZeroPoint(each); });
      if (isTerminator(op))
        faults.droppedResults(op);
      faults.slicedDecomposition(op);
      buildBefore(builder, op);
      faults.convertedBooleans(op);
      if (failed(protectGains(builder, op)))
        signalPassFailure();
    });
    // The others leave rescales next to slices.
    changed |= sweep(getOperation(), npu, [](Builder &builder, Operation *op) {
      VelaFaults(builder).scalarOfHighRank(op);
      if (auto rescale = dyn_cast<RescaleOp>(op))
        isolateRescale(builder, rescale);
    });
    // These depend on what is fused, which is now settled.
    changed |= sweep(getOperation(), npu, [&](Builder &builder, Operation *op) {
      if (!isTerminator(op))
        return;
      if (failed(separateSharedWeights(builder, *op->getBlock())))
        signalPassFailure();
      protectTables(builder, *op->getBlock());
    });
    return changed;
  }
};

} // namespace

bool qdq::isDecomposed(Operation *op) {
  if (isa<TransposeConv2DOp, Conv3DOp, ResizeOp, MatMulOp, ReverseOp, ArgMaxOp,
          ReduceMaxOp, ReduceMinOp, ReduceAllOp, ReduceAnyOp>(op))
    return true;
  if (isa<ReduceSumOp>(op))
    return countOf(shapeOf(op->getOperand(0)).drop_back()) > 1 &&
           typeOf(op->getOperand(0)).getRank() > 3;
  std::optional<WindowGeometry> window = WindowGeometry::of(op);
  if (!window)
    return false;
  ArrayRef<int64_t> in = shapeOf(op->getOperand(0));
  return in[0] > 1 || *llvm::max_element(window->dilation) > kMaxDilation ||
         (isa<DepthwiseConv2DOp>(op) && in[3] < shapeOf(op->getResult(0))[3]) ||
         (isa<Conv2DOp, DepthwiseConv2DOp>(op) &&
          !isConstantOp(op->getOperand(1).getDefiningOp()));
}

} // namespace mlir::tosa_rescale
