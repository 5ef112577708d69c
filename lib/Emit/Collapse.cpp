// Sums terms of unequal scales into one int32 tensor.
//
// Ordinarily each term is rescaled to a common unit. Where 31 bits cannot hold
// both the sum and the precision that is demanded, the sum is built digit by
// digit from the top, as in Horner's scheme. After each digit it is clamped to
// just beyond the demand's window, which frees the bits for the next digit and
// changes no result that does not saturate.

#include "Emit/Arithmetic.h"

namespace mlir::tosa_rescale::qdq {

/// The largest integer gain that an NPU takes into an add.
constexpr double kMaxFusedGain = 32767;

ScaledSum mergeTerms(ScaledSum x, const Demand &demand) {
  SmallVector<Term, 1> terms;
  for (Term &term : x.terms) {
    auto same = llvm::find_if(terms, [&](const Term &other) {
      return other.codes.value == term.codes.value &&
             other.zeroPoint == term.zeroPoint;
    });
    if (same == terms.end())
      terms.push_back(std::move(term));
    else
      same->scale = same->scale + term.scale;
  }
  llvm::erase_if(terms,
                 [](const Term &t) { return t.scale == BroadcastConstant(0); });
  x.terms = std::move(terms);
  if (x.offset == BroadcastConstant(0))
    return x;

  BroadcastConstant offset = std::exchange(x.offset, 0);
  // An offset that saturates every result can be smaller, by a safe margin.
  offset = offset.clampedTo(demand.window - x.range().hull(Interval::point(0)) *
                                                kSaturationMargin);
  double spare = x.spare(demand.tolerance) * 0.9;
  if (offset.magnitude() <= spare) {
    x.error += offset.magnitude();
    return x;
  }
  if (x.terms.size() == 1 && offset.isUniform() && x.term().scale.isUniform()) {
    Term moved = x.term();
    double steps = std::nearbyint(offset.scalar() / x.scale());
    double rest = std::abs(offset.scalar() - steps * x.scale());
    moved.zeroPoint -= steps;
    if (rest <= spare && moved.magnitude() <= pow2(30) &&
        std::abs(moved.zeroPoint) <= pow2(30))
      return x.as(moved, rest);
  }
  x.offset = offset;
  return x;
}

std::pair<Term, Term> split(Builder &builder, const Term &term, int lowBits) {
  Codes x = builder.centre(term.codes);
  Codes high = builder.shiftRight(x, lowBits);
  Codes low =
      builder.shiftRight(builder.shiftLeft(x, 32 - lowBits), 32 - lowBits);
  double highZeroPoint = std::trunc(term.zeroPoint / pow2(lowBits));
  return {{high, term.scale * pow2(lowBits), highZeroPoint},
          {low, term.scale, term.zeroPoint - highZeroPoint * pow2(lowBits)}};
}

Term widenTo16(Builder &builder, const Term &term) {
  if (term.codes.bits() != 8 || !term.centred().fits(16))
    return term;
  return {builder.rescale(term.codes, term.zeroPoint, 1, 16), term.scale};
}

static void splitWiderThan(Builder &builder, ScaledSum &x, double limit) {
  for (size_t i = 0, count = x.terms.size(); i < count; ++i)
    if (x.terms[i].magnitude() > limit) {
      auto [high, low] = split(builder, x.terms[i], 16);
      x.terms[i] = high;
      x.terms.push_back(low);
    }
}

/// A bound on every partial sum.
static double reach(const ScaledSum &x) {
  double sum = x.offset.magnitude();
  for (const Term &term : x.terms)
    sum += term.range().magnitude();
  return sum;
}

namespace {
/// How a term is brought to the common unit: round(codes * gain / 2^shift).
struct Scaling {
  BroadcastConstant gain;
  int shift = 0;
  /// In units.
  double error;

  Scaling(const Term &term, double unit) : gain(term.scale / unit) {
    BroadcastConstant whole = gain.rounded();
    error = (gain - whole).magnitude() * term.magnitude();
    double largest = gain.magnitude();
    int bits = std::clamp(30 - ceilLog2(largest), 0, 62);
    // An NPU rounds once only up to this shift, which is plenty for 24 bits.
    if (!gain.isUniform() && term.magnitude() <= pow2(24))
      bits = std::min(bits, 31);
    double rounding = 0.5 + term.magnitude() * pow2(-bits - 1);
    if (error <= rounding) {
      // Less than this is the rounding of doubles.
      error *= (gain - whole).magnitude() > largest * pow2(-50);
      gain = whole;
      return;
    }
    error = rounding;
    if (!gain.isUniform()) {
      shift = bits;
      gain = (gain * pow2(shift)).rounded();
    }
  }
};

/// A tensor that is to be added or subtracted.
struct Addend {
  Codes codes;
  bool negative = false;
};
} // namespace

static double errorAt(const ScaledSum &x, double unit) {
  BroadcastConstant offset = x.offset / unit;
  double error = (offset - offset.rounded()).magnitude();
  for (const Term &term : x.terms)
    error += Scaling(term, unit).error;
  return error * unit;
}

/// Sums `x` in steps of `unit`. Small tensors go first, to save passes.
static Codes sumAt(Builder &builder, const ScaledSum &x, double unit) {
  SmallVector<Addend> addends;
  for (const Term &term : x.terms) {
    Scaling scaling(term, unit);
    if (!scaling.gain.isUniform())
      addends.push_back(
          {builder.multiply(builder.centre(term.codes, term.zeroPoint),
                            scaling.gain, scaling.shift)});
    else if (double gain = std::ldexp(scaling.gain.scalar(), -scaling.shift))
      addends.push_back(
          {builder.rescale(term.codes, term.zeroPoint, std::abs(gain), 32),
           gain < 0});
  }
  BroadcastConstant offset = (x.offset / unit).rounded();
  if (offset != BroadcastConstant(0) || addends.empty() ||
      llvm::all_of(addends, [](Addend a) { return a.negative; })) {
    Shape ones(x.term().codes.shape().size(), 1);
    addends.push_back(
        {builder.constant(offset, broadcastShape(offset.shape(), ones), 32)});
  }
  if (addends.size() > 2)
    llvm::stable_sort(addends, [](Addend a, Addend b) {
      return countOf(a.codes.shape()) < countOf(b.codes.shape());
    });
  Addend sum = addends.front();
  for (Addend next : llvm::drop_begin(addends)) {
    if (sum.negative == next.negative)
      sum.codes = builder.add(sum.codes, next.codes);
    else
      sum = {sum.negative ? builder.subtract(next.codes, sum.codes)
                          : builder.subtract(sum.codes, next.codes)};
  }
  // A term that is too small to count still has a shape.
  Shape shape(sum.codes.shape());
  for (const Term &term : x.terms)
    shape = broadcastShape(shape, term.codes.shape());
  return builder.broadcast(sum.codes, shape);
}

/// The common units worth trying, cheapest first. The last is the finest.
static SmallVector<double> candidateUnits(const ScaledSum &x,
                                          bool takesIntegerGains) {
  double least = kInfinity, most = 0, ofWidest = 1, widest = 0;
  for (const Term &term : x.terms) {
    double scale = term.scale.magnitude();
    least = std::min(least, scale);
    most = std::max(most, scale);
    if (term.range().magnitude() > widest) {
      widest = term.range().magnitude();
      ofWidest = scale;
    }
  }
  SmallVector<double> units;
  bool fusable = x.terms.size() == 2 &&
                 llvm::all_of(x.terms, std::mem_fn(&Term::isNarrow));
  // Integer gains lose nothing, and keep the sum small.
  if (errorAt(x, least) <= reach(x) * pow2(-23) &&
      (!fusable || most / least <= (takesIntegerGains ? kMaxFusedGain : 1)))
    units.push_back(least);
  // The shift that Ethos-U55 gives the operand with the larger scale.
  if (fusable)
    units.push_back(most / pow2(x.term().codes.bits() == 8 ? 19 : 14));
  // A wide term that keeps its scale saves a pass.
  if (widest / ofWidest > pow2(20))
    units.push_back(ofWidest);
  double needed = std::max(reach(x), kLeastMagnitude) / pow2(kWorkingBits);
  units.push_back(ofWidest * pow2(ceilLog2(needed / ofWidest)));
  return units;
}

static ScaledSum sumByDigits(Builder &builder, ScaledSum x, Interval window,
                             double tolerance) {
  splitWiderThan(builder, x, pow2(16));
  double unit = pow2(ceilLog2(reach(x)) - kWorkingBits);
  for (;;) {
    // Take each scale's digits down to this unit. That is exact in doubles.
    ScaledSum digits = x, rest = x;
    for (auto [digit, term] : llvm::zip(digits.terms, rest.terms)) {
      digit.scale = (term.scale / unit).rounded() * unit;
      term.scale = term.scale - digit.scale;
    }
    digits.offset = (x.offset / unit).rounded() * unit;
    rest.offset = x.offset - digits.offset;

    Interval kept =
        (window * (1 / unit) + Interval::symmetric(reach(rest) / unit + 1))
            .outward();
    int gained = kWorkingBits - ceilLog2(kept.magnitude() + reach(rest) / unit);
    double error = errorAt(x, unit);
    if (error <= tolerance || gained < 1)
      return x.as({sumAt(builder, x, unit), unit}, error);
    rest.terms.push_back(
        {builder.clamp(sumAt(builder, digits, unit), kept), unit});
    x = mergeTerms(rest, {});
    unit /= pow2(gained);
  }
}

ScaledSum collapse(Builder &builder, ScaledSum x, const Demand &demand) {
  ScaledSum given = x;
  x = mergeTerms(std::move(x), demand);
  splitWiderThan(builder, x, INT32_MAX + 1.0);
  if (x.isSimple())
    return x;
  // Terms that cancelled still say what rank the result has.
  if (x.terms.empty())
    x.terms.push_back({given.codes(), 0});
  if (builder.target.fusesOperandRescales && x.terms.size() == 2 &&
      x.terms[0].codes.bits() + x.terms[1].codes.bits() == 24)
    for (Term &term : x.terms)
      term = widenTo16(builder, term);

  double tolerance = x.spare(demand.tolerance);
  SmallVector<double> units =
      candidateUnits(x, builder.target.fusesIntegerGains || !demand.target);
  for (double unit : units) {
    double error = unit > 0 ? errorAt(x, unit) : kInfinity;
    if (error <= tolerance && reach(x) / unit + x.terms.size() <= INT32_MAX)
      return x.as({sumAt(builder, x, unit), unit}, error);
  }
  Interval window = x.range().clampedTo(demand.window);
  if (window.magnitude() * 4 < reach(x))
    return sumByDigits(builder, x, window, tolerance);
  return x.as({sumAt(builder, x, units.back()), units.back()},
              errorAt(x, units.back()));
}

} // namespace mlir::tosa_rescale::qdq
