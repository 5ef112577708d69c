// Where values enter and leave flight.

#include "Rules/Lowering.h"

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

struct Dequantize : Rule<DequantizeOp> {
  using Rule::Rule;
  LogicalResult lower(DequantizeOp op) const override {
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

struct Quantize : Rule<QuantizeOp> {
  using Rule::Rule;
  LogicalResult lower(QuantizeOp op) const override {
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

struct Cast : Rule<tosa::CastOp> {
  using Rule::Rule;
  LogicalResult lower(tosa::CastOp op) const override {
    Value input = op.getInput();
    if (isFloat(input) && isFloat(op))
      return lowering.bind(op, lowering.lookUp(input));
    if (!isFloat(input)) {
      if (bitsOf(input) > 32 || !elementOf(input).isSignlessInteger())
        return lowering.leaveInFloat(op,
                                     "takes an integer that is not a signless "
                                     "one of at most 32 bits");
      return lowering.bind(op, Term{Codes::unknown(input)});
    }
    if (!llvm::is_contained({8u, 16u, 32u}, bitsOf(op)))
      return failure();
    Quantization integers = Quantization::symmetric(1, bitsOf(op));
    ScaledSum held = lowering.quantized(input, integers);
    if (failed(lowering.checkErrorBound(op, held, integers)))
      return failure();
    return lowering.replace(op, held.codes().value);
  }
};

/// A boolean or an integer that is computed from float constants alone.
struct FoldConstant : RewritePattern {
  FoldConstant(MLIRContext *context, Lowering &lowering)
      : RewritePattern(MatchAnyOpTypeTag(), Tabulated, context),
        lowering(lowering) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &) const override {
    Value result = op->getResult(0);
    if (!lowering.constants.contains(result) || isa<QuantizeOp>(op))
      return failure();
    Codes codes = lowering.builder.constant(lowering.constants.evaluate(result),
                                            shapeOf(result), bitsOf(result));
    return lowering.replace(result, codes.value);
  }

  Lowering &lowering;
};

} // namespace

LogicalResult Lowering::finishQuantize(Value quantized, Codes codes) {
  sums[quantized] = ScaledSum::dequantized(codes, *Quantization::of(quantized));
  return replace(quantized, asQuantized(builder, codes, quantized));
}

void populateCastRules(RewritePatternSet &patterns, Lowering &lowering) {
  patterns.add<Dequantize, Quantize, Cast, FoldConstant>(patterns.getContext(),
                                                         lowering);
}

} // namespace mlir::tosa_rescale::qdq
