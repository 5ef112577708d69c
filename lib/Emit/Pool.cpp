#include "Emit/Pool.h"

#include "Emit/Contraction.h"

namespace mlir::tosa_rescale::qdq {

Shape Window::resultShape(ArrayRef<int64_t> input) const {
  Shape shape(input);
  for (int i : {0, 1})
    shape[i + 1] =
        (input[i + 1] + pad[2 * i] + pad[2 * i + 1] - kernel[i]) / stride[i] +
        1;
  return shape;
}

std::optional<ScaledSum> averagePool(Builder &builder, const ScaledSum &x,
                                     const Window &window,
                                     const Demand &demand) {
  const Term &term = x.term();
  if (!demand.target || demand.target->bits != term.codes.bits())
    return std::nullopt;
  unsigned bits = term.codes.bits();
  double zeroPoint = demand.target->zeroPoint.scalar();
  double scale = demand.target->scale.scalar();
  bool legal = bits == 8 ? Interval::ofBits(8).contains(term.zeroPoint)
                         : term.zeroPoint == 0 && zeroPoint == 0;
  if (window.pad != Shape(4, 0))
    legal &=
        *llvm::max_element(window.kernel) <= builder.target.maxPaddedPoolKernel;
  legal &=
      builder.target.poolKernel.admits(window.kernel) || window.kernel[1] == 1;
  double slip = std::abs(scale - x.scale()) * term.magnitude();
  // Vela's reciprocal differs from TOSA's by 2^-30, which a larger sum shows.
  if (!legal || slip > x.spare(demand.tolerance) ||
      term.magnitude() * countOf(window.kernel) > pow2(29))
    return std::nullopt;
  Value pooled = builder.create<tosa::AvgPool2dOp>(
      builder.type(window.resultShape(term.codes.shape()), bits),
      term.codes.value, builder.scalar(term.zeroPoint, bits),
      builder.scalar(zeroPoint, bits), window.kernel, window.stride, window.pad,
      builder.ops.getI32Type());
  return x.as({Codes::unknown(pooled), scale, zeroPoint}, slip);
}

ScaledSum sumWindows(Builder &builder, const ScaledSum &x, const Window &window,
                     const Demand &demand, const BroadcastConstant &taps) {
  Shape shape = window.resultShape(x.codes().shape());
  double count = countOf(window.kernel);
  Shape kernel{window.kernel[0], window.kernel[1], 1, 1};
  double total = llvm::sum_of(taps.expanded(kernel));
  kernel[2] = shape[3];
  Codes codes = builder.constant(taps, kernel, 8);
  Contraction sum{
      .resultShape = shape,
      .weightBits = 8,
      .weights =
          [&](unsigned) { return SmallVector<Weights>{{{codes}, total, 0}}; },
      // A larger kernel is cut up, and TOSA cannot add int48 sums.
      .bytesOnly = !builder.target.convKernel.admits(window.kernel),
      .count = count,
      .create =
          [&](const Term &input, const Term &weights, Value bias,
              RankedTensorType result) {
            return builder.create<tosa::DepthwiseConv2DOp>(
                result, input.codes.value, weights.codes.value, bias,
                builder.scalar(input.zeroPoint, input.codes.bits()),
                builder.scalar(0, 8), window.pad, window.stride, Shape{1, 1},
                result.getElementType());
          }};
  return contract(builder, sum, x, 0, demand);
}

} // namespace mlir::tosa_rescale::qdq
