// The parts of --work-around-vela. Each takes a form that is right in TOSA, but
// that Vela 5.2 compiles to other values, and rewrites it to one with the same
// codes. test/python/npu/test_vela_faults.py shows each fault in Vela itself,
// so it fails once Vela is mended.

#ifndef TOSA_RESCALE_NPU_VELAFAULTS_H
#define TOSA_RESCALE_NPU_VELAFAULTS_H

#include "Npu/Rewriting.h"

namespace mlir::tosa_rescale::qdq {

/// How many elementwise ops Ethos-U85 chains to a first op.
constexpr int kMaxChainedOps = 3;

/// Whether Vela cuts `op` into several ops of the NPU.
bool isDecomposed(Operation *op);

/// Keeps the gains of an add, a product or a rescale as they are.
LogicalResult protectGains(Builder &builder, Operation *op);
/// Keeps a rescale apart from the neighbours that Vela merges it with wrongly.
void isolateRescale(Builder &builder, tosa::RescaleOp op);
/// Keeps each table in the NPU's memory until it is looked up.
void protectTables(Builder &builder, Block &block);
/// Gives each convolution its own bias and zero point.
LogicalResult separateSharedWeights(Builder &builder, Block &block);

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_NPU_VELAFAULTS_H
