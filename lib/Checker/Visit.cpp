//===- Visit.cpp - One visit of the interval analysis to an op ------------===//

#include "Visit.h"

namespace mlir::tosa_rescale::checker {

/// Measured to the first value past each end, so that a full int8 has exactly
/// 24 bits of headroom in an int32.
static double marginOf(Interval range, Interval limit) {
  double above = (double(limit.max) + 1) / (double(range.withZero().max) + 1);
  if (range.min >= 0)
    return above;
  return std::min(above, double(limit.min) / double(range.min));
}

void Visit::violate(const Check &check) {
  if (!violation ||
      (violation->check && check.margin < violation->check->margin))
    violation = Violation{op, "", check};
}

Interval Visit::requireFits(const char *what, Interval range, Interval limit) {
  ++checks;
  Check check{op, what, range, limit, marginOf(range, limit)};
  if (!tightest || check.margin < tightest->margin)
    tightest = check;
  if (!limit.contains(range))
    violate(check);
  return range.clampTo(limit);
}

Interval Visit::requireWithin(const char *what, Interval range,
                              Interval limit) {
  ++checks;
  if (!limit.contains(range))
    violate({op, what, range, limit, /*margin=*/0});
  return range.clampTo(limit);
}

Interval Visit::reject(const Twine &message) {
  violation = Violation{op, message.str(), std::nullopt};
  return resultLimits;
}

/// Restates an operand's range in the channels of the result.
static TensorRange broadcast(const TensorRange &range, Value operand,
                             Value result) {
  auto from = staticShape(operand), to = staticShape(result);
  if (!from || !to || from->size() != to->size())
    return range.hull();
  // Repeating the whole tensor leaves each element in its channel.
  auto inner = from->drop_while([](int64_t length) { return length == 1; });
  if (inner == to->take_back(inner.size()))
    return range;
  std::optional<int64_t> axis = range.axisIn(operand);
  return axis ? range.along(operand, *axis).movedTo(result, *axis)
              : range.hull();
}

/// How many times too wide the hull is for the smallest channel.
static double lossFromHull(const TensorRange &range) {
  int64_t smallest = INT64_MAX;
  for (int64_t channel = 0; channel < range.channels().count; ++channel)
    smallest = std::min(smallest, range[channel].abs().max);
  return (double(range.hull().abs().max) + 1) / (double(smallest) + 1);
}

TensorRange Visit::zip(ValueRange operands,
                       function_ref<Interval(ArrayRef<Interval>)> function) {
  SmallVector<TensorRange, 3> ranges;
  for (Value operand : operands)
    ranges.push_back(broadcast(lookup(operand), operand, result()));

  // Where operands vary along different axes, follow the one that matters most.
  const TensorRange *leader = &ranges.front();
  for (const TensorRange &range : ranges)
    if (!range.isUniform() && !(range.channels() == leader->channels()) &&
        (leader->isUniform() || lossFromHull(range) > lossFromHull(*leader)))
      leader = &range;
  Channels channels = leader->channels();
  for (TensorRange &range : ranges)
    range = range.regroup(channels);

  SmallVector<Interval, 3> intervals(ranges.size());
  return TensorRange::build(channels, [&](int64_t channel) {
    for (auto [interval, range] : llvm::zip_equal(intervals, ranges))
      interval = range[channel];
    return function(intervals);
  });
}

} // namespace mlir::tosa_rescale::checker
