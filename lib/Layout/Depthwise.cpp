// Depthwise convolutions that an NPU runs faster in another form.

#include "Layout/Layouts.h"

namespace mlir::tosa_rescale::qdq {

using namespace tosa;

/// A depthwise convolution as a conv2d whose weights are zero across channels.
static Codes asDense(Builder &builder, const Layer &layer,
                     DepthwiseConv2DOp op) {
  ArrayRef<int64_t> kernel = shapeOf(op.getWeight());
  int64_t taps = kernel[0] * kernel[1], depth = kernel[2],
          channels = depth * kernel[3];
  std::vector<char> from = StoredElements::of(op.getWeight())->packed();
  std::vector<char> to(channels * taps * depth, layer.zeroWeight());
  for (int64_t channel = 0; channel < channels; ++channel)
    for (int64_t tap = 0; tap < taps; ++tap)
      to[(channel * taps + tap) * depth + channel / kernel[3]] =
          from[tap * channels + channel];
  return layer.rebuild<Conv2DOp>(
      builder, op.getInput(),
      builder.rawConstant(to, {channels, kernel[0], kernel[1], depth}, 8),
      channelRange(0, channels), op.getPad(), op.getStride(), op.getDilation());
}

/// One depthwise convolution for each multiple, and a shuffle of their
/// channels. Vela does the same, but shuffles with transposes whose last axis
/// is tiny.
static Codes byMultiples(Builder &builder, const Layer &layer,
                         DepthwiseConv2DOp op) {
  Shape kernel(shapeOf(op.getWeight()));
  int64_t depth = kernel[2], multiples = std::exchange(kernel[3], 1);
  SmallVector<Codes> parts;
  for (int64_t i = 0; i < multiples; ++i) {
    StoredElements stored = *StoredElements::of(op.getWeight());
    stored.view = stored.view.sliced({0, 0, 0, i}, kernel);
    parts.push_back(layer.rebuild<DepthwiseConv2DOp>(
        builder, op.getInput(), builder.rawConstant(stored.packed(), kernel, 8),
        channelRange(i, depth, multiples), op.getPad(), op.getStride(),
        op.getDilation()));
  }
  Codes y =
      builder.reshape(builder.concat(parts, 3),
                      {countOf(shapeOf(op).drop_back()), multiples, depth});
  return builder.reshape(builder.transpose(y, {0, 2, 1}), shapeOf(op));
}

void expandDepthwise(Builder &builder, Operation *op) {
  auto conv = dyn_cast<DepthwiseConv2DOp>(op);
  if (!conv || !hasConstantParameters(op))
    return;
  int64_t depth = shapeOf(conv.getWeight())[2],
          multiples = shapeOf(conv.getWeight())[3];
  // A conv2d takes as long for one input channel as for half a group of them.
  bool isThin = depth <= kChannelGroup / 2;
  if (!isThin && multiples == 1)
    return;
  Layer layer = Layer::startingAt(op);
  // The tail's constants may come after the convolution.
  builder.ops.setInsertionPointAfterValue(layer.result());
  layer.result().replaceAllUsesWith(
      (isThin ? asDense : byMultiples)(builder, layer, conv).value);
}

} // namespace mlir::tosa_rescale::qdq
