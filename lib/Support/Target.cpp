#include "Support/Target.h"

namespace mlir::tosa_rescale::qdq {

#include "Support/Costs.inc"

static const Target kTargets[] = {
    {.name = "tosa"},
    {.name = "ethos-u55",
     .hasBooleans = false,
     .hasControlFlow = false,
     .hasGather = false,
     .hasInt16Matmul = false,
     .hasWideRescale = false,
     .hasWideExtrema = false,
     .hasUnsigned16 = false,
     .hasAllWindows = false,
     .stagesWeights = true,
     .isNpu = true,
     .costs = kEthosU55},
    {.name = "ethos-u85", .isNpu = true, .costs = kEthosU85},
};

FailureOr<Target> findTarget(StringRef name, Location location) {
  for (const Target &target : kTargets)
    if (target.name == name)
      return target;
  InFlightDiagnostic error = emitError(location)
                             << "unknown target '" << name << "'; choose from ";
  llvm::interleaveComma(kTargets, error,
                        [&](const Target &target) { error << target.name; });
  return error;
}

} // namespace mlir::tosa_rescale::qdq
