// The stages of `--insert-rescales`, which Passes.td describes. Those before
// the rules are exact rewrites of the float graph, and touch only ops that
// depend on a quantized value. Each may leave dead ops.

#ifndef TOSA_RESCALE_TRANSFORMS_STAGES_H
#define TOSA_RESCALE_TRANSFORMS_STAGES_H

#include "Graph/Analyses.h"
#include "Support/Target.h"

namespace mlir::tosa_rescale::qdq {

/// The results of the casts, and of the ops that read their floats.
DenseSet<Value> findQuantizedFlow(Operation *root);

/// The values that depend on a float argument with no quantize between.
DenseSet<Value> findUnquantized(Operation *root, ArrayRef<Join> joins);

/// Replaces each softmax and normalization by a composite op.
void recognizeComposites(func::FuncOp function);

/// Writes the composite ops that were not lowered as float TOSA again.
void expandComposites(func::FuncOp function);

/// Gives each join of floats a quantization.
LogicalResult insertCarriers(func::FuncOp function);

/// Splits the joins whose values are too far apart for one carrier.
void splitJoins(func::FuncOp function);

/// Drops repeated ops, and quantizes that change nothing.
void simplify(func::FuncOp function);

/// Gives each reader its own copy of an op whose result cannot serve them all.
/// Returns the analyses of the graph that results.
std::unique_ptr<Analyses> separateReaders(func::FuncOp function,
                                          const Target &target);

/// Lowers each demanded op, and erases the float ops that are not `kept`.
LogicalResult applyRules(func::FuncOp function, Analyses &analyses,
                         const Target &target, bool requireInteger,
                         const DenseSet<Operation *> &kept);

/// The type of a transpose of a tensor of `type`.
Type permutedType(Type type, ArrayRef<int64_t> permutation);

/// Transposes a tensor. A quantized one goes through floats, which changes no
/// code and leaves the transpose to the rules.
Value transposed(OpBuilder &builder, Location location, Value value,
                 ArrayRef<int64_t> permutation);

/// Moves transposes down the graph until they cancel.
void cancelTransposes(func::FuncOp function);

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_TRANSFORMS_STAGES_H
