//===- Proof.cpp - Present the findings of the interval analysis ----------===//

#include "TosaRescale/Analysis/Proof.h"

#include "Findings.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/Operation.h"

#include <cmath>

namespace mlir::tosa_rescale {

using namespace checker;
namespace json = llvm::json;

LogicalResult verifyRescales(Operation *root) {
  Findings findings = analyze(root);
  // By location alone: a dump of the op would bury the message.
  for (const Violation &violation : findings.violations)
    emitError(violation.op->getLoc())
        << "'" << violation.op->getName() << "' op " << violation.message;
  return success(findings.violations.empty());
}

static json::Value toJson(Interval interval) {
  return json::Array{interval.min, interval.max};
}

static json::Value toJson(StringAttr text) {
  return json::isUTF8(text) ? text.str() : json::fixUTF8(text);
}

static json::Object describePlace(Operation *op) {
  json::Object place{{"op", op->getName().getStringRef().str()},
                     {"name", nullptr},
                     {"file", nullptr},
                     {"line", nullptr},
                     {"column", nullptr}};
  if (auto name = op->getLoc()->findInstanceOf<NameLoc>())
    place["name"] = toJson(name.getName());
  if (auto source = op->getLoc()->findInstanceOf<FileLineColRange>()) {
    place["file"] = toJson(source.getFilename());
    place["line"] = source.getStartLine();
    place["column"] = source.getStartColumn();
  }
  return place;
}

static json::Object describeCheck(Operation *op,
                                  const std::optional<Check> &check) {
  json::Object entry = describePlace(op);
  entry["range"] = check ? toJson(check->range) : nullptr;
  entry["limit"] = check ? toJson(check->limit) : nullptr;
  return entry;
}

static json::Value headroomBits(const std::optional<Check> &check) {
  if (!check || check->margin <= 0)
    return nullptr;
  return std::log2(check->margin);
}

static json::Object describeRescale(const RescaleFacts &rescale) {
  auto typeName = [](Value value) {
    return ("i" + Twine(integerWidth(value.getType()))).str();
  };
  json::Array gains;
  for (auto [multiplier, shift] :
       llvm::zip_equal(rescale.multipliers, rescale.shifts))
    gains.push_back(std::ldexp(double(multiplier), -int(shift)));
  json::Object entry = describePlace(rescale.op);
  entry["input_type"] = typeName(rescale.op->getOperand(0));
  entry["output_type"] = typeName(rescale.op->getResult(0));
  entry["per_channel"] = rescale.perChannel;
  entry["gain"] = std::move(gains);
  entry["multiplier"] = json::Array(rescale.multipliers);
  entry["shift"] = json::Array(rescale.shifts);
  entry["input_range"] = toJson(rescale.input);
  entry["output_range"] = toJson(rescale.output);
  entry["headroom_bits"] = headroomBits(rescale.tightest);
  return entry;
}

json::Value describeProof(Operation *root) {
  Findings findings = analyze(root);
  json::Array violations, rescales;
  for (const Violation &violation : findings.violations) {
    json::Object entry = describeCheck(violation.op, violation.check);
    entry["message"] = violation.message;
    violations.push_back(std::move(entry));
  }
  for (const RescaleFacts &rescale : findings.rescales)
    rescales.push_back(describeRescale(rescale));

  json::Value leastHeadroom = nullptr;
  if (findings.tightest) {
    json::Object entry =
        describeCheck(findings.tightest->op, findings.tightest);
    entry["what"] = findings.tightest->what;
    entry["bits"] = headroomBits(findings.tightest);
    leastHeadroom = std::move(entry);
  }
  return json::Object{{"proven", findings.violations.empty()},
                      {"operations", findings.operations},
                      {"float_operations", findings.floatOperations},
                      {"checks", findings.checks},
                      {"violations", std::move(violations)},
                      {"least_headroom", std::move(leastHeadroom)},
                      {"rescales", std::move(rescales)}};
}

void annotateRanges(Operation *root) {
  Builder builder(root->getContext());
  auto toAttr = [&](Interval interval) -> Attribute {
    return builder.getI64ArrayAttr({interval.min, interval.max});
  };
  analyze(root, [&](Operation *op, ArrayRef<TensorRange> results) {
    SmallVector<Attribute> intervals;
    if (results.size() > 1) {
      for (const TensorRange &result : results)
        intervals.push_back(toAttr(result.hull()));
      return op->setAttr("ranges", builder.getArrayAttr(intervals));
    }
    const TensorRange &result = results.front();
    if (integerWidth(op->getResult(0).getType()) == 0 ||
        isa<tosa::ConstOp, tosa::ConstShapeOp>(op))
      return;
    op->setAttr("range", toAttr(result.hull()));
    if (result.isUniform())
      return;
    for (int64_t channel = 0; channel < result.channels().count; ++channel)
      intervals.push_back(toAttr(result[channel]));
    op->setAttr("range_by_channel", builder.getArrayAttr(intervals));
    op->setAttr("range_stride",
                builder.getI64IntegerAttr(result.channels().stride));
  });
}

} // namespace mlir::tosa_rescale
