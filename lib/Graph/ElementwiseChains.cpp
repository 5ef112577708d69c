#include "Graph/ElementwiseChains.h"

#include "Graph/Elementwise.h"

namespace mlir::tosa_rescale::qdq {

using namespace tosa;

ElementwiseChains::ElementwiseChains(Operation *root, Constants &constants,
                                     Rules &rules, bool preferTables)
    : constants(constants), rules(rules), preferTables(preferTables) {
  root->walk([&](Operation *op) {
    if (op->getNumResults() != 1 || constants.contains(op->getResult(0)))
      return;
    Value result = op->getResult(0);
    if (isa<DequantizeOp>(op))
      sources[result] = op->getOperand(0);
    else if (Value source =
                 movesData(op) ? sourceOf(op->getOperand(0)) : nullptr)
      sources[result] = source;
    if (std::optional<ElementwiseChain> chain = extend(op))
      chains[result] = *chain;
  });
}

unsigned ElementwiseChains::bitsOfRoot(Value root) const {
  Value source = sourceOf(root);
  if (!source || !isa<quant::UniformQuantizedType>(elementOf(source)))
    return 32;
  return Quantization::of(source)->bits;
}

std::optional<ElementwiseChain> ElementwiseChains::extend(Operation *op) {
  Value result = op->getResult(0);
  ElementwiseChain chain;
  SmallVector<Value, 3> varying;
  double scalar = 0;
  for (Value operand : elementwiseOperands(op)) {
    if (constants.contains(operand)) {
      std::optional<double> value = constants.scalar(operand);
      if (!value)
        return std::nullopt;
      scalar = *value;
      continue;
    }
    ElementwiseChain before = endingAt(operand);
    if (!isFloat(before.root) || shapeOf(operand) != shapeOf(result) ||
        (chain.root && chain.root != before.root))
      return std::nullopt;
    chain.root = before.root;
    chain.length = std::max(chain.length, before.length);
    chain.needsTable |= before.needsTable;
    chain.beyondRescale |= before.beyondRescale;
    chain.nonlinear |= before.nonlinear;
    chain.hasInnerQuantize |= before.hasInnerQuantize;
    varying.push_back(operand);
  }
  if (!chain.root)
    return std::nullopt;

  unsigned bits = bitsOfRoot(chain.root);
  if (isa<QuantizeOp>(op)) {
    // Only over 256 codes is it cheap to hold each rounded value exactly.
    bool joins = bits == 8 &&
                 isa<quant::UniformQuantizedType>(elementOf(result)) &&
                 Quantization::of(result)->bits <= 16;
    return joins ? std::optional(chain) : std::nullopt;
  }
  if (isa<DequantizeOp>(op)) {
    chain.needsTable = false;
    chain.hasInnerQuantize = chain.beyondRescale = true;
    return chain;
  }
  if (movesData(op))
    return chain;
  if (bits == 32 && rules.of(op)->hasPole())
    return std::nullopt;
  if (!isFloat(result) && bitsOf(result) != 1)
    return std::nullopt;

  bool unary = varying.size() == 1;
  ++chain.length;
  chain.beyondRescale |= !(unary && (isa<ClampOp, MaximumOp, MinimumOp>(op) ||
                                     (isa<MulOp>(op) && scalar > 0)));
  chain.nonlinear |=
      !isa<AddOp, SubOp, NegateOp>(op) && !(isa<MulOp>(op) && unary);
  // Paths that part and meet again, as in hardswish, make a function too.
  chain.needsTable |=
      !isArithmetic(op) || (bits == 16 && isFloat(result) && chain.nonlinear &&
                            !llvm::all_equal(varying));
  return chain;
}

bool ElementwiseChains::continuesInto(Value value, Operation *user) const {
  return user->getNumResults() == 1 &&
         endingAt(user->getResult(0)).root == endingAt(value).root;
}

bool ElementwiseChains::isInner(QuantizeOp op) const {
  return chains.contains(op) &&
         llvm::all_of(op->getUsers(), [&](Operation *user) {
           return isa<DequantizeOp>(user) &&
                  llvm::all_of(user->getUsers(), [&](Operation *reader) {
                    return continuesInto(op, reader) &&
                           !isa<EqualOp, GreaterOp, GreaterEqualOp>(reader);
                  });
         });
}

bool ElementwiseChains::isTabulated(Value value) const {
  ElementwiseChain chain = endingAt(value);
  auto quantize = value.getDefiningOp<QuantizeOp>();
  if (!quantize || chain.root == value || chain.needsTable)
    return chain.needsTable;
  if (chain.beyondRescale && (chain.hasInnerQuantize || chain.length > 1))
    return true;
  // An NPU looks up a table as it writes the root, but rescales in a new pass.
  auto source = sourceOf(chain.root);
  if (preferTables && Quantization::of(value)->bits == 8 &&
      (chain.beyondRescale || source.getDefiningOp<QuantizeOp>()))
    return true;
  // Codes that are read both inside and outside the chain must be the same
  // codes, and a rescale breaks ties another way than evaluation does.
  return !isInner(quantize) &&
         llvm::any_of(value.getUsers(), [&](Operation *user) {
           return isa<DequantizeOp>(user) &&
                  llvm::any_of(user->getUsers(), [&](Operation *reader) {
                    return continuesInto(value, reader);
                  });
         });
}

template <typename T>
T ElementwiseChains::interpret(
    Value value, DenseMap<Value, T> &known, function_ref<T(double)> ofScalar,
    function_ref<T(Operation *, ArrayRef<T>)> apply) {
  // Order the ops first, and count their readers, so that each intermediate
  // result can be freed after its last use.
  SmallVector<Operation *> order;
  DenseMap<Value, int> readers;
  DenseSet<Value> visited;
  SmallVector<std::pair<Value, bool>> stack{{value, false}};
  while (!stack.empty()) {
    auto [next, ready] = stack.pop_back_val();
    if (ready) {
      order.push_back(next.getDefiningOp());
    } else if (!known.contains(next) && !constants.contains(next) &&
               visited.insert(next).second) {
      stack.push_back({next, true});
      for (Value operand : elementwiseOperands(next.getDefiningOp())) {
        ++readers[operand];
        stack.push_back({operand, false});
      }
    }
  }
  for (Operation *op : order) {
    SmallVector<T, 3> operands;
    for (Value operand : elementwiseOperands(op)) {
      operands.push_back(constants.contains(operand)
                             ? ofScalar(*constants.scalar(operand))
                             : known.at(operand));
      if (visited.contains(operand) && --readers[operand] == 0)
        known.erase(operand);
    }
    known[op->getResult(0)] = apply(op, operands);
  }
  return known.at(value);
}

BroadcastConstant ElementwiseChains::evaluate(Value value,
                                              const BroadcastConstant &inputs) {
  Value root = endingAt(value).root;
  DenseMap<Value, BroadcastConstant> scratch;
  DenseMap<Value, BroadcastConstant> &known =
      bitsOfRoot(root) == 8 ? evaluated : scratch;
  known[root] = inputs;
  return interpret<BroadcastConstant>(
      value, known, [](double x) { return BroadcastConstant(x); },
      evaluateElementwise);
}

Interval ElementwiseChains::liveInputs(Value value, Interval range,
                                       Interval window, double tolerance) {
  auto isFlat = [&](Interval inputs) {
    return bound(value, inputs).clampedTo(window).width() <= tolerance;
  };
  Interval live = range;
  for (double step = range.width() / 2; step > range.width() * pow2(-50);
       step /= 2) {
    if (live.lo + step < live.hi && isFlat({range.lo, live.lo + step}))
      live.lo += step;
    if (live.hi - step > live.lo && isFlat({live.hi - step, range.hi}))
      live.hi -= step;
  }
  return live;
}

Interval ElementwiseChains::bound(Value value, Interval input) {
  DenseMap<Value, Interval> known{{endingAt(value).root, input}};
  return interpret<Interval>(value, known, Interval::point,
                             [&](Operation *op, ArrayRef<Interval> operands) {
                               return rules.of(op)->range(operands);
                             });
}

} // namespace mlir::tosa_rescale::qdq
