#include "Graph/Stretches.h"

#include "Graph/Composites.h"
#include "Graph/Elementwise.h"

namespace mlir::tosa_rescale::qdq {

using namespace tosa;

Stretches::Stretches(Operation *root, Constants &constants, bool preferTables)
    : constants(constants), preferTables(preferTables) {
  root->walk([&](Operation *op) {
    if (op->getNumResults() != 1 || constants.contains(op->getResult(0)))
      return;
    Value result = op->getResult(0);
    if (isa<DequantizeOp>(op))
      sources[result] = op->getOperand(0);
    else if (Value source =
                 movesData(op) ? sourceOf(op->getOperand(0)) : nullptr)
      sources[result] = source;
    if (std::optional<Stretch> stretch = extend(op))
      stretches[result] = *stretch;
  });
}

unsigned Stretches::bitsOfRoot(Value root) const {
  Value source = sourceOf(root);
  if (!source || !isa<quant::UniformQuantizedType>(elementOf(source)))
    return 32;
  return Quantization::of(source)->bits;
}

std::optional<Stretch> Stretches::extend(Operation *op) {
  Value result = op->getResult(0);
  Stretch stretch;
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
    Stretch before = endingAt(operand);
    if (!isFloat(before.root) || shapeOf(operand) != shapeOf(result) ||
        (stretch.root && stretch.root != before.root))
      return std::nullopt;
    stretch.root = before.root;
    stretch.length = std::max(stretch.length, before.length);
    stretch.needsTable |= before.needsTable;
    stretch.beyondRescale |= before.beyondRescale;
    stretch.nonlinear |= before.nonlinear;
    stretch.hasInnerQuantize |= before.hasInnerQuantize;
    varying.push_back(operand);
  }
  if (!stretch.root)
    return std::nullopt;

  unsigned bits = bitsOfRoot(stretch.root);
  if (isa<QuantizeOp>(op)) {
    // Only over 256 codes is it cheap to hold each rounded value exactly.
    bool joins = bits == 8 &&
                 isa<quant::UniformQuantizedType>(elementOf(result)) &&
                 Quantization::of(result)->bits <= 16;
    return joins ? std::optional(stretch) : std::nullopt;
  }
  if (isa<DequantizeOp>(op)) {
    stretch.needsTable = false;
    stretch.hasInnerQuantize = stretch.beyondRescale = true;
    return stretch;
  }
  if (movesData(op))
    return stretch;
  // A table over a few of a wide root's bits misses the steep part of 1 / x.
  if (bits == 32 && (matchQuotient(op, constants) || matchLogSumExp(op)))
    return std::nullopt;
  if (!isFloat(result) && bitsOf(result) != 1)
    return std::nullopt;

  bool unary = varying.size() == 1;
  ++stretch.length;
  stretch.beyondRescale |= !(unary && (isa<ClampOp, MaximumOp, MinimumOp>(op) ||
                                       (isa<MulOp>(op) && scalar > 0)));
  stretch.nonlinear |=
      !isa<AddOp, SubOp, NegateOp>(op) && !(isa<MulOp>(op) && unary);
  // Paths that part and meet again, as in hardswish, make a function too.
  stretch.needsTable |=
      !isArithmetic(op) || (bits == 16 && isFloat(result) &&
                            stretch.nonlinear && !llvm::all_equal(varying));
  return stretch;
}

bool Stretches::continuesInto(Value value, Operation *user) const {
  return user->getNumResults() == 1 &&
         endingAt(user->getResult(0)).root == endingAt(value).root;
}

bool Stretches::isInner(QuantizeOp op) const {
  return stretches.contains(op) &&
         llvm::all_of(op->getUsers(), [&](Operation *user) {
           return isa<DequantizeOp>(user) &&
                  llvm::all_of(user->getUsers(), [&](Operation *reader) {
                    return continuesInto(op, reader) &&
                           !isa<EqualOp, GreaterOp, GreaterEqualOp>(reader);
                  });
         });
}

bool Stretches::isTabulated(Value value) const {
  Stretch stretch = endingAt(value);
  auto quantize = value.getDefiningOp<QuantizeOp>();
  if (!quantize || stretch.root == value || stretch.needsTable)
    return stretch.needsTable;
  if (stretch.beyondRescale && (stretch.hasInnerQuantize || stretch.length > 1))
    return true;
  // An NPU looks up a table as it writes the root, but rescales in a new pass.
  auto source = sourceOf(stretch.root);
  if (preferTables && Quantization::of(value)->bits == 8 &&
      (stretch.beyondRescale || source.getDefiningOp<QuantizeOp>()))
    return true;
  // Codes that are read both inside and outside the stretch must be the same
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
T Stretches::interpret(Value value, DenseMap<Value, T> &known,
                       function_ref<T(double)> ofScalar,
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

Field Stretches::evaluate(Value value, const Field &inputs) {
  Value root = endingAt(value).root;
  DenseMap<Value, Field> scratch;
  DenseMap<Value, Field> &known = bitsOfRoot(root) == 8 ? evaluated : scratch;
  known[root] = inputs;
  return interpret<Field>(
      value, known, [](double x) { return Field(x); }, evaluateElementwise);
}

Interval Stretches::liveInputs(Value value, Interval range, Interval window,
                               double tolerance) {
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

Interval Stretches::bound(Value value, Interval input) {
  DenseMap<Value, Interval> known{{endingAt(value).root, input}};
  return interpret<Interval>(value, known, Interval::point, boundElementwise);
}

} // namespace mlir::tosa_rescale::qdq
