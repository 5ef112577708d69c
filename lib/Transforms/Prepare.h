// Exact rewrites of the float graph that come before the rules. They touch only
// ops that depend on a quantized value.

#ifndef TOSA_RESCALE_TRANSFORMS_PREPARE_H
#define TOSA_RESCALE_TRANSFORMS_PREPARE_H

#include "Graph/Analyses.h"

namespace mlir::tosa_rescale::qdq {

/// The results of the casts, and of the ops that read their floats.
DenseSet<Value> findQuantizedFlow(Operation *root);

/// Splits the joins whose values are too far apart for one carrier.
void splitJoins(func::FuncOp function);

/// Drops repeated ops, and quantizes that change nothing.
void simplify(func::FuncOp function);

/// Gives each reader its own copy of an op whose result cannot serve them all.
/// Returns whether it did, which outdates `analyses`.
bool separateReaders(func::FuncOp function, Analyses &analyses);

/// The type of a transpose of a tensor of `type`.
Type permutedType(Type type, ArrayRef<int64_t> permutation);

/// Transposes a tensor. A quantized one goes through floats, which changes no
/// code and leaves the transpose to the rules.
Value transposed(OpBuilder &builder, Location location, Value value,
                 ArrayRef<int64_t> permutation);

/// Moves transposes down the graph until they cancel.
void cancelTransposes(func::FuncOp function);

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_TRANSFORMS_PREPARE_H
