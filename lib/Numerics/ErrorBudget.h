// Every figure of the numeric promise (docs/numerics.md), and how the compiler
// shares it out. A step is one unit of the result's scale.

#ifndef TOSA_RESCALE_NUMERICS_ERRORBUDGET_H
#define TOSA_RESCALE_NUMERICS_ERRORBUDGET_H

#include "Numerics/Interval.h"

namespace mlir::tosa_rescale::qdq {

/// What the documentation states.
namespace promise {
/// Arithmetic, in steps.
constexpr double kArithmetic8 = 0.51, kArithmetic16 = 0.6;
/// A 32-bit result may also be off by this share of its largest value.
constexpr double kShareOfInt32 = 1.0 / (1 << 27);
/// A value that went through a function, a softmax or a normalization, in
/// steps.
constexpr double kApproximate8 = 2, kApproximate16 = 1.5;
/// A 16-bit function may instead be off by this share of its value, and a
/// softmax, a normalization or an inverse by this share of full scale.
constexpr double kShareOfInt16 = 0.01;
/// Quantized operands that are unequal by less than this share of the larger
/// may compare either way.
constexpr double kComparisonShare = 1.0 / (1 << 21);
/// So may computed ones that are within this share of their finest step.
constexpr double kComputedComparisonSteps = 1.0 / (1 << 7);
} // namespace promise

/// How the promise is spent.
namespace budget {
/// The last rounding to a code, in steps.
constexpr double kRounding = 0.5;
/// The share of a step, or of a bound, that is kept back so that a value on the
/// bound's very edge is still inside it in another tool's arithmetic.
constexpr double kMargin = 0.01;

/// The steps that the last multiplier may cost. Its 31 bits cost at most 2^-15
/// of a step; the rest lets channels share one shift, at 2% and 10% of what the
/// promise leaves after rounding.
constexpr double multiplierSteps(unsigned bits) {
  return bits == 8 ? 0.0002 : 0.01;
}

/// The steps that arithmetic may be off by before its last rescale.
constexpr double arithmeticSteps(unsigned bits) {
  return (bits == 8 ? promise::kArithmetic8 : promise::kArithmetic16) -
         kRounding - multiplierSteps(bits);
}

/// The same for an approximation: 1.49 at 8 bits, and 0.99 at 16.
constexpr double approximateSteps(unsigned bits) {
  return (bits == 8 ? promise::kApproximate8 : promise::kApproximate16) -
         kRounding - kMargin;
}

/// How many times `arithmeticSteps` a softmax or a normalization aims for. That
/// is about 1.2 steps at 8 bits and 0.4 at 16, so that `approximateSteps` has
/// room for the sum and the gain that may follow.
constexpr double compositeFactor(unsigned bits) { return bits == 8 ? 120 : 4; }

/// The same for that following sum: about 0.1 step at 8 bits, and 0.2 at 16.
constexpr double approximateSumFactor(unsigned bits) {
  return bits == 8 ? 10 : 2;
}

// A table holds codes, so its errors include the rounding.

/// An 8-bit result keeps the bound of arithmetic.
constexpr double kByteTableSteps = promise::kArithmetic8 - kMargin / 10;
constexpr double kInt16TableSteps = promise::kApproximate16 - kMargin;
constexpr double kInt16TableShare = promise::kShareOfInt16 * (1 - kMargin);
/// No table is tried with less room than this: entries have 8 fraction bits, so
/// their own rounding and that of the interpolation take 2^-8 step.
constexpr double kLeastTableSteps = kRounding + kMargin / 2;

/// Either operand of a comparison may use half of the promise.
constexpr double kComparedOperandSteps = promise::kComputedComparisonSteps / 2;
} // namespace budget

/// Stands for a magnitude of zero where a scale is derived from it. It can be
/// divided by 2^57 and stay a normal double, whose least is 2^-1022.
constexpr double kLeastMagnitude = 0x1p-965;

/// A sum that stays below 2^29 leaves any later rescale legal: a gain below 4
/// has a shift of 29 or more, and RESCALE wants its input to fit in the shift.
constexpr int kWorkingBits = 29;

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_NUMERICS_ERRORBUDGET_H
