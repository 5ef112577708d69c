//===- Proof.h - Prove integer TOSA free of overflow ------------*- C++ -*-===//
//
// An interval analysis that checks TOSA's REQUIRE rules for every input. It
// reads nothing but the integer graph, so it suits any compiler's output.
//
//===----------------------------------------------------------------------===//

#ifndef TOSARESCALE_ANALYSIS_PROOF_H
#define TOSARESCALE_ANALYSIS_PROOF_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/JSON.h"

namespace mlir {
class Operation;

namespace tosa_rescale {

/// Emits an error at each op under `root` that may break a rule of TOSA 1.0.
LogicalResult verifyRescales(Operation *root);

/// The verdict, the violations, the least headroom and every tosa.rescale, in
/// the form that docs/checker.md gives. Emits no diagnostics.
llvm::json::Value describeProof(Operation *root);

/// Attaches the proven intervals to each reachable op with integer results.
void annotateRanges(Operation *root);

} // namespace tosa_rescale
} // namespace mlir

#endif // TOSARESCALE_ANALYSIS_PROOF_H
