#include "Support/Target.h"

#include "Support/Report.h"

namespace mlir::tosa_rescale::qdq {

struct Measured {
  Costs forms;
  OpCosts int8, int16;
};

#include "Support/Costs.inc"

static Target ethosU(StringRef name, const Measured &measured) {
  return {.name = name,
          .hasUnsignedRescale = false,
          // The widths of the registers, and Vela's SUPPORTED_OPS.md.
          .maxAxis = 1 << 16,
          .maxStride = 3,
          .maxPadding = 127,
          .convKernel = {.height = 64, .area = 64 * 64},
          .poolKernel = {.height = 256, .area = 256 * 256},
          .maxMultiplyShift = 31,
          .maxPaddedPoolKernel = 8,
          .fusesOperandRescales = true,
          .fusesResultRescale = true,
          .fusesTables = true,
          .chainsOps = true,
          .refinesTables = false,
          .isCompiledByVela = true,
          .costs = measured.forms,
          .int8Costs = measured.int8,
          .int16Costs = measured.int16};
}

/// Ethos-U65 is a larger Ethos-U55, with the same ops.
static Target ethosU55Family(StringRef name, const Measured &measured) {
  Target target = ethosU(name, measured);
  target.hasBooleans = false;
  target.hasControlFlow = false;
  target.hasGather = false;
  target.hasInt16Matmul = false;
  target.hasWideRescale = false;
  target.hasWideExtrema = false;
  target.hasBitwiseOps = false;
  target.hasDivision = false;
  target.hasRunTimeWeights = false;
  target.hasGeneralResize = false;
  target.hasGeneralReverse = false;
  target.hasGeneralTransposeConv = false;
  target.hasConv3d = false;
  target.splitsLongTransposes = false;
  target.fusesIntegerGains = false;
  target.hasTableMemory = name != "ethos-u55";
  target.chainsOps = false;
  target.stagesWeights = true;
  return target;
}

ArrayRef<Target> allTargets() {
  static const Target targets[] = {
      // Plain TOSA prefers no form. It is quantized as for the newest NPU.
      {.name = "tosa",
       .int8Costs = kEthosU85.int8,
       .int16Costs = kEthosU85.int16},
      ethosU55Family("ethos-u55", kEthosU55),
      ethosU55Family("ethos-u65", kEthosU55),
      ethosU("ethos-u85", kEthosU85),
  };
  return targets;
}

FailureOr<Target> findTarget(StringRef name, Location location) {
  for (const Target &target : allTargets())
    if (target.name == name)
      return target;
  InFlightDiagnostic error = report(location, Fault::Invalid)
                             << "unknown target '" << name << "'; choose from ";
  llvm::interleaveComma(allTargets(), error,
                        [&](const Target &target) { error << target.name; });
  return error;
}

} // namespace mlir::tosa_rescale::qdq
