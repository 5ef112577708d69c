// An operand that TOSA's types cannot hold is cut into parts that they can. The
// op is linear in each operand, so the parts' results just add up. Ordinary
// operands are one part.

#include "Emit/Contraction.h"

#include "Numerics/Multiplier.h"

namespace mlir::tosa_rescale::qdq {

/// How many times int32's range a bias may take up of an int48 sum.
constexpr double kWideBiasRoom = 4;

static bool isOperand(const Term &term, unsigned bits) {
  return term.codes.bits() == bits &&
         (term.zeroPoint == 0 ||
          (bits == 8 && Interval::ofBits(8).contains(term.zeroPoint)));
}

SmallVector<Term> cutIntoParts(Builder &builder, Term term, unsigned bits) {
  if (isOperand(term, bits))
    return {term};
  if (term.centred().fits(bits))
    return {{builder.rescale(term.codes, term.zeroPoint, 1, bits), term.scale}};
  // With a zero point of -128 on the low byte, two bytes hold any int16.
  double lowZeroPoint = bits == 8 ? -128 : 0;
  Codes centred = builder.centre(term.codes, term.zeroPoint - lowZeroPoint);
  auto [high, low] = split(builder, {centred, term.scale}, bits);
  SmallVector<Term> parts = cutIntoParts(builder, high, bits);
  parts.push_back(
      {builder.rescale(low.codes, 0, 1, bits), low.scale, lowZeroPoint});
  return parts;
}

SmallVector<Weights> varyingWeights(Builder &builder, const Term &term,
                                    double count, unsigned bits) {
  return llvm::map_to_vector(
      cutIntoParts(builder, term, bits), [&](const Term &part) {
        Interval sums = part.centred().hull(Interval::point(0)) * count;
        return Weights{part, sums.hi, sums.lo};
      });
}

SmallVector<Weights> constantWeights(Builder &builder,
                                     const QuantizedConstant &constant,
                                     int64_t channels, bool channelsFirst,
                                     int64_t resultRank) {
  ArrayRef<int64_t> shape = constant.codes.view.shape;
  int64_t count = countOf(shape) / channels;
  auto perChannel = [&](BroadcastConstant::Values values) {
    return BroadcastConstant::alongAxis(resultRank, resultRank - 1,
                                        std::move(values));
  };
  auto part = [&](ArrayRef<char> bytes, int zeroPoint,
                  const BroadcastConstant &scale) {
    BroadcastConstant::Values positive(channels), negative(channels);
    View rows = channelsFirst ? View::of({channels, count})
                              : View::of({count, channels}).transposed({1, 0});
    for (int64_t channel = 0; channel < channels; ++channel) {
      const char *row = bytes.data() + channel * rows.strides[0];
      int64_t sum = 0, absolute = 0, step = rows.strides[1];
      // Blocks whose sums fit int32 vectorize twice as wide.
      constexpr int64_t kBlock = 1 << 20;
      for (int64_t first = 0; first < count; first += kBlock) {
        int32_t blockSum = 0, blockAbsolute = 0;
        for (int64_t i = first, end = std::min(count, first + kBlock); i < end;
             ++i) {
          int weight = int8_t(row[i * step]) - zeroPoint;
          blockSum += weight;
          blockAbsolute += std::abs(weight);
        }
        sum += blockSum;
        absolute += blockAbsolute;
      }
      positive[channel] = (sum + absolute) / 2;
      negative[channel] = (sum - absolute) / 2;
    }
    Codes codes = Codes::unknown(builder.rawConstant(bytes, shape, 8));
    return Weights{{codes, scale, double(zeroPoint)},
                   perChannel(positive),
                   perChannel(negative)};
  };

  const Quantization &quantization = constant.quantization;
  Shape matrix{channelsFirst ? channels : count,
               channelsFirst ? count : channels};
  BroadcastConstant scale = quantization.scale.reshaped(shape, matrix);
  bool scalesFactor = scale.variesOnlyAlong(!channelsFirst);
  if (scalesFactor)
    scale = perChannel(BroadcastConstant::Values(scale.values()));
  if (scalesFactor && quantization.zeroPoint.isUniform() &&
      quantization.bits == 8 && constant.codes.element.isInteger(8)) {
    std::vector<char> bytes = constant.codes.packed();
    if (quantization.unsignedOffset)
      for (char &byte : bytes)
        byte ^= char(0x80);
    return {part(bytes, quantization.zeroPoint.scalar(), scale)};
  }

  BroadcastConstant rest = constant.signedCodes() - quantization.zeroPoint;
  if (!scalesFactor) {
    // Scales along a summed axis go into the weights, with a double's bits.
    scale = quantization.scale.range().lo / pow2(24);
    rest = (rest * quantization.scale / scale).rounded();
  }
  SmallVector<Weights> parts;
  for (; parts.empty() || rest != BroadcastConstant(0); scale = scale * 256) {
    BroadcastConstant high =
        rest.map([](double w) { return roundUp(w / 256); });
    BroadcastConstant::Values low = (rest - high * 256).expanded(shape);
    std::vector<char> bytes(low.size());
    llvm::transform(low, bytes.begin(), [](double w) { return int8_t(w); });
    parts.push_back(part(bytes, 0, scale));
    rest = high;
  }
  return parts;
}

namespace {
/// The least and the greatest sum, by channel, partial sums included.
struct Sums {
  BroadcastConstant lo, hi;

  Sums(Interval input, const Weights &weights) {
    input = input.hull(Interval::point(0));
    lo = weights.positive * input.lo + weights.negative * input.hi;
    hi = weights.positive * input.hi + weights.negative * input.lo;
  }
  Interval range() const { return {lo.range().lo, hi.range().hi}; }
};
} // namespace

/// How many bits an int48 sum gives up, or gains, on its way to int32.
static int bitsToShed(Interval sums) {
  int shed = std::max(ceilLog2(sums.magnitude() + 2) - 31, -1);
  // Vela would merge a rescale of gain 1 with the next one, and then cut that
  // one's multiplier to 16 bits.
  return shed == 0 ? 1 : shed;
}

/// Only RESCALE reads int48, and only with a 16-bit multiplier. Where that is
/// too coarse, a power of two leads to int32 first.
static ScaledSum leaveInt48(Builder &builder, ScaledSum sum, const Sums &sums,
                            const Demand &demand, bool isWhole) {
  if (isWhole && demand.target) {
    const Quantization &target = *demand.target;
    ScaledSum merged = mergeTerms(sum, demand);
    BroadcastConstant gain = sum.term().scale / target.scale;
    BroadcastConstant slip = gain.map(
        [](double g) { return Multiplier::nearest(g, 16).gain() / g - 1; });
    double error = slip.magnitude() * demand.window.magnitude();
    if (merged.isSimple() == gain.isUniform() &&
        merged.offset == BroadcastConstant(0) && merged.term().zeroPoint == 0 &&
        error <= merged.spare(demand.tolerance) && gain.magnitude() < 1024 &&
        gain.magnitude() * sum.term().magnitude() < pow2(30) &&
        (target.bits == 8 || target.zeroPoint == BroadcastConstant(0))) {
      merged.error += error;
      Codes codes = builder.rescale(sum.codes(), 0, gain, target.bits,
                                    target.zeroPoint.scalar());
      return merged.as({codes, target.scale, target.zeroPoint.scalar()});
    }
  }
  Term &term = sum.terms.front();
  BroadcastConstant step = sums.lo.combine(
      sums.hi, [](double lo, double hi) { return pow2(bitsToShed({lo, hi})); });
  // Shedding all that the tolerance allows makes the second stage's gain large,
  // so that its multiplier needs no longer shift than one multiplication has.
  if (isWhole && demand.target && !term.scale.isUniform() &&
      builder.target.fusesResultRescale)
    step = step.combine(term.scale, [&](double least, double scale) {
      double most =
          Interval{1, pow2(31)}.clamp(sum.spare(demand.tolerance) / 4 / scale);
      return most < 2 ? least : std::max(least, pow2(std::ilogb(most)));
    });
  term = {builder.rescale(term.codes, 0, 1 / step, 32), term.scale * step};
  term.codes.range =
      Interval{(sums.lo / step).range().lo, (sums.hi / step).range().hi}
          .outward();
  BroadcastConstant rounding =
      step.map([](double each) { return each > 1 ? 0.5 : 0; });
  sum.error += (rounding * term.scale).magnitude();
  return sum;
}

/// The contraction of one part of each operand.
static ScaledSum accumulate(Builder &builder, const Contraction &contraction,
                            const Term &input, const Weights &weights,
                            ScaledSum bias, const Demand &demand,
                            bool isWhole) {
  unsigned bits = input.codes.bits() == 8 ? 32 : 48;
  BroadcastConstant scale = weights.term.scale * input.scale;
  Sums sums(input.centred(), weights);
  Value biasCodes;
  if (contraction.weightBits) {

    // A bias that saturates every result can be smaller.
    if (isWhole)
      bias.offset = bias.offset.clampedTo(
          demand.window.lo - sums.hi * scale * kSaturationMargin,
          demand.window.hi - sums.lo * scale * kSaturationMargin);
    // What does not fit the accumulator, or the sum's scale, stays in the
    // offset.
    Interval room = Interval::symmetric(bits == 32 ? INT32_MAX : pow2(30) - 2)
                        .hull(sums.range());
    // An int48 sum has room too, where the bits that it then sheds are spare.
    if (bits == 48 && scale.magnitude() * kWideBiasRoom <= demand.tolerance / 2)
      room = Interval::symmetric(pow2(31) * kWideBiasRoom).hull(room);
    BroadcastConstant codes = (bias.offset / scale).rounded();
    codes = codes.clampedTo(room.lo - sums.lo, room.hi - sums.hi);
    bias.offset = bias.offset - codes * scale;
    sums.lo = sums.lo + codes;
    sums.hi = sums.hi + codes;
    Shape channels{contraction.resultShape.back()};
    biasCodes =
        builder
            .constant(BroadcastConstant(
                          channels, BroadcastConstant::Values(codes.values())),
                      channels, bits)
            .value;
  }
  Value sum = contraction.create(input, weights.term, biasCodes,
                                 builder.type(contraction.resultShape, bits));
  ScaledSum result = bias + Term{{sum, sums.range()}, scale};
  return bits == 48 ? leaveInt48(builder, result, sums, demand, isWhole)
                    : result;
}

/// Bytes are exact and fastest, but need a sum that fits int32.
static unsigned chooseWidth(const Contraction &contraction,
                            const ScaledSum &input, const Weights &bytes,
                            const Demand &demand) {
  if (contraction.bytesOnly)
    return 8;
  Interval centred = input.term().centred();
  bool inputIsByte = isOperand(input.term(), 8) || centred.fits(8);
  if (!Sums(inputIsByte ? centred : Interval{-128, 255}, bytes)
           .range()
           .fits(32))
    return 16;
  if (inputIsByte && (contraction.weightBits || contraction.narrowWeights))
    return 8;
  Interval sums = Sums(centred, bytes).range();
  int shed = bitsToShed(contraction.narrowWeights ? sums : sums * 256);
  double error = pow2(shed) * input.scale() * bytes.term.scale.magnitude() /
                 (contraction.narrowWeights ? 1 : 256);
  bool matters = shed > 0 && !input.approximate && error > demand.tolerance / 2;
  return matters ? 8 : 16;
}

Shape imageOfRows(int64_t rows) {
  // An NPU works on blocks that are about square.
  int64_t width = std::sqrt(rows);
  while (rows % width != 0)
    --width;
  return {width, rows / width};
}

ScaledSum contract(Builder &builder, const Contraction &contraction,
                   const ScaledSum &input, const BroadcastConstant &bias,
                   const Demand &demand) {

  SmallVector<Weights> weights = contraction.weights(8);
  unsigned bits = chooseWidth(contraction, input, weights[0], demand);
  if (bits == 16 && !contraction.weightBits)
    weights = contraction.weights(16);
  SmallVector<Term> parts = cutIntoParts(builder, input.term(), bits);

  ScaledSum result = ScaledSum::constant(bias);
  result.approximate = input.approximate;
  result.error = boundProduct(contraction.weightError,
                              contraction.count * input.range().magnitude());
  for (const Weights &each : weights)
    result.error += std::min(
        boundProduct(
            input.error,
            ((each.positive - each.negative) * each.term.scale).magnitude()),
        // A matmul sums along one row.
        contraction.weightBits
            ? kInfinity
            : input.rowError * each.term.range().magnitude());
  if (parts.size() == 1 && weights.size() == 1)
    return accumulate(builder, contraction, parts[0], weights[0], result,
                      demand, true);
  for (const Term &part : parts)
    for (const Weights &each : weights)
      result = result +
               accumulate(builder, contraction, part, each, {}, demand, false);
  return result;
}

} // namespace mlir::tosa_rescale::qdq
