// Sums that cannot overflow, and maxima in the form that the target runs best.

#include "Emit/Contraction.h"
#include "Emit/Pool.h"

namespace mlir::tosa_rescale::qdq {

/// The longest side of a pool or a depthwise convolution that sums a whole
/// image.
constexpr int64_t kMaxSummedSide = 128;

/// A shorter strip leaves too much to the sum after it.
constexpr int64_t kLeastStrip = 7;

/// The shape as [before, axis, after].
static Shape around(ArrayRef<int64_t> shape, int64_t axis) {
  return {countOf(shape.take_front(axis)), shape[axis],
          countOf(shape.drop_front(axis + 1))};
}

/// Vela transposes any other axis than the last before it sums. Adding halves
/// may be faster.
static bool sumsByHalves(const Target &target, ArrayRef<int64_t> shape,
                         int64_t axis) {
  return target.costs.halvedSum < target.costs.reduceSum &&
         axis + 1 < int64_t(shape.size()) && shape.back() >= kChannelGroup / 2;
}

static Codes addHalves(Builder &builder, Term x, int64_t axis) {
  auto part = [&](int64_t first, int64_t length) {
    Shape start(x.codes.shape().size(), 0), size(x.codes.shape());
    start[axis] = first;
    size[axis] = length;
    return builder.centre(builder.slice(x.codes, start, size), x.zeroPoint);
  };
  SmallVector<Codes> leftOver;
  for (int64_t length = x.codes.shape()[axis]; length > 1; length /= 2) {
    if (length % 2)
      leftOver.push_back(part(length - 1, 1));
    Codes front = part(0, length / 2);
    x = {builder.add(front, part(length / 2, length / 2))};
  }
  Codes sum = builder.centre(x.codes, x.zeroPoint);
  for (Codes rest : leftOver)
    sum = builder.add(sum, rest);
  return sum;
}

static Term exactSum(Builder &builder, const Term &x, int64_t axis) {
  Shape reduced(x.codes.shape());
  if (sumsByHalves(builder.target, reduced, axis))
    return {addHalves(builder, x, axis), x.scale};
  // An NPU sums many rows at once, so a few long ones are first cut into
  // pieces.
  Shape sides = around(reduced, axis),
        pieces = imageOfRows(std::exchange(reduced[axis], 1));
  if (builder.target.isCompiledByVela && sides[2] == 1 &&
      sides[1] > std::max(kLongRow, sides[0]) && pieces[0] > 1) {
    Codes cut = builder.reshape(x.codes, {sides[0], pieces[0], pieces[1]});
    Codes sums =
        builder.reshape(exactSum(builder, {cut, 1, x.zeroPoint}, 2).codes,
                        {sides[0], pieces[0]});
    return {builder.reshape(exactSum(builder, {sums}, 1).codes, reduced),
            x.scale};
  }
  Codes codes = builder.centre(x.codes, x.zeroPoint);
  return {{builder.reduce<tosa::ReduceSumOp>(codes.value, axis),
           codes.range * double(sides[1])},
          x.scale};
}

/// Sheds low bits if the tolerance allows. Otherwise it sums exactly, in chunks
/// or with the high and low bits apart.
static ScaledSum sumAlong(Builder &builder, const Term &x, int64_t axis,
                          double tolerance) {
  double count = x.codes.shape()[axis];
  if ((x.centred() * count).fits(32))
    return exactSum(builder, x, axis);

  int shed = ceilLog2(x.magnitude() * count) - 30;
  double error = count * x.scale.scalar() * pow2(shed - 1);
  if (error <= tolerance && shed < 31) {
    Codes codes =
        builder.shiftRight(builder.centre(x.codes, x.zeroPoint), shed);
    ScaledSum sum = exactSum(builder, {codes, x.scale * pow2(shed)}, axis);
    sum.error = error;
    return sum;
  }
  if (x.magnitude() > pow2(17)) {
    auto [high, low] = split(builder, x, 15);
    return sumAlong(builder, high, axis, tolerance / 2) +
           sumAlong(builder, low, axis, tolerance / 2);
  }

  int64_t chunks = std::ceil(count / std::floor(INT32_MAX / x.magnitude()));
  int64_t length = llvm::divideCeil(int64_t(count), chunks);
  Shape shape = around(x.codes.shape(), axis), reduced(x.codes.shape());
  reduced[axis] = 1;
  Codes codes = builder.reshape(builder.centre(x.codes, x.zeroPoint), shape);
  codes = builder.reshape(builder.padTo(codes, 1, chunks * length, 0),
                          {shape[0], chunks, length, shape[2]});
  ScaledSum sum =
      sumAlong(builder, exactSum(builder, {codes, x.scale}, 2), 1, tolerance);
  for (Term &term : sum.terms)
    term.codes = builder.reshape(term.codes, reduced);
  return sum;
}

/// A sum over axes between the first and the last, in a form made for images.
static std::optional<ScaledSum> sumAsImage(Builder &builder, const ScaledSum &x,
                                           ArrayRef<int64_t> axes,
                                           const Demand &demand) {
  ArrayRef<int64_t> shape = x.codes().shape();
  int64_t channels = countOf(shape.drop_front(axes.back() + 1));
  if (!x.term().isNarrow() || channels < 8 ||
      axes.back() - axes.front() + 1 != int64_t(axes.size()))
    return std::nullopt;
  ArrayRef<int64_t> summed = shape.slice(axes.front(), axes.size());
  Shape size =
      summed.size() == 2 ? Shape(summed) : imageOfRows(countOf(summed));
  ScaledSum image = x.with(
      builder.reshape(x.codes(), {countOf(shape.take_front(axes.front())),
                                  size[0], size[1], channels}));

  const Costs &costs = builder.target.costs;
  double inStrips = costs.stripSum + costs.windowSum / size[0];
  bool isSmall = std::max(size[0], size[1]) <= kMaxSummedSide;
  if (isSmall && costs.averagePool < std::min(inStrips, costs.reduceSum))
    if (auto mean = averagePool(builder, image * countOf(size), {size}, demand))
      return mean;
  if (costs.reduceSum <= inStrips)
    return std::nullopt;
  if (isSmall && (x.term().centred() * size[0]).fits(16)) {
    ScaledSum strips = sumWindows(builder, image, {{size[0], 1}}, {});
    return sumWindows(builder, toInt16(builder, strips, {}), {{1, size[1]}},
                      demand);
  }
  // The strips' sums need int32, but they are few. A kernel can be wider than
  // tall.
  bool byColumns = builder.target.convKernel.admits({size[0], 1});
  Shape kernel = byColumns ? Shape{size[0], 1} : Shape{1, size[1]};
  if (!builder.target.convKernel.admits(kernel) ||
      countOf(kernel) < kLeastStrip)
    return std::nullopt;
  ScaledSum strips =
      collapse(builder, sumWindows(builder, image, {kernel}, {}), {});
  ScaledSum sum =
      sumAlong(builder, strips.term(), byColumns ? 2 : 1, demand.tolerance / 2);
  sum.error += boundProduct(strips.error, countOf(size) / countOf(kernel));
  sum.approximate = strips.approximate;
  return sum;
}

ScaledSum sumOver(Builder &builder, const ScaledSum &x, ArrayRef<int64_t> axes,
                  const Demand &demand) {
  if (axes.empty())
    return x;
  // Neighbouring axes are summed as one, unless an NPU is faster with them
  // apart.
  Shape shape(x.codes().shape()), merged = shape, reduced = shape;
  double remaining = 1;
  for (int64_t axis : axes) {
    remaining *= std::exchange(reduced[axis], 1);
    if (!llvm::is_contained(axes, axis - 1) ||
        sumsByHalves(builder.target, shape, axis))
      continue;
    bool isRow = builder.target.isCompiledByVela &&
                 axis + 1 == int64_t(shape.size()) &&
                 shape[axis] >= kChannelGroup;
    if (merged[axis] * merged[axis - 1] <=
        (isRow ? kLongRow : builder.target.maxAxis))
      merged[axis] *= std::exchange(merged[axis - 1], 1);
  }
  if (std::optional<ScaledSum> sum = sumAsImage(builder, x, axes, demand)) {
    for (Term &term : sum->terms)
      term.codes = builder.reshape(term.codes, reduced);
    return *sum;
  }
  ScaledSum sum = x.with(builder.reshape(x.codes(), merged));
  sum.error = boundProduct(x.error, remaining);
  for (int64_t axis : llvm::reverse(axes)) {
    if (merged[axis] == 1)
      continue;
    remaining /= merged[axis];
    double share =
        demand.tolerance / (2 * axes.size() * sum.terms.size() * remaining);
    for (const Term &term : std::exchange(sum.terms, {})) {
      ScaledSum part = sumAlong(builder, term, axis, share);
      part.error *= remaining;
      sum = sum + part;
    }
  }
  return sum;
}

static Codes maxPool(Builder &builder, Codes x, const Window &window) {
  return {builder.create<tosa::MaxPool2dOp>(
              builder.type(window.resultShape(x.shape()), x.bits()), x.value,
              window.kernel, window.stride, window.pad),
          x.range};
}

/// A pool works on many channels at once, but never across them. So it first
/// folds each row into one group of channels, which a transpose then lays out
/// along the width.
static Codes pooledMaximum(Builder &builder, Codes x) {
  Shape reduced(x.shape());
  int64_t length = std::exchange(reduced.back(), 1), rows = countOf(reduced);
  int64_t group = length % 16 == 0 ? 16 : length % 8 == 0 ? 8 : length;
  if (group < length)
    x = maxPool(builder, builder.reshape(x, {1, rows, length / group, group}),
                {{1, length / group}});
  x = builder.transpose(builder.reshape(x, {1, 1, rows, group}), {0, 1, 3, 2});
  return builder.reshape(maxPool(builder, x, {{1, group}}), reduced);
}

/// Folds the axis in half until one element is left.
static Codes byHalves(Builder &builder, Codes x, int64_t axis,
                      Codes (Builder::*pick)(Codes, Operand)) {
  while (x.shape()[axis] > 1) {
    Shape first(x.shape().size(), 0), second = first, half(x.shape());
    second[axis] = half[axis] / 2;
    half[axis] -= second[axis];
    Codes front = builder.slice(x, first, half);
    x = (builder.*pick)(front, builder.slice(x, second, half));
  }
  return x;
}

bool hasNativeArgMax(Value codes, int64_t axis, const Target &target) {
  ArrayRef<int64_t> shape = shapeOf(codes);
  if (target.hasWideExtrema)
    return bitsOf(codes) <= 16;
  // Vela packs each code and its position into 16 bits, for one image.
  return bitsOf(codes) == 8 && axis + 1 == int64_t(shape.size()) &&
         shape[axis] <= INT8_MAX &&
         countOf(shape.drop_back(std::min<size_t>(shape.size(), 3))) == 1;
}

Codes takeAlong(Builder &builder, Codes x, int64_t axis,
                ArrayRef<double> positions) {
  SmallVector<Codes> runs;
  Shape start(x.shape().size(), 0), size(x.shape());
  for (size_t begin = 0, end; begin < positions.size(); begin = end) {
    for (end = begin + 1;
         end < positions.size() && positions[end] == positions[end - 1] + 1;)
      ++end;
    start[axis] = positions[begin];
    size[axis] = end - begin;
    runs.push_back(builder.slice(x, start, size));
  }
  return builder.concat(runs, axis);
}

Codes minimumAlong(Builder &builder, Codes x, int64_t axis) {
  if (x.bits() == 32 && !builder.target.hasWideExtrema)
    return byHalves(builder, x, axis, &Builder::minimum);
  return {builder.reduce<tosa::ReduceMinOp>(x.value, axis), x.range};
}

Codes maximumOver(Builder &builder, Codes x, ArrayRef<int64_t> axes) {
  const Costs &costs = builder.target.costs;
  for (int64_t axis : axes) {
    int64_t length = x.shape()[axis], rows = countOf(x.shape()) / length;
    // Two overlapping halves fold a row to whole groups of channels.
    if (costs.pooledMax < costs.reduceMax && x.bits() <= 16 &&
        axis + 1 == int64_t(x.shape().size()) && length > 2 * kChannelGroup &&
        length % (kChannelGroup / 2)) {
      Shape front(x.shape().size(), 0), back = front, half(x.shape());
      half[axis] = llvm::alignTo(llvm::divideCeil(length, 2), kChannelGroup);
      back[axis] = length - half[axis];
      length = half[axis];
      Codes first = builder.slice(x, front, half);
      x = builder.rescale(builder.maximum(first, builder.slice(x, back, half)),
                          0, 1, x.bits());
    }
    // A kernel is at most 256 wide, and an axis at most 65,536 long.
    bool poolable = x.bits() <= 16 && axis + 1 == int64_t(x.shape().size()) &&
                    length >= 8 && length <= (length % 16 ? 256 : 4096) &&
                    rows >= 8 && rows <= 1 << 16;
    // No pool takes int32. Folding it costs as much as summing it by halves.
    bool foldsFaster = costs.halvedSum < costs.reduceMax &&
                       rows >= kChannelGroup && length >= kChannelGroup;
    if (poolable && costs.pooledMax < costs.reduceMax)
      x = pooledMaximum(builder, x);
    else if (x.bits() == 32 && (foldsFaster || !builder.target.hasWideExtrema))
      x = byHalves(builder, x, axis, &Builder::maximum);
    else
      x.value = builder.reduce<tosa::ReduceMaxOp>(x.value, axis);
  }
  return x;
}

} // namespace mlir::tosa_rescale::qdq
