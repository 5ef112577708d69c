// Explains why ops are still in float after the rules have run.

#ifndef TOSA_RESCALE_TRANSFORMS_DIAGNOSE_H
#define TOSA_RESCALE_TRANSFORMS_DIAGNOSE_H

#include "Lowering/Lowering.h"

namespace mlir::tosa_rescale::qdq {

/// Reports each op that could not keep the promise. With `requireInteger`, it
/// also reports every cause of a float that is left, but not their effects.
LogicalResult diagnose(func::FuncOp function, const Lowering &lowering,
                       bool requireInteger);

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_TRANSFORMS_DIAGNOSE_H
