// What is still beyond a target once all that can be rewritten has been. The
// limits are those of Vela's constraints.

#include "Emit/Arithmetic.h"
#include "Npu/Legalize.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::tosa_rescale::qdq {
namespace {
using namespace tosa;

/// A nearest enlargement by 2, 4 or 8, as the rules spell it.
bool isPlainResize(ResizeOp op) {
  Shape scale = *constantShape(op.getScale());
  int64_t factor = scale[0] / 2;
  return movesData(op) && llvm::is_contained({2, 4, 8}, factor) &&
         scale == Shape{2 * factor, 2, 2 * factor, 2} &&
         constantShape(op.getOffset()) == Shape(2, 1 - factor);
}

std::string missingForWindow(Operation *op, const Target &target) {
  std::optional<WindowGeometry> window = WindowGeometry::of(op);
  if (!window)
    return {};
  bool isPool = isa<AvgPool2dOp, MaxPool2dOp>(op);
  const KernelLimit &limit = isPool ? target.poolKernel : target.convKernel;
  if (!limit.admits(window->kernel))
    return llvm::formatv(
        "kernel of {0} by {1} for this op: the limit is a height of {2} and "
        "{3} taps. Split it into smaller ones{4}",
        window->kernel[0], window->kernel[1], limit.height, limit.area,
        isPool ? "" : ", or quantize its input to int8");
  if (shapeOf(op->getOperand(0))[3] > target.maxAxis)
    return llvm::formatv("kernel over more than {0} channels. Split them among "
                         "several ops",
                         target.maxAxis);
  if (isa<AvgPool2dOp>(op) && window->pads() &&
      *llvm::max_element(window->kernel) > target.maxPaddedPoolKernel)
    return llvm::formatv("padded average over a side above {0}. Pad first",
                         target.maxPaddedPoolKernel);
  return {};
}

StringRef missingForIntegers(Operation *op, const Target &target) {
  auto rescale = dyn_cast<RescaleOp>(op);
  if (rescale && !target.hasUnsignedRescale &&
      (rescale.getInputUnsigned() || rescale.getOutputUnsigned()))
    return "rescale of unsigned codes. Change their sign in a rescale of gain "
           "1";
  if (isa<IntDivOp>(op) && !target.hasDivision)
    return "division of integers but by one constant. Divide in float";
  auto shift = dyn_cast<ArithmeticRightShiftOp>(op);
  if (!target.hasBitwiseOps &&
      (isa<BitwiseAndOp, BitwiseOrOp, BitwiseXorOp, LogicalRightShiftOp>(op) ||
       (shift && !shift.getRound())))
    return "bitwise ops, but for a constant mask of low bits and a constant "
           "shift. Use arithmetic";
  if (isa<ArgMaxOp>(op) && target.isCompiledByVela &&
      !hasNativeArgMax(op->getOperand(0), axisOf(op), target))
    return "argmax of these integers. Take it of a quantized tensor";
  if (isa<MatMulOp>(op) && !target.hasInt16Matmul &&
      bitsOf(op->getOperand(0)) > 8)
    return "matmul of 16-bit integers. Take it of quantized tensors";
  return {};
}

} // namespace

std::string describeMissingFeature(Operation *op, const Target &target) {
  if (!target.hasControlFlow && op->getNumRegions())
    return "control flow. Compute both branches and select, or unroll the loop";
  if (!target.hasGather && isa<GatherOp, ScatterOp>(op))
    return "indexed access. Index on the CPU, and pass the result in";
  if (auto resize = dyn_cast<ResizeOp>(op);
      resize && !target.hasGeneralResize && !isPlainResize(resize))
    return "resize of this form. Enlarge by a whole factor";
  bool isPlain = isa<Conv2DOp, DepthwiseConv2DOp>(op);
  if ((isPlain
           ? !target.hasRunTimeWeights
           : isa<Conv3DOp, TransposeConv2DOp>(op) && target.isCompiledByVela) &&
      !(isConstantOp(op->getOperand(1).getDefiningOp()) &&
        isConstantOp(op->getOperand(2).getDefiningOp())))
    return "run-time weights for this convolution. Make them constant, or use "
           "a matmul";
  if (!target.hasBooleans && !isa<func::ReturnOp, YieldOp, ConstOp>(op) &&
      (llvm::any_of(op->getOperands(), isBoolean) ||
       llvm::any_of(op->getResults(), isBoolean)))
    return "booleans at its ports. Pass 0 and 1 as integers";
  if (StringRef missing = missingForIntegers(op, target); !missing.empty())
    return missing.str();
  return missingForWindow(op, target);
}

} // namespace mlir::tosa_rescale::qdq
