// Layer, RMS and group norm. In units of the input's step, with m the mean
// rounded to a code:
//
//   d = x - m        r = sum(d)        V = sum(d^2) - r^2 / n + epsilon
//   y = (d - r / n) / sqrt(V)
//
// d, r and sum(d^2) are exact integers, so a row that is almost constant is as
// precise as any other.
//
// On an NPU, an int32 tensor costs twice the cycles of an int16 one and twice
// its SRAM. So a norm of bytes keeps int32 to one value for each row: sum(d^2)
// comes from sum(x^2), whose terms fit int16, and d is scaled in int16.

#include "Emit/Normalize.h"

namespace mlir::tosa_rescale::qdq {

namespace {

/// Each word of a two-word sum keeps a bit below the working width for a carry.
constexpr int kWordBits = kWorkingBits - 1;
/// The fraction bits of r / n, which is at most 1.
constexpr int kMeanBits = 28;

/// In int16, each row's Euclidean norm is scaled to at most 2^14.5, so that an
/// element of sqrt(2) times that still fits.
constexpr double kRowBits = 14.5;
/// A row's power of two is at most 2^14.
constexpr int kFactorBits = 14;
/// The mean's fraction is rounded to half a unit, and the scaled d may saturate
/// by one. Times mu, that is 3 units of 2^-14.5.
constexpr double kNarrowError = 3 / (M_SQRT2 * (1 << 14));

class Normalizer {
public:
  Normalizer(Builder &builder, const Normalization &norm, double tolerance)
      : builder(builder), norm(norm), count(norm.count),
        countBits(ceilLog2(count)), tolerance(tolerance) {}

  /// y without its gain. Only |y| up to `largest` has to be right.
  ScaledSum run(ScaledSum x, double largest) {
    x = fitSums(x);
    epsilon = norm.epsilon / (x.scale() * x.scale());
    // Of the integer rows that are not constant, the flattest has one element
    // off by 1. Its V is (n - 1) / n, which is at least 1/2.
    least = epsilon + 0.5;
    staysNarrow = canStayNarrow(x.term(), largest);
    if (staysNarrow)
      centreBytes(x.term());
    else
      centre(x.term());
    measure(tolerance / largest);

    ScaledSum y = staysNarrow ? scaleRowsInInt16() : scaleRows();
    double noise = x.error / x.scale();
    // The guard g is left out, which changes the root by a share of g /
    // sqrt(V).
    relativeError += boundProduct(norm.guard / x.scale(), 1 / std::sqrt(least));
    // With each x off by e, d_i is off by 2 e, and sqrt(V) by e sqrt(n), as it
    // is a Euclidean norm. So y is off by e (2 + y sqrt(n)) / sqrt(V), and
    // noise can make a constant row, whose V is epsilon, look like any other.
    y.error += largest * relativeError +
               boundProduct(noise, (2 + largest * std::sqrt(count)) /
                                       std::sqrt(epsilon));
    return y;
  }

  /// Whether `run` kept the tensors in int16.
  bool staysNarrow = false;

private:
  /// Sheds the bits whose squares two words have no room for. sum(d^2) takes
  /// 2 bits(d) + bits(n), and centring adds a bit to d.
  ScaledSum fitSums(const ScaledSum &x) {
    int shed = ceilLog2(x.term().magnitude() + 1) + norm.centred -
               (2 * kWordBits - countBits) / 2;
    if (shed <= 0)
      return x;
    double step = x.scale() * pow2(shed);
    Codes codes =
        builder.rescale(x.codes(), x.term().zeroPoint, pow2(-shed), 32);
    return x.as({codes, step}, step / 2);
  }

  ScaledSum sum(Codes codes) { return sumRows(builder, codes, norm); }

  /// The value in whole steps, which are known to stay in `range`.
  Codes round(const ScaledSum &value, double step, Interval range,
              unsigned bits = 32) {
    return requantize(builder, value, {step, 0, range, bits}).codes();
  }

  /// The exact value of a sum that is a whole number of at most `bound`.
  Codes whole(const ScaledSum &value, double bound) {
    Interval range = Interval::symmetric(bound);
    return round(collapse(builder, value, {range, 0.25}), 1, range);
  }

  void centre(const Term &x) {
    if (!norm.centred) {
      d = builder.centre(x.codes, x.zeroPoint);
      return;
    }
    // The zero point cancels. With the input's type, the subtraction fuses.
    ScaledSum total = sum(x.codes);
    Codes mean = round(total, count, x.codes.range, x.codes.bits());
    d = builder.subtract(x.codes, mean);
    r = whole(total - Term{mean, count}, count);
    if (builder.target.fusesOperandRescales && x.codes.bits() == 8 &&
        count > kLongRow) {
      // As in `centreBytes`, but in as many words as it takes.
      wideSquares = sum(squareBytes(builder, x.codes));
      for (const Term &term : (total + Term{*r}).terms)
        wideSquares = *wideSquares -
                      multiply(builder, Term{builder.centre(mean)}, term, {});
    }
  }

  bool canStayNarrow(const Term &x, double largest) const {
    // Half of a row's span bounds its deviation from the mean.
    double deviation = norm.centred ? x.codes.range.width() / 2 : x.magnitude();
    // Below 8 elements, V may be so near 1/2 that the row's gain leaves int16.
    return builder.target.fusesOperandRescales && x.codes.bits() == 8 &&
           Interval::ofBits(8).contains(x.zeroPoint) && count >= 8 &&
           count * deviation * deviation + epsilon <=
               std::exp2(2 * kRowBits - 2) &&
           count * UINT8_MAX * UINT8_MAX < pow2(kWorkingBits) &&
           kNarrowError + Inverse::kCoarseError * largest <= tolerance / 2;
  }

  Codes asColumn(Codes values) { return builder.reshape(values, columnShape); }

  /// With m the mean's code or the zero point,
  /// sum(d^2) = sum(x^2) - m * (sum(x) + r).
  void centreBytes(const Term &x) {
    Codes all = sumOfCodes(builder, squareBytes(builder, x.codes), norm);
    columnShape = Shape(all.shape());
    all = packRows(builder, all);
    if (norm.centred || x.zeroPoint != 0) {
      Codes total = packRows(builder, sumOfCodes(builder, x.codes, norm));
      Codes m = norm.centred ? round(Term{total}, count, x.codes.range, 8)
                             : builder.constant(x.zeroPoint, {1, 1, 1}, 8);
      Codes wide = builder.centre(m);
      Codes rest = builder.subtract(total, builder.multiply(wide, count));
      if (norm.centred) {
        r = rest = builder.clamp(rest, Interval::symmetric(count));
        d = builder.rescale(builder.subtract(x.codes, asColumn(m)), 0, 1, 16);
      }
      all = builder.subtract(all,
                             builder.multiply(wide, builder.add(total, rest)));
    }
    if (!norm.centred)
      d = builder.rescale(x.codes, x.zeroPoint, 1, 16);
    sumOfSquares = builder.clamp(
        all, {0, count * d.range.magnitude() * d.range.magnitude()});
  }

  /// 1 / sqrt(V) spans more than one int16 factor can, so it is two: a power of
  /// two g that brings the row's norm to 2^kRowBits / mu, and mu, from 1 to 2.
  ScaledSum scaleRowsInInt16() {
    auto [mantissa, exponent] = invertCoarsely(builder, variance, 0.5);
    if (rowShift)
      exponent = builder.add(exponent, *rowShift);
    // 1 / sqrt(V) = mu * 2^(exponent - 31 / 2 - varianceExponent / 2). Only a
    // constant row, whose d is 0, is clamped.
    Codes bits = builder.clamp(
        builder.subtract(exponent, 31 / 2.0 - kRowBits + varianceExponent / 2),
        {0, kFactorBits});
    auto int16 = [&](Codes values) {
      return builder.rescale(values, 0, 1, 16);
    };
    Codes one = builder.constant(1, {1, 1, 1}, 32);
    Codes g = asColumn(int16(builder.shiftLeft(one, bits)));
    // As |d| <= sqrt(2 V), this fits.
    Codes u = int16(multiply(builder, Term{d}, Term{g}, {}).codes());
    if (r) {
      Codes fraction = builder.rescale(*r, 0, pow2(kMeanBits) / count, 32);
      fraction =
          builder.shiftRight(fraction, builder.subtractFrom(kMeanBits, bits));
      u = int16(builder.subtract(u, asColumn(int16(fraction))));
    }
    Codes mu = asColumn(mantissa);
    ScaledSum y = multiply(builder, Term{u, std::exp2(-kRowBits)},
                           Term{mu, pow2(-Inverse::kCoarseBits)}, {});
    relativeError += Inverse::kCoarseError;
    y.error = kNarrowError;
    return y;
  }

  /// Finds V as variance * 2^(varianceExponent - 2 * rowShift).
  void measure(double precision) {
    // sum(d^2) = high * 2^split + low. Exponents are even, to halve in the
    // root.
    double squares = d.range.magnitude() * d.range.magnitude() * count;
    int split = std::max(ceilLog2(squares + 1) - kWorkingBits, 0);
    split += split % 2;
    double most = squares + epsilon;
    double step = pow2(2 * ((ceilLog2(most) - kWordBits) >> 1));
    // One word holds V if `low` is dropped. Each of the n squares is then
    // rounded to 2^split, and each of V's three parts to `step`, at half a unit
    // each.
    double units = count * pow2(split) * (split > 0) + 3 * step;
    // With no mean to take off, only epsilon may be rounded.
    if (!r && !split && step <= 1)
      units = 2 * std::abs(std::remainder(epsilon, step));
    bool isCoarseEnough = units / least <= precision;

    Codes high = staysNarrow ? sumOfSquares
                 : wideSquares
                     ? round(*wideSquares, pow2(split), {0, pow2(kWorkingBits)})
                     : sum(builder.multiply(d, d, split)).codes();
    ScaledSum rest = ScaledSum::constant(epsilon) + Term{high, 0};
    if (r) {
      int shift = std::max(2 * countBits - 30, 0);
      rest.terms.push_back(
          {builder.multiply(*r, *r, shift), -pow2(shift) / count});
    }
    if (isCoarseEnough) {
      ScaledSum all = rest + Term{high, pow2(split)};
      variance = round(all, step, {0, pow2(30)});
      varianceExponent = std::ilogb(step);
      // The root halves a relative error.
      relativeError = units / 2 / least / 2;
      return;
    }

    // What is not in `high` is below 2^split + n in size, and has the rest of a
    // word as its fraction bits.
    int fractionBits = (kWordBits - 1 - std::max(split, countBits)) & ~1;
    if (wideSquares) {
      rest.terms.push_back(
          {whole(*wideSquares - Term{high, pow2(split)}, pow2(split))});
    } else if (split) {
      // The low bits of each square are those of its wrapped product.
      Codes wrapped = builder.multiply(d, d);
      ScaledSum low = sum(builder.shiftRight(
          builder.shiftLeft(wrapped, 32 - split), 32 - split));
      Codes carry = round(low, pow2(split), Interval::symmetric(count));
      high = builder.add(high, carry);
      rest.terms.push_back(
          {whole(low - Term{carry, pow2(split)}, pow2(split))});
    }
    double carried = std::floor(epsilon / pow2(split));
    rest.offset = epsilon - carried * pow2(split);
    high = builder.clamp(builder.add(high, carried), {0, kInfinity});
    Codes fraction =
        round(rest, pow2(-fractionBits), Interval::symmetric(pow2(29)));

    // Each row is shifted up as far as its own V allows. `fraction` adds less
    // than 2 to `high`, and 4 leading zeros leave room to round the shift up to
    // even.
    Codes room =
        builder.subtract(builder.leadingZeros(builder.add(high, 2)), 4);
    rowShift = builder.shiftRight(
        builder.clamp(room, {-1, fractionBits + split - 1.0}), 1);
    Codes up = builder.shiftLeft(*rowShift, 1);
    Codes upper = builder.clamp(builder.shiftLeft(high, up), {0, pow2(30)});
    variance = builder.add(
        upper, builder.shiftRight(
                   fraction, builder.subtractFrom(fractionBits + split, up)));
    variance = builder.clamp(variance, {0, kInfinity});
    varianceExponent = split;
    // The parts of `fraction` and its shift lose under 8 of its last bits.
    relativeError = pow2(3 - fractionBits) / least / 2;
  }

  ScaledSum scaleRows() {
    // 1 / sqrt(V) = mantissa * 2^exponent * unit
    constexpr int kBits = Inverse::kMantissaBits;
    auto [mantissa, exponent] = invert(builder, variance, 0.5);
    if (rowShift)
      exponent = builder.add(exponent, *rowShift);
    double unit = std::exp2(-kBits - 31 / 2.0 - varianceExponent / 2.0);
    relativeError += Inverse::kRelativeError;
    // The exponent of the least V, with a margin for V's own error. A constant
    // row has a larger one, but no d. Each row's factor is shifted down to this
    // one.
    int top = std::floor(-std::log2(unit * std::sqrt(least)) - kBits + 0.01);
    Codes down = builder.clamp(builder.subtractFrom(top, exponent), {0, 31});
    unit *= pow2(top);

    Term fraction;
    if (r)
      fraction = {builder.rescale(*r, 0, pow2(kMeanBits) / count, 32),
                  -pow2(-kMeanBits)};
    ScaledSum y;
    int shift =
        std::max(ceilLog2(d.range.magnitude() * mantissa.range.hi) - 30, 0);
    // The factor is rounded to `unit`, and each of two products to 2^shift of
    // it.
    double error = unit * (d.range.magnitude() + pow2(shift + 1));
    int lead =
        std::clamp(kWorkingBits + kBits + std::ilogb(unit), 0, kMeanBits);
    double unitIfShifted = unit * pow2(30 - lead);
    if (error <= std::max(tolerance / 2, 2 * unitIfShifted)) {
      Codes factor = builder.shiftRight(mantissa, down);
      y = Term{builder.multiply(d, factor, shift), unit * pow2(shift)};
      if (r)
        y.terms.push_back(
            {builder.multiply(fraction.codes, factor, shift + kMeanBits),
             -unit * pow2(shift)});
      y.error = error;
      return y;
    }

    // One factor for all rows would be too coarse: shift each row's d up first.
    // As |d| <= sqrt(2 V), it stays below 2^30. Two products are rounded.
    Codes up = builder.clamp(builder.subtractFrom(lead, down), {0, 31});
    unit = unitIfShifted;
    y = Term{builder.multiply(builder.shiftLeft(d, up), mantissa, 30), unit};
    if (r) {
      Codes scaled = builder.shiftRight(fraction.codes,
                                        builder.subtractFrom(kMeanBits, up));
      y.terms.push_back({builder.multiply(scaled, mantissa, 30), -unit});
    }
    y.error = 2 * unit;
    return y;
  }

  Builder &builder;
  const Normalization &norm;
  double count;
  int countBits;
  double tolerance;

  double epsilon = 0, least = 0, relativeError = 0;
  Codes d, sumOfSquares, variance;
  /// sum(d^2) of a long row of bytes, which one word may not hold.
  std::optional<ScaledSum> wideSquares;
  Shape columnShape;
  std::optional<Codes> r, rowShift;
  int varianceExponent = 0;
};

} // namespace

ScaledSum normalize(Builder &builder, const ScaledSum &x,
                    const Normalization &norm, const NormDemand &demand) {
  Normalizer normalizer(builder, norm, demand.tolerance);
  ScaledSum y = normalizer.run(x, demand.largest);
  // An NPU applies a gain by channel fastest to int16.
  bool fitsInt16 = builder.target.fusesResultRescale &&
                   demand.largest * pow2(-16) <= demand.tolerance / 16;
  if (!demand.continues || !(normalizer.staysNarrow || fitsInt16))
    return y;
  Interval window = Interval::symmetric(demand.largest);
  return toInt16(builder, collapse(builder, y, {window, demand.tolerance / 16}),
                 window);
}

} // namespace mlir::tosa_rescale::qdq
