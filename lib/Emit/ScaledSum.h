// The scaled sum: how integer tensors stand for a float tensor.

#ifndef TOSA_RESCALE_EMIT_SCALEDSUM_H
#define TOSA_RESCALE_EMIT_SCALEDSUM_H

#include "Emit/Builder.h"
#include "Graph/Quantization.h"

namespace mlir::tosa_rescale::qdq {

/// scale * (codes - zeroPoint). The scale may vary and have either sign.
struct Term {
  Codes codes;
  BroadcastConstant scale = 1;
  double zeroPoint = 0;

  Interval centred() const { return codes.range - zeroPoint; }
  double magnitude() const { return centred().magnitude(); }
  Interval range() const { return centred() * scale.range(); }
  /// Of 8 or 16 bits, as convolutions, pools and tables need.
  bool isNarrow() const { return codes.bits() == 8 || codes.bits() == 16; }
};

/// What a value went through, for which the promise is wider than for
/// arithmetic.
enum Approximation : unsigned {
  kFunction = 1,
  /// A softmax, a normalization or an inverse, whose error is a small share of
  /// its value.
  kRelative = 2
};

/// A sum of terms and a constant. Adding, and multiplying by a constant, only
/// change this description: no op is emitted and nothing is rounded until
/// `collapse` or `requantize` needs one tensor.
struct ScaledSum {
  SmallVector<Term, 1> terms;
  BroadcastConstant offset = 0;
  /// A bound on the distance from the true value, inside the demand's window.
  double error = 0;
  /// A set of Approximation.
  unsigned approximate = 0;
  /// A bound on the sum of the errors along the last axis. For a softmax it is
  /// far below `error` times the length.
  double rowError = kInfinity;

  ScaledSum() = default;
  ScaledSum(Term term) : terms{std::move(term)} {}
  static ScaledSum constant(BroadcastConstant value) {
    ScaledSum sum;
    sum.offset = std::move(value);
    return sum;
  }
  static ScaledSum dequantized(Codes codes, const Quantization &quantization) {
    const BroadcastConstant &zeroPoint = quantization.zeroPoint;
    if (zeroPoint.isUniform())
      return Term{codes, quantization.scale, zeroPoint.scalar()};
    ScaledSum sum = Term{codes, quantization.scale};
    sum.offset = 0 - zeroPoint * quantization.scale;
    return sum;
  }

  /// One term with one positive scale.
  bool isSimple() const {
    return terms.size() == 1 && offset == BroadcastConstant(0) &&
           term().scale.isUniform() && scale() > 0 && term().codes.bits() > 1;
  }
  const Term &term() const { return terms.front(); }
  Codes codes() const { return term().codes; }
  double scale() const { return term().scale.scalar(); }

  Interval range() const {
    Interval sum = offset.range();
    for (const Term &each : terms)
      sum = sum + each.range();
    return sum;
  }
  /// The same value and error, with other terms.
  ScaledSum as(Term term, double addedError = 0) const {
    ScaledSum sum = std::move(term);
    sum.error = error + addedError;
    sum.approximate = approximate;
    return sum;
  }
  /// A simple value after data movement.
  ScaledSum with(Codes codes) const {
    return as({codes, term().scale, term().zeroPoint});
  }
  /// How much error may still be added. If the tolerance is spent already, the
  /// wider promise applies, which has room for as much again.
  double spare(double tolerance) const {
    return error < tolerance && !approximate ? tolerance - error : tolerance;
  }
};

inline ScaledSum operator+(ScaledSum a, const ScaledSum &b) {
  llvm::append_range(a.terms, b.terms);
  a.offset = a.offset + b.offset;
  a.error += b.error;
  a.approximate |= b.approximate;
  a.rowError = kInfinity;
  return a;
}

inline ScaledSum operator*(ScaledSum a, const BroadcastConstant &gain) {
  for (Term &term : a.terms)
    term.scale = term.scale * gain;
  a.offset = a.offset * gain;
  a.error = boundProduct(a.error, gain.magnitude());
  a.rowError = boundProduct(a.rowError, gain.magnitude());
  return a;
}

inline ScaledSum operator-(ScaledSum a, const ScaledSum &b) {
  return std::move(a) + b * -1;
}

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_EMIT_SCALEDSUM_H
