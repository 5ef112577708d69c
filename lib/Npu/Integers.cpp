// Ops on plain integers that an NPU lacks, or that Vela gives another meaning,
// built from the arithmetic that it has.

#include "Emit/Arithmetic.h"
#include "Npu/Legalize.h"

namespace mlir::tosa_rescale::qdq {
namespace {
using namespace tosa;

class IntegerForms {
public:
  explicit IntegerForms(Builder &builder)
      : builder(builder), target(builder.target) {}

  /// Vela makes a cast an addition. That saturates on Ethos-U55, and on
  /// Ethos-U85 wraps even where a rescale that it takes in would not.
  std::optional<Codes> rewrite(CastOp op) {
    Value input = op.getInput();
    if (!target.isCompiledByVela || isBoolean(input) || isBoolean(op) ||
        isFloat(input) || isFloat(op))
      return std::nullopt;
    return wrapTo(Codes::unknown(input), bitsOf(op));
  }

  /// A change of sign flips the top bit.
  std::optional<Codes> rewrite(RescaleOp op) {
    Codes x = Codes::unknown(op.getInput());
    double half = pow2(x.bits() - 1);
    auto isOffset = [&](Value zeroPoint, bool isUnsigned) {
      return scalarOf(zeroPoint) == (isUnsigned ? -half : 0);
    };
    if (target.hasUnsignedRescale || gainOf(op) != 1 ||
        op.getInputUnsigned() == op.getOutputUnsigned() ||
        bitsOf(op) != x.bits() ||
        !isOffset(op.getInputZp(), op.getInputUnsigned()) ||
        !isOffset(op.getOutputZp(), op.getOutputUnsigned()))
      return std::nullopt;
    if (x.bits() == 8)
      return tabulate(x, [](int code) { return code ^ -128; });
    if (target.hasBitwiseOps) {
      Codes top = builder.constant(-half, Shape(x.shape().size(), 1), 16);
      return Codes{
          builder.create<BitwiseXorOp>(op.getType(), x.value, top.value)};
    }
    // Either way, a negative value gains 2^15 and any other loses it.
    x = builder.centre(x);
    return builder.rescale(
        builder.subtract(x, builder.shiftLeft(ifNegative(x), 16)), half, 1, 16);
  }

  std::optional<Codes> rewrite(BitwiseNotOp op) {
    if (target.hasBitwiseOps)
      return std::nullopt;
    return fitted(builder.subtractFrom(-1, Codes::unknown(op.getInput1())), op);
  }

  template <typename Bitwise>
    requires llvm::is_one_of<Bitwise, BitwiseAndOp, BitwiseOrOp,
                             BitwiseXorOp>::value
  std::optional<Codes> rewrite(Bitwise op) {
    bool isFirst = scalarOf(op.getInput1()).has_value();
    std::optional<double> constant = scalarOf(op->getOperand(!isFirst));
    Codes x = Codes::unknown(op->getOperand(isFirst));
    if (target.hasBitwiseOps || !constant || x.shape() != shapeOf(op))
      return std::nullopt;
    int mask = *constant;
    if (x.bits() == 8)
      return tabulate(x, [&](int code) {
        return isa<BitwiseAndOp>(*op)  ? code & mask
               : isa<BitwiseOrOp>(*op) ? code | mask
                                       : code ^ mask;
      });
    int bits = llvm::countr_one(unsigned(mask));
    if (!isa<BitwiseAndOp>(*op) || !llvm::isMask_32(mask) || bits > 30)
      return std::nullopt;
    Codes low = signExtend(x, bits);
    low = builder.subtract(low, builder.shiftLeft(ifNegative(low), bits));
    return fitted(builder.clamp(low, {0, *constant}), op);
  }

  /// Rounding went up if the last bit that was shifted out is set.
  std::optional<Codes> rewrite(ArithmeticRightShiftOp op) {
    Codes x = Codes::unknown(op.getInput1());
    if (target.hasBitwiseOps || (op.getRound() && x.bits() == 32))
      return std::nullopt;
    if (op.getRound())
      return fitted(builder.shiftRight(x, Codes::unknown(op.getInput2())), op);
    std::optional<double> amount = scalarOf(op.getInput2());
    if (!amount || x.shape() != shapeOf(op))
      return std::nullopt;
    if (*amount == 0)
      return Codes{builder.create<IdentityOp>(op.getType(), x.value)};
    Codes wentUp = ifNegative(builder.shiftLeft(x, 32 - *amount));
    Codes floor = builder.add(builder.shiftRight(x, *amount), wentUp);
    return fitted(builder.clamp(floor, Interval::ofBits(x.bits() - *amount)),
                  op);
  }

  std::optional<Codes> rewrite(LogicalLeftShiftOp op) {
    if (target.hasBitwiseOps || bitsOf(op) == 32)
      return std::nullopt;
    Codes amount = builder.centre(Codes::unknown(op.getInput2()));
    amount.range = {0, bitsOf(op) - 1.0};
    return wrapTo(builder.shiftLeft(Codes::unknown(op.getInput1()), amount),
                  bitsOf(op));
  }

  /// |x| * round(2^31 / d) / 2^31 is within a half of |x| / d. So rounded, it
  /// is the quotient or one more, and the remainder's sign tells which.
  std::optional<Codes> rewrite(IntDivOp op) {
    Codes x = Codes::unknown(op.getInput1());
    std::optional<double> divisor = scalarOf(op.getInput2());
    if (target.hasDivision || !divisor || *divisor == 0 ||
        *divisor == INT32_MIN || x.shape() != shapeOf(op))
      return std::nullopt;
    double d = std::abs(*divisor);
    Codes sign = builder.multiply(builder.clamp(x, {-1, 1}), *divisor / d);
    Codes size = builder.abs(x);
    if (d == 1)
      return builder.multiply(size, sign);
    Codes guess = builder.multiply(size, std::nearbyint(pow2(31) / d), 31);
    guess = builder.minimum(guess, std::floor(INT32_MAX / d));
    Codes left = builder.subtract(size, builder.multiply(guess, d));
    Codes quotient = builder.maximum(builder.add(guess, ifNegative(left)), 0);
    return builder.multiply(quotient, sign);
  }

  template <typename Reduce>
    requires llvm::is_one_of<Reduce, ReduceMaxOp, ReduceMinOp>::value
  std::optional<Codes> rewrite(Reduce op) {
    Codes x = Codes::unknown(op.getInput());
    if (target.hasWideExtrema || x.bits() != 32)
      return std::nullopt;
    if (x.shape() == shapeOf(op))
      return Codes{builder.create<IdentityOp>(op.getType(), x.value)};
    return isa<ReduceMaxOp>(*op) ? maximumOver(builder, x, axisOf(op))
                                 : minimumAlong(builder, x, axisOf(op));
  }

private:
  /// -1 for a negative value, and 0 for any other.
  Codes ifNegative(Codes x) {
    return builder.minimum(builder.maximum(x, -1), 0);
  }

  /// The low bits, as a signed number.
  Codes signExtend(Codes x, int bits) {
    return builder.shiftRight(builder.shiftLeft(x, 32 - bits), 32 - bits);
  }

  Codes wrapTo(Codes x, unsigned bits) {
    return builder.rescale(x.bits() > bits ? signExtend(x, bits) : x, 0, 1,
                           bits);
  }

  /// In the type of `result`, which holds every value.
  Codes fitted(Codes x, Value result) {
    return builder.rescale(x, 0, 1, bitsOf(result));
  }

  Codes tabulate(Codes x, function_ref<int(int)> function) {
    SmallVector<double, 256> entries;
    for (int code = INT8_MIN; code <= INT8_MAX; ++code)
      entries.push_back(int8_t(function(code)));
    return builder.table(x, entries);
  }

  Builder &builder;
  const Target &target;
};

} // namespace

void legalizeIntegerOp(Builder &builder, Operation *op) {
  TypeSwitch<Operation *>(op)
      .Case<CastOp, RescaleOp, BitwiseNotOp, BitwiseAndOp, BitwiseOrOp,
            BitwiseXorOp, ArithmeticRightShiftOp, LogicalLeftShiftOp, IntDivOp,
            ReduceMaxOp, ReduceMinOp>([&](auto each) {
        if (std::optional<Codes> codes = IntegerForms(builder).rewrite(each))
          each.getResult().replaceAllUsesWith(codes->value);
      });
}

} // namespace mlir::tosa_rescale::qdq
