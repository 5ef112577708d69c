// The only code that knows the constraints of TOSA's RESCALE:
//
// R1. A zero point is legal only on an 8-bit side, and must fit it.
// R2. 2 <= shift <= 62.
// R3. With a 32-bit multiplier, x - zp must fit in `shift` bits. The saturation
//     of the result does not excuse that.
// R4. int48 input takes a 16-bit multiplier, and its result must fit int32.
// R5. Unsigned types meet only signed types of at most 16 bits.

#include "Emit/Builder.h"
#include "Graph/Quantization.h"
#include "Numerics/Multiplier.h"

namespace mlir::tosa_rescale::qdq {

using namespace tosa;

namespace {
struct Rescale {
  SmallVector<Multiplier, 1> multipliers;
  unsigned bits;
  double inputZeroPoint = 0;
  double outputZeroPoint = 0;
  bool inputUnsigned = false;
  bool outputUnsigned = false;
};
} // namespace

static Value emit(Builder &builder, Value input, const Rescale &rescale) {
  Shape channels{int64_t(rescale.multipliers.size())};
  auto constant = [&](auto member, unsigned bits) {
    BroadcastConstant::Values values;
    for (const Multiplier &multiplier : rescale.multipliers)
      values.push_back(multiplier.*member);
    return builder.constant(BroadcastConstant(channels, values), channels, bits)
        .value;
  };
  bool scale32 = bitsOf(input) != 48; // R4
  return builder.create<RescaleOp>(
      builder.type(shapeOf(input), rescale.bits), input,
      constant(&Multiplier::multiplier, scale32 ? 32 : 16),
      constant(&Multiplier::shift, 8),
      builder.scalar(rescale.inputZeroPoint, bitsOf(input)),
      builder.scalar(rescale.outputZeroPoint, rescale.bits), scale32,
      RoundingMode::SINGLE_ROUND, channels[0] > 1, rescale.inputUnsigned,
      rescale.outputUnsigned);
}

/// Gives all channels one shift, if that moves no result of `bits` bits by more
/// than its multiplier may. An NPU then needs a single multiplication.
static bool shareShift(MutableArrayRef<Multiplier> multipliers, Interval input,
                       unsigned bits, int preferredShift) {
  int shift = Multiplier::kMaxShift;
  // Larger inputs saturate in every channel.
  double reach = 0;
  for (Multiplier m : multipliers) {
    shift = std::min(shift, m.shift);
    reach = std::max(reach, std::min(input.magnitude(), pow2(bits) / m.gain()));
  }
  auto admits = [&](int each) {
    return reach * pow2(-each - 1) <= budget::multiplierSteps(bits);
  };
  if (!admits(shift))
    return false;
  if (admits(preferredShift))
    shift = std::min(shift, preferredShift);
  for (Multiplier &m : multipliers)
    m = {std::llround(std::ldexp(m.gain(), shift)), shift};
  return true;
}

static bool isLegalZeroPoint(unsigned bits, double zeroPoint) { // R1
  return zeroPoint == 0 ||
         (bits == 8 && Interval::ofBits(8).contains(zeroPoint));
}

Codes Builder::centre(Codes a, double zeroPoint) {
  if (a.bits() == 1)
    a.value = create<CastOp>(type(a.shape(), 32), a.value);
  if (a.bits() < 32 && isLegalZeroPoint(a.bits(), zeroPoint))
    return rescale(a, zeroPoint, 1, 32);
  // An NPU fuses a subtraction only if both operands have one type.
  if (target.fusesOperandRescales && a.bits() == 16 &&
      Interval::ofBits(16).contains(zeroPoint))
    return subtract(a, constant(zeroPoint, Shape(a.shape().size(), 1), 16));
  return zeroPoint == 0 ? a : subtract(a, zeroPoint);
}

Codes Builder::rescale(Codes a, double zeroPoint,
                       const BroadcastConstant &wanted, unsigned bits,
                       double outputZeroPoint) {
  if (!isLegalZeroPoint(a.bits(), zeroPoint) || a.bits() == 1)
    a = centre(a, std::exchange(zeroPoint, 0));
  if (a.bits() == bits && wanted == BroadcastConstant(1) &&
      zeroPoint == outputZeroPoint)
    return a;

  // R2: from this gain on, every input but zero saturates.
  BroadcastConstant gain =
      wanted.clampedTo({0, bits < 32 ? pow2(bits) : INT32_MAX});
  Rescale rescale{{}, bits, zeroPoint, outputZeroPoint};
  for (double each : gain.values())
    rescale.multipliers.push_back(
        Multiplier::nearest(each, a.bits() == 48 ? 16 : 32));
  Interval input = a.range - zeroPoint;
  // The second stage after an int48 sum cannot fuse into the convolution.
  if (target.fusesResultRescale && !gain.isUniform() && a.bits() == 32 &&
      a.value.getDefiningOp<RescaleOp>() &&
      shareShift(rescale.multipliers, input, bits, target.maxMultiplyShift) &&
      std::min(target.costs.channelMultiply, target.costs.stagedMultiply) <
          target.costs.channelRescale &&
      input.magnitude() * gain.magnitude() < pow2(28)) {
    int shift = rescale.multipliers.front().shift;
    Codes scaled = multiply(a, (gain * pow2(shift)).rounded(), shift);
    return this->rescale(scaled, 0, 1, bits, outputZeroPoint);
  }
  bool legal =
      a.bits() == 48 || llvm::all_of(rescale.multipliers, [&](Multiplier m) {
        return m.shift >= Multiplier::kMinShift &&
               m.legalInputs().contains(input); // R3
      });
  if (bits == 32 && (!legal || (a.bits() == 32 && !target.hasWideRescale))) {
    Multiplier m = rescale.multipliers.front();
    return multiply(centre(a, zeroPoint), double(m.multiplier), m.shift);
  }
  if (!legal) {
    // Inputs beyond these limits saturate anyway.
    BroadcastConstant limit = gain.map([&](double each) {
      return std::min(std::ceil(pow2(bits) / each), double(INT32_MAX));
    });
    a = limit.isUniform() ? clamp(a, Interval::symmetric(limit.scalar()))
                          : minimum(maximum(a, 0 - limit), limit);
    input = a.range;
  }

  Interval range = rescale.multipliers.front().apply(input);
  for (Multiplier m : rescale.multipliers)
    range = range.hull(m.apply(input));
  return {emit(*this, a.value, rescale),
          (range + outputZeroPoint).clampedTo(Interval::ofBits(bits))};
}

Value Builder::flipSign(Value codes, bool fromUnsigned) {
  if (auto inner = codes.getDefiningOp<RescaleOp>())
    if (inner.getInputUnsigned() && !fromUnsigned)
      return inner.getInput();
  // R5, and the one zero point that R1 allows on uint16.
  Rescale rescale{{Multiplier::nearest(1, 32)}, bitsOf(codes)};
  (fromUnsigned ? rescale.inputUnsigned : rescale.outputUnsigned) = true;
  (fromUnsigned ? rescale.inputZeroPoint : rescale.outputZeroPoint) =
      pow2(rescale.bits - 1);
  return emit(*this, codes, rescale);
}

} // namespace mlir::tosa_rescale::qdq
