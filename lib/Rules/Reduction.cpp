// Sums, extrema and averages over axes or windows.

#include "Emit/Pool.h"
#include "Graph/Composites.h"
#include "Rules/Lowering.h"

namespace mlir::tosa_rescale::qdq {
namespace {

struct Sum : Rule<tosa::ReduceSumOp> {
  using Rule::Rule;
  LogicalResult lower(tosa::ReduceSumOp op) const override {
    Reduction sum = Reduction::endingAt(op);
    Real result = sumOver(builder, lowering.simple(sum.input), sum.axes,
                          lowering.demand(op));
    return lowering.bind(op, result);
  }
};

struct Maximum : Rule<tosa::ReduceMaxOp> {
  using Rule::Rule;
  LogicalResult lower(tosa::ReduceMaxOp op) const override {
    Real x = lowering.simple(op.getInput());
    return lowering.bind(op,
                         x.with(maximumOver(builder, x.codes(), axisOf(op))));
  }
};

struct Minimum : Rule<tosa::ReduceMinOp> {
  using Rule::Rule;
  LogicalResult lower(tosa::ReduceMinOp op) const override {
    Real x = lowering.simple(op.getInput());
    Value least =
        builder.reduce<tosa::ReduceMinOp>(x.codes().value, axisOf(op));
    return lowering.bind(op, x.with({least, x.codes().range}));
  }
};

struct ArgMax : Rule<tosa::ArgMaxOp> {
  using Rule::Rule;
  LogicalResult lower(tosa::ArgMaxOp op) const override {
    Real x = lowering.simple(op.getInput());
    if (x.error > x.range().magnitude() * pow2(-21))
      return lowering.refuse(op, "cannot be exact, because its operand is only "
                                 "approximated; quantize the operand");
    Codes codes = x.codes();
    // ARGMAX takes at most 16 bits: mark the largest elements, and find those.
    if (!x.term().isNarrow()) {
      Value isLargest = builder.compare<tosa::EqualOp>(
          codes, maximumOver(builder, codes, axisOf(op)));
      codes.value = builder.create<tosa::CastOp>(builder.type(codes.shape(), 8),
                                                 isLargest);
    }
    return lowering.replace(op,
                            builder.recreate(op, codes.value, op.getType()));
  }
};

struct AveragePool : Rule<tosa::AvgPool2dOp> {
  using Rule::Rule;

  /// How many elements of each window are not padding.
  static Field counts(tosa::AvgPool2dOp op) {
    Field result = 1;
    for (int i : {0, 1}) {
      Field::Values along;
      for (int64_t at = 0; at < shapeOf(op)[i + 1]; ++at) {
        int64_t begin = at * op.getStride()[i] - op.getPad()[2 * i];
        int64_t end = begin + op.getKernel()[i];
        along.push_back(std::min(end, shapeOf(op.getInput())[i + 1]) -
                        std::max<int64_t>(begin, 0));
      }
      result = result * Field::alongAxis(4, i + 1, along);
    }
    return result;
  }

  LogicalResult lower(tosa::AvgPool2dOp op) const override {
    Real x = lowering.simple(op.getInput());
    Demand demand = lowering.demand(op);
    Window window{Shape(op.getKernel()), Shape(op.getStride()),
                  Shape(op.getPad())};
    if (std::optional<Real> pooled = averagePool(builder, x, window, demand))
      return lowering.bind(op, *pooled);
    Field gain = 1 / counts(op);
    Real sum = sumWindows(builder, x, window, demand.before(gain));
    return lowering.bind(op, sum * gain);
  }
};

} // namespace

void populateReductionRules(RewritePatternSet &patterns, Lowering &lowering) {
  patterns.add<Sum, Maximum, Minimum, ArgMax, AveragePool>(
      patterns.getContext(), lowering);
}

} // namespace mlir::tosa_rescale::qdq
