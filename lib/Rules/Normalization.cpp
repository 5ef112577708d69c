// Layer, RMS and group norm. Emit/Normalize.h has the arithmetic.

#include "Composites/Composites.h"
#include "Emit/Contraction.h"
#include "Emit/Normalize.h"
#include "Lowering/Lowering.h"

namespace mlir::tosa_rescale::qdq {
namespace {

/// The tensor that `norm` is computed on. An NPU wants at most four axes, of
/// which the last is neither long nor a small group of channels.
Shape chooseShape(ArrayRef<int64_t> given, Normalization &norm) {
  if (given.empty() || (given.size() <= 4 && given.back() <= 4 * kLongRow))
    return Shape(given);
  Shape shape;
  SmallVector<bool> isReduced;
  for (auto [axis, size] : llvm::enumerate(given))
    if (size > 1) {
      shape.push_back(size);
      isReduced.push_back(llvm::is_contained(norm.axes, int64_t(axis)));
    }
  auto mergeAt = [&](size_t axis) {
    shape[axis - 1] *= shape[axis];
    shape.erase(shape.begin() + axis);
    isReduced.erase(isReduced.begin() + axis);
  };
  size_t rank = shape.size();
  if (rank >= 3 && isReduced[rank - 1] && !isReduced[rank - 2] &&
      isReduced[rank - 3]) {
    norm.groupSize = shape.back();
    mergeAt(rank - 1);
  } else if (rank && isReduced.back() && shape.back() > 4 * kLongRow) {
    llvm::append_range(shape, imageOfRows(shape.pop_back_val()));
    isReduced.push_back(true);
  }
  for (size_t axis = shape.size(); axis-- > 1 && shape.size() > 4;)
    if (isReduced[axis] == isReduced[axis - 1])
      mergeAt(axis);
  while (shape.size() < 4) {
    shape.insert(shape.begin(), 1);
    isReduced.insert(isReduced.begin(), false);
  }
  norm.axes.clear();
  for (auto [axis, reduced] : llvm::enumerate(isReduced))
    if (reduced)
      norm.axes.push_back(axis);
  return shape;
}

struct Normalize : OpRule<NormalizeOp, Kind::Composite> {
  using OpRule::OpRule;

  Interval range(ArrayRef<Interval> operands) override {
    // No element is larger than the root of the sum of all their squares.
    return Interval::symmetric(op.getGain().convertToDouble());
  }
  void demand(const Demand &demand, Inputs &inputs) override {
    // A row that is almost constant magnifies any error.
    inputs.need(op.getInput(), Demand());
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    Normalization norm{Shape(op.getAxes()),
                       1,
                       Reduction{op.getInput(), Shape(op.getAxes())}.count(),
                       op.getCentred(),
                       op.getEpsilon().convertToDouble(),
                       op.getGuard().convertToDouble()};
    if (norm.count > 1 << 20)
      return lowering.refuse(op, "normalizes over more than 2^20 elements");
    Demand demand = lowering.demand(op);
    double gain = op.getGain().convertToDouble();
    NormDemand wanted{std::min(1.0, demand.window.magnitude() / gain),
                      demand.tolerance * demand.compositeFactor / gain,
                      !demand.target};
    ScaledSum x = lowering.simple(op.getInput());
    if (builder.target.isCompiledByVela)
      x = x.with(builder.reshape(x.codes(), chooseShape(shapeOf(op), norm)));
    std::optional<ScaledSum> quick =
        normalizeShortRows(builder, x, norm, wanted);
    ScaledSum y = (quick ? *quick : normalize(builder, x, norm, wanted)) * gain;
    y.approximate = kRelative;
    // A gain by channel comes next, and should meet one tensor.
    if (!demand.target || x.codes().shape() != shapeOf(op)) {
      y = collapse(builder, y, demand);
      y = y.with(builder.reshape(y.codes(), shapeOf(op)));
    }
    return lowering.bind(op, y);
  }
};

} // namespace

void addNormalizationRules(RuleSet &rules) {
  rules.add<Normalize, NormalizeOp>();
}

} // namespace mlir::tosa_rescale::qdq
