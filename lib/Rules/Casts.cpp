// The casts, where a float becomes a scaled sum and a scaled sum becomes codes.

#include "Lowering/Lowering.h"

namespace mlir::tosa_rescale::qdq {

/// The signed codes of a quantized tensor that no rule made. They may be any
/// value of their type, whatever range the type declares.
static Codes codesOf(Builder &builder, Value quantized) {
  Quantization quantization = *Quantization::of(quantized);
  auto type = cast<quant::QuantizedType>(elementOf(quantized));
  unsigned width = type.getStorageTypeIntegralWidth();
  Value codes;
  if (auto cast = quantized.getDefiningOp<StorageCastOp>())
    codes = cast.getInput();
  else
    codes = builder.create<StorageCastOp>(
        builder.type(shapeOf(quantized), width), quantized);
  if (width != quantization.bits)
    codes = builder.create<tosa::CastOp>(
        builder.type(shapeOf(quantized), quantization.bits), codes);
  return Codes::unknown(
      quantization.unsignedOffset ? builder.flipSign(codes, true) : codes);
}

static Value asQuantized(Builder &builder, Codes codes, Value like) {
  auto type = cast<quant::QuantizedType>(elementOf(like));
  unsigned width = type.getStorageTypeIntegralWidth();
  Value stored = codes.value;
  if (Quantization::of(like)->unsignedOffset)
    stored = builder.flipSign(stored, false);
  if (width != codes.bits())
    stored = builder.create<tosa::CastOp>(builder.type(codes.shape(), width),
                                          stored);
  return builder.create<StorageCastOp>(like.getType(), stored);
}

namespace {

struct Dequantize : OpRule<DequantizeOp, Kind::Sum> {
  using OpRule::OpRule;

  Interval range(ArrayRef<Interval> operands) override { return operands[0]; }
  void demand(const Demand &demand, Inputs &inputs) override {
    // Its operand is no float.
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    Value input = op.getInput();
    Quantization quantization = *Quantization::of(input);
    Codes codes = lowering.has(input) ? lowering.lookUp(input).codes()
                                      : codesOf(builder, input);
    ScaledSum held = ScaledSum::dequantized(codes, quantization);
    // In integers, the zero points cancel exactly at any gain.
    if (!quantization.zeroPoint.isUniform())
      held = Term{builder.subtract(codes, quantization.zeroPoint),
                  quantization.scale};
    if (Carrier *carrier = lowering.carriers.find(op)) {
      held.terms[0].codes.range = quantization.codes;
      carrier->receive(held);
    }
    return lowering.bind(op, held);
  }
};

struct Quantize : OpRule<QuantizeOp, Kind::Sum> {
  using OpRule::OpRule;

  Interval range(ArrayRef<Interval> operands) override {
    return boundFunction(op, operands);
  }
  void demand(const Demand &demand, Inputs &inputs) override {
    inputs.needOperands(demand);
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    Quantization quantization = *Quantization::of(op);
    Value input = op.getInput();
    // Codes that were only moved need no clamp to their own range.
    Value source = lowering.analyses.chains.sourceOf(input);
    bool unchanged = source && quantization.bits <= 16 &&
                     quantization.isPerTensor() &&
                     Quantization::of(source) == quantization;
    ScaledSum held = unchanged ? lowering.simple(input)
                               : lowering.quantized(input, quantization);

    if (Carrier *carrier = lowering.carriers.find(op)) {
      ScaledSum sent = mergeTerms(lowering.lookUp(input), {});
      if (!sent.isSimple() ||
          BroadcastConstant(sent.scale()) != quantization.scale)
        held.error += quantization.scale.scalar() / 2;
      if (!carrier->send(held))
        return lowering.refuse(
            op, "carries a value around a loop, where it would gather error on "
                "each trip; quantize it at the end of the loop's body");
    } else if (failed(lowering.checkErrorBound(op, held, quantization))) {
      return failure();
    }
    return lowering.finishQuantize(op, held.codes());
  }
};

struct FloatCast : SelectionRule<tosa::CastOp> {
  using SelectionRule::SelectionRule;

  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    return lowering.bind(op, lowering.lookUp(op.getInput()));
  }
};

struct CastFromInteger : OpRule<tosa::CastOp, Kind::Sum> {
  using OpRule::OpRule;

  Interval range(ArrayRef<Interval> operands) override { return operands[0]; }
  void demand(const Demand &demand, Inputs &inputs) override {
    // Its operand is no float.
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    Value input = op.getInput();
    if (bitsOf(input) > 32 || !elementOf(input).isSignlessInteger())
      return lowering.leaveInFloat(
          op, "takes an integer that is not a signless one of at most 32 bits");
    return lowering.bind(op, Term{Codes::unknown(input)});
  }
};

/// A quantize with a scale of 1.
struct CastToInteger : OpRule<tosa::CastOp, Kind::Sum> {
  using OpRule::OpRule;

  Quantization integers() {
    return Quantization::symmetric(1, std::min(bitsOf(op), 32u));
  }
  Interval range(ArrayRef<Interval> operands) override {
    return boundFunction(op, operands);
  }
  void demand(const Demand &, Inputs &inputs) override {
    inputs.needOperands(Demand::of(integers()));
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    if (!llvm::is_contained({8u, 16u, 32u}, bitsOf(op)))
      return lowering.leaveInFloat(op, "has no integer form");
    ScaledSum held = lowering.quantized(op.getInput(), integers());
    if (failed(lowering.checkErrorBound(op, held, integers())))
      return failure();
    return lowering.replace(op, held.codes().value);
  }
};

/// A cast of a float to a boolean is a comparison.
std::unique_ptr<Rule> matchCast(Operation *op, Constants &constants) {
  Value result = op->getResult(0);
  if (!isFloat(op->getOperand(0)))
    return std::make_unique<CastFromInteger>(op, constants);
  if (isFloat(result))
    return std::make_unique<FloatCast>(op, constants);
  if (elementOf(result).isInteger(1))
    return nullptr;
  return std::make_unique<CastToInteger>(op, constants);
}

} // namespace

LogicalResult Lowering::finishQuantize(Value quantized, Codes codes) {
  sums[quantized] = ScaledSum::dequantized(codes, *Quantization::of(quantized));
  return replace(quantized, asQuantized(builder, codes, quantized));
}

void addCastsRules(RuleSet &rules) {
  using namespace tosa;
  rules.add<Dequantize, DequantizeOp>();
  rules.add<Quantize, QuantizeOp>();
  rules.addMatcher<CastOp>(matchCast);
}

} // namespace mlir::tosa_rescale::qdq
