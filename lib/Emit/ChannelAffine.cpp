// A gain and an offset for each channel, with no int32 tensor in memory. The
// plain form widens the codes, multiplies and adds in int32, and narrows again.

#include "Emit/Contraction.h"

namespace mlir::tosa_rescale::qdq {

/// gain * (weight * x + bias), where the bias resolves 1 / weight of an x.
namespace {
struct ChannelLine {
  double weight, bias, gain, error;
};
} // namespace

/// Approximates slope * x + offset for |x| <= reach, all in steps of the
/// result.
static ChannelLine fitLine(double slope, double offset, double reach,
                           double tolerance) {
  // A channel that hardly moves is its offset, to 2^-12 step.
  constexpr double kFlatGain = 1.0 / (1 << 12);
  double flat = std::nearbyint(offset / kFlatGain);
  ChannelLine best{0, flat, kFlatGain,
                   std::abs(slope) * reach +
                       std::abs(offset - flat * kFlatGain)};
  for (int weight = INT8_MAX;
       weight > 0 && best.error > tolerance && slope != 0; --weight) {
    double gain = std::abs(slope) / weight,
           bias = std::nearbyint(offset / gain);
    double error = std::abs(offset - bias * gain);
    if (error < best.error && std::abs(bias) < pow2(kWorkingBits))
      best = {std::copysign(weight, slope), bias, gain, error};
  }
  return best;
}

/// A 1x1 depthwise convolution, whose rescale has the gain. Its constants stay
/// in the NPU, where an elementwise op would read them again for each pixel.
static std::optional<ScaledSum> byDepthwise(Builder &builder,
                                            const ScaledSum &x,
                                            const Quantization &target,
                                            const Demand &demand) {
  const Term &term = x.term();
  Shape shape(term.codes.shape());
  int64_t channels = shape.back();
  double step = target.scale.scalar(),
         tolerance = x.spare(demand.tolerance) / step;
  Shape row(shape.size(), 1);
  row.back() = channels;
  BroadcastConstant::Values weights, biases, gains;
  Interval sums = Interval::point(0);
  double error = 0;
  for (auto [scale, offset] :
       llvm::zip(term.scale.expanded(row), x.offset.expanded(row))) {
    // An offset that saturates every result can be smaller.
    Interval needed =
        demand.window + Interval::symmetric(std::abs(scale) * term.magnitude() *
                                            kSaturationMargin);
    ChannelLine line = fitLine(scale / step, needed.clamp(offset) / step,
                               term.magnitude(), tolerance / 2);
    weights.push_back(line.weight);
    biases.push_back(line.bias);
    gains.push_back(line.gain);
    sums = sums.hull(term.centred().hull(Interval::point(0)) * line.weight +
                     line.bias);
    error = std::max(error, line.error);
  }
  // An int48 sum has only a 16-bit multiplier.
  unsigned bits = term.codes.bits(), sumBits = bits == 8 ? 32 : 48;
  if (sumBits == 48)
    error += demand.window.magnitude() / step * pow2(-15);
  if (error > tolerance ||
      (sumBits == 48 &&
       sums.magnitude() * *llvm::max_element(gains) > INT32_MAX))
    return std::nullopt;

  Shape size = imageOfRows(countOf(shape) / channels),
        image{1, size[0], size[1], channels};
  if (shape.size() == 4 && shape[0] == 1)
    image = shape;
  Shape kernel{1, 1, channels, 1};
  Value input = builder.reshape(term.codes, image).value;
  Value weight =
      builder.constant(BroadcastConstant(kernel, weights), kernel, 8).value;
  Value bias =
      builder
          .constant(BroadcastConstant({channels}, biases), {channels}, sumBits)
          .value;
  Value inputZero = builder.scalar(term.zeroPoint, bits),
        weightZero = builder.scalar(0, 8);
  Value sum = builder.create<tosa::DepthwiseConv2DOp>(
      builder.type(image, sumBits), input, weight, bias, inputZero, weightZero,
      Shape{0, 0, 0, 0}, Shape{1, 1}, Shape{1, 1},
      builder.ops.getIntegerType(sumBits));
  double zeroPoint = target.zeroPoint.scalar();
  Codes codes = builder.rescale(
      {sum, sums}, 0, BroadcastConstant::alongAxis(4, 3, gains), 8, zeroPoint);
  return x.as({builder.reshape(builder.clamp(codes, target.codes), shape), step,
               zeroPoint},
              error * step);
}

/// Along other axes, an int16 is multiplied by an int16 gain and rounded to
/// int16 again. Adding an int16 offset at the same scale is then one op with
/// the final rescale.
static std::optional<ScaledSum> inInt16(Builder &builder, const ScaledSum &x,
                                        const Demand &demand) {
  const Term &term = x.term();
  double gainUnit = term.scale.magnitude() / INT16_MAX;
  double unit = std::max(demand.window.magnitude() + x.offset.magnitude(),
                         kLeastMagnitude) /
                INT16_MAX;
  // The gain, the product and the offset are each rounded once.
  double error = term.magnitude() * gainUnit / 2 + unit;
  if (error > x.spare(demand.tolerance) / 2 || term.zeroPoint != 0)
    return std::nullopt;
  auto int16 = [&](const BroadcastConstant &values, double scale) -> Term {
    Shape ones(term.codes.shape().size(), 1);
    return {builder.constant((values / scale).rounded(),
                             broadcastShape(values.shape(), ones), 16),
            scale};
  };
  ScaledSum result =
      multiply(builder, Term{term.codes}, int16(term.scale, gainUnit), {});
  if (x.offset != BroadcastConstant(0))
    result = requantize(builder, result, Quantization::symmetric(unit, 16)) +
             int16(x.offset, unit);
  result.error = x.error + error;
  result.approximate = x.approximate;
  return result;
}

std::optional<ScaledSum> applyChannelAffine(Builder &builder,
                                            const ScaledSum &x,
                                            const Quantization &target,
                                            const Demand &demand) {
  if (!builder.target.fusesResultRescale || x.terms.size() != 1 ||
      target.bits != 8 || !x.term().isNarrow() ||
      !typeOf(x.codes().value).hasStaticShape() ||
      (x.term().scale.isUniform() && x.offset.isUniform()))
    return std::nullopt;
  ArrayRef<int64_t> shape = x.codes().shape();
  auto isByChannel = [&](const BroadcastConstant &values) {
    return values.isUniform() || (values.variesOnlyAlong(shape.size() - 1) &&
                                  values.shape().back() == shape.back());
  };
  bool isByte = x.codes().bits() == 8;
  if (isByChannel(x.term().scale) && isByChannel(x.offset) &&
      (isByte ? Interval::ofBits(8).contains(x.term().zeroPoint)
              : x.term().zeroPoint == 0))
    if (std::optional<ScaledSum> result =
            byDepthwise(builder, x, target, demand))
      return result;
  return !isByte && x.approximate ? inInt16(builder, x, demand) : std::nullopt;
}

} // namespace mlir::tosa_rescale::qdq
