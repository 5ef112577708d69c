// What convolutions, matmuls and pools share: operands of a type that TOSA
// accepts, an accumulator that cannot overflow, and the bias.

#ifndef TOSA_RESCALE_EMIT_CONTRACTION_H
#define TOSA_RESCALE_EMIT_CONTRACTION_H

#include "Emit/Arithmetic.h"

namespace mlir::tosa_rescale::qdq {

/// The second operand, or a part of it.
struct Weights {
  /// Its scale is laid out like the result.
  Term term;
  /// The sums of the positive and of the negative weights behind each result.
  BroadcastConstant positive;
  BroadcastConstant negative;
};

struct Contraction {
  Shape resultShape;
  /// The width that weights have: 8 for a convolution, or 0 for the input's.
  unsigned weightBits;
  /// Gives the weights in parts of the given width.
  std::function<SmallVector<Weights>(unsigned bits)> weights;
  /// A bound on the weights' own error.
  double weightError = 0;
  /// Whether 8 bits hold the weights.
  bool narrowWeights = true;
  /// The target has the op for int8 input only.
  bool bytesOnly = false;
  /// How many products make one result.
  double count;
  /// Creates the op. The bias is null for a matmul.
  std::function<Value(const Term &input, const Term &weights, Value bias,
                      RankedTensorType result)>
      create;
};

/// The result for a simple input, with `bias` along its last axis added. It is
/// at the demand's target if that saves an op.
ScaledSum contract(Builder &builder, const Contraction &contraction,
                   const ScaledSum &input, const BroadcastConstant &bias,
                   const Demand &demand);

/// The height and width of an image with a pixel for each row of a matrix.
Shape imageOfRows(int64_t rows);

/// Terms of `bits` bits, with legal zero points, whose sum is exactly `term`.
SmallVector<Term> cutIntoParts(Builder &builder, Term term, unsigned bits);

/// Constant weights in int8 parts. `channelsFirst` tells whether the result's
/// channels are the leading or the trailing axes of the weights.
SmallVector<Weights> constantWeights(Builder &builder,
                                     const QuantizedConstant &constant,
                                     int64_t channels, bool channelsFirst,
                                     int64_t resultRank);

/// Weights that are only known at run time, in parts of `bits` bits.
SmallVector<Weights> varyingWeights(Builder &builder, const Term &term,
                                    double count, unsigned bits);

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_EMIT_CONTRACTION_H
