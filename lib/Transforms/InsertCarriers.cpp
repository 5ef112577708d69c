// Takes floats across the boundaries of regions.
//
// Each join of floats gets a quantization, its carrier: a quantize before each
// sender and a dequantize after each receiver. The other rules then need to
// know nothing of control flow. The carrier is the first of these that exists:
//
//  1. the one quantization that all senders have;
//  2. the one quantization that all receivers are given;
//  3. int32 over everything that may be sent and can matter.

#include "Lowering/Carriers.h"

#include "Graph/Origins.h"
#include "Transforms/Stages.h"
#include "llvm/ADT/EquivalenceClasses.h"

namespace mlir::tosa_rescale::qdq {

/// Returns the casts.
static SmallVector<Operation *> carry(const Join &join,
                                      const Quantization &quantization) {
  SmallVector<Operation *> casts;
  OpBuilder builder(join.owner);
  Location location = join.owner->getLoc();
  Type element = quantization.type(elementOf(join.receivers.front()));
  Type integer = builder.getIntegerType(quantization.bits);
  for (OpOperand *sender : join.senders) {
    builder.setInsertionPoint(sender->getOwner());
    RankedTensorType type = typeOf(sender->get());
    auto quantize = QuantizeOp::create(builder, location, type.clone(element),
                                       sender->get());
    sender->set(StorageCastOp::create(builder, location, type.clone(integer),
                                      quantize));
    casts.push_back(quantize);
  }
  for (Value receiver : join.receivers) {
    builder.setInsertionPointAfterValue(receiver);
    RankedTensorType type = typeOf(receiver);
    receiver.setType(type.clone(integer));
    auto stored =
        StorageCastOp::create(builder, location, type.clone(element), receiver);
    auto dequantize = DequantizeOp::create(builder, location, type, stored);
    receiver.replaceAllUsesExcept(dequantize, stored);
    casts.push_back(dequantize);
  }
  return casts;
}

namespace {
/// The joins that share an int32 carrier, so that a value which only passes
/// through them is rounded once.
struct Group {
  Interval reach = Interval::point(0);
  /// What a sender that is computed may be off by.
  double tolerance = kInfinity;
  bool computed = false;
  bool approximate = false;
  bool inLoop = false;
  int64_t id = 0;

  Quantization quantization() const {
    // With a power of two, adding a round constant on each trip is exact.
    double step =
        pow2(ceilLog2(std::max(reach.magnitude(), 1e-30)) - kWorkingBits);
    return {step, 0,
            Interval::symmetric(std::ceil(reach.magnitude() / step) + 2), 32};
  }
};
} // namespace

LogicalResult insertCarriers(func::FuncOp root) {
  if (!containsOp<DequantizeOp>(root))
    return success();
  Analyses analyses(root);
  OriginFinder finder(analyses);
  DenseSet<Value> unquantized = findUnquantized(root, analyses.joins);

  llvm::MapVector<const Join *, std::optional<Quantization>> chosen;
  DenseMap<const Join *, Group> needs;
  llvm::EquivalenceClasses<const Join *> sharing;
  for (const Join &join : analyses.joins) {
    Value value = join.receivers.front();
    if (!isFloat(value) || !isa<RankedTensorType>(value.getType()) ||
        unquantized.contains(value))
      continue;
    Origins origins = finder.of(value);
    const Demand *demand = analyses.demands.find(&join);
    std::optional<Quantization> &narrow = chosen[&join] = origins.common();
    if (!narrow)
      narrow = demand ? demand->target : Quantization::symmetric(1, 8);
    if (narrow)
      continue;

    Interval reach = analyses.ranges.of(value).clampedTo(demand->window);
    if (std::isinf(reach.magnitude()))
      return report(join.owner->getLoc(), Fault::Unquantized)
             << "value " << join.senders.back()->getOperandNumber() << " of '"
             << join.owner->getName()
             << "' has no bound, so no integer can carry it; quantize or clamp "
                "it inside the region";
    needs[&join] = {reach,
                    demand->tolerance *
                        (origins.approximate ? demand->compositeFactor : 1),
                    origins.computed, origins.approximate, join.isInLoop()};
    for (const Join *other : origins.joins)
      sharing.unionSets(&join, other);
  }

  DenseMap<const Join *, Group> groups;
  for (auto &[join, need] : needs) {
    Group &group = groups[sharing.getLeaderValue(join)];
    group = {
        group.reach.hull(need.reach), std::min(group.tolerance, need.tolerance),
        group.computed || need.computed, group.approximate || need.approximate,
        group.inLoop || need.inLoop};
  }
  int64_t groupCount = 0;
  for (auto &[join, narrow] : chosen) {
    if (narrow) {
      carry(*join, *narrow);
      continue;
    }
    Group &group = groups[sharing.getLeaderValue(join)];
    Quantization quantization = group.quantization();
    if (!group.id)
      group.id = ++groupCount;
    Carrier carrier{group.inLoop, 0, group.approximate * kFunction};
    // What a loop's later trips may bring.
    if (group.inLoop)
      carrier.error = std::max(4 * quantization.scale.scalar(),
                               group.computed * group.tolerance / 2);
    for (Operation *cast : carry(*join, quantization))
      Carriers::mark(cast, group.id, carrier);
  }
  return success();
}

} // namespace mlir::tosa_rescale::qdq
