//===- Level.cpp - The limits of TOSA's level 8K --------------------------===//
//
// An op beyond a LEVEL_CHECK is as unpredictable as one that breaks a REQUIRE.
//
//===----------------------------------------------------------------------===//

#include "Visit.h"

#include "mlir/Dialect/Tosa/IR/TosaOps.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::tosa_rescale::checker {
namespace {

constexpr int64_t kMaxRank = 6, kMaxKernel = 8192, kMaxStride = 8192;
constexpr int64_t kMaxScale = 256, kMaxNesting = 6, kMaxTensorListSize = 64;
constexpr int64_t kMaxTensorBytes = (int64_t(1) << 31) - 1;

class LevelCheck {
public:
  explicit LevelCheck(Operation *op) {
    using namespace tosa;
    for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
      tensor(value);
    TypeSwitch<Operation *>(op)
        .Case<AvgPool2dOp, MaxPool2dOp>([&](auto pool) {
          window(pool.getKernel(), pool.getPad(), pool.getStride());
        })
        .Case<Conv2DOp, Conv3DOp, DepthwiseConv2DOp>([&](auto conv) {
          SmallVector<int64_t> reach(conv.getDilation());
          for (auto [size, taps] :
               llvm::zip(reach, sizesOf(conv.getWeight(),
                                        !isa<DepthwiseConv2DOp>(op))))
            size *= taps;
          window(reach, conv.getPad(), conv.getStride());
        })
        .Case([&](TransposeConv2DOp conv) {
          window(sizesOf(conv.getWeight(), 1).take_front(2), conv.getOutPad(),
                 conv.getStride());
        })
        .Case([&](ResizeOp resize) {
          if (auto scale = constantShape(resize.getScale()))
            for (int i : {0, 2})
              require("a scale of",
                      (*scale)[i] / std::max<int64_t>((*scale)[i + 1], 1),
                      kMaxScale, "Resize in two steps");
        })
        .Case<ConcatOp>([&](auto) { list(op->getNumOperands()); })
        .Case<IfOp, WhileOp>([&](auto) {
          list(op->getNumOperands() - isa<IfOp>(op));
          list(op->getNumResults());
          int64_t depth = 0;
          for (Operation *at = op; at; at = at->getParentOp())
            depth += isa<IfOp, WhileOp>(at);
          require("a nesting depth of", depth, kMaxNesting,
                  "Merge some of the conditions");
        });
  }

  std::optional<std::string> excess;

private:
  static ArrayRef<int64_t> sizesOf(Value weights, int firstAxis) {
    auto shape = staticShape(weights);
    return shape ? shape->drop_front(firstAxis) : ArrayRef<int64_t>();
  }

  void require(StringRef what, int64_t value, int64_t limit, StringRef cure) {
    if (value > limit && !excess)
      excess = llvm::formatv("has {0} {1}, but the limit at TOSA's level 8K is "
                             "{2}. {3}",
                             what, value, limit, cure);
  }

  void tensor(Value value) {
    auto shape = staticShape(value);
    if (!shape)
      return;
    require("a tensor of rank", shape->size(), kMaxRank, "Merge some axes");
    int64_t bytes = llvm::divideCeil(integerWidth(value.getType()), 8);
    for (int64_t size : *shape)
      if (llvm::MulOverflow(bytes, size, bytes))
        return require("an axis of", size, 0, "Its tensor is far too large");
    require("a tensor whose size in bytes is", bytes, kMaxTensorBytes,
            "Split it");
  }

  void window(ArrayRef<int64_t> reach, ArrayRef<int64_t> pad,
              ArrayRef<int64_t> stride) {
    constexpr StringRef kCure = "Split it into several smaller ones";
    for (int64_t size : reach)
      require("a dilated kernel of", size, kMaxKernel, kCure);
    for (int64_t size : pad)
      require("a padding of", size, kMaxKernel, "Pad first");
    for (int64_t size : stride)
      require("a stride of", size, kMaxStride, kCure);
  }

  void list(int64_t size) {
    require("a list of tensors of length", size, kMaxTensorListSize,
            "Stack those of one shape");
  }
};

} // namespace

std::optional<std::string> exceedsLevel(Operation *op) {
  return LevelCheck(op).excess;
}

} // namespace mlir::tosa_rescale::checker
