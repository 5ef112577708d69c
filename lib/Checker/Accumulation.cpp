//===- Accumulation.cpp - Intervals of sums, pools and reductions ---------===//
//
// With constant weights, an accumulator's interval is exact: each input is
// taken at the end of its interval that suits its weight's sign. Partial sums
// are bounded, in any order of summation, by letting each input be zero too.
//
//===----------------------------------------------------------------------===//

#include "Visit.h"

#include "mlir/Dialect/Tosa/IR/TosaOps.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::tosa_rescale::checker {
namespace {

/// An interval as twice its centre and twice its radius. Weighting and summing
/// these needs no branch on the weight's sign.
struct Ball {
  int64_t centre = 0;
  int64_t radius = 0;

  static Ball of(Interval x) { return {x.min + x.max, x.max - x.min}; }
  Interval interval() const {
    return {(centre - radius) / 2, (centre + radius) / 2};
  }
  void add(int64_t weight, Ball x) {
    centre += weight * x.centre;
    radius += std::abs(weight) * x.radius;
  }
};

/// Where a weight tensor keeps its output and input channels.
enum class WeightOrder {
  /// [batches, outputs, taps, inputs]: convolutions, and matmul's left side.
  OutputsFirst,
  /// [batches, inputs, outputs]: matmul's right side.
  InputsFirst,
  /// [taps, inputs, outputs per input].
  Depthwise,
};

/// A sum of products of an input and weights, each less its zero point.
struct DotProduct {
  Value input, inputZero, weights, weightZero;
  WeightOrder order;
  /// The input's axis that meets the weights, and the result's that they span.
  int64_t inputAxis, outputAxis;
  /// The number of products in each sum.
  Interval terms;
  int64_t batches = 1;
  /// Whether a tap can fall outside the input, and so add nothing.
  bool skipsTaps = false;
};

} // namespace

/// So many bytes, less a zero point, add up within int32.
constexpr int64_t kMaxNarrowRow = 1 << 22;

/// Weights that all meet one interval are added up first, which vectorizes.
template <typename T>
static Ball weighBytes(ArrayRef<T> weights, int32_t zero, Ball x) {
  int32_t sum = 0, absolute = 0;
  for (T weight : weights) {
    sum += int32_t(weight) - zero;
    absolute += std::abs(int32_t(weight) - zero);
  }
  return {sum * x.centre, absolute * x.radius};
}

/// The sum of each output channel, over all batches.
template <typename T>
static std::vector<Interval> weigh(ArrayRef<T> weights, int64_t zero,
                                   ArrayRef<Ball> inputs, int64_t outputs,
                                   const DotProduct &dot) {
  std::vector<Interval> joined(outputs, {INT64_MAX, INT64_MIN});
  int64_t size = weights.size() / dot.batches;
  for (const T *weight = weights.begin(); weight != weights.end();) {
    const T *batchEnd = weight + size;
    std::vector<Ball> sums(outputs);
    switch (dot.order) {
    case WeightOrder::OutputsFirst:
      for (Ball &total : sums) {
        Ball sum;
        const T *rowEnd = weight + size / outputs;
        if (inputs.size() == 1 && sizeof(T) == 1 &&
            size / outputs <= kMaxNarrowRow) {
          sum = weighBytes(ArrayRef(weight, rowEnd), zero, inputs.front());
          weight = rowEnd;
        }
        while (weight != rowEnd)
          for (Ball x : inputs)
            sum.add(*weight++ - zero, x);
        total = sum;
      }
      break;
    case WeightOrder::InputsFirst:
      for (Ball x : inputs)
        for (Ball &sum : sums)
          sum.add(*weight++ - zero, x);
      break;
    case WeightOrder::Depthwise:
      while (weight != batchEnd)
        for (auto [output, sum] : llvm::enumerate(sums))
          sum.add(*weight++ - zero, inputs[output * inputs.size() / outputs]);
      break;
    }
    for (auto [interval, sum] : llvm::zip_equal(joined, sums))
      interval = interval.join(sum.interval());
  }
  return joined;
}

/// The accumulators, for an input that is already less its zero point.
static TensorRange sumProducts(const DotProduct &dot, const TensorRange &input,
                               Visit &visit) {
  TensorRange weights = visit[dot.weights];
  Interval zero = visit[dot.weightZero].hull();
  Interval term = input.hull() * (weights.hull() - zero);
  Channels outputs = Channels::along(visit.result(), dot.outputAxis);
  Interval inputCount = axisLength(dot.input, dot.inputAxis);
  Interval outputCount = axisLength(visit.result(), dot.outputAxis);
  bool isDepthwise = dot.order == WeightOrder::Depthwise;
  // `Ball` does not saturate.
  bool fitsBall = Interval::ofSigned(60).contains(term * dot.terms);
  if (!inputCount.isPoint() || !outputCount.isPoint() || !fitsBall)
    return term * dot.terms;

  if (weights.constant() && zero.isPoint() && staticShape(dot.weights)) {
    std::vector<Ball> inputs;
    for (int64_t channel = 0; channel < inputCount.max; ++channel)
      inputs.push_back(Ball::of(input[channel]));
    std::vector<Interval> sums = weights.constant()->visit([&](auto data) {
      return weigh(data, zero.min, inputs, outputCount.max, dot);
    });
    return TensorRange(1, std::move(sums))
        .movedTo(visit.result(), dot.outputAxis);
  }

  Interval weight = weights.hull() - zero;
  if (input.isUniform() || (isDepthwise && outputs.count == 1))
    return term * dot.terms;
  if (isDepthwise)
    return TensorRange::build(outputs, [&](int64_t output) {
      return input[output * inputCount.max / outputs.count] * weight *
             dot.terms;
    });
  Interval tap;
  for (int64_t channel = 0; channel < inputCount.max; ++channel)
    tap = tap + input[channel] * weight;
  return tap * Interval{dot.terms.min / inputCount.max,
                        dot.terms.max / inputCount.max};
}

static TensorRange accumulate(const DotProduct &dot, Visit &visit) {
  Interval zero = visit[dot.inputZero].hull();
  TensorRange input =
      visit[dot.input].along(dot.input, dot.inputAxis).map([&](Interval x) {
        return x - zero;
      });
  TensorRange orZero = input.map([](Interval x) { return x.withZero(); });
  TensorRange partial = sumProducts(dot, orZero, visit);
  visit.requireFits("the accumulator", partial.hull(), visit.resultLimits);
  TensorRange total = dot.skipsTaps || input == orZero
                          ? partial
                          : sumProducts(dot, input, visit);
  return total.map([&](Interval x) { return x.clampTo(visit.resultLimits); });
}

/// Whether two lengths are both known, and differ.
static bool differ(Interval a, Interval b) {
  return a.isPoint() && b.isPoint() && a != b;
}

/// All four convolutions take input, weights, bias and two zero points.
static TensorRange convolve(Visit &visit, int64_t rank, WeightOrder order,
                            bool skipsTaps) {
  Operation *op = visit.op;
  Value input = op->getOperand(0), weights = op->getOperand(1);
  int64_t last = rank - 1;
  auto weightLength = [&](int64_t axis) { return axisLength(weights, axis); };
  Interval terms = Interval::point(1), inputs, outputs;
  if (order == WeightOrder::Depthwise) {
    terms = weightLength(0) * weightLength(1);
    inputs = weightLength(2);
    outputs = weightLength(2) * weightLength(3);
  } else {
    for (int64_t axis = 1; axis < rank; ++axis)
      terms = terms * weightLength(axis);
    inputs = weightLength(last);
    outputs = weightLength(0);
  }
  if (differ(inputs, axisLength(input, last)) ||
      differ(outputs, axisLength(visit.result(), last)) ||
      differ(axisLength(input, 0), axisLength(visit.result(), 0)))
    return visit.reject("has operands and a result that disagree on the batch "
                        "size or the channels");

  TensorRange sums =
      accumulate({input, op->getOperand(3), weights, op->getOperand(4), order,
                  last, last, terms, /*batches=*/1, skipsTaps},
                 visit);
  Channels channels = Channels::along(visit.result(), last);
  TensorRange bias = visit[op->getOperand(2)].regroup(channels);
  if (sums.isUniform() && bias.isUniform())
    channels = {};
  return TensorRange::build(channels, [&](int64_t channel) {
    return visit.requireFits("the accumulator with its bias",
                             sums[channel] + bias[channel], visit.resultLimits);
  });
}

static TensorRange multiplyMatrices(tosa::MatMulOp op, Visit &visit) {
  Value a = op.getA(), b = op.getB();
  if (differ(axisLength(a, 0), axisLength(b, 0)) ||
      differ(axisLength(a, 0), axisLength(op, 0)) ||
      differ(axisLength(a, 1), axisLength(op, 1)) ||
      differ(axisLength(a, 2), axisLength(b, 1)) ||
      differ(axisLength(b, 2), axisLength(op, 2)))
    return visit.reject("needs the shapes [N,H,C], [N,C,W] and [N,H,W]");
  if (visit[a].constant() && !visit[b].constant())
    return accumulate({b, op.getBZp(), a, op.getAZp(),
                       WeightOrder::OutputsFirst, 1, 1, axisLength(a, 2),
                       axisLength(a, 0).min},
                      visit);
  return accumulate({a, op.getAZp(), b, op.getBZp(), WeightOrder::InputsFirst,
                     2, 2, axisLength(b, 1), axisLength(b, 0).min},
                    visit);
}

/// Applies `function` to each channel of an NHWC image that is resampled.
static TensorRange resample(Visit &visit,
                            function_ref<Interval(Interval)> function) {
  Value input = visit.op->getOperand(0);
  for (int64_t axis : {0, 3})
    if (differ(axisLength(input, axis), axisLength(visit.result(), axis)))
      return visit.reject("cannot change the batch size or the channels");
  return visit[input].along(input, 3).map(function);
}

static TensorRange average(tosa::AvgPool2dOp op, Visit &visit) {
  Interval inputZero = visit[op.getInputZp()].hull();
  Interval outputZero = visit[op.getOutputZp()].hull();
  // Padding is not counted, so a window holds no more than the image.
  auto window = [&](int64_t axis) {
    return std::min(op.getKernel()[axis - 1],
                    axisLength(op.getInput(), axis).max);
  };
  int64_t count = saturatingMultiply(window(1), window(2));
  return resample(visit, [&](Interval x) {
    visit.requireFits("the window's sum", (x - inputZero).withZero() * count,
                      Interval::ofSigned(32));
    return (x - inputZero + outputZero).clampTo(visit.resultLimits);
  });
}

static TensorRange resize(tosa::ResizeOp op, Visit &visit) {
  if (op.getMode() != tosa::ResizeMode::BILINEAR)
    return resample(visit, [](Interval x) { return x; });
  // The four weights are not normalized: they sum to the numerators' product.
  auto scale = constantShape(op.getScale());
  Interval gain =
      scale ? Interval::point((*scale)[0]) * (*scale)[2] : Interval{1, 1 << 22};
  return resample(visit, [&](Interval x) {
    return visit.requireFits("the interpolated value", x * gain,
                             visit.resultLimits);
  });
}

/// Reduces one axis with `combine`. `repeat` gives its outcome for a number of
/// elements that share an interval.
static TensorRange reduce(Visit &visit, const TensorRange &range, int64_t axis,
                          function_ref<Interval(Interval, Interval)> combine,
                          function_ref<Interval(Interval, Interval)> repeat) {
  Value input = visit.op->getOperand(0);
  Interval length = axisLength(input, axis);
  int64_t varying = range.axisIn(input).value_or(axis);
  TensorRange source = range.along(input, varying);
  if (source.isUniform())
    return repeat(source.hull(), length);
  if (varying != axis)
    return source.map([&](Interval x) { return repeat(x, length); })
        .movedTo(visit.result(), varying);
  Interval total = source[0];
  for (int64_t channel = 1; channel < length.max; ++channel)
    total = combine(total, source[channel]);
  return total;
}

static TensorRange reduceSum(tosa::ReduceSumOp op, Visit &visit) {
  auto sum = [&](const TensorRange &range) {
    return reduce(visit, range, op.getAxis(), std::plus<>(),
                  std::multiplies<>());
  };
  TensorRange input = visit[op.getInput()];
  TensorRange partial = sum(input.map([](Interval x) { return x.withZero(); }));
  visit.requireFits("the sum", partial.hull(), visit.resultLimits);
  return sum(input).map(
      [&](Interval x) { return x.clampTo(visit.resultLimits); });
}

std::optional<TensorRange> visitAccumulation(Visit &visit) {
  using namespace tosa;
  auto isPadded = [](auto op) {
    return llvm::any_of(op.getPad(), [](int64_t pad) { return pad != 0; });
  };
  auto extremum = [&](auto op, Interval (*combine)(Interval, Interval)) {
    return reduce(visit, visit[op.getInput()], op.getAxis(), combine,
                  [](Interval x, Interval) { return x; });
  };
  return TypeSwitch<Operation *, std::optional<TensorRange>>(visit.op)
      .Case([&](Conv2DOp op) {
        return convolve(visit, 4, WeightOrder::OutputsFirst, isPadded(op));
      })
      .Case([&](Conv3DOp op) {
        return convolve(visit, 5, WeightOrder::OutputsFirst, isPadded(op));
      })
      .Case([&](DepthwiseConv2DOp op) {
        return convolve(visit, 4, WeightOrder::Depthwise, isPadded(op));
      })
      .Case([&](TransposeConv2DOp) {
        return convolve(visit, 4, WeightOrder::OutputsFirst, true);
      })
      .Case([&](MatMulOp op) { return multiplyMatrices(op, visit); })
      .Case([&](AvgPool2dOp op) { return average(op, visit); })
      .Case([&](MaxPool2dOp) {
        return resample(visit, [](Interval x) { return x; });
      })
      .Case([&](ResizeOp op) { return resize(op, visit); })
      .Case([&](ReduceSumOp op) { return reduceSum(op, visit); })
      .Case<ReduceMaxOp, ReduceAnyOp>(
          [&](auto op) { return extremum(op, maximum); })
      .Case<ReduceMinOp, ReduceAllOp>(
          [&](auto op) { return extremum(op, minimum); })
      .Case([&](ArgMaxOp op) {
        return TensorRange(
            Interval{0, axisLength(op.getInput(), op.getAxis()).max - 1}
                .clampTo(visit.resultLimits));
      })
      .Default(std::nullopt);
}

} // namespace mlir::tosa_rescale::checker
