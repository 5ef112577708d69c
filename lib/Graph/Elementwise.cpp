#include "Graph/Elementwise.h"

namespace mlir::tosa_rescale::qdq {

using namespace tosa;
using Unary = double (*)(double);
using Binary = double (*)(double, double);

static Unary unaryFunction(Operation *op) {
  return TypeSwitch<Operation *, Unary>(op)
      .Case([](AbsOp) -> Unary { return std::abs; })
      .Case([](CeilOp) -> Unary { return std::ceil; })
      .Case([](CosOp) -> Unary { return std::cos; })
      .Case([](ErfOp) -> Unary { return std::erf; })
      .Case([](ExpOp) -> Unary { return std::exp; })
      .Case([](FloorOp) -> Unary { return std::floor; })
      .Case([](LogOp) -> Unary { return std::log; })
      .Case([](SinOp) -> Unary { return std::sin; })
      .Case([](TanhOp) -> Unary { return std::tanh; })
      .Case([](LogicalNotOp) { return +[](double x) { return 1 - x; }; })
      .Case([](NegateOp) { return +[](double x) { return -x; }; })
      .Case([](ReciprocalOp) { return +[](double x) { return 1 / x; }; })
      .Case([](RsqrtOp) { return +[](double x) { return 1 / std::sqrt(x); }; })
      .Case([](SigmoidOp) {
        return +[](double x) { return 1 / (1 + std::exp(-x)); };
      })
      .Default(Unary());
}

template <typename Functor>
static double call(double a, double b) {
  return Functor()(a, b);
}

static Binary binaryFunction(Operation *op) {
  return TypeSwitch<Operation *, Binary>(op)
      .Case([](AddOp) { return call<std::plus<>>; })
      .Case([](SubOp) { return call<std::minus<>>; })
      .Case([](MulOp) { return call<std::multiplies<>>; })
      .Case([](MaximumOp) -> Binary { return std::fmax; })
      .Case([](MinimumOp) -> Binary { return std::fmin; })
      .Case([](PowOp) -> Binary { return std::pow; })
      .Case([](EqualOp) { return call<std::equal_to<>>; })
      .Case([](GreaterOp) { return call<std::greater<>>; })
      .Case([](GreaterEqualOp) { return call<std::greater_equal<>>; })
      .Case([](LogicalAndOp) { return call<std::logical_and<>>; })
      .Case([](LogicalOrOp) { return call<std::logical_or<>>; })
      .Case([](LogicalXorOp) { return call<std::not_equal_to<>>; })
      .Default(Binary());
}

OperandRange elementwiseOperands(Operation *op) {
  unsigned count = 0;
  if (isa<DequantizeOp, QuantizeOp, ClampOp, CastOp, IdentityOp>(op) ||
      unaryFunction(op))
    count = 1;
  else if (binaryFunction(op))
    count = 2;
  else if (isa<SelectOp>(op))
    count = 3;
  OperandRange operands = op->getOperands().take_front(count);
  auto isRanked = [](Value v) { return isa<RankedTensorType>(v.getType()); };
  if (!count || !isRanked(op->getResult(0)) ||
      !llvm::all_of(operands, isRanked))
    return operands.take_front(0);
  // Integer arithmetic wraps, and has other rules.
  bool real = isFloat(operands.back()) || isFloat(op->getResult(0)) ||
              elementOf(operands.back()).isInteger(1);
  return operands.take_front(real ? count : 0);
}

bool isArithmetic(Operation *op) {
  if (isa<CastOp>(op))
    return isFloat(op->getResult(0));
  return isa<DequantizeOp, QuantizeOp, IdentityOp, AddOp, SubOp, MulOp,
             NegateOp, AbsOp, ClampOp, MaximumOp, MinimumOp, SelectOp, EqualOp,
             GreaterOp, GreaterEqualOp>(op);
}

Interval limitsOf(ClampOp op) {
  return {cast<FloatAttr>(op.getMinVal()).getValueAsDouble(),
          cast<FloatAttr>(op.getMaxVal()).getValueAsDouble()};
}

BroadcastConstant evaluateElementwise(Operation *op,
                                      ArrayRef<BroadcastConstant> operands) {
  const BroadcastConstant &x = operands.front();
  Value result = op->getResult(0);
  // TOSA spells x / y as x * reciprocal(y), but 49 * (1 / 49.) is below 1. A
  // quotient within that rounding of a float is that float, so floor is exact.
  if (isa<MulOp>(op) && llvm::any_of(op->getOperands(), [](Value operand) {
        return operand.getDefiningOp<ReciprocalOp>();
      }))
    return (x * operands[1]).map([](double quotient) {
      double nearest = static_cast<float>(quotient);
      return std::abs(nearest - quotient) <= std::abs(quotient) * pow2(-50)
                 ? nearest
                 : quotient;
    });
  if (Unary function = unaryFunction(op))
    return x.map(function);
  if (Binary function = binaryFunction(op))
    return x.combine(operands[1], function);
  if (auto clamp = dyn_cast<ClampOp>(op))
    return x.clampedTo(limitsOf(clamp));
  if (isa<SelectOp>(op)) {
    auto ifSet = [](double set, double value) { return set ? value : 0; };
    return x.combine(operands[1], ifSet) + (1 - x).combine(operands[2], ifSet);
  }
  if (isa<QuantizeOp>(op)) {
    Quantization quantization = *Quantization::of(result);
    return quantization.dequantize(quantization.quantize(x));
  }
  if (isFloat(result))
    return x;
  if (bitsOf(result) == 1)
    return x.map([](double value) { return value != 0; });
  return x.rounded().clampedTo(Interval::ofBits(bitsOf(result)));
}

static Interval boundPower(Interval base, Interval exponent) {
  bool whole = exponent.width() == 0 && exponent.lo == std::floor(exponent.lo);
  bool odd = whole && std::fmod(exponent.lo, 2) != 0;
  if (odd && exponent.lo < 0 && base.contains(0))
    return {};
  if (!odd)
    base = whole || exponent.width() > 0 ? base.abs()
                                         : base.clampedTo({0, kInfinity});
  auto [lo, hi] = std::minmax(
      {std::pow(base.lo, exponent.lo), std::pow(base.lo, exponent.hi),
       std::pow(base.hi, exponent.lo), std::pow(base.hi, exponent.hi)});
  return {exponent.width() > 0 ? -hi : lo, hi};
}

Interval boundFunction(Operation *op, ArrayRef<Interval> operands) {
  Interval x = operands.front();
  if (isa<PowOp>(op))
    return boundPower(x, operands[1]);
  if (isa<ReciprocalOp>(op))
    return boundPower(x, Interval::point(-1));
  if (isa<SinOp, CosOp>(op))
    return Interval::symmetric(1);
  if (elementOf(op->getResult(0)).isInteger(1))
    return {0, 1};
  if (isa<LogOp, RsqrtOp>(op))
    x = x.clampedTo({0, kInfinity});
  auto at = [&](double point) {
    return evaluateElementwise(op, BroadcastConstant(point)).range();
  };
  return at(x.lo).hull(at(x.hi));
}

bool hasUsableShapes(Operation *op) {
  return llvm::all_of(llvm::concat<Value>(op->getOperands(), op->getResults()),
                      [&](Value value) {
                        auto tensor = dyn_cast<TensorType>(value.getType());
                        return !tensor || tensor.hasStaticShape() ||
                               !elementwiseOperands(op).empty();
                      });
}

} // namespace mlir::tosa_rescale::qdq
