// After the rules, quantized types are only labels on integers.

#include "Emit/Builder.h"
#include "Graph/Constants.h"
#include "TosaRescale/Passes.h"

namespace mlir::tosa_rescale {
#define GEN_PASS_DEF_STRIPQUANTIZEDTYPES
#include "TosaRescale/Passes.h.inc"

namespace {
using namespace qdq;

struct StripQuantizedTypesPass
    : impl::StripQuantizedTypesBase<StripQuantizedTypesPass> {
  void runOnOperation() override {
    // Codes of fewer bits than a TOSA type has take the next wider one.
    auto widened = [](IntegerType type) -> Type {
      unsigned width = type.getWidth();
      if (width == 1 || width >= 32)
        return type;
      return IntegerType::get(type.getContext(),
                              std::max<unsigned>(8, llvm::PowerOf2Ceil(width)));
    };
    AttrTypeReplacer replacer;
    replacer.addReplacement([&](quant::QuantizedType type) {
      return widened(IntegerType::get(type.getContext(),
                                      type.getStorageTypeIntegralWidth()));
    });
    auto strip = [&](ValueRange values) {
      for (Value value : values)
        value.setType(replacer.replace(value.getType()));
    };

    getOperation().walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (auto function = dyn_cast<func::FuncOp>(op))
        function.setType(
            cast<FunctionType>(replacer.replace(function.getFunctionType())));
      for (Region &region : op->getRegions())
        strip(region.getArguments());
      strip(op->getResults());
    });
    getOperation().walk([](Operation *op) {
      // A cast to a narrow storage type would only be undone.
      bool narrows = isa<tosa::CastOp>(op) && op->hasOneUse() &&
                     isa<StorageCastOp>(*op->user_begin()) &&
                     (*op->user_begin())->getResultTypes()[0] ==
                         op->getOperand(0).getType();
      if (narrows || isa<StorageCastOp>(op) ||
          (isa<tosa::CastOp>(op) &&
           op->getOperand(0).getType() == op->getResultTypes()[0])) {
        op->replaceAllUsesWith(op->getOperands());
        op->erase();
      }
    });
  }
};

} // namespace
} // namespace mlir::tosa_rescale
