// Nearest and bilinear resize.

#include "Emit/Contraction.h"
#include "Emit/Pool.h"
#include "Lowering/Lowering.h"

namespace mlir::tosa_rescale::qdq {
namespace {

struct Resize : OpRule<tosa::ResizeOp, Kind::Sum> {
  using OpRule::OpRule;

  Kind kind() const override {
    return movesData(op) ? Kind::Selection : Kind::Sum;
  }
  Interval range(ArrayRef<Interval> operands) override { return operands[0]; }
  void demand(const Demand &demand, Inputs &inputs) override {
    inputs.need(op.getInput(),
                movesData(op) ? demand : demand.within(demand.tolerance / 2));
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    std::optional<Shape> scale = constantShape(op.getScale());
    std::optional<Shape> offset = constantShape(op.getOffset());
    if (!scale || !offset)
      return lowering.leaveInFloat(
          op, "has a scale or offset that is not a constant");
    ScaledSum x = lowering.simple(op.getInput());
    int64_t factor = shapeOf(op)[1] / shapeOf(op.getInput())[1];
    bool isNative = builder.target.hasGeneralResize &&
                    (*scale)[0] <= kLevelMaxScale * (*scale)[1] &&
                    (*scale)[2] <= kLevelMaxScale * (*scale)[3];
    if (!movesData(op) && !isNative && isHalfPixel(op, *scale, *offset, factor))
      return lowering.bind(op, smoothed(lowering, x, factor));
    if (!isNative && !(movesData(op) && repeats(op, *scale, *offset)))
      return lowering.bind(op, bySlices(lowering, x, *scale, *offset));
    if (!movesData(op))
      return lowering.bind(op,
                           bilinear(lowering, x, (*scale)[0] * (*scale)[2]));
    if (!isNative)
      return lowering.bind(op, x.with(repeated(builder, x.codes())));
    x = toInt16(builder, x, lowering.demand(op.getInput()).window);
    return lowering.bind(op,
                         x.with({resized(builder, x.codes(), x.codes().bits()),
                                 x.codes().range}));
  }

  Value resized(Builder &builder, Codes input, unsigned bits) {
    return builder.recreate(
        op, {input.value, op.getScale(), op.getOffset(), op.getBorder()},
        builder.type(shapeOf(op), bits));
  }

  /// Whether it repeats each pixel a whole number of times.
  static bool repeats(tosa::ResizeOp op, ArrayRef<int64_t> scale,
                      ArrayRef<int64_t> offset) {
    for (int i : {0, 1}) {
      int64_t from = shapeOf(op.getInput())[i + 1], to = shapeOf(op)[i + 1];
      for (int64_t at = 0; at < to; ++at) {
        double nearest =
            roundUp(double(at * scale[2 * i + 1] + offset[i]) / scale[2 * i]);
        if (to % from ||
            Interval{0, from - 1.0}.clamp(nearest) != at / (to / from))
          return false;
      }
    }
    return true;
  }

  Codes repeated(Builder &builder, Codes x) {
    ArrayRef<int64_t> from = shapeOf(op.getInput()), to = shapeOf(op);
    int64_t down = to[1] / from[1], across = to[2] / from[2];
    // The one spelling that Ethos-U55 runs as a resize.
    if (down == across && llvm::is_contained({2, 4, 8}, down) && x.bits() <= 16)
      return {builder.create<tosa::ResizeOp>(
                  builder.type(to, x.bits()), x.value,
                  builder.shape({2 * down, 2, 2 * down, 2}),
                  builder.shape({1 - down, 1 - down}),
                  builder.shape({down - 1, down - 1}),
                  tosa::ResizeMode::NEAREST_NEIGHBOR),
              x.range};
    int64_t rows = from[0] * from[1];
    x = builder.broadcast(builder.reshape(x, {rows * from[2], 1, from[3]}),
                          {rows * from[2], across, from[3]});
    x = builder.broadcast(builder.reshape(x, {rows, 1, to[2] * to[3]}),
                          {rows, down, to[2] * to[3]});
    return builder.reshape(x, to);
  }

  /// Whether it enlarges both axes by an even factor about the pixels' centres.
  static bool isHalfPixel(tosa::ResizeOp op, ArrayRef<int64_t> scale,
                          ArrayRef<int64_t> offset, int64_t factor) {
    for (int i : {0, 1})
      if (shapeOf(op)[i + 1] != factor * shapeOf(op.getInput())[i + 1] ||
          scale[2 * i] != factor * scale[2 * i + 1] ||
          2 * offset[i] != scale[2 * i + 1] - scale[2 * i])
        return false;
    return factor % 2 == 0 && factor <= 32;
  }

  /// That is each pixel repeated, and then a box filter as wide as a pixel.
  ScaledSum smoothed(Lowering &lowering, const ScaledSum &x, int64_t factor) {
    Builder &builder = lowering.builder;
    Codes image = repeated(builder, x.codes());
    BroadcastConstant taps = 1;
    for (int64_t axis : {1, 2}) {
      // Past the edge, the nearest pixels go on.
      Shape start(4, 0), rim(image.shape());
      rim[axis] = factor / 2;
      Codes before = builder.slice(image, start, rim);
      start[axis] = image.shape()[axis] - rim[axis];
      image = builder.concat({before, image, builder.slice(image, start, rim)},
                             axis);
      BroadcastConstant::Values box(factor + 1, 2);
      box.front() = box.back() = 1;
      taps = taps * BroadcastConstant::alongAxis(4, axis - 1, box);
    }
    double gain = 1.0 / (4 * factor * factor);
    return sumWindows(builder, x.with(image), {{factor + 1, factor + 1}},
                      lowering.demand(op).before(gain), taps) *
           gain;
  }

  /// Any resize, one axis at a time: each output takes the pixel before its
  /// place and the one after, with weights that vary along the axis.
  ScaledSum bySlices(Lowering &lowering, ScaledSum x, ArrayRef<int64_t> scale,
                     ArrayRef<int64_t> offset) {
    Builder &builder = lowering.builder;
    for (int i : {0, 1}) {
      int64_t axis = i + 1;
      Interval pixels{0, shapeOf(op.getInput())[axis] - 1.0};
      BroadcastConstant::Values before, after, share;
      for (int64_t at = 0; at < shapeOf(op)[axis]; ++at) {
        double place = double(at * scale[2 * i + 1] + offset[i]) / scale[2 * i];
        place = movesData(op) ? roundUp(place) : place;
        before.push_back(pixels.clamp(std::floor(place)));
        after.push_back(pixels.clamp(std::ceil(place)));
        share.push_back(place - std::floor(place));
      }
      if (!x.isSimple())
        x = collapse(builder, x, {{}, lowering.demand(op).tolerance / 4});
      auto taken = [&](ArrayRef<double> positions) {
        return x.with(takeAlong(builder, x.codes(), axis, positions));
      };
      if (before == after) {
        x = taken(before);
        continue;
      }
      auto weight = BroadcastConstant::alongAxis(4, axis, share);
      ScaledSum mixed = taken(before) * (1 - weight);
      mixed = mixed + taken(after) * weight;
      // The weights add up to 1.
      mixed.error = x.error;
      x = mixed;
    }
    return x;
  }

  /// The weights are integers that add up to `total`.
  ScaledSum bilinear(Lowering &lowering, const ScaledSum &x, double total) {
    Builder &builder = lowering.builder;
    Demand demand = lowering.demand(op);
    // A mean of codes is a code: then the zero point needs no op of its own.
    if (demand.target && hasQuantization(x, *demand.target) &&
        (x.codes().bits() == 8 || total == pow2(ceilLog2(total)))) {
      Codes sum{resized(builder, x.codes(), x.codes().bits() == 8 ? 32 : 48),
                x.codes().range * total};
      return x.with(builder.rescale(sum, 0, 1 / total, x.codes().bits()));
    }
    ScaledSum result = x;
    result.terms.clear();
    result.rowError = kInfinity;
    for (const Term &byte : cutIntoParts(builder, x.term(), 8))
      result.terms.push_back(
          {{resized(builder, byte.codes, 32), byte.codes.range * total},
           byte.scale / total,
           byte.zeroPoint * total});
    return result;
  }
};

} // namespace

void addResizeRules(RuleSet &rules) {
  using namespace tosa;
  rules.add<Resize, ResizeOp>();
}

} // namespace mlir::tosa_rescale::qdq
