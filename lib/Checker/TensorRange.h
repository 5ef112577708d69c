//===- TensorRange.h - What is known of a tensor's values -------*- C++ -*-===//

#ifndef TOSARESCALE_LIB_ANALYSIS_TENSORRANGE_H
#define TOSARESCALE_LIB_ANALYSIS_TENSORRANGE_H

#include "Interval.h"

#include "mlir/IR/BuiltinAttributeInterfaces.h"
#include "mlir/IR/Value.h"

#include <memory>
#include <optional>
#include <variant>
#include <vector>

namespace mlir::tosa_rescale::checker {

/// The bits that store an element of `type`, or 0 if it is not an integer.
unsigned integerWidth(Type type);

/// Every value that an element of `type` can store. Signless integers read as
/// signed, booleans as 0 and 1, and anything else as all of int64.
Interval typeLimits(Type type);

/// The shape of a tensor whose dimensions are all known and positive.
std::optional<ArrayRef<int64_t>> staticShape(Value value);

/// The length of one axis. A dynamic one may be as long as TOSA allows.
Interval axisLength(Value value, int64_t axis);

/// Sorts elements into channels: the element at row-major position `i` is in
/// channel `i / stride % count`. Unlike an axis, this survives any reshape.
struct Channels {
  int64_t stride = 1;
  int64_t count = 1;

  /// One channel for each index of `axis`, or a single channel for them all
  /// where the shape is dynamic or the axis too long to be worth the memory.
  static Channels along(Value value, int64_t axis);

  bool operator==(Channels other) const {
    return stride == other.stride && count == other.count;
  }
};

/// The elements of a constant as native integers, read in place where MLIR
/// stores them so.
class Constant {
public:
  /// Null unless `attr` holds all its elements and `type` is an integer tensor.
  static std::shared_ptr<const Constant> read(ElementsAttr attr, Type type);

  /// Calls `function` with an ArrayRef of the narrowest type that fits.
  template <typename Function>
  auto visit(Function function) const {
    return std::visit(function, elements);
  }
  int64_t size() const {
    return visit([](auto values) -> int64_t { return values.size(); });
  }
  int64_t operator[](int64_t index) const {
    return visit([&](auto values) -> int64_t { return values[index]; });
  }

  /// Each channel's interval over the positions from `begin` up to `end`,
  /// which must span whole rounds of the channels.
  std::vector<Interval> scan(int64_t begin, int64_t end,
                             Channels channels = {}) const;

private:
  std::variant<ArrayRef<int8_t>, ArrayRef<int16_t>, ArrayRef<int32_t>,
               ArrayRef<int64_t>>
      elements;
  std::vector<int8_t> narrowCopy;
  std::vector<int64_t> wideCopy;
};

/// An interval for each channel of a tensor. Cheap to copy.
class TensorRange {
public:
  TensorRange(Interval all = Interval::ofSigned(64)) : bounds(all) {}
  TensorRange(int64_t stride, std::vector<Interval> intervals);
  static TensorRange ofConstant(ElementsAttr attr, Value result);

  /// The range whose channel `c` holds `function(c)`.
  template <typename Function>
  static TensorRange build(Channels channels, Function function) {
    if (channels.count == 1)
      return Interval(function(0));
    std::vector<Interval> intervals(channels.count);
    for (int64_t channel = 0; channel < channels.count; ++channel)
      intervals[channel] = function(channel);
    return {channels.stride, std::move(intervals)};
  }
  template <typename Function>
  TensorRange map(Function function) const {
    return build(layout, [&](int64_t c) { return function((*this)[c]); });
  }

  Interval hull() const { return bounds; }
  bool isUniform() const { return !intervals; }
  Channels channels() const { return layout; }
  /// A uniform range answers for any channel.
  Interval operator[](int64_t channel) const {
    return intervals ? (*intervals)[channel] : bounds;
  }
  /// The interval of the element at a row-major position.
  Interval element(int64_t position) const;
  /// The elements themselves, for a constant that is not a splat.
  const Constant *constant() const { return elements.get(); }

  /// The same facts about other channels; the hull where they do not line up.
  TensorRange regroup(Channels target) const;
  TensorRange along(Value value, int64_t axis) const {
    return regroup(Channels::along(value, axis));
  }
  /// The same intervals, as those of an equally long axis of `value`.
  TensorRange movedTo(Value value, int64_t axis) const;
  /// The axis of `value` along which the intervals differ, if one does.
  std::optional<int64_t> axisIn(Value value) const;

  TensorRange join(const TensorRange &other) const;
  bool operator==(const TensorRange &other) const;

  /// The loop result whose carried value has no bound, if this depends on one.
  OpResult unboundedSource;

private:
  bool refines(Channels target) const;

  Interval bounds;
  Channels layout;
  std::shared_ptr<const std::vector<Interval>> intervals;
  std::shared_ptr<const Constant> elements;
};

} // namespace mlir::tosa_rescale::checker

#endif // TOSARESCALE_LIB_ANALYSIS_TENSORRANGE_H
