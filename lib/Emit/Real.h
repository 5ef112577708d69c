// The value in flight: how integer tensors stand for a float tensor.

#ifndef TOSA_RESCALE_EMIT_REAL_H
#define TOSA_RESCALE_EMIT_REAL_H

#include "Emit/Builder.h"
#include "Graph/Quantization.h"

namespace mlir::tosa_rescale::qdq {

/// scale * (codes - zeroPoint). The scale may vary and have either sign.
struct Term {
  Codes codes;
  Field scale = 1;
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
struct Real {
  SmallVector<Term, 1> terms;
  Field offset = 0;
  /// A bound on the distance from the true value, inside the demand's window.
  double error = 0;
  /// A set of Approximation.
  unsigned approximate = 0;
  /// A bound on the sum of the errors along the last axis. For a softmax it is
  /// far below `error` times the length.
  double rowError = kInfinity;

  Real() = default;
  Real(Term term) : terms{std::move(term)} {}
  static Real constant(Field value) {
    Real real;
    real.offset = std::move(value);
    return real;
  }
  static Real dequantized(Codes codes, const Quantization &quantization) {
    const Field &zeroPoint = quantization.zeroPoint;
    if (zeroPoint.isUniform())
      return Term{codes, quantization.scale, zeroPoint.scalar()};
    Real real = Term{codes, quantization.scale};
    real.offset = 0 - zeroPoint * quantization.scale;
    return real;
  }

  /// One term with one positive scale.
  bool isSimple() const {
    return terms.size() == 1 && offset == Field(0) &&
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
  Real as(Term term, double addedError = 0) const {
    Real real = std::move(term);
    real.error = error + addedError;
    real.approximate = approximate;
    return real;
  }
  /// A simple value after data movement.
  Real with(Codes codes) const {
    return as({codes, term().scale, term().zeroPoint});
  }
  /// How much error may still be added. If the tolerance is spent already, the
  /// wider promise applies, which has room for as much again.
  double spare(double tolerance) const {
    return error < tolerance && !approximate ? tolerance - error : tolerance;
  }
};

inline Real operator+(Real a, const Real &b) {
  llvm::append_range(a.terms, b.terms);
  a.offset = a.offset + b.offset;
  a.error += b.error;
  a.approximate |= b.approximate;
  a.rowError = kInfinity;
  return a;
}

inline Real operator*(Real a, const Field &gain) {
  for (Term &term : a.terms)
    term.scale = term.scale * gain;
  a.offset = a.offset * gain;
  a.error = boundProduct(a.error, gain.magnitude());
  a.rowError = boundProduct(a.rowError, gain.magnitude());
  return a;
}

inline Real operator-(Real a, const Real &b) { return std::move(a) + b * -1; }

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_EMIT_REAL_H
