// What the compiler knows of a float op. A rule answers every question that the
// analyses and the lowering ask, so an op lives in one file of lib/Rules, and a
// missing answer does not compile.

#ifndef TOSA_RESCALE_GRAPH_RULE_H
#define TOSA_RESCALE_GRAPH_RULE_H

#include "Graph/Spellings.h"

namespace mlir::tosa_rescale::qdq {

class Builder;
class Inputs;
class Lowering;
struct Demand;

/// How an op's result relates to its float operands.
enum class Kind {
  /// Each element is one of theirs, so the op commutes with a quantize.
  Selection,
  /// Sums of their elements, with constant weights.
  Sum,
  /// Products of their elements, or sums of such products.
  Product,
  /// Anything that integers only approximate.
  Function,
  /// A softmax or a normalization.
  Composite,
};

/// The rule for one op, or for a group of ops that ends at it.
class Rule {
public:
  virtual ~Rule() = default;

  virtual Kind kind() const = 0;
  /// Bounds on the result, given bounds on each of the op's operands.
  virtual Interval range(ArrayRef<Interval> operands) = 0;
  /// Tells `inputs` each float value that `lower` reads, and what it needs of
  /// that value to meet `demand`.
  virtual void demand(const Demand &demand, Inputs &inputs) = 0;
  /// Emits integer ops, and binds or replaces the result. It runs only if the
  /// op is demanded and its inputs are bound.
  virtual LogicalResult lower(Lowering &lowering, Builder &builder) = 0;

  /// Whether the op has a pole, which a table over only the top bits of an
  /// int32 would miss.
  virtual bool hasPole() const { return false; }
};

/// The base of a rule for ops of type `Op`, which may be `Operation *`.
template <typename Op, Kind kKind>
class OpRule : public Rule {
public:
  OpRule(Operation *op, Constants &constants) : op(op), constants(constants) {}
  Kind kind() const override { return kKind; }

protected:
  Op op;
  Constants &constants;
};

/// Every rule, by the op that it ends at.
class RuleSet {
public:
  /// Gives null if the op is not of the form that the rule takes.
  using Matcher = std::unique_ptr<Rule> (*)(Operation *, Constants &);

  /// `R` is the rule for each of `Ops`.
  template <typename R, typename... Ops>
  void add() {
    (matchers[Ops::getOperationName()].push_back(
         [](Operation *op, Constants &constants) -> std::unique_ptr<Rule> {
           return std::make_unique<R>(op, constants);
         }),
     ...);
  }
  /// A rule for some forms of `Ops`, or for groups that end at them. It is
  /// tried before the op's own.
  template <typename... Ops>
  void addMatcher(Matcher matcher) {
    for (StringRef name : {Ops::getOperationName()...})
      matchers[name].insert(matchers[name].begin(), matcher);
  }

  /// Null if there is none.
  static std::unique_ptr<Rule> match(Operation *op, Constants &constants);

private:
  llvm::StringMap<SmallVector<Matcher, 2>> matchers;
};

/// The rule of each op, which is matched once, when it is first asked for.
class Rules {
public:
  explicit Rules(Constants &constants) : constants(constants) {}

  /// Null if the op has none.
  Rule *of(Operation *op);
  bool is(Operation *op, Kind kind) {
    Rule *rule = of(op);
    return rule && rule->kind() == kind;
  }

private:
  Constants &constants;
  DenseMap<Operation *, std::unique_ptr<Rule>> rules;
};

/// The rule for an op that ends a tabulated chain. It stands in for `own`.
std::unique_ptr<Rule> createTableRule(Operation *op, Rule &own);

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_GRAPH_RULE_H
