// The pass --work-around-vela, and the faults that concern one op and its
// neighbours. Each function says what Vela does, and what avoids it.

#include "Npu/VelaFaults.h"

#include "Npu/Legalize.h"
#include "TosaRescale/Passes.h"

namespace mlir::tosa_rescale {
#define GEN_PASS_DEF_WORKAROUNDVELA
#include "TosaRescale/Passes.h.inc"

namespace {
using namespace qdq;
using namespace tosa;

/// The gain that Ethos-U55's add gives the operand with the larger scale.
double fixedAddGain(unsigned bits) { return pow2(bits == 8 ? 19 : 14); }

/// The rescale that widens `operand` for its one reader.
RescaleOp wideningOf(Value operand) {
  auto rescale = dyn_cast_if_present<RescaleOp>(soleProducer(operand));
  return rescale && isNarrow(rescale.getInput()) && gainOf(rescale) ? rescale
                                                                    : nullptr;
}

/// The two rescales that widen the operands of `op` from one type.
std::optional<std::pair<RescaleOp, RescaleOp>> wideningsOf(Operation *op) {
  if (!isa_and_present<AddOp, SubOp, MulOp, MaximumOp, MinimumOp>(op))
    return std::nullopt;
  RescaleOp a = wideningOf(op->getOperand(0)),
            b = wideningOf(op->getOperand(1));
  if (!a || !b || bitsOf(a.getInput()) != bitsOf(b.getInput()))
    return std::nullopt;
  return std::pair(a, b);
}

bool hasUnitGains(std::pair<RescaleOp, RescaleOp> pair) {
  return gainOf(pair.first) == 1 && gainOf(pair.second) == 1;
}

/// Whether Ethos-U55 runs this add as one op with the rescales around it.
bool isFusedSum(Operation *op) {
  auto pair = wideningsOf(op);
  if (!pair || !isa<AddOp, SubOp>(op))
    return false;
  auto narrowing = dyn_cast_if_present<RescaleOp>(soleReader(op->getResult(0)));
  if (!narrowing || !isNarrow(narrowing) || narrowing.getPerChannel())
    return false;
  auto [least, most] =
      std::minmax({*gainOf(pair->first), *gainOf(pair->second)});
  if (least != most && most == fixedAddGain(bitsOf(pair->first.getInput())))
    return true;
  return least == std::floor(least) && most == std::floor(most) &&
         most <= INT16_MAX;
}

/// The uses of `value` once Vela has dropped reshapes and fused widenings.
void collectFinalUses(Value value, SmallVectorImpl<OpOperand *> &uses) {
  for (OpOperand &use : value.getUses()) {
    Operation *reader = use.getOwner();
    if (isa<ReshapeOp>(reader) || (isa<RescaleOp>(reader) && isNarrow(value) &&
                                   bitsOf(reader->getResult(0)) == 32))
      collectFinalUses(reader->getResult(0), uses);
    else
      uses.push_back(&use);
  }
}

class VelaFaults {
public:
  explicit VelaFaults(Builder &builder)
      : builder(builder), target(builder.target) {}

  /// Ethos-U55: Vela fuses integer gains into an add, but if they are unequal
  /// it takes the larger to be the fixed gain. A multiplication keeps that
  /// operand out of the add.
  void unequalGains(Operation *op) {
    if (target.fusesIntegerGains || !isFusedSum(op))
      return;
    auto [a, b] = *wideningsOf(op);
    RescaleOp larger = gainOf(a) > gainOf(b) ? a : b;
    if (gainOf(a) != gainOf(b) &&
        gainOf(larger) != fixedAddGain(bitsOf(a.getInput())))
      for (RescaleOp each : {a, b})
        widenFirst(each);
  }

  /// Ethos-U55: Vela turns a rescale with an int32 side into a multiplication,
  /// and forgets any slice that it had moved onto it. An op that changes
  /// nothing takes the slice instead.
  void lostSlice(RescaleOp op) {
    if (target.hasWideRescale || (isNarrow(op.getInput()) && isNarrow(op)) ||
        fusesWithNeighbour(op))
      return;
    bool isSlicedAfter =
        anyReader(op, llvm::IsaPred<SliceOp, ConcatOp, PadOp, TileOp>);
    bool isSlicedBefore = isa_and_present<SliceOp, ConcatOp, PadOp, TileOp>(
        beforeReshapes(op.getInput()).getDefiningOp());
    if (isNarrow(op.getInput()) && (isSlicedBefore || isSlicedAfter))
      widenFirst(op);
    else if (isSlicedBefore)
      op.getInputMutable().set(copy(op.getInput()));
    if (isSlicedAfter && !op->use_empty())
      separateReaders(builder, op, [&] { return copy(op); });
  }

  /// Ethos-U85: where Vela fuses a widening rescale into the op before it, it
  /// clips to the narrow type after the gain, and not before.
  void clippedWidening(RescaleOp op) {
    Operation *producer = soleProducer(op.getInput());
    auto earlier = dyn_cast_if_present<RescaleOp>(producer);
    if (!target.hasWideRescale || bitsOf(op) <= bitsOf(op.getInput()) ||
        scalarOf(op.getInputZp()) != 0 || !producer ||
        (gainOf(op) == 1 && scalarOf(op.getOutputZp()) == 0) ||
        (earlier && gainOf(earlier) != 1) || isConstantOp(producer) ||
        isa<ClampOp, TableOp, TransposeOp, ReverseOp, SliceOp, ConcatOp, PadOp,
            TileOp, AvgPool2dOp>(producer))
      return;
    auto neverClips = [](RescaleOp each) {
      Interval centred = Interval::ofBits(bitsOf(each.getInput())) -
                         *scalarOf(each.getInputZp());
      return (centred * *gainOf(each)).fits(32);
    };
    Operation *reader = soleReader(op);
    auto pair = wideningsOf(reader);
    if (!pair || isa<MulOp>(reader) || !neverClips(pair->first) ||
        !neverClips(pair->second))
      widenFirst(op);
  }

  /// Vela moves a slice into the op after it and a concat into the op before
  /// it, and then cuts that op up without regard to the offsets.
  void slicedDecomposition(Operation *op) {
    if (!isDecomposed(op))
      return;
    for (OpOperand &use : op->getOpOperands())
      if (isa<RankedTensorType>(use.get().getType()) &&
          beforeReshapes(use.get()).getDefiningOp<SliceOp>())
        use.set(copy(use.get()));
    keepOutOfConcat(op->getResult(0));
  }

  /// Ethos-U85: a unary op in a chain gets the shape of the chain's first op,
  /// even if it writes to a part of a larger tensor.
  void chainedUnary(Operation *op) {
    if (target.chainsOps)
      keepOutOfConcat(op->getResult(0));
  }

  /// Vela gives each of several readers its own copy of a rescale, with the
  /// rescale's shape at the input and the reader's at the output. So a reshape
  /// that all share goes first, and otherwise they share a copy.
  void mixedShapes(RescaleOp op) {
    SmallVector<OpOperand *> uses;
    collectFinalUses(op, uses);
    auto takesNoRescale = [](OpOperand *use) {
      return isa<MatMulOp, TransposeOp>(use->getOwner()) ||
             WindowGeometry::of(use->getOwner());
    };
    auto isReshaped = [&](OpOperand *use) {
      return shapeOf(use->get()) != shapeOf(op);
    };
    if (uses.size() < 2 || llvm::none_of(uses, isReshaped) ||
        llvm::any_of(uses, takesNoRescale) || bitsOf(op.getInput()) > 32 ||
        isa_and_present<Conv2DOp, DepthwiseConv2DOp, MatMulOp>(
            soleProducer(op.getInput())))
      return;
    Value shared = op;
    while (shared.hasOneUse() && isa<ReshapeOp>(*shared.user_begin()))
      shared = shared.user_begin()->getResult(0);
    if (op.getPerChannel() || llvm::any_of(uses, [&](OpOperand *use) {
          return shapeOf(use->get()) != shapeOf(shared);
        }))
      return separateReaders(builder, op, [&] { return copy(op); });
    SmallVector<Value> operands(op.getOperands());
    operands[0] =
        builder.reshape(Codes::unknown(op.getInput()), shapeOf(shared)).value;
    shared.replaceAllUsesWith(builder.recreate(op, operands, shared.getType()));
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

  /// Vela rounds a product twice if its shift is above 31, but a rescale once.
  void doubleRounding(MulOp op) {
    std::optional<double> shift = scalarOf(op.getShift());
    std::optional<double> factor = scalarOf(op.getInput2());
    if (!shift || *shift <= target.maxMultiplyShift)
      return;
    if (!factor || *factor < 0 || shapeOf(op.getInput1()) != shapeOf(op)) {
      report(op, Fault::Target)
          << "cannot run on " << target.name << ", which has no shift above "
          << target.maxMultiplyShift
          << " in a product. Shift the rest after it";
      failed = true;
      return;
    }
    double excess = *shift - target.maxMultiplyShift;
    if (double reduced = *factor / pow2(excess);
        reduced == std::floor(reduced)) {
      Shape ones(shapeOf(op).size(), 1);
      op.getInput2Mutable().set(builder.constant(reduced, ones, 32).value);
      op.getShiftMutable().set(builder.scalar(target.maxMultiplyShift, 8));
      return;
    }
    Value zero = builder.scalar(0, 32);
    op.replaceAllUsesWith(builder.create<RescaleOp>(
        op.getType(), op.getInput1(), builder.scalar(*factor, 32),
        op.getShift(), zero, zero, /*scale32=*/true, RoundingMode::SINGLE_ROUND,
        /*per_channel=*/false, false, false));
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

  /// Whether Vela fuses it before it moves any slice.
  static bool fusesWithNeighbour(RescaleOp op) {
    auto isUnitOnly = [](Operation *op) {
      auto pair = wideningsOf(op);
      return pair && hasUnitGains(*pair);
    };
    if (bitsOf(op) == 32 && isNarrow(op.getInput())) {
      Operation *reader = soleReader(op);
      return isUnitOnly(reader) || isFusedSum(reader);
    }
    Operation *producer = soleProducer(op.getInput());
    if (isa_and_present<Conv2DOp, DepthwiseConv2DOp>(producer))
      return true;
    if (!producer || op.getPerChannel())
      return false;
    if (isa<TableOp>(producer))
      return gainOf(op) == pow2(-7) && bitsOf(op) == 16;
    if (auto product = dyn_cast<MulOp>(producer);
        product && scalarOf(product.getShift()) != 0)
      return gainOf(op) == 1;
    if (isa<MaximumOp, MinimumOp, ArithmeticRightShiftOp>(producer))
      return gainOf(op) == 1;
    return isa<ReduceSumOp, MatMulOp>(producer) || isFusedSum(producer) ||
           (isNarrow(op) && isUnitOnly(producer));
  }

  /// Widens in a multiplication, which takes slices, and scales afterwards.
  void widenFirst(RescaleOp op) {
    builder.ops.setInsertionPoint(op);
    Value input = op.getInput();
    double zeroPoint = *scalarOf(op.getInputZp()),
           gain = gainOf(op).value_or(-1);
    if (bitsOf(op) == 32 && gain == std::floor(gain) &&
        Interval{0, pow2(bitsOf(input) - 1) - 1}.contains(gain))
      return op.replaceAllUsesWith(
          widenByMultiply(builder, input, zeroPoint, gain).value);
    op.getInputMutable().set(widenByMultiply(builder, input, zeroPoint).value);
    op.getInputZpMutable().set(builder.scalar(0, 32));
  }

  Value copy(Value x) { return throughClamp(builder, x); }

  Builder &builder;
  const Target &target;
};

struct WorkAroundVelaPass : impl::WorkAroundVelaBase<WorkAroundVelaPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Target> found = findTarget(target, getOperation().getLoc());
    if (failed(found))
      return signalPassFailure();
    if (!found->isCompiledByVela)
      return markAllAnalysesPreserved();
    bool changed =
        sweep(getOperation(), *found, [&](Builder &builder, Operation *op) {
          VelaFaults faults(builder);
          TypeSwitch<Operation *>(op)
              .Case<AddOp, SubOp>([&](auto) { faults.unequalGains(op); })
              .Case([&](MulOp each) { faults.doubleRounding(each); })
              .Case([&](RescaleOp each) { faults.mixedShapes(each); })
              .Case<SelectOp, ReduceMinOp>(
                  [&](auto) { faults.borrowedShape(op); })
              .Case<AbsOp, ClzOp, BitwiseNotOp, LogicalNotOp>([&](auto) { faults.chainedUnary(op); })
              .Case([&](PadOp each) { faults.droppedZeroPoint(each); })
              .Case([&](func::ReturnOp each) { faults.droppedInputs(each); });
          faults.slicedDecomposition(op);
          faults.convertedBooleans(op);
          if (faults.failed)
            signalPassFailure();
        });
    // The others leave rescales next to slices.
    changed |=
        sweep(getOperation(), *found, [](Builder &builder, Operation *op) {
          VelaFaults(builder).scalarOfHighRank(op);
          if (auto rescale = dyn_cast<RescaleOp>(op)) {
            VelaFaults(builder).lostSlice(rescale);
            VelaFaults(builder).clippedWidening(rescale);
          }
        });
    // These depend on what is fused, which is now settled.
    changed |=
        sweep(getOperation(), *found, [&](Builder &builder, Operation *op) {
          if (!isTerminator(op))
            return;
          if (failed(separateSharedWeights(builder, *op->getBlock())))
            signalPassFailure();
          protectTables(builder, *op->getBlock());
        });
    if (!changed)
      markAllAnalysesPreserved();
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
