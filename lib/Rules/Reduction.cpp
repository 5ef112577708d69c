// Sums, extrema and averages over axes or windows.

#include "Emit/Pool.h"
#include "Lowering/Lowering.h"

namespace mlir::tosa_rescale::qdq {
namespace {

struct Sum : OpRule<tosa::ReduceSumOp, Kind::Sum> {
  using OpRule::OpRule;

  Interval range(ArrayRef<Interval> operands) override {
    Interval total = operands[0] * double(shapeOf(op.getInput())[op.getAxis()]);
    // The largest element of a row gives exp(0).
    auto exp = op.getInput().getDefiningOp<tosa::ExpOp>();
    auto shifted =
        exp ? matchLessMaximum(exp.getInput1().getDefiningOp()) : std::nullopt;
    if (shifted && shifted->axes == Shape{axisOf(op)})
      total.lo = 1;
    return total;
  }
  void demand(const Demand &demand, Inputs &inputs) override {
    Reduction sum = Reduction::endingAt(op);
    Demand each = demand.within(demand.tolerance / sum.count() / 2);
    // Nothing can cancel one large term of a sum of squares.
    if (inputs.ranges.of(sum.input).lo >= 0)
      each.window = {0, std::max(demand.window.hi, 0.0)};
    inputs.need(sum.input, each);
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    Reduction sum = Reduction::endingAt(op);
    Demand demand = lowering.demand(op);
    ScaledSum x = lowering.lookUp(sum.input);
    // Terms that one int32 would hold too coarsely are summed apart.
    bool apart = x.terms.size() > 1 && x.offset == BroadcastConstant(0) &&
                 x.range().magnitude() * pow2(-27) >
                     lowering.demand(sum.input).tolerance &&
                 llvm::all_of(x.terms, [&](const Term &term) {
                   return term.codes.shape() == shapeOf(sum.input) &&
                          ScaledSum(term).isSimple();
                 });
    if (!apart)
      return lowering.bind(
          op, sumOver(builder, lowering.simple(sum.input), sum.axes, demand));
    ScaledSum total;
    total.error = x.error * sum.count();
    total.approximate = x.approximate;
    for (const Term &term : x.terms)
      total = total + sumOver(builder, term, sum.axes,
                              demand.within(demand.tolerance / x.terms.size()));
    return lowering.bind(op, total);
  }
};

struct Maximum : SelectionRule<tosa::ReduceMaxOp> {
  using SelectionRule::SelectionRule;

  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    ScaledSum x = lowering.simple(op.getInput());
    return lowering.bind(op,
                         x.with(maximumOver(builder, x.codes(), axisOf(op))));
  }
};

struct Minimum : SelectionRule<tosa::ReduceMinOp> {
  using SelectionRule::SelectionRule;

  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    ScaledSum x = lowering.simple(op.getInput());
    return lowering.bind(op,
                         x.with(minimumAlong(builder, x.codes(), axisOf(op))));
  }
};

struct ArgMax : OpRule<tosa::ArgMaxOp, Kind::Sum> {
  using OpRule::OpRule;

  Interval range(ArrayRef<Interval> operands) override {
    return {0, shapeOf(op.getInput())[axisOf(op)] - 1.0};
  }
  void demand(const Demand &demand, Inputs &inputs) override {
    inputs.needOperands(Demand());
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    ScaledSum x = lowering.simple(op.getInput());
    if (failed(lowering.requireOrder(op, x.error)))
      return failure();
    Codes codes = x.codes();
    int64_t axis = axisOf(op), rank = codes.shape().size();
    int64_t length = codes.shape()[axis];
    if (hasNativeArgMax(codes.value, axis, builder.target))
      return lowering.replace(op,
                              builder.recreate(op, codes.value, op.getType()));

    // The least position among the largest elements. Others get the last one.
    BroadcastConstant::Values positions(length);
    std::iota(positions.begin(), positions.end(), 0);
    Value isSmaller = builder.compare<tosa::GreaterOp>(
        maximumOver(builder, codes, axis), codes);
    Codes marked = builder.maximum(
        builder.multiply(Codes::unknown(isSmaller), double(length)),
        BroadcastConstant::alongAxis(rank, axis, positions));
    if (marked.range.fits(16))
      marked = builder.rescale(marked, 0, 1, 16);
    Codes first = builder.centre(minimumAlong(builder, marked, axis));
    return lowering.replace(op, builder.reshape(first, shapeOf(op)).value);
  }
};

struct AveragePool : OpRule<tosa::AvgPool2dOp, Kind::Sum> {
  using OpRule::OpRule;

  Interval range(ArrayRef<Interval> operands) override { return operands[0]; }
  void demand(const Demand &demand, Inputs &inputs) override {
    inputs.need(op.getInput(), demand.within(demand.tolerance / 2));
  }

  /// How many elements of each window are not padding.
  static BroadcastConstant counts(tosa::AvgPool2dOp op) {
    BroadcastConstant result = 1;
    for (int i : {0, 1}) {
      BroadcastConstant::Values along;
      for (int64_t at = 0; at < shapeOf(op)[i + 1]; ++at) {
        int64_t begin = at * op.getStride()[i] - op.getPad()[2 * i];
        int64_t end = begin + op.getKernel()[i];
        along.push_back(std::min(end, shapeOf(op.getInput())[i + 1]) -
                        std::max<int64_t>(begin, 0));
      }
      result = result * BroadcastConstant::alongAxis(4, i + 1, along);
    }
    return result;
  }

  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    ScaledSum x = lowering.simple(op.getInput());
    Demand demand = lowering.demand(op);
    Window window{Shape(op.getKernel()), Shape(op.getStride()),
                  Shape(op.getPad())};
    if (std::optional<ScaledSum> pooled =
            averagePool(builder, x, window, demand))
      return lowering.bind(op, *pooled);
    BroadcastConstant gain = 1 / counts(op);
    ScaledSum sum = sumWindows(builder, x, window, demand.before(gain));
    return lowering.bind(op, sum * gain);
  }
};

} // namespace

void addReductionRules(RuleSet &rules) {
  using namespace tosa;
  rules.add<Sum, ReduceSumOp>();
  rules.add<Maximum, ReduceMaxOp>();
  rules.add<Minimum, ReduceMinOp>();
  rules.add<ArgMax, ArgMaxOp>();
  rules.add<AveragePool, AvgPool2dOp>();
}

} // namespace mlir::tosa_rescale::qdq
