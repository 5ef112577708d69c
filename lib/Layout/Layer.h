// A convolution with the ops that an NPU fuses into it, and the means to make
// it again for other channels.

#ifndef TOSA_RESCALE_LAYOUT_LAYER_H
#define TOSA_RESCALE_LAYOUT_LAYER_H

#include "Graph/Constants.h"
#include "Npu/Rewriting.h"

namespace mlir::tosa_rescale::qdq {

using Channels = SmallVector<int64_t>;

/// `count` channels from `first` on, `step` apart.
Channels channelRange(int64_t first, int64_t count, int64_t step = 1);

/// Whether the weights, the bias and the zero points are constants.
bool hasConstantParameters(Operation *conv);

/// A table, a clamp, or a rescale that keeps the type and treats all channels
/// alike.
bool worksInAnyLayout(Operation *op);

struct Layer {
  /// A conv2d or a depthwise one.
  Operation *conv;
  /// The ops after it that treat each pixel alike, up to the last narrow
  /// result.
  SmallVector<Operation *, 3> tail;

  static Layer startingAt(Operation *conv);
  /// Empty unless a conv2d with constant weights leads to `value`.
  static std::optional<Layer> endingAt(Value value);

  Value input() const { return conv->getOperand(0); }
  Value weights() const { return conv->getOperand(1); }
  Value result() const {
    return (tail.empty() ? conv : tail.back())->getResult(0);
  }
  /// The code of a weight of zero.
  char zeroWeight() const {
    return char(int8_t(*scalarOf(conv->getOperand(4))));
  }
  /// A 1x1 conv2d that neither pads nor strides works on any shape of image.
  bool isPointwise() const;

  /// A conv2d or a depthwise one with this layer's zero points, and then the
  /// tail. Channel i of the result has the bias and the scale of `channels[i]`.
  template <typename Conv>
  Codes rebuild(Builder &builder, Value input, Value weights,
                ArrayRef<int64_t> channels, ArrayRef<int64_t> pad,
                ArrayRef<int64_t> stride = {1, 1},
                ArrayRef<int64_t> dilation = {1, 1}) const {
    ArrayRef<int64_t> kernel =
        shapeOf(weights).slice(std::is_same_v<Conv, tosa::Conv2DOp>, 2);
    Shape shape(shapeOf(input));
    for (int i : {0, 1})
      shape[i + 1] = (shape[i + 1] + pad[2 * i] + pad[2 * i + 1] -
                      (kernel[i] - 1) * dilation[i] - 1) /
                         stride[i] +
                     1;
    shape[3] = channels.size();
    RankedTensorType sum = typeOf(conv->getResult(0)).clone(shape);
    Value bias = take(builder, conv->getOperand(2), channels);
    return applyTail(builder,
                     builder.create<Conv>(sum, input, weights, bias,
                                          conv->getOperand(3),
                                          conv->getOperand(4), pad, stride,
                                          dilation, sum.getElementType()),
                     channels);
  }

  /// Some channels of a conv2d, computed from `input`.
  Codes someChannels(Builder &builder, Value input,
                     ArrayRef<int64_t> channels) const;

private:
  /// The `channels` of a constant's last axis, unless that broadcasts.
  static Value take(Builder &builder, Value constant,
                    ArrayRef<int64_t> channels);
  Codes applyTail(Builder &builder, Value sum,
                  ArrayRef<int64_t> channels) const;
};

/// Copies elements on the MAC array. The kernel is as tall as `image`, if
/// `taps` is above 1, and channel i of the result is element `sources[i]` of
/// its window.
Codes selectByConvolution(Builder &builder, Codes image, int64_t taps,
                          ArrayRef<int64_t> sources);

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_LAYOUT_LAYER_H
