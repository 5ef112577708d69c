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

/// A remainder is at most half of a last bit, so int16 holds 15 more bits of
/// it. Two of those go to its own rounding and to the end of the table.
constexpr int kRemainderBits = 13;

/// A way to compute e, and its error.
struct Exponential {
  double absolute;
  double relative;
  std::function<Term(const ScaledSum &difference)> emit;
  /// The share of `absolute` that is left in each term of the sum.
  double shareInSum = 1;
  /// If set, it gives those terms, which add up to e more precisely.
  std::function<SmallVector<Term>(const ScaledSum &difference, const Term &e)>
      emitForSum;
};

/// Which of a table's roundings the sum is spared. Each costs a pass more.
enum class Spared { Nothing, Entries, EntriesAndInterpolation };

/// One table over the differences whose exponential is not below its last bit.
/// A second table may hold what the entries round away, and then both reach
/// further.
Exponential byTable(Builder &builder, const ScaledSum &logits, Spared spared) {
  constexpr int kKnot = 1 << InterpolatedTable::kFractionBits;
  // exp(-11.5) is a third of the last bit of an int16.
  double reach = spared == Spared::Nothing ? 11.5 : kSoftmaxReach;
  // With a knot for each code of a byte, nothing is interpolated.
  bool exact = logits.codes().range.width() < kIntervals / 2;
  double spacing = exact ? logits.scale() : reach / (kIntervals / 2);
  // Chords lie above the curve: lower the knots by half of the widest gap.
  double gap = exact ? 0 : spacing * spacing / 8;
  // Looks up `entry` of e, which is in units of the last bit.
  auto lookUp = [=, &builder](const ScaledSum &difference,
                              function_ref<double(double)> entry,
                              bool keepFraction = false) {
    SmallVector<double> entries;
    for (int i = -kIntervals / 2; i <= kIntervals / 2; ++i)
      entries.push_back(std::nearbyint(entry(
          INT16_MAX * (1 - gap / 2) * std::exp(std::min(i, 0) * spacing))));
    ScaledSum index = requantize(builder, difference,
                                 Quantization::symmetric(spacing / kKnot, 16));
    return builder.table(index.codes(), entries, keepFraction);
  };
  auto same = [](double e) { return e; };
  Exponential method{(exact ? 0.5 : 1.0) / INT16_MAX,
                     exact ? 0 : gap / 2 + spacing / kKnot / 2};
  method.emit = [=](const ScaledSum &difference) -> Term {
    return {lookUp(difference, same), 1.0 / INT16_MAX};
  };
  if (spared == Spared::Nothing)
    return method;
  bool keepsFraction = !exact && spared == Spared::EntriesAndInterpolation;
  method.shareInSum =
      pow2(-kRemainderBits) + (exact || keepsFraction ? 0 : 0.5);
  method.emitForSum = [=](const ScaledSum &difference,
                          const Term &e) -> SmallVector<Term> {
    // Just under 2^15, so that neighbours differ by an int16.
    constexpr double kGain = (1 << 15) - 2;
    // Interpolation is linear, so the two tables still add up if it is not
    // rounded.
    Term whole = keepsFraction
                     ? Term{lookUp(difference, same, true), e.scale / kKnot}
                     : e;
    return {whole,
            {lookUp(difference,
                    [](double each) {
                      return (each - std::nearbyint(each)) * kGain;
                    }),
             e.scale / kGain}};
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

/// The logits as a simple value: in int16, if that adds no more than `spare`
/// error.
ScaledSum boundedLogits(Lowering &lowering, const Reduction &over,
                        double spare = 0) {
  Builder &builder = lowering.builder;
  double tolerance = lowering.demand(over.input).tolerance;
  ScaledSum logits =
      boundMasks(builder, lowering.lookUp(over.input), over, tolerance);
  // A shift changes nothing, so the range is centred. An offset is rounded too.
  Interval range = logits.range();
  double step = std::max(range.width() / (UINT16_MAX - 4), kLeastMagnitude);
  if (!(logits.isSimple() && logits.term().isNarrow()) &&
      !logits.terms.empty() && step + tolerance <= spare) {
    logits.offset = logits.offset - (range.lo + range.hi) / 2;
    if (BroadcastConstant codes = (logits.offset / step).rounded();
        codes.range().fits(16)) {
      Shape ones(shapeOf(over.input).size(), 1);
      logits.offset = 0;
      logits =
          logits +
          Term{builder.constant(codes, broadcastShape(codes.shape(), ones), 16),
               step};
    }
    logits = requantize(builder, collapse(builder, logits, {{}, tolerance}),
                        Quantization::symmetric(step, 16));
    logits.error += step;
  } else {
    logits = collapse(builder, logits, {{}, tolerance});
  }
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

    // The logits' error counts twice, and may take a third of what is allowed.
    ScaledSum logits = boundedLogits(
        lowering, over,
        builder.target.fusesOperandRescales ? allowed / largest / 6 : 0);
    // Vela runs each batch as an op of its own, and fuses no table into those.
    ArrayRef<int64_t> shape = shapeOf(op);
    bool isAlongLast = over.axes == Shape{int64_t(shape.size()) - 1};
    if (builder.target.fusesTables && isAlongLast && shape.size() > 3) {
      logits = logits.with(
          builder.reshape(logits.codes(), {countOf(shape.drop_back(2)),
                                           shape.end()[-2], shape.back()}));
      over = {logits.codes().value, {2}};
    } else if (builder.target.fusesTables && over.axes.size() == 1 &&
               !isAlongLast) {
      // The axes after the rows' become one, which fills more of an NPU's
      // channels.
      int64_t axis = over.axes[0];
      logits = logits.with(builder.reshape(
          logits.codes(), {countOf(shape.take_front(axis)), shape[axis],
                           countOf(shape.drop_front(axis + 1))}));
      over = {logits.codes().value, {1}};
    }
    auto relativeErrorOf = [&](const Exponential &e) {
      return e.relative + std::expm1(logits.error);
    };
    // The largest e is 1, and the logits' range bounds the others.
    double least =
        1 + (count - 1) * std::exp(-logits.range().width() - 2 * logits.error);
    auto errorOf = [&](const Exponential &e) {
      return e.absolute * (1 + count * largest * e.shareInSum) / least +
             2 * largest * relativeErrorOf(e);
    };
    // The table's 16-bit results are multiplied by a 16-bit inverse.
    Exponential method = byTable(builder, logits, Spared::Nothing);
    auto isNarrowEnough = [&] {
      return errorOf(method) + pow2(-16) / least <= allowed;
    };
    for (Spared spared : {Spared::Entries, Spared::EntriesAndInterpolation})
      if (!isNarrowEnough())
        method = byTable(builder, logits, spared);
    bool narrow = isNarrowEnough();
    if (!narrow)
      method = byShift(builder);
    ScaledSum difference = lessMaximum(builder, logits, over);
    Term e = method.emit(difference);
    SmallVector<Term> parts = method.emitForSum
                                  ? method.emitForSum(difference, e)
                                  : SmallVector<Term>{e};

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
