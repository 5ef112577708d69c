// The entry function's ports as JSON, for the Python package.

#include "Graph/Quantization.h"
#include "TosaRescale/Driver.h"

namespace mlir::tosa_rescale {

using namespace qdq;
namespace json = llvm::json;

static json::Object describe(Value value, Attribute name,
                             const Twine &fallback) {
  auto given = dyn_cast_if_present<StringAttr>(name);
  json::Object port{
      {"name", given ? json::fixUTF8(given.getValue()) : fallback.str()},
      {"shape", json::Array()},
      {"scale", nullptr},
      {"zero_point", nullptr},
      {"axis", nullptr}};
  if (isa<RankedTensorType>(value.getType()))
    port["shape"] = json::Array(shapeOf(value));

  Type element = elementOf(value);
  Interval codes = Interval::ofBits(32);
  std::string dtype = "int32";
  if (std::optional<Quantization> quantization = Quantization::of(value)) {
    double offset = quantization->unsignedOffset;
    codes = quantization->codes + offset;
    dtype = (offset ? "uint" : "int") + std::to_string(quantization->bits);
    if (auto perAxis = dyn_cast<quant::UniformQuantizedPerAxisType>(element)) {
      port["scale"] = json::Array(perAxis.getScales());
      port["zero_point"] = json::Array(perAxis.getZeroPoints());
      port["axis"] = perAxis.getQuantizedDimension();
    } else {
      port["scale"] = quantization->scale.scalar();
      port["zero_point"] = int64_t(quantization->zeroPoint.scalar() + offset);
    }
  } else if (element.isInteger() && bitsOf(value) <= 32) {
    codes = Interval::ofBits(bitsOf(value));
    dtype = bitsOf(value) == 1 ? "bool" : "int" + std::to_string(bitsOf(value));
  }
  port["dtype"] = dtype;
  port["min"] = int64_t(codes.lo);
  port["max"] = int64_t(codes.hi);
  return port;
}

FailureOr<json::Value> describePorts(ModuleOp module) {
  SmallVector<func::FuncOp> entries;
  for (auto function : module.getOps<func::FuncOp>())
    if (function.isPublic() && function.getBody().hasOneBlock())
      entries.push_back(function);
  if (entries.size() != 1)
    return emitError(module.getLoc())
           << "expected one public function with one block, but found "
           << entries.size();

  func::FuncOp entry = entries.front();
  json::Array inputs, outputs;
  for (auto [i, value] : llvm::enumerate(entry.getArguments()))
    inputs.push_back(
        describe(value, entry.getArgAttr(i, "tosa.name"), "input_" + Twine(i)));
  for (auto [i, value] :
       llvm::enumerate(entry.front().getTerminator()->getOperands()))
    outputs.push_back(describe(value, entry.getResultAttr(i, "tosa.name"),
                               "output_" + Twine(i)));
  return json::Value(json::Object{{"function", json::fixUTF8(entry.getName())},
                                  {"inputs", std::move(inputs)},
                                  {"outputs", std::move(outputs)}});
}

} // namespace mlir::tosa_rescale
