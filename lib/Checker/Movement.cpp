//===- Movement.cpp - Intervals of ops that only move data ----------------===//

#include "Visit.h"

#include "mlir/Dialect/Tosa/IR/TosaOps.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::tosa_rescale::checker {

std::optional<SmallVector<int64_t>> constantShape(Value shape) {
  auto op = shape.getDefiningOp<tosa::ConstShapeOp>();
  if (!op)
    return std::nullopt;
  return llvm::to_vector(op.getValues().getValues<int64_t>());
}

/// For an op that keeps its first operand's axes: along the axis on which that
/// varies, the result's index `i` holds `pick(input, axis, i)`.
static TensorRange
rearrange(Visit &visit,
          function_ref<Interval(const TensorRange &, int64_t, int64_t)> pick) {
  Value input = visit.op->getOperand(0);
  TensorRange range = visit[input];
  std::optional<int64_t> axis = range.axisIn(input);
  if (!axis)
    return range.hull();
  Channels channels = Channels::along(visit.result(), *axis);
  if (axisLength(visit.result(), *axis) != Interval::point(channels.count))
    return range.hull();
  TensorRange source = range.along(input, *axis);
  return TensorRange::build(
      channels, [&](int64_t index) { return pick(source, *axis, index); });
}

static TensorRange transpose(tosa::TransposeOp op, Visit &visit) {
  TensorRange range = visit[op.getInput1()];
  std::optional<int64_t> axis = range.axisIn(op.getInput1());
  if (!axis)
    return range.hull();
  int64_t moved = llvm::find(op.getPerms(), *axis) - op.getPerms().begin();
  return range.along(op.getInput1(), *axis).movedTo(op, moved);
}

static TensorRange slice(tosa::SliceOp op, Visit &visit) {
  auto start = constantShape(op.getStart()), size = constantShape(op.getSize());
  auto from = staticShape(op.getInput1()), to = staticShape(op);
  if (!start || !size || !from || !to)
    return visit[op.getInput1()].hull();
  for (auto [first, count, available, length] :
       llvm::zip(*start, *size, *from, *to))
    if (count != length || first < 0 || first > available - count)
      return visit.reject("takes " + Twine(count) + " elements from index " +
                          Twine(first) + " of " + Twine(available) +
                          ", for a result of " + Twine(length));
  return rearrange(visit, [&](auto &input, int64_t axis, int64_t index) {
    return input[(*start)[axis] + index];
  });
}

static TensorRange tile(tosa::TileOp op, Visit &visit) {
  auto multiples = constantShape(op.getMultiples());
  auto from = staticShape(op.getInput1()), to = staticShape(op);
  if (multiples && from && to)
    for (auto [multiple, part, length] : llvm::zip(*multiples, *from, *to))
      if (saturatingMultiply(multiple, part) != length)
        return visit.reject("repeats " + Twine(part) + " elements " +
                            Twine(multiple) + " times, for a result of " +
                            Twine(length));
  return rearrange(visit, [](auto &input, int64_t, int64_t index) {
    return input[index % input.channels().count];
  });
}

static TensorRange reverse(tosa::ReverseOp op, Visit &visit) {
  return rearrange(visit, [&](auto &input, int64_t axis, int64_t index) {
    int64_t last = input.channels().count - 1;
    return input[axis == op.getAxis() ? last - index : index];
  });
}

static TensorRange pad(tosa::PadOp op, Visit &visit) {
  Value input = op.getInput1();
  Interval filler = visit[op.getPadConst()].hull();
  auto padding = constantShape(op.getPadding());
  if (padding && *llvm::min_element(*padding) < 0)
    return visit.reject("cannot take negative padding");
  std::optional<int64_t> axis = visit[input].axisIn(input);
  if (!padding || !axis || Channels::along(op, *axis).count == 1)
    return visit[input].hull().join(filler);

  int64_t before = (*padding)[2 * *axis];
  bool padsOtherAxes = false;
  for (auto [side, amount] : llvm::enumerate(*padding))
    padsOtherAxes |= amount != 0 && int64_t(side / 2) != *axis;
  return rearrange(visit, [&](auto &source, int64_t, int64_t index) {
    index -= before;
    if (index < 0 || index >= source.channels().count)
      return filler;
    return padsOtherAxes ? source[index].join(filler) : source[index];
  });
}

static TensorRange concat(tosa::ConcatOp op, Visit &visit) {
  // Follow the axis on which the first varying part does, else the joined one.
  std::optional<int64_t> varying;
  for (Value part : op.getInput1())
    varying = varying ? varying : visit[part].axisIn(part);
  int64_t axis = varying.value_or(op.getAxis());
  Channels channels = Channels::along(op, axis);
  bool isStatic = llvm::all_of(
      op.getInput1(), [](Value part) { return staticShape(part).has_value(); });

  if (axis == op.getAxis() && channels.count > 1 && isStatic) {
    std::vector<Interval> intervals;
    for (Value part : op.getInput1()) {
      TensorRange range = visit[part].along(part, axis);
      for (int64_t i = 0, end = axisLength(part, axis).max; i < end; ++i)
        intervals.push_back(range[i]);
    }
    return TensorRange(1, std::move(intervals)).movedTo(op, axis);
  }
  std::optional<TensorRange> joined;
  for (Value part : op.getInput1()) {
    TensorRange range = axis == op.getAxis()
                            ? visit[part].hull()
                            : visit[part].along(part, axis).movedTo(op, axis);
    joined = joined ? joined->join(range) : range;
  }
  return *joined;
}

static Interval requireIndices(Visit &visit, Value indices, Value values) {
  return visit.requireWithin("the index", visit[indices].hull(),
                             {0, axisLength(values, 1).min - 1});
}

static TensorRange gather(tosa::GatherOp op, Visit &visit) {
  Value values = op.getValues();
  Interval rows = requireIndices(visit, op.getIndices(), values);
  TensorRange range = visit[values];
  auto shape = staticShape(values);
  if (!range.constant() || !shape || (*shape)[0] != 1)
    return range.along(values, 2).movedTo(op, 2);
  int64_t rowLength = (*shape)[2];
  return TensorRange(1, range.constant()->scan(rows.min * rowLength,
                                               (rows.max + 1) * rowLength,
                                               Channels::along(values, 2)))
      .movedTo(op, 2);
}

/// Whether no two indices of a batch can be equal.
static bool areDistinct(const TensorRange &range, Value indices) {
  if (axisLength(indices, 1).max == 1)
    return true;
  auto shape = staticShape(indices);
  if (!shape || (!range.constant() && range.axisIn(indices) != 1))
    return false;
  std::vector<Interval> batch((*shape)[1]);
  // Only a constant's batches differ from each other.
  int64_t end = range.constant() ? range.constant()->size() : (*shape)[1];
  for (int64_t position = 0; position < end;) {
    for (Interval &index : batch)
      index = range.element(position++);
    llvm::sort(batch, [](Interval a, Interval b) { return a.min < b.min; });
    if (std::adjacent_find(batch.begin(), batch.end(),
                           std::mem_fn(&Interval::overlaps)) != batch.end())
      return false;
  }
  return true;
}

static TensorRange scatter(tosa::ScatterOp op, Visit &visit) {
  requireIndices(visit, op.getIndices(), op.getValuesIn());
  if (!visit.violation && !areDistinct(visit[op.getIndices()], op.getIndices()))
    visit.reject("may write to the same index twice");
  auto columns = [&](Value part) {
    return visit[part].along(part, 2).movedTo(op, 2);
  };
  return columns(op.getValuesIn()).join(columns(op.getInput()));
}

std::optional<TensorRange> visitMovement(Visit &visit) {
  using namespace tosa;
  return TypeSwitch<Operation *, std::optional<TensorRange>>(visit.op)
      .Case([&](ConstOp op) {
        return TensorRange::ofConstant(op.getValues(), op);
      })
      .Case<IdentityOp, ReshapeOp>(
          [&](auto op) { return visit[op.getInput1()]; })
      .Case([&](TransposeOp op) { return transpose(op, visit); })
      .Case([&](SliceOp op) { return slice(op, visit); })
      .Case([&](TileOp op) { return tile(op, visit); })
      .Case([&](ReverseOp op) { return reverse(op, visit); })
      .Case([&](PadOp op) { return pad(op, visit); })
      .Case([&](ConcatOp op) { return concat(op, visit); })
      .Case([&](GatherOp op) { return gather(op, visit); })
      .Case([&](ScatterOp op) { return scatter(op, visit); })
      .Default(std::nullopt);
}

} // namespace mlir::tosa_rescale::checker
