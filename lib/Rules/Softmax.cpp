// p = e / sum(e), with e = exp(x - max(x)) in (0, 1] and a sum of at least 1.
//
// If each e is within `absolute` + `relative` * e of the truth, and the sum is
// at least S, then p is within absolute * (1 + n p) / S + 2 * relative * p. On
// a long row the term n p dominates. It comes from the sum alone, so adding up
// what each e lost to rounding removes it, and e itself can stay in 16 bits.

#include "Composites/Composites.h"
#include "Lowering/Lowering.h"
#include "Numerics/TableFit.h"

namespace mlir::tosa_rescale::qdq {
namespace {

constexpr int kIntervals = InterpolatedTable::kIntervals;
/// exp(-x) of anything larger is below 2^-30, the last bit of a softmax's
/// terms.
constexpr double kSoftmaxReach = 21;
/// A part of the logits that spans more than this is a mask.
constexpr double kMaskSpan = 1000;

/// Softmax does not change if a row is shifted. So masks, which may be as large
/// as a float gets, are shifted to a maximum of 0 and then brought close.
ScaledSum boundMasks(Builder &builder, ScaledSum logits, const Reduction &over,
                     double tolerance) {
  ScaledSum mask, rest = logits;
  rest.terms.clear();
  for (const Term &term : logits.terms)
    (term.range().width() > kMaskSpan ? mask : rest).terms.push_back(term);
  if (logits.offset.isUniform())
    rest.offset = 0;
  else if (logits.offset.range().width() > kMaskSpan)
    mask.offset = std::exchange(rest.offset, 0);
  Interval window{-rest.range().width() - kSoftmaxReach, 0};

  if (mask.terms.empty()) {
    BroadcastConstant largest = mask.offset;
    for (int64_t axis : over.axes)
      largest =
          largest.reduced(shapeOf(over.input), axis,
                          [](double a, double b) { return std::max(a, b); });
    return rest +
           ScaledSum::constant((mask.offset - largest).clampedTo(window));
  }
  mask = collapse(builder, mask, {{}, tolerance});
  ScaledSum shifted =
      mask - mask.with(maximumOver(builder, mask.codes(), over.axes));
  shifted = collapse(builder, shifted, {window, tolerance});
  double step = std::min(shifted.scale(), window.width());
  Codes near =
      builder.clamp(builder.centre(shifted.codes(), shifted.term().zeroPoint),
                    (window * (1 / step)).outward());
  return rest + shifted.as({near, step});
}

/// A remainder is at most half of a last bit, so int16 has room for these more.
constexpr int kRemainderBits = 15;

/// A way to compute e, and its error.
struct Exponential {
  double absolute;
  double relative;
  std::function<Term(const ScaledSum &difference)> emit;
  /// If set, it gives what `emit` rounds away, to 2^-kRemainderBits of that.
  std::function<Term(const ScaledSum &difference)> emitRemainder;
};

/// One table over the differences whose exponential is not below its last bit.
Exponential byTable(Builder &builder, const ScaledSum &logits) {
  constexpr int kKnot = 1 << InterpolatedTable::kFractionBits;
  // exp(-11.5) is a third of the last bit of an int16.
  constexpr double kReach = 11.5;
  // With a knot for each code of a byte, nothing is interpolated.
  bool exact = logits.codes().range.width() < kIntervals / 2;
  double spacing = exact ? logits.scale() : kReach / (kIntervals / 2);
  // Chords lie above the curve: lower the knots by half of the widest gap.
  double gap = exact ? 0 : spacing * spacing / 8;
  // Looks up `entry` of e, which is in units of the last bit.
  auto lookUp = [=, &builder](const ScaledSum &difference,
                              function_ref<double(double)> entry) {
    SmallVector<double> entries;
    for (int i = -kIntervals / 2; i <= kIntervals / 2; ++i)
      entries.push_back(std::nearbyint(entry(
          INT16_MAX * (1 - gap / 2) * std::exp(std::min(i, 0) * spacing))));
    ScaledSum index = requantize(builder, difference,
                                 Quantization::symmetric(spacing / kKnot, 16));
    return builder.table(index.codes(), entries);
  };
  Exponential method{(exact ? 0.5 : 1.0) / INT16_MAX,
                     exact ? 0 : gap / 2 + spacing / kKnot / 2};
  method.emit = [=](const ScaledSum &difference) -> Term {
    return {lookUp(difference, [](double e) { return e; }), 1.0 / INT16_MAX};
  };
  if (exact)
    method.emitRemainder = [=](const ScaledSum &difference) -> Term {
      // Just under 2^15, so that neighbours differ by an int16.
      constexpr double kGain = (1 << kRemainderBits) - 2;
      return {lookUp(difference,
                     [](double e) { return (e - std::nearbyint(e)) * kGain; }),
              1 / kGain / INT16_MAX};
    };
  return method;
}

/// exp(d) = 2^fraction >> whole, which is as precise for small e as for large.
Exponential byShift(Builder &builder) {
  auto emit = [&builder](const ScaledSum &difference) -> Term {
    Quantization inOctaves{M_LN2 / pow2(16), 0, {-31 * pow2(16), 0}, 32};
    Codes t = requantize(builder, difference, inOctaves).codes();
    Codes whole = builder.shiftRight(t, 16);
    Codes fraction = builder.subtract(t, builder.shiftLeft(whole, 16));
    // The entries are kOne * 2^f for f in [-1/2, 1/2], less their middle. They
    // span kOne / sqrt(2), so 16 bits allow 92680, which is rounded down.
    constexpr double kOne = 92000;
    const double kMiddle = std::nearbyint(kOne * (M_SQRT2 + M_SQRT1_2) / 2);
    SmallVector<double> entries;
    for (int i = -kIntervals / 2; i <= kIntervals / 2; ++i)
      entries.push_back(
          std::nearbyint(kOne * std::exp2(1.0 * i / kIntervals) - kMiddle));
    Codes e = builder.table(builder.rescale(fraction, 0, 1, 16), entries);
    e = builder.shiftLeft(builder.add(e, kMiddle), 13);
    return {builder.shiftRight(e, builder.subtractFrom(0, whole)),
            1 / (kOne * pow2(13))};
  };
  return {pow2(-30), pow2(-15), emit};
}

ScaledSum boundedLogits(Lowering &lowering, const Reduction &over) {
  Builder &builder = lowering.builder;
  double tolerance = lowering.demand(over.input).tolerance;
  ScaledSum logits = collapse(
      builder,
      boundMasks(builder, lowering.lookUp(over.input), over, tolerance),
      {{}, tolerance});
  return logits.with(builder.broadcast(logits.codes(), shapeOf(over.input)));
}

ScaledSum lessMaximum(Builder &builder, const ScaledSum &logits,
                      const Reduction &over) {
  return ScaledSum(logits.term()) -
         logits.with(maximumOver(builder, logits.codes(), over.axes));
}

/// The sum of exponentials, with no zero point and codes that show it to be at
/// least about `least`.
ScaledSum total(Builder &builder, ArrayRef<Term> parts, const Reduction &over,
                double least = 1) {
  Demand precise{{}, pow2(-20)};
  ScaledSum sum;
  for (const Term &part : parts)
    sum = sum + sumOver(builder, part, over.axes, precise);
  sum = collapse(builder, sum, precise);
  return sum.with(builder.clamp(
      sum.codes(), {std::floor(0.999 * least / sum.scale()), kInfinity}));
}

/// log(m * 2^-n) = log(m) - n * log(2), with a table for m in [1/2, 1).
struct LogSumExp : OpRule<LogSumExpOp, Kind::Composite> {
  using OpRule::OpRule;

  Interval range(ArrayRef<Interval> operands) override {
    // The sum is at least exp(0), and at most that for each element.
    return {0, std::log(Reduction{op.getInput(), Shape(op.getAxes())}.count())};
  }
  void demand(const Demand &demand, Inputs &inputs) override {
    // An error in the logits counts twice, and may take half.
    inputs.need(op.getInput(), demand.within(demand.tolerance / 4));
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    Reduction over{op.getInput(), Shape(op.getAxes())};
    ScaledSum logits = boundedLogits(lowering, over);
    Exponential method = byShift(builder);
    ScaledSum sum =
        total(builder, method.emit(lessMaximum(builder, logits, over)), over);
    Codes codes = builder.reshape(sum.codes(), shapeOf(op));
    Codes up = builder.subtract(builder.leadingZeros(codes), 1);
    Codes m = builder.maximum(builder.shiftLeft(codes, up), pow2(30));

    // The entries are centred on log(2^-1/2).
    constexpr double kStep = M_LN2 / 2 / INT16_MAX;
    SmallVector<double> entries;
    for (int i = 0; i <= kIntervals; ++i)
      entries.push_back(std::nearbyint(
          std::log((1 + 1.0 * i / kIntervals) * M_SQRT1_2) / kStep));
    Codes index = builder.rescale(m, 1.5 * pow2(30), pow2(-14), 16);
    ScaledSum result =
        ScaledSum(Term{builder.table(index, entries), kStep}) +
        Term{up, -M_LN2} +
        ScaledSum::constant(30.5 * M_LN2 + std::log(sum.scale()));
    result.error = 2 * kStep + method.relative +
                   over.count() * method.absolute + sum.error +
                   2 * logits.error;
    result.approximate = kRelative;
    // A whole row reads it next, and should meet one tensor.
    return lowering.bind(op, collapse(builder, result, lowering.demand(op)));
  }
};

struct Softmax : OpRule<SoftmaxOp, Kind::Composite> {
  using OpRule::OpRule;

  Interval range(ArrayRef<Interval> operands) override { return {0, 1}; }
  void demand(const Demand &demand, Inputs &inputs) override {
    // An error in the logits is a relative one in the result.
    Demand logits =
        demand.within(demand.tolerance /
                      std::max(inputs.largestResult(demand), demand.tolerance));
    // A scalar far below the other choice of a select can come closer.
    if (auto select = op.getInput().getDefiningOp<tosa::SelectOp>())
      for (int side : {1, 2})
        if (constants.scalar(select->getOperand(side)) &&
            !constants.contains(select->getOperand(3 - side)))
          logits.window.lo =
              inputs.ranges.of(select->getOperand(3 - side)).lo - kSoftmaxReach;
    inputs.need(op.getInput(), logits);
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    Reduction over{op.getInput(), Shape(op.getAxes())};
    Demand demand = lowering.demand(op);
    double allowed = demand.tolerance * demand.compositeFactor;
    double largest = std::min(1.0, demand.window.magnitude());
    double count = over.count();

    ScaledSum logits = boundedLogits(lowering, over);
    // Vela runs each batch as an op of its own, and fuses no table into those.
    ArrayRef<int64_t> shape = shapeOf(op);
    bool isAlongLast = over.axes == Shape{int64_t(shape.size()) - 1};
    if (builder.target.fusesTables && isAlongLast && shape.size() > 3) {
      logits = logits.with(builder.reshape(logits.codes(), {countOf(shape.drop_back(2)), shape.end()[-2], shape.back()}));
      over = {logits.codes().value, {2}};
    }
    auto relativeErrorOf = [&](const Exponential &e) {
      return e.relative + std::expm1(logits.error);
    };
    // The largest e is 1, and the logits' range bounds the others.
    double least =
        1 + (count - 1) * std::exp(-logits.range().width() - 2 * logits.error);
    bool addsRemainders = false;
    auto errorOf = [&](const Exponential &e) {
      double inSum = addsRemainders ? pow2(1 - kRemainderBits) : 1;
      return e.absolute * (1 + count * largest * inSum) / least +
             2 * largest * relativeErrorOf(e);
    };
    // The table's 16-bit results are multiplied by a 16-bit inverse.
    Exponential method = byTable(builder, logits);
    auto isNarrowEnough = [&] {
      return errorOf(method) + pow2(-16) / least <= allowed;
    };
    addsRemainders = !isNarrowEnough() && method.emitRemainder;
    bool narrow = isNarrowEnough();
    if (!narrow) {
      method = byShift(builder);
      addsRemainders = false;
    }
    ScaledSum difference = lessMaximum(builder, logits, over);
    SmallVector<Term> parts{method.emit(difference)};
    if (addsRemainders)
      parts.push_back(method.emitRemainder(difference));
    ScaledSum e = parts.front();

    ScaledSum sum = total(builder, parts, over, least);
    Codes divisor = sum.codes();
    ScaledSum inverse = toFixedPoint(builder, invert(builder, divisor, 1), 1,
                                     divisor.range.lo) *
                        (1 / sum.scale());
    if (narrow)
      inverse = toInt16(builder, inverse, {0, 1.001 / least});

    ScaledSum p = multiply(builder, e, inverse, demand.within(allowed / 8));
    p.approximate = kRelative;
    if (!demand.target) {
      p = collapse(builder, p, demand);
      p = p.with(builder.clamp(p.codes(), {0, std::ceil(1 / p.scale())}));
    }
    for (Term &term : p.terms)
      term.codes = builder.reshape(term.codes, shape);
    if (isAlongLast)
      p.rowError = count * (p.error + 2 * method.absolute) +
                   2 * relativeErrorOf(method) + sum.error;
    p.error += errorOf(method) + largest * sum.error;
    return lowering.bind(op, p);
  }
};

} // namespace

void addSoftmaxRules(RuleSet &rules) {
  rules.add<Softmax, SoftmaxOp>();
  rules.add<LogSumExp, LogSumExpOp>();
}

} // namespace mlir::tosa_rescale::qdq
