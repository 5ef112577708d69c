// The error that crosses a region's boundary in an int32 carrier.

#ifndef TOSA_RESCALE_LOWERING_CARRIERS_H
#define TOSA_RESCALE_LOWERING_CARRIERS_H

#include "Emit/ScaledSum.h"

namespace mlir::tosa_rescale::qdq {

/// An int32 carrier is no quantize of the source, so error passes through it.
struct Carrier {
  bool inLoop = false;
  double error = 0;
  unsigned approximate = 0;
  /// A loop's body has been lowered trusting `error`, which must now hold.
  bool sealed = false;

  bool send(const ScaledSum &sum) {
    if (sealed)
      return sum.error <= error;
    error = std::max(error, sum.error);
    approximate |= sum.approximate;
    return true;
  }
  void receive(ScaledSum &sum) {
    sealed = inLoop;
    sum.error = error;
    sum.approximate = approximate;
  }
};

/// `--insert-carriers` describes each int32 carrier in an attribute on its
/// casts.
class Carriers {
public:
  static constexpr StringLiteral kAttribute = "tosa_rescale.carrier";

  static void mark(Operation *cast, int64_t id, const Carrier &carrier) {
    mlir::Builder make(cast->getContext());
    cast->setDiscardableAttr(
        kAttribute,
        make.getDictionaryAttr(
            {{"id", make.getI64IntegerAttr(id)},
             {"in_loop", make.getBoolAttr(carrier.inLoop)},
             {"error", make.getF64FloatAttr(carrier.error)},
             {"approximate", make.getBoolAttr(carrier.approximate)}}));
  }

  /// The int32 carrier that a cast belongs to, if any.
  Carrier *find(Operation *cast) {
    auto fields = dyn_cast_if_present<DictionaryAttr>(
        cast->getDiscardableAttr(kAttribute));
    if (!fields)
      return nullptr;
    auto isSet = [&](StringRef name) {
      return fields.get(name) == BoolAttr::get(cast->getContext(), true);
    };
    auto error = fields.getAs<FloatAttr>("error");
    Carrier first{isSet("in_loop"), error ? error.getValueAsDouble() : 0,
                  isSet("approximate") * kFunction};
    return &carriers.try_emplace(fields, first).first->second;
  }

private:
  DenseMap<Attribute, Carrier> carriers;
};

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_LOWERING_CARRIERS_H
