// What TOSA's elementwise float and boolean ops mean over the reals.

#ifndef TOSA_RESCALE_GRAPH_ELEMENTWISE_H
#define TOSA_RESCALE_GRAPH_ELEMENTWISE_H

#include "Graph/Quantization.h"

namespace mlir::tosa_rescale::qdq {

/// The tensors that an elementwise op computes on, without its shift or zero
/// points. Empty for any other op. The quantization casts count as elementwise.
OperandRange elementwiseOperands(Operation *op);

/// Whether integer ops compute this elementwise op without a table.
bool isArithmetic(Operation *op);

/// The op's result. A boolean is 0 or 1; a quantized value is its real value.
BroadcastConstant evaluateElementwise(Operation *op,
                                      ArrayRef<BroadcastConstant> operands);

/// Bounds on a function of one operand, a power, or a cast.
Interval boundFunction(Operation *op, ArrayRef<Interval> operands);

/// Only the rules of elementwise ops do without sizes.
bool hasUsableShapes(Operation *op);

Interval limitsOf(tosa::ClampOp op);

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_GRAPH_ELEMENTWISE_H
