// Layer, RMS and group norm. In units of the input's step, with m the mean
// rounded to a code:
//
//   d = x - m        r = sum(d)        V = sum(d^2) - r^2 / n + epsilon
//   y = (d - r / n) / sqrt(V)
//
// d, r and sum(d^2) are exact integers, so a row that is almost constant is as
// precise as any other.

#include "Composites/Composites.h"
#include "Lowering/Lowering.h"

namespace mlir::tosa_rescale::qdq {
namespace {

struct Normalization {
  explicit Normalization(NormalizeOp op)
      : over{op.getInput(), Shape(op.getAxes())}, centred(op.getCentred()),
        gain(op.getGain().convertToDouble()),
        epsilon(op.getEpsilon().convertToDouble()),
        guard(op.getGuard().convertToDouble()) {}

  Reduction over;
  bool centred;
  double gain, epsilon, guard;
};

/// Each word of a two-word sum keeps a bit below the working width for a carry.
constexpr int kWordBits = kWorkingBits - 1;
/// The fraction bits of r / n, which is at most 1.
constexpr int kMeanBits = 28;

class Normalizer {
public:
  Normalizer(Builder &builder, const Normalization &norm, double tolerance)
      : builder(builder), norm(norm), axes(norm.over.axes),
        count(norm.over.count()), countBits(ceilLog2(count)),
        tolerance(tolerance) {}

  /// y without its gain. Only |y| up to `largest` has to be right.
  ScaledSum run(ScaledSum x, double largest) {
    x = fitSums(x);
    epsilon = norm.epsilon / (x.scale() * x.scale());
    // Of the integer rows that are not constant, the flattest has one element
    // off by 1. Its V is (n - 1) / n, which is at least 1/2.
    least = epsilon + 0.5;
    centre(x.term());
    measure(tolerance / largest);

    ScaledSum y = scaleRows();
    double noise = x.error / x.scale();
    // The guard g is left out, which changes the root by a share of g / sqrt(V).
    relativeError += boundProduct(norm.guard / x.scale(), 1 / std::sqrt(least));
    // With each x off by e, d_i is off by 2 e, and sqrt(V) by e sqrt(n), as it is
    // a Euclidean norm. So y is off by e (2 + y sqrt(n)) / sqrt(V), and noise can
    // make a constant row, whose V is epsilon, look like any other.
    y.error += largest * relativeError +
               boundProduct(noise, (2 + largest * std::sqrt(count)) /
                                       std::sqrt(epsilon));
    return y;
  }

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

  ScaledSum sum(Codes codes) { return sumOver(builder, Term{codes}, axes, {}); }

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
  }

  /// Finds V as variance * 2^(varianceExponent - 2 * rowShift).
  void measure(double precision) {
    // sum(d^2) = high * 2^split + low. Exponents are even, to halve in the root.
    double squares = d.range.magnitude() * d.range.magnitude() * count;
    int split = std::max(ceilLog2(squares + 1) - kWorkingBits, 0);
    split += split % 2;
    double most = squares + epsilon;
    double step = pow2(2 * ((ceilLog2(most) - kWordBits) >> 1));
    // One word holds V if `low` is dropped. Each of the n squares is then rounded
    // to 2^split, and each of V's three parts to `step`, at half a unit each.
    double units = count * pow2(split) * (split > 0) + 3 * step;
    bool isCoarseEnough = units / least <= precision;

    Codes high = sum(builder.multiply(d, d, split)).codes();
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

    // The low bits of each square are those of its wrapped product. What is not
    // in `high` is below 2^split + n in size, and has the rest of a word as its
    // fraction bits.
    int fractionBits = (kWordBits - 1 - std::max(split, countBits)) & ~1;
    if (split) {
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

    // Each row is shifted up as far as its own V allows. `fraction` adds less than
    // 2 to `high`, and 4 leading zeros leave room to round the shift up to even.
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
    // The exponent of the least V, with a margin for V's own error. A constant row
    // has a larger one, but no d. Each row's factor is shifted down to this one.
    int top = std::floor(-std::log2(unit * std::sqrt(least)) - kBits + 0.01);
    Codes down = builder.clamp(builder.subtractFrom(top, exponent), {0, 31});
    unit *= pow2(top);

    Term fraction;
    if (r)
      fraction = {builder.rescale(*r, 0, pow2(kMeanBits) / count, 32), -pow2(-kMeanBits)};
    ScaledSum y;
    int shift =
        std::max(ceilLog2(d.range.magnitude() * mantissa.range.hi) - 30, 0);
    // The factor is rounded to `unit`, and each of two products to 2^shift of it.
    double error = unit * (d.range.magnitude() + pow2(shift + 1));
    int lead = std::clamp(kWorkingBits + kBits + std::ilogb(unit), 0, kMeanBits);
    double unitIfShifted = unit * pow2(30 - lead);
    if (error <= std::max(tolerance / 2, 2 * unitIfShifted)) {
      Codes factor = builder.shiftRight(mantissa, down);
      y = Term{builder.multiply(d, factor, shift), unit * pow2(shift)};
      if (r)
        y.terms.push_back({builder.multiply(fraction.codes, factor, shift + kMeanBits),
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
      Codes scaled =
          builder.shiftRight(fraction.codes, builder.subtractFrom(kMeanBits, up));
      y.terms.push_back({builder.multiply(scaled, mantissa, 30), -unit});
    }
    y.error = 2 * unit;
    return y;
  }

  Builder &builder;
  const Normalization &norm;
  Shape axes;
  double count;
  int countBits;
  double tolerance;

  double epsilon = 0, least = 0, relativeError = 0;
  Codes d, variance;
  std::optional<Codes> r, rowShift;
  int varianceExponent = 0;
};

struct Normalize : OpRule<NormalizeOp, Kind::Composite> {
  using OpRule::OpRule;

  Interval range(ArrayRef<Interval> operands) override {
    // No element is larger than the root of the sum of all their squares.
    return Interval::symmetric(Normalization(op).gain);
  }
  void demand(const Demand &demand, Inputs &inputs) override {
    // A row that is almost constant magnifies any error.
    inputs.need(op.getInput(), Demand());
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    Normalization norm(op);
    if (norm.over.count() > 1 << 20)
      return lowering.refuse(op, "normalizes over more than 2^20 elements");
    Demand demand = lowering.demand(op);
    double largest = std::min(1.0, demand.window.magnitude() / norm.gain);
    Normalizer normalizer(
        builder, norm, demand.tolerance * demand.compositeFactor / norm.gain);
    ScaledSum y =
        normalizer.run(lowering.simple(norm.over.input), largest) * norm.gain;
    y.approximate = kRelative;
    // A gain by channel comes next, and should meet one tensor.
    if (!demand.target)
      y = collapse(builder, y, demand);
    return lowering.bind(op, y);
  }
};

} // namespace

void addNormalizationRules(RuleSet &rules) {
  rules.add<Normalize, NormalizeOp>();
}

} // namespace mlir::tosa_rescale::qdq
