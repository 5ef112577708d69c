#include "Graph/Rule.h"

namespace mlir::tosa_rescale::qdq {

#define RULE_FILE(add) void add(RuleSet &rules);
#include "RuleFiles.inc"
#undef RULE_FILE

std::unique_ptr<Rule> RuleSet::match(Operation *op, Constants &constants) {
  static const RuleSet all = [] {
    RuleSet rules;
#define RULE_FILE(add) add(rules);
#include "RuleFiles.inc"
#undef RULE_FILE
    return rules;
  }();
  auto found = all.matchers.find(op->getName().getStringRef());
  if (found != all.matchers.end())
    for (Matcher matcher : found->second)
      if (std::unique_ptr<Rule> rule = matcher(op, constants))
        return rule;
  return nullptr;
}

Rule *Rules::of(Operation *op) {
  auto [entry, isNew] = rules.try_emplace(op);
  if (isNew && op->getNumResults() == 1 &&
      isa<RankedTensorType>(op->getResult(0).getType()))
    entry->second = RuleSet::match(op, constants);
  return entry->second.get();
}

} // namespace mlir::tosa_rescale::qdq
