//===- Elementwise.cpp - Intervals of TOSA's elementwise ops --------------===//

#include "Visit.h"

#include "mlir/Dialect/Tosa/IR/TosaOps.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::tosa_rescale::checker {

template <typename Function>
static TensorRange unary(Visit &visit, Function function) {
  return visit[visit.op->getOperand(0)].map(function);
}

template <typename Function>
static TensorRange binary(Visit &visit, Function function) {
  return visit.zip(visit.op->getOperands().take_front(2),
                   [&](ArrayRef<Interval> x) { return function(x[0], x[1]); });
}

/// Whether two tensors are equal element by element. Compilers for NPUs give
/// each user of a value its own copy of the rescale, so look through those.
static bool areIdentical(Value a, Value b, int depth = 2) {
  Operation *first = a.getDefiningOp(), *second = b.getDefiningOp();
  if (a == b || depth == 0 || !second ||
      !isa_and_present<tosa::RescaleOp, tosa::CastOp, tosa::ConstOp>(first))
    return a == b;
  return OperationEquivalence::isEquivalentTo(
      first, second,
      [&](Value x, Value y) { return success(areIdentical(x, y, depth - 1)); },
      /*markEquivalent=*/nullptr, OperationEquivalence::IgnoreLocations);
}

static TensorRange multiply(tosa::MulOp op, Visit &visit) {
  auto a = staticShape(op.getInput1()), b = staticShape(op.getInput2());
  if (auto result = staticShape(op); a && b && result)
    for (auto [x, y, length] : llvm::zip(*a, *b, *result))
      if (std::max(x, y) != length)
        return visit.reject("has a result that is not its operands' broadcast");

  bool isInt32 = integerWidth(op.getInput1().getType()) == 32;
  Interval shift = visit.requireWithin("the shift", visit[op.getShift()].hull(),
                                       {0, isInt32 ? 63 : 0});
  bool isSquare = areIdentical(op.getInput1(), op.getInput2());
  return binary(visit, [&](Interval x, Interval y) {
    Interval product = isSquare ? x.abs() * x.abs() : x * y;
    // Without a shift, MUL keeps the low bits and cannot fail.
    Interval wrapped = product.wrapTo(visit.resultLimits);
    if (shift.max == 0)
      return wrapped;
    Interval shifted = visit.requireFits(
        "the shifted product",
        overCorners(product, shift.clampTo({1, 63}), roundingShiftRight),
        visit.resultLimits);
    return shift.min == 0 ? shifted.join(wrapped) : shifted;
  });
}

static TensorRange divide(Visit &visit) {
  return binary(visit, [&](Interval dividend, Interval divisor) {
    ++visit.checks;
    if (divisor.contains(0)) {
      visit.reject("may divide by zero: the divisor spans [" +
                   Twine(divisor.min) + ", " + Twine(divisor.max) + "]");
      return dividend.join(-dividend).clampTo(visit.resultLimits);
    }
    auto quotient = [](int64_t a, int64_t b) { return a / b; };
    return visit.requireFits("the quotient",
                             overCorners(dividend, divisor, quotient),
                             visit.resultLimits);
  });
}

static TensorRange negate(tosa::NegateOp op, Visit &visit) {
  Interval inputZero = visit[op.getInput1Zp()].hull();
  Interval outputZero = visit[op.getOutputZp()].hull();
  return unary(visit, [&](Interval x) {
    return visit
        .requireFits("the negation", outputZero - (x - inputZero),
                     Interval::ofSigned(32))
        .clampTo(visit.resultLimits);
  });
}

static TensorRange clamp(tosa::ClampOp op, Visit &visit) {
  auto min = dyn_cast<IntegerAttr>(op.getMinValAttr());
  auto max = dyn_cast<IntegerAttr>(op.getMaxValAttr());
  if (!min || !max)
    return visit.resultLimits;
  auto read = [&](IntegerAttr bound) {
    return Interval::point(bound.getValue().getSExtValue())
        .wrapTo(visit.resultLimits);
  };
  Interval low = read(min), high = read(max);
  return unary(visit,
               [&](Interval x) { return minimum(maximum(x, low), high); });
}

/// `function` shifts one value; `view` is how the op reads its operand's bits.
static TensorRange shift(Visit &visit, Interval view,
                         int64_t (*function)(int64_t, int64_t)) {
  Interval allowed{0, integerWidth(visit.result().getType()) - 1};
  return binary(visit, [&](Interval x, Interval amount) {
    amount = visit.requireWithin("the shift", amount, allowed);
    return overCorners(x.wrapTo(view), amount, function)
        .wrapTo(visit.resultLimits);
  });
}

static int64_t shiftRight(int64_t value, int64_t amount) {
  return value >> amount;
}

static int64_t shiftLeft(int64_t value, int64_t amount) {
  return saturatingMultiply(value, int64_t(1) << amount);
}

/// All the values that need no more bits than those of `a` and `b`.
static Interval sameBitLength(Interval a, Interval b) {
  Interval both = a.join(b);
  uint64_t largest = std::max({both.max, ~both.min, int64_t(0)});
  int64_t mask = llvm::maskTrailingOnes<uint64_t>(llvm::bit_width(largest));
  return {both.min < 0 ? ~mask : 0, mask};
}

static Interval bitwiseAnd(Interval a, Interval b) {
  if (a.isPoint() && b.isPoint())
    return Interval::point(a.min & b.min);
  if (a.min >= 0 && b.min >= 0)
    return {0, std::min(a.max, b.max)};
  if (a.min >= 0 || b.min >= 0)
    return {0, a.min >= 0 ? a.max : b.max};
  return {sameBitLength(a, b).min, std::max(a.max, b.max)};
}

static Interval bitwiseOr(Interval a, Interval b) {
  if (a.isPoint() && b.isPoint())
    return Interval::point(a.min | b.min);
  bool anyNegative = a.min < 0 || b.min < 0;
  return {anyNegative ? std::min(a.min, b.min) : std::max(a.min, b.min),
          std::min(sameBitLength(a, b).max, (a.withZero() + b.withZero()).max)};
}

static Interval bitwiseXor(Interval a, Interval b) {
  if (a.isPoint() && b.isPoint())
    return Interval::point(a.min ^ b.min);
  return sameBitLength(a, b);
}

static Interval leadingZeros(Interval x, unsigned width) {
  x = x.wrapTo(Interval::ofUnsigned(width));
  return {int64_t(width) - llvm::bit_width(uint64_t(x.max)),
          int64_t(width) - llvm::bit_width(uint64_t(x.min))};
}

static Interval isEqual(Interval a, Interval b) {
  return {a.isPoint() && a == b, a.overlaps(b)};
}

static Interval isGreater(Interval a, Interval b) {
  return {a.min > b.max, a.max > b.min};
}

static Interval isGreaterOrEqual(Interval a, Interval b) {
  return {a.min >= b.max, a.max >= b.min};
}

static Interval select(ArrayRef<Interval> operands) {
  if (operands[0].isPoint())
    return operands[operands[0].min ? 1 : 2];
  return operands[1].join(operands[2]);
}

std::optional<TensorRange> visitElementwise(Visit &visit) {
  using namespace tosa;
  Interval limits = visit.resultLimits;
  unsigned width = integerWidth(visit.result().getType());
  return TypeSwitch<Operation *, std::optional<TensorRange>>(visit.op)
      .Case([&](AddOp) {
        return binary(visit, [&](Interval a, Interval b) {
          return visit.requireFits("the sum", a + b, limits);
        });
      })
      .Case([&](SubOp) {
        return binary(visit, [&](Interval a, Interval b) {
          return visit.requireFits("the difference", a - b, limits);
        });
      })
      .Case([&](AbsOp) {
        return unary(visit, [&](Interval x) {
          return visit.requireFits("the magnitude", x.abs(), limits);
        });
      })
      .Case([&](MulOp op) { return multiply(op, visit); })
      .Case([&](IntDivOp) { return divide(visit); })
      .Case([&](NegateOp op) { return negate(op, visit); })
      .Case([&](ClampOp op) { return clamp(op, visit); })
      .Case([&](MaximumOp) { return binary(visit, maximum); })
      .Case([&](MinimumOp) { return binary(visit, minimum); })
      .Case([&](CastOp) {
        return unary(visit, [&](Interval x) {
          return width == 1 ? isGreater(x.abs(), {}) : x.wrapTo(limits);
        });
      })
      .Case([&](ArithmeticRightShiftOp op) {
        return shift(visit, Interval::ofSigned(width),
                     op.getRound() ? roundingShiftRight : shiftRight);
      })
      .Case([&](LogicalRightShiftOp) {
        return shift(visit, Interval::ofUnsigned(width), shiftRight);
      })
      .Case([&](LogicalLeftShiftOp) { return shift(visit, limits, shiftLeft); })
      .Case<BitwiseAndOp, LogicalAndOp>(
          [&](auto) { return binary(visit, bitwiseAnd); })
      .Case<BitwiseOrOp, LogicalOrOp>(
          [&](auto) { return binary(visit, bitwiseOr); })
      .Case<BitwiseXorOp, LogicalXorOp>(
          [&](auto) { return binary(visit, bitwiseXor); })
      .Case<BitwiseNotOp, LogicalNotOp>([&](auto) {
        return unary(visit, [&](Interval x) {
          return Interval{~x.max, ~x.min}.wrapTo(limits);
        });
      })
      .Case([&](ClzOp) {
        return unary(visit, [&](Interval x) { return leadingZeros(x, width); });
      })
      .Case([&](EqualOp) { return binary(visit, isEqual); })
      .Case([&](GreaterOp) { return binary(visit, isGreater); })
      .Case([&](GreaterEqualOp) { return binary(visit, isGreaterOrEqual); })
      .Case([&](SelectOp op) { return visit.zip(op->getOperands(), select); })
      .Default(std::nullopt);
}

} // namespace mlir::tosa_rescale::checker
