// The values that depend on no input. They are evaluated when a rule asks, in
// double precision and without touching the IR.

#ifndef TOSA_RESCALE_GRAPH_CONSTANTS_H
#define TOSA_RESCALE_GRAPH_CONSTANTS_H

#include "Graph/Quantization.h"

namespace mlir::tosa_rescale::qdq {

/// The elements of a constant where they are stored, seen through a view.
struct StoredElements {
  ArrayRef<char> bytes;
  Type element;
  View view;
  /// Keeps `bytes` alive if no attribute does.
  std::shared_ptr<std::vector<char>> owner;

  /// Empty unless a constant op defines `value`.
  static std::optional<StoredElements> of(Value value);

  /// The elements as `size`-byte values in row-major order.
  std::vector<char> packed() const;
  BroadcastConstant::Values numbers(bool isUnsigned = false) const;
};

/// A dequantized constant, with its codes as they are stored.
struct QuantizedConstant {
  StoredElements codes;
  Quantization quantization;
  bool isUnsigned = false;

  QuantizedConstant transposed(ArrayRef<int64_t> permutation) const;
  QuantizedConstant reshaped(ArrayRef<int64_t> shape) const;
  /// The signed codes that `quantization` describes.
  BroadcastConstant signedCodes() const;
};

class Constants {
public:
  explicit Constants(Operation *root);

  bool contains(Value value) const { return members.contains(value); }
  /// The real values of a member.
  BroadcastConstant evaluate(Value value);
  /// The value of a member whose elements are all equal.
  std::optional<double> scalar(Value value);
  /// A member that is a dequantize, perhaps transposed, reshaped, sliced or
  /// joined.
  std::optional<QuantizedConstant> quantized(Value value);

private:
  BroadcastConstant compute(Operation *op);

  DenseSet<Value> members;
  DenseMap<Value, BroadcastConstant> small;
};

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_GRAPH_CONSTANTS_H
