// Convolutions and matmuls. The result has the scale s_in * s_w, by channel.

#include "Emit/Contraction.h"
#include "Lowering/Lowering.h"

namespace mlir::tosa_rescale::qdq {
namespace {

constexpr const char *kFloatWeights =
    "has a quantized input, but weights that are never quantized";

/// An operand. The bits of an approximation beyond the first 16 are seldom
/// worth a second op.
ScaledSum narrowed(Lowering &lowering, Value value) {
  ScaledSum x = lowering.simple(value);
  Demand demand = lowering.demand(value);
  bool spare = x.range().magnitude() * pow2(-16) <=
               demand.tolerance * demand.compositeFactor;
  return x.approximate && spare ? toInt16(lowering.builder, x, {}) : x;
}

/// Takes the second operand from a value that is not a constant.
void setVaryingWeights(Builder &builder, Contraction &contraction,
                       const ScaledSum &weights) {
  contraction.weightError = weights.error;
  contraction.narrowWeights =
      weights.codes().bits() == 8 || weights.term().centred().fits(8);
  contraction.weights = [&builder, weights,
                         count = contraction.count](unsigned bits) {
    return varyingWeights(builder, weights.term(), count, bits);
  };
}

void setConstantWeights(Builder &builder, Contraction &contraction,
                        const QuantizedConstant &weights, bool channelsFirst) {
  SmallVector<Weights> parts =
      constantWeights(builder, weights, contraction.resultShape.back(),
                      channelsFirst, contraction.resultShape.size());
  contraction.weights = [parts](unsigned) { return parts; };
}

template <typename Op>
struct Convolve : OpRule<Op, Kind::Product> {
  using Base = OpRule<Op, Kind::Product>;
  using Base::Base, Base::op, Base::constants;

  double productsPerResult() {
    ArrayRef<int64_t> weights = shapeOf(op.getWeight());
    return countOf(isa<tosa::DepthwiseConv2DOp>(*op) ? weights.take_front(2)
                                                     : weights.drop_front());
  }
  Interval range(ArrayRef<Interval> operands) override {
    // Padding adds products of zero.
    return (operands[0] * operands[1]).hull(Interval::point(0)) *
               productsPerResult() +
           operands[2];
  }
  void demand(const Demand &demand, Inputs &inputs) override {
    inputs.needFactors(demand, productsPerResult());
    inputs.need(op.getBias(), demand.within(demand.tolerance / 3));
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    Contraction contraction{
        .resultShape = Shape(shapeOf(op)),
        .weightBits = 8,
        .count = productsPerResult(),
        .create = [&](const Term &input, const Term &weights, Value bias,
                      RankedTensorType result) {
          Value sum = builder.recreate(
              op,
              {input.codes.value, weights.codes.value, bias,
               builder.scalar(input.zeroPoint, input.codes.bits()),
               builder.scalar(weights.zeroPoint, 8)},
              result);
          sum.template getDefiningOp<Op>().setAccType(result.getElementType());
          return sum;
        }};
    if (auto weights = constants.quantized(op.getWeight()))
      setConstantWeights(builder, contraction, *weights,
                         !std::is_same_v<Op, tosa::DepthwiseConv2DOp>);
    else if (constants.contains(op.getWeight()))
      return lowering.leaveInFloat(op, kFloatWeights, Fault::Unquantized);
    else
      setVaryingWeights(builder, contraction, lowering.simple(op.getWeight()));

    Shape from(shapeOf(op.getBias())), to(shapeOf(op).size(), 1);
    to.back() = from[0];
    ScaledSum input = narrowed(lowering, op.getInput());
    Demand demand = lowering.demand(op);
    if (constants.contains(op.getBias())) {
      BroadcastConstant bias =
          lowering.lookUp(op.getBias()).offset.reshaped(from, to);
      return lowering.bind(op,
                           contract(builder, contraction, input, bias, demand));
    }
    ScaledSum bias = lowering.simple(op.getBias());
    ScaledSum sum = contract(builder, contraction, input, 0,
                             demand.within(demand.tolerance / 3));
    return lowering.bind(op,
                         sum + bias.with(builder.reshape(bias.codes(), to)));
  }
};

/// The rows of a matrix as an image, and [channels, depth] weights as kernels
/// for it. The kernels take in a transpose that only gathers each row's
/// elements.
std::pair<Codes, QuantizedConstant> asImage(Builder &builder, Codes rows,
                                            QuantizedConstant weights) {
  int64_t channels = weights.codes.view.shape[0],
          depth = weights.codes.view.shape[1];
  int64_t count = countOf(rows.shape()) / depth;
  Value moved = rows.value;
  if (auto reshape = moved.getDefiningOp<tosa::ReshapeOp>())
    moved = reshape.getInput1();
  if (auto transpose = moved.getDefiningOp<tosa::TransposeOp>()) {
    Codes source{transpose.getInput1(), rows.range};
    ArrayRef<int64_t> shape = shapeOf(moved);
    Shape permutation = permutationOf(transpose);
    // Attention heads that are put side by side: a kernel as tall as the heads.
    if (permutation == Shape{0, 2, 1, 3} && shape[0] == 1 &&
        shape[1] == count && shape[2] <= 64 && !builder.target.stagesWeights)
      return {source, weights.reshaped({channels, shape[2], 1, shape[3]})};
    // A flattened image: the weights are put in its order instead.
    if (permutation[0] == 0 && shape[0] == count) {
      Shape each(shape);
      each[0] = channels;
      weights = weights.reshaped(each).transposed(
          invertPermutationVector(permutation));
      rows = source;
    }
  }
  Shape size = imageOfRows(count);
  return {builder.reshape(rows, {1, size[0], size[1], depth}),
          weights.reshaped({channels, 1, 1, depth})};
}

/// A matmul by constant weights, with the reshapes and the bias that follow it.
struct Linear {
  tosa::MatMulOp matmul;
  Value weights;
  Value bias;
};

std::optional<Linear> matchLinear(Operation *op, Constants &constants) {
  Linear linear;
  Value product = op->getResult(0);
  if (isa<tosa::AddOp>(op)) {
    int side = constants.contains(op->getOperand(0));
    linear.bias = op->getOperand(!side);
    product = op->getOperand(side);
    if (!constants.contains(linear.bias) ||
        product.getType() != op->getResult(0).getType())
      return std::nullopt;
    while (product.hasOneUse() && product.getDefiningOp<tosa::ReshapeOp>())
      product = product.getDefiningOp()->getOperand(0);
    if (!product.hasOneUse())
      return std::nullopt;
  }
  linear.matmul = product.getDefiningOp<tosa::MatMulOp>();
  if (!linear.matmul || !typeOf(product).hasStaticShape())
    return std::nullopt;
  // Weights may be repeated over the batch.
  linear.weights = linear.matmul.getB();
  if (auto tile = linear.weights.getDefiningOp<tosa::TileOp>())
    if (shapeOf(tile.getInput1()).drop_front() == shapeOf(tile).drop_front())
      linear.weights = tile.getInput1();
  if (!constants.contains(linear.weights) || shapeOf(linear.weights)[0] != 1)
    return std::nullopt;
  if (linear.bias && !constants.evaluate(linear.bias)
                          .reshaped(shapeOf(op->getResult(0)), shapeOf(product))
                          .variesOnlyAlong(2))
    return std::nullopt;
  return linear;
}

/// It is a 1x1 convolution, which takes a bias and per-channel scales, and
/// which an NPU runs from compressed weights.
struct FullyConnected : OpRule<Operation *, Kind::Product> {
  FullyConnected(Operation *op, Constants &constants, Linear linear)
      : OpRule(op, constants), linear(linear) {}

  static std::unique_ptr<Rule> match(Operation *op, Constants &constants) {
    std::optional<Linear> linear = matchLinear(op, constants);
    return linear ? std::make_unique<FullyConnected>(op, constants, *linear)
                  : nullptr;
  }

  Linear linear;

  Kind kind() const override { return linear.bias ? Kind::Sum : Kind::Product; }
  Interval range(ArrayRef<Interval> operands) override {
    return linear.bias ? operands[0] + operands[1]
                       : operands[0] * operands[1] * shapeOf(linear.weights)[1];
  }
  void demand(const Demand &demand, Inputs &inputs) override {
    double gain = inputs.ranges.of(linear.weights).magnitude() *
                  shapeOf(linear.weights)[1];
    inputs.need(linear.matmul.getA(),
                demand.within(demand.tolerance / gain / 2));
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    Value value = op->getResult(0);
    auto weights = constants.quantized(linear.weights);
    if (!weights)
      return lowering.leaveInFloat(op, kFloatWeights, Fault::Unquantized);

    int64_t depth = shapeOf(linear.weights)[1],
            channels = shapeOf(linear.weights)[2];
    ScaledSum input = narrowed(lowering, linear.matmul.getA());
    auto [image, kernels] =
        asImage(builder, input.codes(),
                weights->transposed({0, 2, 1}).reshaped({channels, depth}));
    Shape size{image.shape()[1] / kernels.codes.view.shape[1],
               image.shape()[2]};
    Contraction contraction{
        .resultShape = {1, size[0], size[1], channels},
        .weightBits = 8,
        .count = double(depth),
        .create = [&](const Term &input, const Term &weights, Value bias,
                      RankedTensorType result) {
          return builder.create<tosa::Conv2DOp>(
              result, input.codes.value, weights.codes.value, bias,
              builder.scalar(input.zeroPoint, input.codes.bits()),
              builder.scalar(weights.zeroPoint, 8), Shape{0, 0, 0, 0},
              Shape{1, 1}, Shape{1, 1}, result.getElementType());
        }};
    setConstantWeights(builder, contraction, kernels, true);

    BroadcastConstant bias;
    if (linear.bias)
      bias = lowering.lookUp(linear.bias)
                 .offset.reshaped(shapeOf(value), contraction.resultShape);
    Demand demand = lowering.demand(value);
    ScaledSum result =
        contract(builder, contraction, input.with(image), bias, demand);
    // The rescale goes directly after the convolution.
    result = demand.target ? requantize(builder, result, *demand.target)
                           : collapse(builder, result, demand);
    return lowering.bind(
        value, result.with(builder.reshape(result.codes(), shapeOf(value))));
  }
};

struct MatMul : OpRule<tosa::MatMulOp, Kind::Product> {
  using OpRule::OpRule;

  Interval range(ArrayRef<Interval> operands) override {
    return operands[0] * operands[1] * shapeOf(op.getB())[1];
  }
  void demand(const Demand &demand, Inputs &inputs) override {
    inputs.needFactors(demand, shapeOf(op.getB())[1]);
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    ScaledSum a = narrowed(lowering, op.getA());
    ScaledSum b = narrowed(lowering, op.getB());
    Demand demand = lowering.demand(op);
    int64_t depth = shapeOf(op.getB())[1];
    if (depth <= kMaxProducts)
      return lowering.bind(op, product(builder, a, b, demand));

    Demand each = demand.within(demand.tolerance * kMaxProducts / depth / 4);
    ScaledSum sum;
    for (int64_t first = 0; first < depth; first += kMaxProducts) {
      auto part = [&](const ScaledSum &x, int axis) {
        Shape start(3, 0), size(x.codes().shape());
        start[axis] = first;
        size[axis] = std::min(kMaxProducts, depth - first);
        return x.with(builder.slice(x.codes(), start, size));
      };
      sum = sum + product(builder, part(a, 2), part(b, 1), each);
    }
    return lowering.bind(op, sum);
  }

  /// So many products of bytes fit int32.
  static constexpr int64_t kMaxProducts = 1 << 15;

  ScaledSum product(Builder &builder, const ScaledSum &a, const ScaledSum &b,
                    const Demand &demand) {
    Contraction contraction{.resultShape = Shape(shapeOf(op)),
                            .weightBits = 0,
                            .bytesOnly = !builder.target.hasInt16Matmul,
                            .count = double(a.codes().shape()[2]),
                            .create = [&](const Term &a, const Term &b, Value,
                                          RankedTensorType result) {
                              return builder.create<tosa::MatMulOp>(
                                  result, a.codes.value, b.codes.value,
                                  builder.scalar(a.zeroPoint, a.codes.bits()),
                                  builder.scalar(b.zeroPoint, b.codes.bits()));
                            }};
    setVaryingWeights(builder, contraction, b);
    ScaledSum result = contract(builder, contraction, a, 0, demand);
    result.approximate |= b.approximate;
    return result;
  }
};

} // namespace

void addConvolutionRules(RuleSet &rules) {
  using namespace tosa;
  rules.add<Convolve<Conv2DOp>, Conv2DOp>();
  rules.add<Convolve<Conv3DOp>, Conv3DOp>();
  rules.add<Convolve<DepthwiseConv2DOp>, DepthwiseConv2DOp>();
  rules.add<Convolve<TransposeConv2DOp>, TransposeConv2DOp>();
  rules.add<MatMul, MatMulOp>();
  rules.addMatcher<MatMulOp, AddOp>(FullyConnected::match);
}

} // namespace mlir::tosa_rescale::qdq
