//===- Scaling.cpp - Intervals of RESCALE and TABLE -----------------------===//

#include "Visit.h"

#include "mlir/Dialect/Tosa/IR/TosaOps.h"

namespace mlir::tosa_rescale::checker {

/// The cause, if RESCALE forbids this mix of types and modes.
static const char *forbiddenForm(tosa::RescaleOp op) {
  unsigned inputWidth = integerWidth(op.getInput().getType());
  unsigned outputWidth = integerWidth(op.getType());
  if (op.getScale32() && inputWidth > 32)
    return "needs the 16-bit multiplier for a 48-bit input";
  if (!op.getScale32() &&
      op.getRoundingMode() == tosa::RoundingMode::DOUBLE_ROUND)
    return "needs the 32-bit multiplier for double rounding";
  if (op.getInputUnsigned() && op.getOutputUnsigned())
    return "cannot be unsigned on both sides";
  if ((op.getInputUnsigned() || op.getOutputUnsigned()) &&
      std::max(inputWidth, outputWidth) > 16)
    return "cannot be unsigned beside a type of more than 16 bits";
  return nullptr;
}

/// The values that one side of a rescale reads its bits as.
static Interval sideLimits(Value side, bool isUnsigned) {
  return isUnsigned ? Interval::ofUnsigned(integerWidth(side.getType()))
                    : typeLimits(side.getType());
}

/// TOSA's apply_scale_32 and apply_scale_16, without their checks.
static Interval applyScale(Interval value, Interval multiplier, Interval shift,
                           tosa::RoundingMode mode) {
  Interval product = value * multiplier;
  if (mode == tosa::RoundingMode::DOUBLE_ROUND && shift.max > 31) {
    auto nudge = [](int64_t x) { return x < 0 ? -(1 << 30) : 1 << 30; };
    Interval nudged = product + Interval{nudge(value.min), nudge(value.max)};
    product = shift.min > 31 ? nudged : product.join(nudged);
  }
  Interval scaled = overCorners(product, shift, roundingShiftRight);
  if (mode != tosa::RoundingMode::INEXACT_ROUND)
    return scaled;
  // An implementation may then scale in single-precision floating point.
  int64_t slack = 1 + (scaled.abs().max >> 21);
  return scaled + Interval{-slack, slack};
}

static RescaleFacts describe(tosa::RescaleOp op, Visit &visit, Interval input,
                             Interval output) {
  RescaleFacts facts{op,     op.getPerChannel(), {}, {}, input,
                     output, visit.tightest};
  TensorRange multipliers = visit[op.getMultiplier()];
  TensorRange shifts = visit[op.getShift()];
  Interval count = Interval::point(Channels::along(op.getShift(), 0).count);
  auto isKnown = [](const TensorRange &range) {
    return range.constant() || range.hull().isPoint();
  };
  if (!isKnown(multipliers) || !isKnown(shifts) ||
      count != axisLength(op.getShift(), 0) ||
      count != axisLength(op.getMultiplier(), 0))
    return facts;
  for (int64_t channel = 0; channel < count.max; ++channel) {
    facts.multipliers.push_back(multipliers.element(channel).min);
    facts.shifts.push_back(shifts.element(channel).min);
  }
  return facts;
}

static TensorRange rescale(tosa::RescaleOp op, Visit &visit) {
  if (const char *cause = forbiddenForm(op))
    return visit.reject(cause);
  Interval inputLimits = sideLimits(op.getInput(), op.getInputUnsigned());
  Interval outputLimits = sideLimits(op, op.getOutputUnsigned());
  Interval inputZero = visit[op.getInputZp()].hull().wrapTo(inputLimits);
  Interval outputZero = visit[op.getOutputZp()].hull().wrapTo(outputLimits);

  TensorRange input = visit[op.getInput()].map(
      [&](Interval x) { return x.wrapTo(inputLimits); });
  TensorRange multipliers = visit[op.getMultiplier()];
  TensorRange shifts = visit[op.getShift()];
  Channels channels = input.channels();
  if (!multipliers.isUniform() || !shifts.isUniform()) {
    // Per-channel parameters run along the last axis, whatever the others are.
    channels = {1, axisLength(op.getShift(), 0).min};
    input = input.regroup(channels);
    multipliers = multipliers.regroup(channels);
    shifts = shifts.regroup(channels);
  }

  TensorRange output = TensorRange::build(channels, [&](int64_t channel) {
    Interval multiplier =
        visit.requireWithin("the multiplier", multipliers[channel],
                            Interval::ofUnsigned(op.getScale32() ? 31 : 15));
    Interval shift = visit.requireWithin("the shift", shifts[channel], {2, 62});
    Interval value = input[channel] - inputZero;
    if (op.getScale32())
      value = visit.requireFits("the input less its zero point", value,
                                Interval::ofSigned(shift.min));
    Interval scaled =
        applyScale(value, multiplier, shift, op.getRoundingMode());
    // With 32 bits, the limit on the input already keeps the result in range.
    if (!op.getScale32())
      visit.requireFits("the scaled value", scaled.join(scaled + outputZero),
                        Interval::ofSigned(32));
    return (scaled + outputZero).clampTo(outputLimits);
  });
  visit.rescale = describe(op, visit, input.hull(), output.hull());
  return output.map([&](Interval x) { return x.wrapTo(visit.resultLimits); });
}

/// An int16 table has an entry every 2^7 inputs, and interpolates between them.
static Interval interpolate(const TensorRange &table, Interval input,
                            Visit &visit) {
  constexpr int64_t kSpacing = 128;
  Interval position = input + Interval::point(32768);
  std::optional<Interval> values, slopes;
  for (int64_t index = position.min / kSpacing;
       index <= position.max / kSpacing; ++index) {
    Interval base = table.element(index), next = table.element(index + 1);
    Interval fraction = (position - Interval::point(index * kSpacing))
                            .clampTo({0, kSpacing - 1});
    Interval slope = next - base;
    Interval value = (base * kSpacing + slope * fraction)
                         .clampTo(base.join(next) * kSpacing);
    values = value.join(values.value_or(value));
    slopes = slope.join(slopes.value_or(slope));
  }
  visit.requireWithin("the step between neighbouring entries", *slopes,
                      Interval::ofSigned(16));
  return *values;
}

static TensorRange lookUp(tosa::TableOp op, Visit &visit) {
  unsigned width = integerWidth(op.getInput1().getType());
  int64_t size = width == 8 ? 256 : 513;
  if (width != 8 && width != 16)
    return visit.reject("needs an 8-bit or 16-bit input");
  if (axisLength(op.getTable(), 0) != Interval::point(size))
    return visit.reject("needs a table of " + Twine(size) + " entries");
  TensorRange table = visit[op.getTable()];
  return visit[op.getInput1()].map([&](Interval x) {
    x = x.wrapTo(Interval::ofSigned(width));
    if (width == 16)
      return interpolate(table, x, visit);
    if (const Constant *entries = table.constant())
      return entries->scan(x.min + 128, x.max + 129).front();
    return table.hull();
  });
}

std::optional<TensorRange> visitScaling(Visit &visit) {
  if (auto op = dyn_cast<tosa::RescaleOp>(visit.op))
    return rescale(op, visit);
  if (auto op = dyn_cast<tosa::TableOp>(visit.op))
    return lookUp(op, visit);
  return std::nullopt;
}

} // namespace mlir::tosa_rescale::checker
