// The only code that knows how a softmax or a normalization is spelled in TOSA.
// Each match starts at the group's last op, which one composite op replaces.
// Parts that have other readers stay for them.

#include "Composites/Composites.h"
#include "Graph/Spellings.h"
#include "Transforms/Stages.h"

namespace mlir::tosa_rescale::qdq {

using namespace tosa;

namespace {

/// Of TOSA's level 8K.
constexpr size_t kMaxRank = 6;

struct Normalization {
  Reduction over;
  bool centred;
  double gain, epsilon, guard;
  bool guardClamps;
};

/// A product with the inverse of a statistic of each row.
std::optional<Quotient> matchRowQuotient(Operation *op, Constants &constants,
                                         Value &inverse) {
  for (int side = 0; isa<MulOp>(op) && side < 2; ++side) {
    inverse = op->getOperand(side);
    if (auto quotient =
            matchInverse(skip<ReshapeOp>(skip<TileOp>(inverse)), constants)) {
      quotient->numerator = op->getOperand(!side);
      return quotient;
    }
  }
  return std::nullopt;
}

std::optional<Reduction> matchSoftmax(Operation *op, Constants &constants) {
  Value inverse;
  std::optional<Quotient> quotient = matchRowQuotient(op, constants, inverse);
  if (!quotient || quotient->power != 1)
    return std::nullopt;
  auto exp = quotient->numerator.getDefiningOp<ExpOp>();
  auto over = matchReduction<ReduceSumOp>(skip<TileOp>(quotient->denominator));
  if (!exp || !over || over->input != exp.getResult() ||
      !(spansRows(inverse, *over) || spansRows(quotient->denominator, *over)))
    return std::nullopt;
  auto shifted = matchLessMaximum(exp.getInput1().getDefiningOp());
  if (shifted && shifted->axes == over->axes)
    return shifted;
  return Reduction{exp.getInput1(), over->axes};
}

std::optional<Reduction> matchLogSumExp(Operation *op) {
  auto over = isa<LogOp>(op) ? matchReduction<ReduceSumOp>(op->getOperand(0))
                             : std::nullopt;
  auto exp = over ? over->input.getDefiningOp<ExpOp>() : nullptr;
  auto shifted =
      exp ? matchLessMaximum(exp.getInput1().getDefiningOp()) : std::nullopt;
  return shifted && shifted->axes == over->axes ? shifted : std::nullopt;
}

std::optional<Normalization> matchNormalization(Operation *op,
                                                Constants &constants) {
  Value inverse;
  std::optional<Quotient> quotient = matchRowQuotient(op, constants, inverse);
  if (!quotient)
    return std::nullopt;
  double guard = 0;
  bool guardClamps = false;
  if (quotient->power == 1) {
    Value root = skip<TileOp, ReshapeOp>(quotient->denominator);
    if (skip<TileOp>(quotient->denominator) != quotient->denominator)
      inverse = quotient->denominator;
    auto clamp = root.getDefiningOp()
                     ? matchClamp(root.getDefiningOp(), constants)
                     : std::nullopt;
    Affine guarded = clamp ? Affine{clamp->first, 1, clamp->second.lo}
                           : matchAffine(root, constants);
    auto pow = skip<ReshapeOp>(guarded.value).getDefiningOp<PowOp>();
    if (!pow || constants.scalar(pow.getInput2()) != 0.5 ||
        guarded.factor != 1 ||
        !Interval{0, kMaxGuard}.contains(guarded.addend) ||
        (clamp && clamp->second.hi < std::numeric_limits<float>::max()))
      return std::nullopt;
    guard = guarded.addend;
    guardClamps = clamp.has_value();
    quotient->denominator = pow.getInput1();
  }
  Affine variance = matchAffine(quotient->denominator, constants);
  auto squares = matchReduction<ReduceSumOp>(variance.value);
  auto square = squares ? squares->input.getDefiningOp<MulOp>() : nullptr;
  if (!square || !spansRows(inverse, *squares) || variance.factor <= 0 ||
      variance.addend < 0)
    return std::nullopt;

  Value uses[] = {quotient->numerator, square.getInput1(), square.getInput2()};
  Normalization norm{
      {uses[0], squares->axes},           false,
      1 / std::sqrt(variance.factor),     variance.addend / variance.factor,
      guard / std::sqrt(variance.factor), guardClamps};
  std::optional<Reduction> centred = matchCentred(uses[0], constants);
  if (centred && centred->axes == squares->axes &&
      llvm::all_of(uses, [&](Value use) {
        return matchCentred(use, constants) == centred;
      })) {
    norm.over = *centred;
    norm.centred = true;
    return norm;
  }
  return llvm::all_equal(uses) ? std::optional(norm) : std::nullopt;
}

/// A group norm flattens its channels and pixels into one axis, which would tie
/// it to one layout. This gives the rows their axes back, as [N, G, C / G, H,
/// W].
std::pair<Shape, Shape> unflattenRows(const Reduction &over) {
  Shape shape(shapeOf(over.input));
  auto reshape = over.input.getDefiningOp<ReshapeOp>();
  if (!reshape || !typeOf(reshape.getInput1()).hasStaticShape() ||
      over.axes != Shape{int64_t(shape.size()) - 1})
    return {shape, over.axes};
  Shape parts;
  int64_t rest = shape.back();
  for (int64_t size : llvm::reverse(shapeOf(reshape.getInput1())))
    if (int64_t part = std::min(size, rest); part > 1) {
      if (std::max(size, rest) % part)
        return {shape, over.axes};
      parts.insert(parts.begin(), part);
      rest /= part;
    }
  if (shape.size() + parts.size() - 1 > kMaxRank)
    return {shape, over.axes};
  shape.pop_back();
  Shape axes = llvm::to_vector<4>(
      llvm::seq<int64_t>(shape.size(), shape.size() + parts.size()));
  shape.append(parts);
  return {shape, axes};
}

/// Null if no group ends at `op`.
Value createComposite(Operation *op, Constants &constants) {
  ImplicitLocOpBuilder builder(op->getLoc(), op);
  Value result = op->getResult(0);
  if (auto over = matchSoftmax(op, constants);
      over && over->input.getType() == result.getType())
    return SoftmaxOp::create(builder, result.getType(), over->input,
                             over->axes);
  auto reshaped = [&](Value value, ArrayRef<int64_t> shape) -> Value {
    if (shapeOf(value) == shape)
      return value;
    return ReshapeOp::create(builder, typeOf(value).clone(shape),
                             skip<ReshapeOp>(value),
                             getTosaConstShape(builder, shape));
  };
  if (auto norm = matchNormalization(op, constants);
      norm && norm->over.input.getType() == result.getType()) {
    auto [shape, axes] = unflattenRows(norm->over);
    Value x = reshaped(norm->over.input, shape);
    return reshaped(
        NormalizeOp::create(builder, x.getType(), x, axes, norm->centred,
                            APFloat(norm->gain), APFloat(norm->epsilon),
                            APFloat(norm->guard), norm->guardClamps),
        shapeOf(result));
  }
  std::optional<Reduction> over = matchLogSumExp(op);
  if (!over || !typeOf(result).hasStaticShape())
    return nullptr;
  Shape rows(shapeOf(over->input));
  for (int64_t axis : over->axes)
    rows[axis] = 1;
  Value sum = LogSumExpOp::create(builder, typeOf(result).clone(rows),
                                  over->input, over->axes);
  return reshaped(sum, shapeOf(result));
}

/// Writes a composite op as float TOSA.
class Expansion {
public:
  explicit Expansion(Operation *op) : op(op), builder(op->getLoc(), op) {}

  Value run() {
    Value x = op->getOperand(0);
    if (auto norm = dyn_cast<NormalizeOp>(op))
      return normalized(norm);
    Value e = unary<ExpOp>(binary<SubOp>(x, reduce<ReduceMaxOp>(x)));
    Value sum = reduce<ReduceSumOp>(e);
    return isa<SoftmaxOp>(op) ? multiply(e, unary<ReciprocalOp>(sum))
                              : unary<LogOp>(sum);
  }

private:
  Value normalized(NormalizeOp norm) {
    Value d = norm.getInput();
    if (norm.getCentred()) {
      Value sum = reduce<ReduceSumOp>(d);
      d = binary<SubOp>(
          d,
          multiply(sum,
                   scalar(1.0 / Reduction{d, Shape(norm.getAxes())}.count())));
    }
    double gain = norm.getGain().convertToDouble();
    Value variance = reduce<ReduceSumOp>(multiply(d, d));
    variance = multiply(variance, scalar(1 / (gain * gain)));
    variance = binary<AddOp>(
        variance, scalar(norm.getEpsilon().convertToDouble() / (gain * gain)));
    if (norm.getGuard().isZero())
      return multiply(d, unary<RsqrtOp>(variance));
    Value root = binary<PowOp>(variance, scalar(0.5));
    Value guard = scalar(norm.getGuard().convertToDouble() / gain);
    root = norm.getGuardClamps() ? binary<MaximumOp>(root, guard)
                                 : binary<AddOp>(root, guard);
    return multiply(d, unary<ReciprocalOp>(root));
  }

  Value scalar(double value) {
    RankedTensorType like = typeOf(op->getOperand(0));
    RankedTensorType type = like.clone(Shape(like.getRank(), 1));
    return ConstOp::create(
        builder, type,
        DenseElementsAttr::get(
            type, builder.getFloatAttr(type.getElementType(), value)));
  }
  template <typename Op>
  Value unary(Value x) {
    return Op::create(builder, x.getType(), x);
  }
  /// `b` broadcasts to `a`.
  template <typename Op>
  Value binary(Value a, Value b) {
    return Op::create(builder, a.getType(), a, b);
  }
  Value multiply(Value a, Value b) {
    return MulOp::create(
        builder, a.getType(), a, b,
        *createZeroPointTensor(builder, builder.getLoc(), builder.getI8Type()));
  }
  template <typename Op>
  Value reduce(Value x) {
    Shape shape(shapeOf(x));
    for (int64_t axis : axesOf(op)) {
      shape[axis] = 1;
      x = Op::create(builder, typeOf(x).clone(shape), x, uint32_t(axis));
    }
    return x;
  }

  Operation *op;
  ImplicitLocOpBuilder builder;
};

} // namespace

void recognizeComposites(func::FuncOp function) {
  Constants constants(function);
  DenseSet<Value> unquantized = findUnquantized(function, findJoins(function));
  function.walk([&](Operation *op) {
    if (!isa<MulOp, LogOp>(op) || op->use_empty() ||
        constants.contains(op->getResult(0)) ||
        unquantized.contains(op->getResult(0)))
      return;
    Value composite = createComposite(op, constants);
    if (!composite)
      return;
    // A reshape that follows need not pass through the flat shape.
    op->getResult(0).replaceUsesWithIf(
        skip<ReshapeOp>(composite),
        [](OpOperand &use) { return isa<ReshapeOp>(use.getOwner()); });
    op->getResult(0).replaceAllUsesWith(composite);
  });
}

void expandComposites(func::FuncOp function) {
  function.walk([](Operation *op) {
    if (!isComposite(op))
      return;
    op->getResult(0).replaceAllUsesWith(Expansion(op).run());
    op->erase();
  });
}

} // namespace mlir::tosa_rescale::qdq
