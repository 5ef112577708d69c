// Vela encodes equal weights once, together with the first convolution's zero
// point. If the multipliers are equal too, it also takes that one's bias.

#include "Npu/VelaFaults.h"
#include "Npu/WindowOp.h"

#include "Graph/Constants.h"

#include <map>

namespace mlir::tosa_rescale::qdq {
namespace {
using namespace tosa;
using Numbers = BroadcastConstant::Values;

Numbers numbersOf(Value value) {
  std::optional<StoredElements> stored = StoredElements::of(value);
  Numbers numbers = stored ? stored->numbers() : Numbers();
  if (llvm::all_equal(numbers) && !numbers.empty())
    numbers.resize(1);
  return numbers;
}

/// Empty if its sums are stored as they are.
Numbers gainsOf(Operation *conv) {
  auto rescale = dyn_cast_if_present<RescaleOp>(soleReader(conv->getResult(0)));
  if (!rescale || gainOf(rescale) == 1)
    return {};
  Numbers gains = numbersOf(rescale.getMultiplier());
  llvm::append_range(gains, numbersOf(rescale.getShift()));
  return gains;
}

void addBiasAfterwards(Builder &builder, Operation *conv) {
  Value bias = conv->getOperand(2), sums = conv->getResult(0);
  Numbers numbers = numbersOf(bias);
  if (numbers == Numbers{0} && gainsOf(conv).empty())
    return;
  buildBefore(builder, conv);
  conv->setOperand(2, builder.constant(0, shapeOf(bias), 32).value);
  Shape shape{1, 1, 1, int64_t(numbers.size())};
  separateReaders(builder, sums, [&] {
    Codes added =
        builder.constant(BroadcastConstant(shape, numbers), shape, 32);
    return builder.create<AddOp>(sums.getType(), sums, added.value);
  });
}

/// Columns of zeros make the weights differ.
LogicalResult widenKernel(Builder &builder, Operation *conv, int64_t columns) {
  buildBefore(builder, conv);
  WindowOp window(builder, conv, *WindowGeometry::of(conv));
  WindowGeometry wider = window.geometry;
  wider.kernel[1] += columns;
  wider.pad[3] += columns * wider.dilation[1];
  if (wider.pad[3] > builder.target.maxPadding ||
      !builder.target.convKernel.admits(wider.kernel))
    return report(conv, Fault::Target)
           << "shares its weights with " << columns
           << " convolutions of other biases, which Vela confuses. Add the "
              "bias in an op of its own";
  Codes weights = window.spreadWeights(
      window.weights(), window.kernelAxis() + 1, 0, 1, wider.kernel[1]);
  window.replace(window.on(window.input(), wider, weights.value));
  return success();
}

LogicalResult separate(Builder &builder, ArrayRef<Operation *> convs) {
  std::map<Numbers, Numbers> biasByGains;
  auto isConfused = [&](Operation *conv) {
    Numbers bias = numbersOf(conv->getOperand(2));
    return biasByGains.try_emplace(gainsOf(conv), bias).first->second != bias;
  };
  SmallVector<Operation *> unscaled;
  bool addsBiases = false;
  int64_t widened = 0;
  for (Operation *conv : convs) {
    bool isWide = bitsOf(conv->getResult(0)) > 32;
    if (scalarOf(conv->getOperand(4)) != scalarOf(convs[0]->getOperand(4)) ||
        (isWide && isConfused(conv))) {
      if (failed(widenKernel(builder, conv, ++widened)))
        return failure();
    } else if (!isWide) {
      bool confused = isConfused(conv);
      addsBiases |= confused;
      if (confused || gainsOf(conv).empty())
        unscaled.push_back(conv);
    }
  }
  // These all end up with no gain, so none of them may keep a bias.
  if (addsBiases)
    for (Operation *conv : unscaled)
      addBiasAfterwards(builder, conv);
  return success();
}

} // namespace

LogicalResult separateSharedWeights(Builder &builder, Block &block) {
  llvm::MapVector<Attribute, SmallVector<Operation *, 1>> readers;
  for (Operation &op : block)
    if (isa<Conv2DOp, DepthwiseConv2DOp>(op) && !op.use_empty())
      if (Attribute weights = constantOf(op.getOperand(1)))
        readers[weights].push_back(&op);
  for (auto &[weights, convs] : readers)
    if (convs.size() > 1 && failed(separate(builder, convs)))
      return failure();
  return success();
}

} // namespace mlir::tosa_rescale::qdq
