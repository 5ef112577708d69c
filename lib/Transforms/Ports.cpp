// The arguments and results of a function: their quantized types and layout.

#include "Composites/Composites.h"
#include "Graph/Origins.h"
#include "TosaRescale/Passes.h"
#include "Transforms/Stages.h"

namespace mlir::tosa_rescale {
#define GEN_PASS_DEF_QUANTIZEPORTS
#include "TosaRescale/Passes.h.inc"

namespace {
using namespace qdq;

void updateSignature(func::FuncOp function) {
  Block &body = function.front();
  function.setType(FunctionType::get(function.getContext(),
                                     body.getArgumentTypes(),
                                     body.getTerminator()->getOperandTypes()));
}

/// At TOSA's level 8K, a tensor has no more bytes than this.
constexpr int64_t kMaxElements = INT32_MAX;

LogicalResult requireStaticShapes(func::FuncOp function) {
  WalkResult walk = function.walk<WalkOrder::PreOrder>([](Block *block) {
    SmallVector<Value> values(block->getArguments());
    for (Operation &op : *block)
      llvm::append_range(values, op.getResults());
    for (Value value : values)
      if (auto tensor = dyn_cast<TensorType>(value.getType())) {
        if (!tensor.hasStaticShape())
          return WalkResult(emitError(value.getLoc())
                            << "the shape of " << tensor
                            << " is dynamic; integer TOSA needs static shapes");
        double elements = 1; // An integer could overflow.
        for (int64_t size : tensor.getShape())
          elements *= size;
        if (elements > kMaxElements)
          return WalkResult(emitError(value.getLoc())
                            << tensor << " is too large; the limit is "
                            << kMaxElements << " elements");
      }
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

/// The type of the quantizes that are the only readers of `argument`.
Type portType(BlockArgument argument,
              const DenseMap<OpOperand *, const Join *> &joinOfSender,
              Rules &rules, bool partial) {
  if (argument.use_empty())
    return Quantization::symmetric(1, 8).type(elementOf(argument));
  SetVector<Type> types;
  SetVector<Value> reached;
  reached.insert(argument);
  for (size_t i = 0; i < reached.size(); ++i)
    for (OpOperand &use : reached[i].getUses()) {
      Operation *reader = use.getOwner();

      if (isa<QuantizeOp>(reader))
        types.insert(elementOf(reader->getResult(0)));
      else if (const Join *join = joinOfSender.lookup(&use))
        reached.insert_range(join->receivers);
      else if (rules.is(reader, Kind::Selection) &&
               isFloat(reader->getResult(0)))
        reached.insert(reader->getResult(0));
      else if (!partial)
        return nullptr;
    }
  // An axis of quantization does not survive data movement.
  bool keepsAxis =
      types.size() == 1 &&
      (reached.size() == 1 || isa<quant::UniformQuantizedType>(types[0]));
  return keepsAxis ? types[0] : nullptr;
}

/// The type whose codes hold the returned `value`.
Type resultType(Value value, Analyses &analyses, bool partial) {
  Origins origins = OriginFinder(analyses).of(value);
  if (std::optional<Quantization> common = origins.common()) {
    Value first = origins.quantized.front();
    // An axis, even of one channel, may have moved since.
    bool isSame = common == Quantization::of(first) &&
                  isa<quant::UniformQuantizedType>(elementOf(first));
    return isSame ? elementOf(first) : common->type(elementOf(value));
  }
  // Picking among quantized values needs no calibration.
  double reach = analyses.ranges.of(value).magnitude();
  if (std::isinf(reach) || origins.fromArgument ||
      (origins.computed && !partial))
    return nullptr;
  unsigned bits = origins.computed ? 16 : 32;
  double step = std::max(reach, 1e-30) / (bits == 16 ? INT16_MAX : pow2(24));
  return Quantization::symmetric(float(step), bits).type(elementOf(value));
}

void quantizePorts(func::FuncOp function, bool partial) {
  Block &body = function.front();
  OpBuilder builder = OpBuilder::atBlockBegin(&body);
  auto isFloatTensor = [](Value value) {
    return isFloat(value) && isa<RankedTensorType>(value.getType());
  };
  if (llvm::any_of(body.getArguments(), isFloatTensor)) {
    std::vector<Join> joins = findJoins(function);
    auto joinOfSender = indexSenders(joins);
    Constants constants(function);
    Rules rules(constants);
    for (BlockArgument argument : body.getArguments())
      if (Type port = isFloatTensor(argument)
                          ? portType(argument, joinOfSender, rules, partial)
                          : nullptr) {
        RankedTensorType real = typeOf(argument);
        argument.setType(real.clone(port));
        auto dequantize =
            DequantizeOp::create(builder, argument.getLoc(), real, argument);
        argument.replaceAllUsesExcept(dequantize, dequantize);
      }
  }

  if (partial)
    simplify(function);
  Operation *terminator = body.getTerminator();
  builder.setInsertionPoint(terminator);
  // The ranges of a softmax and a normalization are known only once they are
  // recognized, which is done on a copy.
  OwningOpRef<func::FuncOp> copy;
  std::optional<Analyses> analyses;
  for (OpOperand &result : terminator->getOpOperands()) {
    Value value = result.get();
    if (auto dequantize = value.getDefiningOp<DequantizeOp>()) {
      result.set(dequantize.getInput());
    } else if (isFloatTensor(value)) {
      if (!analyses) {
        copy = function.clone();
        recognizeComposites(*copy);
        analyses.emplace(*copy);
      }
      Value copied =
          copy->front().getTerminator()->getOperand(result.getOperandNumber());
      if (Type port = resultType(copied, *analyses, partial))
        result.set(QuantizeOp::create(builder, value.getLoc(),
                                      typeOf(value).clone(port), value));
    }
  }
  updateSignature(function);
}

void moveChannelsLast(func::FuncOp function) {
  constexpr int64_t kToLast[] = {0, 2, 3, 1}, kToFirst[] = {0, 3, 1, 2};
  auto isImage = [](Value value) {
    auto tensor = dyn_cast<RankedTensorType>(value.getType());
    return tensor && tensor.getRank() == 4;
  };
  Block &body = function.front();
  OpBuilder builder = OpBuilder::atBlockBegin(&body);
  for (BlockArgument argument :
       llvm::make_filter_range(body.getArguments(), isImage)) {
    SmallVector<OpOperand *> uses(llvm::make_pointer_range(argument.getUses()));
    argument.setType(permutedType(argument.getType(), kToLast));
    Value original = transposed(builder, argument.getLoc(), argument, kToFirst);
    for (OpOperand *use : uses)
      use->set(original);
  }
  builder.setInsertionPoint(body.getTerminator());
  for (OpOperand &result : body.getTerminator()->getOpOperands())
    if (isImage(result.get()))
      result.set(
          transposed(builder, result.get().getLoc(), result.get(), kToLast));
  updateSignature(function);
}

struct QuantizePortsPass : impl::QuantizePortsBase<QuantizePortsPass> {
  using Base::Base;

  void runOnOperation() override {
    if (ioLayout != "source" && ioLayout != "nhwc") {
      emitError(getOperation().getLoc())
          << "unknown layout '" << ioLayout << "'; choose source or nhwc";
      return signalPassFailure();
    }
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (!function.getBody().hasOneBlock())
        continue;
      if (failed(requireStaticShapes(function)) ||
          failed(verifyQuantizedTypes(function)))
        return signalPassFailure();
      quantizePorts(function, partial);
      if (ioLayout == "nhwc")
        moveChannelsLast(function);
    }
  }
};

} // namespace
} // namespace mlir::tosa_rescale
