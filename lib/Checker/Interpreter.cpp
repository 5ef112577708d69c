//===- Interpreter.cpp - Run a graph on intervals -------------------------===//
//
// Visits each op in order. A loop is first solved, by trial runs that record
// nothing, and then checked once with the ranges found:
//
//  1. Widen the carried ranges, a power of two at a time, until a trip stays
//     inside them. An inner loop resumes from its last solution, so nesting
//     adds trial runs instead of multiplying them.
//  2. Narrow them again by running a few more trips.
//  3. If a carried value still has no bound, follow the loop trip by trip,
//     within a budget, in case its condition ends it in time.
//
// MLIR's data-flow solver does not fit: TOSA's regions do not implement
// RegionBranchOpInterface, and its lattices only grow, which rules out 2 and 3.
//
//===----------------------------------------------------------------------===//

#include "Visit.h"

#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Dialect/Tosa/IR/TosaOps.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/SaveAndRestore.h"

namespace mlir::tosa_rescale::checker {
namespace {

constexpr unsigned kExactRounds = 2;
constexpr unsigned kWideningRounds = 256;
constexpr unsigned kNarrowingRounds = 3;
constexpr int64_t kMaxFollowedTrips = 1 << 16;
constexpr int64_t kMaxFollowedOps = 1 << 22;

using State = SmallVector<TensorRange, 4>;

/// The ranges that reach a loop's condition, its body and its results.
struct LoopRanges {
  State head;
  std::optional<State> body, exit;
};

/// What one trial trip showed. Each part is absent if it cannot happen.
struct Trip {
  std::optional<Implications> continues, ends;
  std::optional<State> next;
};

class Interpreter {
public:
  explicit Interpreter(RangeObserver observer) : observer(observer) {}

  /// For an op that is not TOSA's, whose block arguments may hold anything.
  void runRegions(Operation *op);

  /// The range of a value, which makes this a `RangeLookup`.
  TensorRange operator()(Value value) const {
    auto found = values.find(value);
    return found == values.end() ? typeLimits(value.getType())
                                 : found->second.range;
  }

  Findings findings;

private:
  /// The times let a trial run skip an op whose operands have not changed.
  struct Entry {
    TensorRange range;
    uint64_t changedAt = 0, computedAt = 0;
  };
  struct Widening {
    State head;
    unsigned rounds = 0;
  };

  State lookup(ValueRange range) const {
    return llvm::map_to_vector<4>(range, std::cref(*this));
  }
  void assign(ValueRange targets, ArrayRef<TensorRange> ranges);
  bool isUpToDate(Operation *op) const;

  State runBlock(Block &block, ArrayRef<TensorRange> arguments);
  void runOp(Operation *op);
  TensorRange runRule(Operation *op);
  void record(Visit &visit, OpResult unboundedSource);
  State runBranch(tosa::IfOp op);
  State runLoop(tosa::WhileOp op);

  Trip tryTrip(tosa::WhileOp op, const State &head);
  LoopRanges solveLoop(tosa::WhileOp op, const State &first, bool isFinal);
  std::optional<LoopRanges> followLoop(tosa::WhileOp op, const State &first);
  void forgetLoops(Operation *root) {
    root->walk([&](tosa::WhileOp loop) { widenings.erase(loop); });
  }

  RangeObserver observer;
  DenseMap<Value, Entry> values;
  DenseMap<Operation *, Widening> widenings;
  uint64_t now = 0;
  bool isTrial = false;
  bool isFollowing = false;
  int64_t followedOps = 0;
};

} // namespace

static State join(State a, const std::optional<State> &b) {
  if (b)
    for (auto [range, other] : llvm::zip(a, *b))
      range = range.join(other);
  return a;
}

static void joinInto(std::optional<State> &all, std::optional<State> more) {
  if (more)
    all = join(std::move(*more), all);
}

/// Narrows the ranges of `subjects` by what a condition implies about them.
static std::optional<State>
constrain(State state, ValueRange subjects,
          const std::optional<Implications> &implications) {
  if (!implications)
    return std::nullopt;
  for (auto [range, subject] : llvm::zip(state, subjects))
    if (auto found = implications->find(subject); found != implications->end())
      range = range.hull().clampTo(found->second);
  return state;
}

/// Moves each bound that grew out to the next power of two.
static TensorRange widen(const TensorRange &before, const TensorRange &grown) {
  auto roundUp = [](int64_t bound) -> int64_t {
    return bound < 0 ? -1
                     : llvm::maskTrailingOnes<uint64_t>(
                           llvm::bit_width(uint64_t(bound)));
  };
  TensorRange old = before.regroup(grown.channels());
  return TensorRange::build(grown.channels(), [&](int64_t channel) {
    auto [min, max] = grown[channel];
    return Interval{min < old[channel].min ? ~roundUp(~min) : min,
                    max > old[channel].max ? roundUp(max) : max};
  });
}

/// Whether a carried value grew to the end of a type that does not saturate.
static bool isUnbounded(Type type, Interval first, Interval carried) {
  Interval limits = typeLimits(type);
  return integerWidth(type) >= 32 &&
         ((carried.min == limits.min && first.min != limits.min) ||
          (carried.max == limits.max && first.max != limits.max));
}

void Interpreter::assign(ValueRange targets, ArrayRef<TensorRange> ranges) {
  ++now;
  for (auto [target, given] : llvm::zip(targets, ranges)) {
    // Rules index a constant by its value's shape, which a dynamic one may not
    // match.
    TensorRange range =
        given.constant() && !staticShape(target) ? given.hull() : given;
    Entry &entry = values[target];
    if (entry.computedAt == 0 || !(entry.range == range))
      entry.changedAt = now;
    entry.range = std::move(range);
    entry.computedAt = now;
  }
}

bool Interpreter::isUpToDate(Operation *op) const {
  auto timeOf = [&](Value value, uint64_t Entry::*time) {
    auto found = values.find(value);
    return found == values.end() ? 0 : found->second.*time;
  };
  uint64_t computedAt = timeOf(op->getResult(0), &Entry::computedAt);
  return computedAt != 0 && llvm::all_of(op->getOperands(), [&](Value operand) {
           return timeOf(operand, &Entry::changedAt) < computedAt;
         });
}

void Interpreter::runRegions(Operation *op) {
  for (Region &region : op->getRegions())
    for (Block &block : region)
      runBlock(block, {});
}

State Interpreter::runBlock(Block &block, ArrayRef<TensorRange> arguments) {
  assign(block.getArguments(), arguments);
  for (Operation &op : block)
    runOp(&op);
  return block.empty() ? State() : lookup(block.back().getOperands());
}

void Interpreter::runOp(Operation *op) {
  followedOps += isFollowing;
  bool isTosa = isa_and_present<tosa::TosaDialect>(op->getDialect());
  State results;
  if (auto branch = dyn_cast<tosa::IfOp>(op)) {
    results = runBranch(branch);
  } else if (auto loop = dyn_cast<tosa::WhileOp>(op)) {
    results = runLoop(loop);
  } else if (isTosa && op->getNumResults() == 1) {
    if (isTrial && isUpToDate(op))
      return;
    results.push_back(runRule(op));
  } else if (auto cast = dyn_cast<quant::StorageCastOp>(op)) {
    Interval limits = typeLimits(cast.getType());
    TensorRange stored = (*this)(cast.getInput());
    results.push_back(
        limits.contains(stored.hull()) ? stored : stored.map([&](Interval x) {
          return x.wrapTo(limits);
        }));
  } else {
    runRegions(op);
  }
  assign(op->getResults(), results);
  if (isTrial)
    return;

  if (std::optional<std::string> excess =
          isTosa ? exceedsLevel(op) : std::nullopt)
    findings.violations.push_back({op, *excess});
  findings.operations += isTosa && !isa<tosa::YieldOp>(op);
  findings.floatOperations += llvm::any_of(op->getResultTypes(), [](Type type) {
    return isa<FloatType>(getElementTypeOrSelf(type));
  });
  if (observer && !results.empty())
    observer(op, results);
  // Release the channels of values that nothing else will read.
  bool isTerminator = !op->getNextNode();
  if (!isTerminator)
    for (Value operand : op->getOperands())
      if (auto found = values.find(operand);
          found != values.end() && operand.hasOneUse())
        found->second.range = found->second.range.hull();
}

TensorRange Interpreter::runRule(Operation *op) {
  constexpr unsigned kWidestInteger = 48;
  Visit visit(op, *this);
  unsigned width = integerWidth(visit.result().getType());
  std::optional<TensorRange> result;
  if (width > kWidestInteger)
    result = visit.reject("has a result wider than any integer of TOSA 1.0");
  // Moving floats has rules too: a gather's indices must be in range.
  if (!result)
    result = visitMovement(visit);
  for (auto family : {visitScaling, visitElementwise, visitAccumulation})
    if (!result && width != 0)
      result = family(visit);
  // A trial must not take its bounds from a rule that may be broken.
  if (!result || width == 0 || (isTrial && visit.violation) ||
      !visit.resultLimits.contains(result->hull()))
    result = visit.resultLimits;
  if (isTrial)
    return *result;

  OpResult source;
  for (Value operand : op->getOperands())
    if (auto found = values.find(operand); !source && found != values.end())
      source = found->second.range.unboundedSource;
  record(visit, source);
  bool setsBound = width < 32 || isa<tosa::MinimumOp, tosa::MaximumOp>(op);
  result->unboundedSource = setsBound ? OpResult() : source;
  return *result;
}

void Interpreter::record(Visit &visit, OpResult unboundedSource) {
  findings.checks += visit.checks;
  if (visit.tightest && (!findings.tightest ||
                         visit.tightest->margin < findings.tightest->margin))
    findings.tightest = visit.tightest;
  if (visit.rescale)
    findings.rescales.push_back(std::move(*visit.rescale));
  if (!visit.violation)
    return;
  Violation &violation = findings.violations.emplace_back(*visit.violation);
  if (const std::optional<Check> &check = violation.check)
    violation.message = llvm::formatv(
        "may overflow: {0} spans [{1}, {2}], but the limit is [{3}, {4}]",
        check->what, check->range.min, check->range.max, check->limit.min,
        check->limit.max);
  if (unboundedSource)
    violation.message +=
        llvm::formatv("; it depends on value #{0} that a loop carries, which "
                      "has no bound",
                      unboundedSource.getResultNumber());
}

State Interpreter::runBranch(tosa::IfOp op) {
  auto enter = [&](bool outcome) {
    return constrain(lookup(op.getInputList()), op.getInputList(),
                     assume(op.getCondition(), outcome, *this));
  };
  std::optional<State> onTrue = enter(true), onFalse = enter(false), results;
  if (onTrue)
    joinInto(results, runBlock(op.getThenGraph().front(), *onTrue));
  if (onFalse)
    joinInto(results, runBlock(op.getElseGraph().front(), *onFalse));
  // Neither is possible only under contradictory conditions, in dead code.
  return results ? *results : lookup(op.getResults());
}

Trip Interpreter::tryTrip(tosa::WhileOp op, const State &head) {
  llvm::SaveAndRestore trial(isTrial, true);
  Block &test = op.getCondGraph().front();
  runBlock(test, head);
  Value condition = test.back().getOperand(0);
  Trip trip{assume(condition, true, *this), assume(condition, false, *this),
            std::nullopt};
  if (auto entry = constrain(head, test.getArguments(), trip.continues))
    trip.next = runBlock(op.getBodyGraph().front(), *entry);
  return trip;
}

LoopRanges Interpreter::solveLoop(tosa::WhileOp op, const State &first,
                                  bool isFinal) {
  Block &body = op.getBodyGraph().front();
  Widening widening = widenings.lookup(op);
  State &head = widening.head;
  head = head.empty() ? first : join(head, first);
  for (BlockArgument argument : body.getArguments())
    if (unsigned i = argument.getArgNumber();
        body.back().getOperand(i) == argument)
      head[i] = first[i];

  Trip trip = tryTrip(op, head);
  for (State grown; (grown = join(head, trip.next)) != head;
       trip = tryTrip(op, head)) {
    ++widening.rounds;
    for (auto [range, next, type] : llvm::zip(head, grown, op.getResultTypes()))
      if (range == next || widening.rounds <= kExactRounds)
        range = next;
      else if (widening.rounds <= kWideningRounds)
        range = widen(range, next);
      else
        range = typeLimits(type);
  }
  widenings[op] = widening;

  // Any trip from ranges that hold gives ranges that hold, often tighter ones.
  State narrowed = join(first, trip.next);
  for (unsigned i = 0; isFinal && i < kNarrowingRounds && narrowed != head;
       ++i) {
    head = narrowed;
    trip = tryTrip(op, head);
    narrowed = join(first, trip.next);
  }
  ValueRange tested = op.getCondGraph().getArguments();
  return {narrowed, constrain(narrowed, tested, trip.continues),
          constrain(narrowed, tested, trip.ends)};
}

std::optional<LoopRanges> Interpreter::followLoop(tosa::WhileOp op,
                                                  const State &first) {
  llvm::SaveAndRestore following(isFollowing, true);
  ValueRange tested = op.getCondGraph().getArguments();
  LoopRanges ranges{first, std::nullopt, std::nullopt};
  State head = first;
  for (int64_t trips = 0;
       trips <= kMaxFollowedTrips && followedOps < kMaxFollowedOps; ++trips) {
    Trip trip = tryTrip(op, head);
    joinInto(ranges.body, constrain(head, tested, trip.continues));
    joinInto(ranges.exit, constrain(head, tested, trip.ends));
    if (!trip.next || join(head, trip.next) == head)
      return ranges;
    head = *trip.next;
    ranges.head = join(ranges.head, head);
  }
  return std::nullopt;
}

State Interpreter::runLoop(tosa::WhileOp op) {
  State first = lookup(op.getInputList());
  if (!isTrial)
    forgetLoops(op);
  LoopRanges ranges = solveLoop(op, first, /*isFinal=*/!isTrial);
  auto hasNoBound = [&](OpResult result) {
    unsigned i = result.getResultNumber();
    return ranges.body && isUnbounded(result.getType(), first[i].hull(),
                                      (*ranges.body)[i].hull());
  };
  if (llvm::any_of(op->getResults(), hasNoBound))
    if (std::optional<LoopRanges> followed = followLoop(op, first))
      ranges = *followed;
  // The results of a loop that never ends are never read.
  State results = ranges.exit.value_or(ranges.head);
  if (isTrial)
    return results;

  for (OpResult result : llvm::make_filter_range(op->getResults(), hasNoBound))
    for (State *state : {&ranges.head, &*ranges.body, &results})
      (*state)[result.getResultNumber()].unboundedSource = result;
  runBlock(op.getCondGraph().front(), ranges.head);
  if (ranges.body)
    runBlock(op.getBodyGraph().front(), *ranges.body);
  return results;
}

Findings analyze(Operation *root, RangeObserver observer) {
  Interpreter interpreter(observer);
  interpreter.runRegions(root);
  return std::move(interpreter.findings);
}

} // namespace mlir::tosa_rescale::checker
