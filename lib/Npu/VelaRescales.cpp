// The faults in how Vela fuses rescales, and in the ops that it makes of those
// that are left.

#include "Npu/Legalize.h"
#include "Npu/VelaFaults.h"

namespace mlir::tosa_rescale::qdq {
namespace {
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

class RescaleFaults {
public:
  explicit RescaleFaults(Builder &builder)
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
      op.getInputMutable().set(throughClamp(builder, op.getInput()));
    if (isSlicedAfter && !op->use_empty())
      separateReaders(builder, op, [&] { return throughClamp(builder, op); });
  }

  /// Where Vela fuses a widening rescale into the op before it, it
  /// clips to the narrow type after the gain, and not before.
  void clippedWidening(RescaleOp op) {
    Operation *producer = soleProducer(op.getInput());
    auto earlier = dyn_cast_if_present<RescaleOp>(producer);
    bool canFuse =
        target.hasWideRescale ||
        (earlier &&
         isa_and_present<MatMulOp, ReduceSumOp, Conv2DOp, DepthwiseConv2DOp>(
             soleProducer(earlier.getInput())));
    if (!canFuse || bitsOf(op) <= bitsOf(op.getInput()) ||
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
        !neverClips(pair->second) ||
        !(target.hasWideRescale || isFusedSum(reader)))
      widenFirst(op);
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
      return separateReaders(builder, op,
                             [&] { return throughClamp(builder, op); });
    SmallVector<Value> operands(op.getOperands());
    operands[0] =
        builder.reshape(Codes::unknown(op.getInput()), shapeOf(shared)).value;
    shared.replaceAllUsesWith(builder.recreate(op, operands, shared.getType()));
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

  bool failed = false;

private:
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

  Builder &builder;
  const Target &target;
};

} // namespace

LogicalResult protectGains(Builder &builder, Operation *op) {
  RescaleFaults faults(builder);
  TypeSwitch<Operation *>(op)
      .Case<AddOp, SubOp>([&](auto) { faults.unequalGains(op); })
      .Case([&](MulOp each) { faults.doubleRounding(each); })
      .Case([&](RescaleOp each) { faults.mixedShapes(each); });
  return failure(faults.failed);
}

void isolateRescale(Builder &builder, RescaleOp op) {
  RescaleFaults faults(builder);
  faults.lostSlice(op);
  if (!op->use_empty())
    faults.clippedWidening(op);
}

} // namespace mlir::tosa_rescale::qdq
