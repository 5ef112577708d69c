// A layer norm of n bytes x, in units of their step:
//
//   t = n x - sum(x)        W = n sum(x^2) - sum(x)^2 + n epsilon
//   y = t / sqrt(n W)
//
// For n up to 128, t fits int16 and is one 1x1 convolution, whose weights are n
// - 1 on the diagonal and -1 elsewhere. W is an exact int32. One int16 factor
// for each row then finishes the job, if its 15 bits span the flattest row and
// the widest.

#include "Emit/Contraction.h"
#include "Emit/Normalize.h"

namespace mlir::tosa_rescale::qdq {

Codes packRows(Builder &builder, Codes column) {
  int64_t rows = countOf(column.shape());
  int64_t depth = rows % kChannelGroup ? rows : kChannelGroup;
  return builder.reshape(column, {1, rows / depth, depth});
}

ScaledSum sumRows(Builder &builder, Codes x, const Normalization &norm) {
  ScaledSum sum = sumOver(builder, Term{x}, norm.axes, {});
  if (norm.groupSize == 1)
    return sum;
  // Each channel gets its group's sum.
  for (const Term &term : std::exchange(sum.terms, {})) {
    ArrayRef<int64_t> shape = term.codes.shape();
    Shape groups{countOf(shape) / norm.groupSize, norm.groupSize};
    ScaledSum part = sumOver(
        builder, Term{builder.reshape(term.codes, groups), term.scale}, 1, {});
    for (Term &each : part.terms)
      each.codes =
          builder.reshape(builder.broadcast(each.codes, groups), shape);
    sum = sum + part;
  }
  return sum;
}

Codes sumOfCodes(Builder &builder, Codes x, const Normalization &norm) {
  ScaledSum sum = collapse(builder, sumRows(builder, x, norm), {});
  return builder.rescale(sum.codes(), 0, sum.scale(), 32);
}

Codes squareBytes(Builder &builder, Codes x) {
  return builder.rescale(multiply(builder, Term{x}, Term{x}, {}).codes(), 0, 1,
                         16);
}

/// t, for an image with a row in each pixel.
static Codes centreByConvolution(Builder &builder, Codes image) {
  int64_t count = image.shape()[3];
  std::vector<char> weights(count * count, char(-1));
  for (int64_t i = 0; i < count; ++i)
    weights[i * count + i] = count - 1;
  Value kernel = builder.rawConstant(weights, {count, 1, 1, count}, 8);
  Value bias = builder.constant(0, {count}, 32).value,
        zero = builder.scalar(0, 8);
  Value sum = builder.create<tosa::Conv2DOp>(
      builder.type(image.shape(), 32), image.value, kernel, bias, zero, zero,
      Shape{0, 0, 0, 0}, Shape{1, 1}, Shape{1, 1}, builder.ops.getI32Type());
  return builder.rescale(
      {sum, Interval::symmetric((count - 1) * image.range.width())}, 0, 1, 16);
}

std::optional<ScaledSum> normalizeShortRows(Builder &builder,
                                            const ScaledSum &x,
                                            const Normalization &norm,
                                            const NormDemand &demand) {
  Shape shape(x.codes().shape());
  double count = norm.count;
  if (!builder.target.fusesOperandRescales || !norm.centred ||
      x.codes().bits() != 8 || x.error != 0 || norm.guard != 0 ||
      norm.axes != Shape{int64_t(shape.size()) - 1} || count > INT8_MAX + 1)
    return std::nullopt;

  // W gets the fraction bits that int32 has room for, in an even number.
  double epsilon = count * norm.epsilon / (x.scale() * x.scale());
  double most = std::pow(count * x.codes().range.magnitude(), 2) + epsilon;
  int bits = (30 - ceilLog2(most + 1)) & ~1;
  if (bits < 0)
    return std::nullopt;
  // The flattest row that is not constant has one element off by 1.
  double least = count - 1 + epsilon;
  double unit = 1 / std::sqrt(count * least) / INT16_MAX;
  double rounded = std::nearbyint(epsilon * pow2(bits));
  double relative = Inverse::kCoarseError +
                    std::abs(rounded * pow2(-bits) - epsilon) / least / 2;
  // The factor is rounded to `unit`, and before that to 2^-10 of it.
  double error =
      (count - 1) * x.codes().range.width() * unit * (0.5 + pow2(-10)) +
      demand.largest * relative;
  if (error > demand.tolerance)
    return std::nullopt;

  Codes image = x.codes();
  if (shape.size() != 4 || shape[0] != 1) {
    Shape size = imageOfRows(countOf(shape) / shape.back());
    image = builder.reshape(image, {1, size[0], size[1], shape.back()});
  }
  Normalization ofPixels = norm;
  ofPixels.axes = {3};
  Codes column = sumOfCodes(builder, image, ofPixels),
        total = packRows(builder, column);
  Codes squares = packRows(
      builder, sumOfCodes(builder, squareBytes(builder, image), ofPixels));
  Codes w = builder.subtract(builder.multiply(squares, count),
                             builder.multiply(total, total));
  w = builder.add(
      builder.shiftLeft(builder.clamp(w, {count - 1, kInfinity}), bits),
      rounded);

  Inverse inverse = invertCoarsely(builder, w, 0.5);
  inverse.mantissa =
      builder.rescale(inverse.mantissa, 0,
                      pow2(Inverse::kMantissaBits - Inverse::kCoarseBits), 32);
  ScaledSum factor = toFixedPoint(builder, inverse, 0.5, w.range.lo) *
                     (pow2(bits / 2) / std::sqrt(count));
  Codes narrow = builder.rescale(factor.codes(), 0, factor.scale() / unit, 16);
  ScaledSum y =
      multiply(builder, Term{centreByConvolution(builder, image)},
               Term{builder.reshape(narrow, column.shape()), unit}, {});
  y.error = error;
  if (demand.continues)
    y = toInt16(builder, y, Interval::symmetric(demand.largest));
  return y.with(builder.reshape(y.codes(), shape));
}

} // namespace mlir::tosa_rescale::qdq
