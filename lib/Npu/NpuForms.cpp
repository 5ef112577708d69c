// Rewrites integer TOSA into equal forms that an Ethos-U runs in fewer cycles.
// No result changes by a bit.

#include "Npu/Rewriting.h"
#include "TosaRescale/Passes.h"

namespace mlir::tosa_rescale {
#define GEN_PASS_DEF_CHOOSENPUFORMS
#include "TosaRescale/Passes.h.inc"

namespace {
using namespace qdq;
using namespace tosa;

/// Replaces an elementwise op by one on `input`, which has another shape.
void runOn(Builder &builder, Operation *op, Value input) {
  Value result = op->getResult(0);
  builder.ops.setInsertionPoint(op);
  builder.location = op->getLoc();
  SmallVector<Value> operands(op->getOperands());
  operands[0] = input;
  Value moved =
      builder.recreate(op, operands, typeOf(result).clone(shapeOf(input)));
  result.replaceAllUsesWith(
      builder.reshape(Codes::unknown(moved), shapeOf(result)).value);
}

bool worksOnAnyShape(Operation *op) {
  auto rescale = dyn_cast<RescaleOp>(op);
  return isa<TableOp, ClampOp>(op) || (rescale && !rescale.getPerChannel());
}

/// Vela copies a tensor that is reshaped and also has other readers. Those that
/// work on any shape read the reshaped tensor instead.
void shareReshape(Builder &builder, Value value) {
  auto reshapes =
      llvm::make_filter_range(value.getUsers(), llvm::IsaPred<ReshapeOp>);
  if (reshapes.empty() || value.hasOneUse())
    return;
  Shape shape(shapeOf((*reshapes.begin())->getResult(0)));
  SmallVector<Operation *> readers(value.getUsers());
  for (Operation *reader : readers) {
    bool movable = isa<ReshapeOp>(reader)
                       ? shapeOf(reader->getResult(0)) == ArrayRef(shape)
                       : worksOnAnyShape(reader);
    if (!movable || reader->getOperand(0) != value ||
        reader->getBlock() != value.getParentBlock())
      return;
  }
  builder.ops.setInsertionPoint(
      *llvm::min_element(readers, [](Operation *a, Operation *b) {
        return a->isBeforeInBlock(b);
      }));
  builder.location = value.getLoc();
  Value shared = builder.create<ReshapeOp>(typeOf(value).clone(shape), value,
                                           builder.shape(shape));
  for (Operation *reader : readers) {
    if (isa<ReshapeOp>(reader))
      reader->getResult(0).replaceAllUsesWith(shared);
    else
      runOn(builder, reader, shared);
  }
}

/// Vela fuses a table into its producer only if both have the same shape. And a
/// reshape that nothing needs would keep another one from being shared.
void bypassReshape(Builder &builder, Operation *op) {
  auto reshape = dyn_cast<ReshapeOp>(op);
  if (!reshape || !llvm::all_of(op->getUsers(), worksOnAnyShape))
    return;
  Value source = reshape.getInput1();
  for (Operation *reader : llvm::to_vector(op->getUsers())) {
    bool widens = isa<RescaleOp>(reader) && bitsOf(reader->getResult(0)) == 32;
    if (reader->getOperand(0) == reshape.getResult() &&
        !(widens && source.hasOneUse()))
      runOn(builder, reader, source);
  }
}

/// The elementwise unit is faster than the pooling unit that otherwise runs a
/// lone rescale, table or transpose, and does those on its way out for free.
class Forms {
public:
  explicit Forms(Builder &builder)
      : builder(builder), costs(builder.target.costs) {}

  void rewrite(RescaleOp op) {
    Value input = op.getInput();
    std::optional<double> zeroPoint = scalarOf(op.getInputZp()),
                          gain = gainOf(op);
    if (costs.rescale <= costs.rescaleAfterMultiply || !isNarrow(input) ||
        !gain || !op.getScale32() || !zeroPoint || fusesIntoReader(op))
      return;
    auto times = [&](double factor) {
      return widenByMultiply(builder, input, *zeroPoint, factor);
    };
    if (bitsOf(op) == 32) {
      if (*gain == std::floor(*gain) && *gain < pow2(bitsOf(input) - 1))
        return op.replaceAllUsesWith(times(*gain).value);
      if (!builder.target.hasWideRescale)
        return op.replaceAllUsesWith(
            builder.rescale(times(1), 0, *gain, 32).value);
    }
    op.getInputMutable().set(times(1).value);
    op.getInputZpMutable().set(builder.scalar(0, 32));
  }

  void rewrite(TableOp op) {
    Value index = op.getInput1();
    bool fuses = index.hasOneUse() &&
                 isa_and_present<RescaleOp, MaxPool2dOp, AvgPool2dOp>(
                     index.getDefiningOp());
    // Vela runs a matmul as many ops, and fuses a table into none.
    if (fuses && isa_and_present<MatMulOp>(
                     index.getDefiningOp()->getOperand(0).getDefiningOp()))
      fuses = false;
    if (costs.tableAfterMaximum < costs.table && !fuses)
      op.getInput1Mutable().set(throughMaximum(builder, op.getInput1()));
  }

  /// After a multiplication in int32, a clamp is a pass of its own, but a
  /// maximum joins the chain.
  void rewrite(ClampOp op) {
    auto narrow = dyn_cast_if_present<RescaleOp>(soleProducer(op.getInput()));
    Operation *product = narrow ? narrow.getInput().getDefiningOp() : nullptr;
    auto multiply = dyn_cast_if_present<MulOp>(product);
    bool isScaled = multiply ? scalarOf(multiply.getShift()) != 0
                             : isa_and_present<ArithmeticRightShiftOp>(product);
    if (!isScaled || costs.channelRescale <= costs.channelMultiply ||
        narrow != op.getInput().getDefiningOp() ||
        scalarOf(narrow.getOutputZp()) != 0 || gainOf(narrow) != 1)
      return;
    auto limit = [](Attribute value) -> double {
      return cast<IntegerAttr>(value).getInt();
    };
    Codes x = Codes::unknown(narrow.getInput());
    Interval all = Interval::ofBits(bitsOf(op));
    if (limit(op.getMinVal()) > all.lo)
      x = builder.maximum(x, limit(op.getMinVal()));
    if (limit(op.getMaxVal()) < all.hi)
      x = builder.minimum(x, limit(op.getMaxVal()));
    SmallVector<Value> operands(narrow.getOperands());
    operands[0] = x.value;
    op.replaceAllUsesWith(builder.recreate(narrow, operands, op.getType()));
  }

private:
  /// Whether the rescale only widens an operand for an op that reads it as it
  /// is: a sum, or an elementwise op whose other operand is of the same type.
  static bool fusesIntoReader(RescaleOp op) {
    Operation *reader = soleReader(op);
    if (bitsOf(op) != 32 || !reader)
      return false;
    if (isa<ReduceSumOp, AbsOp>(reader))
      return true;
    return isa<AddOp, SubOp, MulOp, MaximumOp, MinimumOp, EqualOp, GreaterOp,
               GreaterEqualOp>(reader) &&
           llvm::all_of(
               reader->getOperands().take_front(2), [&](Value operand) {
                 auto other =
                     dyn_cast_if_present<RescaleOp>(soleProducer(operand));
                 return other &&
                        bitsOf(other.getInput()) == bitsOf(op.getInput());
               });
  }

  Builder &builder;
  const Costs &costs;
};

void shareReshapes(Builder &builder, Operation *op) {
  for (Region &region : op->getRegions())
    for (Value argument : region.getArguments())
      shareReshape(builder, argument);
  for (Value result : op->getResults())
    shareReshape(builder, result);
}

void moveToElementwiseUnit(Builder &builder, Operation *op) {
  TypeSwitch<Operation *>(op).Case<RescaleOp, TableOp, ClampOp>(
      [&](auto each) { Forms(builder).rewrite(each); });
}

struct ChooseNpuFormsPass
    : TargetPass<impl::ChooseNpuFormsBase<ChooseNpuFormsPass>> {
  using TargetPass::TargetPass;

  bool rewriteFor(const Target &npu) override {
    // A table and the clamp after it each take a sweep to bypass a reshape.
    return npu.isCompiledByVela &&
           sweepEach(getOperation(), npu,
                     {bypassReshape, bypassReshape, shareReshapes,
                      moveToElementwiseUnit, chainRescale, stageConstants});
  }
};

} // namespace
} // namespace mlir::tosa_rescale
