// What each target has, and what it charges. Rules ask this table and never
// test a target's name.

#ifndef TOSA_RESCALE_SUPPORT_TARGET_H
#define TOSA_RESCALE_SUPPORT_TARGET_H

#include "mlir/IR/Diagnostics.h"

namespace mlir::tosa_rescale::qdq {

/// Vela's cycles for each element, for forms that compute the same. Of each
/// group the cheapest is chosen, and the first of equals.
struct Costs {
  /// A rescale of 8 or 16 bits alone, or after a multiplication by 1.
  double rescale = 0, rescaleAfterMultiply = 0;
  /// A table alone, or after a maximum that changes nothing.
  double table = 0, tableAfterMaximum = 0;
  /// A per-channel rescale of int32, or a multiplication that does the same.
  double channelRescale = 0, channelMultiply = 0;
  /// That multiplication, with its factors first copied out of flash.
  double stagedMultiply = 0;
  /// A maximum of unequal scales in int32, or at the result's scale.
  double wideMaximum = 0, narrowMaximum = 0;
  /// A sum over height and width: reduce_sum, a pool, or two depthwise
  /// convolutions, of which the first sums strips and the second the rest.
  double reduceSum = 0, averagePool = 0, stripSum = 0, windowSum = 0;
  /// The same by adding the halves of each axis until one element is left.
  double halvedSum = 0;
  /// A maximum over the last axis: reduce_max, or max pools in stages.
  double reduceMax = 0, pooledMax = 0;
  /// A transpose of the last two axes: of a square, with 4 channels in the
  /// result or in the source, and of sides in the ratio 1 to 256.
  double matrixTranspose = 0, thinResultTranspose = 0, thinSourceTranspose = 0,
         skewedTranspose = 0;
  /// A transpose that moves the first of three axes to the end.
  double rotatingTranspose = 0;
  /// A copy into a concat: as it is, by a maximum that changes nothing, or by a
  /// convolution with so few products that writing the result is its cost.
  double copy = 0, copyByMaximum = 0, convolutionResult = 0;
};

/// Vela's cycles for source ops as this compiler lowers them, with operands and
/// results of one width. The quantizer weighs int16 against int8 by these.
struct OpCosts {
  /// For each element.
  double add = 0, function = 0, softmax = 0, normalization = 0;
  /// For each product. `vector` is a layer of one row or pixel.
  double convolution = 0, depthwise = 0, matmul = 0, vector = 0;
};

/// An Ethos-U stores and computes channels in groups of this many.
constexpr int64_t kChannelGroup = 16;

/// A last axis that is longer than this leaves an NPU too few rows to work on.
constexpr int64_t kLongRow = 1024;

constexpr int64_t kNoLimit = INT64_MAX;

/// TOSA's level 8K, which every target keeps: the most for a dilated kernel, a
/// stride or a padding, for a resize's factor, and for the operands of one op.
constexpr int64_t kLevelMaxKernel = 8192;
constexpr int64_t kLevelMaxScale = 256;
constexpr size_t kLevelMaxOperands = 64;

struct KernelLimit {
  int64_t height = kNoLimit, area = kNoLimit;

  bool admits(ArrayRef<int64_t> kernel) const {
    return kernel[0] <= height && kernel[0] * kernel[1] <= area;
  }
};

/// The defaults describe plain TOSA.
struct Target {
  StringRef name;

  // The ops that it has.

  /// Comparisons, select, and logic on booleans.
  bool hasBooleans = true;
  bool hasControlFlow = true;
  /// Gather and scatter.
  bool hasGather = true;
  bool hasInt16Matmul = true;
  /// A rescale from int32 to int32. Otherwise a multiplication does it.
  bool hasWideRescale = true;
  /// reduce_max and reduce_min of int32, and argmax of any tensor.
  bool hasWideExtrema = true;
  /// A rescale from or to unsigned codes. Otherwise the top bit is flipped.
  bool hasUnsignedRescale = true;
  /// And, or, xor, and a right shift that truncates.
  bool hasBitwiseOps = true;
  bool hasDivision = true;
  /// A convolution whose weights are not constant.
  bool hasRunTimeWeights = true;
  /// Otherwise only a nearest enlargement by 2, 4 or 8.
  bool hasGeneralResize = true;
  /// Otherwise only along the height or the width of an image.
  bool hasGeneralReverse = true;
  /// Otherwise only of int8, with strides of 1 by 1 or 2 by 2.
  bool hasGeneralTransposeConv = true;
  /// A convolution whose kernel has a depth.
  bool hasConv3d = true;

  // Its limits.

  int64_t maxAxis = kNoLimit;
  /// Vela cuts up a transpose or matmul with a longer axis by itself.
  bool splitsLongTransposes = true;
  int64_t maxStride = kNoLimit;
  int64_t maxPadding = kNoLimit;
  KernelLimit convKernel, poolKernel;
  /// The largest shift with which a product is rounded only once.
  int maxMultiplyShift = 63;
  /// The longest side of an average pool that pads.
  int64_t maxPaddedPoolKernel = kNoLimit;
  /// Otherwise its smallest configurations keep tables where sums go.
  bool hasTableMemory = true;

  // What it fuses into one pass over memory.

  /// An elementwise op takes in the rescales that widen its operands, if both
  /// operands have one type.
  bool fusesOperandRescales = false;
  /// An add takes in unequal integer gains. Otherwise the larger gain must be
  /// a fixed power of two.
  bool fusesIntegerGains = true;
  /// An op takes in one rescale of its result, but not a second.
  bool fusesResultRescale = false;
  /// An op looks up a table as it writes its result.
  bool fusesTables = false;
  /// Elementwise ops after an op run with it, as a chain.
  bool chainsOps = false;

  // Policy.

  /// Spend up to three tables on a 16-bit function, to be within 1.5 steps
  /// everywhere. Otherwise use the promise's 1%, since each table is a pass.
  bool refinesTables = true;
  /// Weights are staged in SRAM, of which a tall kernel takes more.
  bool stagesWeights = false;
  /// The output goes to Vela, and `--choose-npu-forms` applies.
  bool isCompiledByVela = false;

  Costs costs;
  OpCosts int8Costs, int16Costs;
};

ArrayRef<Target> allTargets();

/// Reports an unknown name at `location`.
FailureOr<Target> findTarget(StringRef name, Location location);

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_SUPPORT_TARGET_H
