// Elementwise chains as tables. No function has a rule of its own: the chain is
// evaluated for every code of its root.

#include "Lowering/Lowering.h"
#include "Numerics/TableFit.h"

namespace mlir::tosa_rescale::qdq {
namespace {

/// Past this many interpolated tables, one gather is cheaper.
constexpr size_t kTablesPerGather = 8;
constexpr size_t kTablesForAccuracy = 3;
/// Enough to hold every int16 input exactly, twice over.
constexpr size_t kMaxTables = 280;

BroadcastConstant codesIn(Interval range) {
  BroadcastConstant::Values codes(range.width() + 1);
  std::iota(codes.begin(), codes.end(), range.lo);
  Shape shape{int64_t(codes.size())};
  return BroadcastConstant(shape, std::move(codes));
}

/// The chain for each code in `domain`. Where it is undefined, the nearest
/// defined value is the easiest to fit.
std::vector<double> sample(Lowering &lowering, Value value,
                           const ScaledSum &root, Interval domain) {
  BroadcastConstant inputs =
      (codesIn(domain) - root.term().zeroPoint) * root.scale();
  BroadcastConstant::Values values =
      lowering.analyses.chains.evaluate(value, inputs)
          .expanded({int64_t(domain.width() + 1)});
  auto defined = llvm::find_if(values, [](double x) { return !std::isnan(x); });
  double previous = defined == values.end() ? 0 : *defined;
  for (double &x : values)
    previous = x = std::isnan(x) ? previous : x;
  return {values.begin(), values.end()};
}

/// One int8 table, or just a clamp if that is all it does.
Codes lookUpByte(Builder &builder, Codes index, ArrayRef<double> entries) {
  auto [lo, hi] = std::minmax_element(entries.begin(), entries.end());
  Interval limits{*lo, *hi};
  for (auto [i, entry] : llvm::enumerate(entries))
    if (entry != limits.clamp(INT8_MIN + double(i)))
      return builder.table(index, entries);
  return builder.clamp(index, limits);
}

/// Centres the values, and returns the whole number that it took from each.
double spreadOverInt16(TableProblem &problem) {
  auto [lo, hi] =
      std::minmax_element(problem.values.begin(), problem.values.end());
  double middle = std::nearbyint((*lo + *hi) / 2);
  problem.unit = std::clamp((*hi - *lo + 8) / 2 / INT16_MAX, 1.0 / 16, 1.0);
  problem.keepsFraction = true;
  for (double &value : problem.values)
    value -= middle;
  return middle;
}

/// The sum of the problem's values, in units of `scale`.
std::optional<ScaledSum> interpolate(Builder &builder, Codes index,
                                     const TableProblem &problem,
                                     double scale) {
  int64_t count = problem.values.size();
  bool canGather = builder.target.hasGather && count <= 1 << 16 &&
                   typeOf(index.value).hasStaticShape();
  std::optional<TableFit> fit;
  // Where passes are not the cost, do without the promise's 1% if a few can.
  if (builder.target.refinesTables && problem.rounded) {
    TableProblem strict = problem;
    for (double &allowed : strict.allowed)
      allowed = std::min(allowed, budget::kInt16TableSteps);
    fit = fitTables(strict, kTablesForAccuracy);
  }
  if (!fit)
    fit = fitTables(problem, canGather ? kTablesPerGather : kMaxTables);
  ScaledSum sum;
  if (fit) {
    for (const InterpolatedTable &table : fit->tables) {
      Codes at = builder.rescale(index, table.centre, table.indexGain(), 16);
      sum.terms.push_back(
          {builder.table(at, llvm::to_vector_of<double>(table.entries),
                         table.keepsFraction),
           table.unit * scale /
               pow2(table.keepsFraction * InterpolatedTable::kFractionBits)});
    }
    sum.error = fit->error * scale;
    return sum;
  }
  if (!canGather)
    return std::nullopt;

  double unit = problem.rounded ? 1 : problem.unit * pow2(-14);
  BroadcastConstant exact({1, count, 1},
                          BroadcastConstant::Values(ArrayRef(problem.values)));
  Codes rows = builder.constant((exact / unit).rounded(), {1, count, 1},
                                problem.rounded ? 16 : 32);
  int64_t elements = countOf(index.shape());
  Codes at =
      builder.reshape(builder.centre(index, problem.first), {1, elements});
  Value found = builder.create<tosa::GatherOp>(
      builder.type({1, elements, 1}, rows.bits()), rows.value, at.value);
  sum = Term{builder.reshape({found, rows.range}, index.shape()), unit * scale};
  sum.error = unit * scale / 2;
  return sum;
}

class Tabulation {
public:
  Tabulation(Lowering &lowering, Value value, Demand demand)
      : lowering(lowering), builder(lowering.builder),
        chains(lowering.analyses.chains), value(value),
        demand(std::move(demand)), isBoolean(elementOf(value).isInteger(1)) {}

  /// At the demand's target, if it has one.
  std::optional<ScaledSum> run() {
    Value root = chains.endingAt(value).root;
    isDequantized = bool(chains.sourceOf(root));
    if (std::optional<ScaledSum> result = byChannel(root))
      return result;
    ScaledSum x = lowering.simple(root);
    unsigned bits = chains.bitsOfRoot(root);
    if (bits <= 16)
      return tabulate(x, Interval::ofBits(bits), 0);

    Interval live =
        chains.liveInputs(value,
                          (x.range() + Interval::symmetric(x.error))
                              .clampedTo(lowering.analyses.ranges.of(root)),
                          demand.window, demand.tolerance);
    for (unsigned width : {16, 20})
      if (std::optional<ScaledSum> result = tabulateWide(x, live, width))
        return result;
    return std::nullopt;
  }

private:
  /// Tables of its own for each channel of a root of bytes.
  std::optional<ScaledSum> byChannel(Value root) {
    ScaledSum x = lowering.lookUp(root);
    if (!isDequantized || !demand.target || !typeOf(root).hasStaticShape() ||
        x.term().scale.isUniform() ||
        x.term().centred().width() >= InterpolatedTable::kIntervals)
      return std::nullopt;
    const Term &term = x.term();
    ArrayRef<int64_t> sizes = term.scale.shape();
    int64_t axis = llvm::max_element(sizes) - sizes.begin();
    if (!term.scale.variesOnlyAlong(axis))
      return std::nullopt;
    Shape start(sizes.size(), 0), size(term.codes.shape());
    size[axis] = 1;
    SmallVector<Codes> parts;
    std::optional<ScaledSum> part;
    for (double scale : term.scale.values()) {
      Term channel{builder.slice(term.codes, start, size), scale,
                   term.zeroPoint};
      part = tabulate(
          channel,
          term.codes.bits() == 8 ? Interval::ofBits(8) : term.codes.range, 0);
      if (!part)
        return std::nullopt;
      parts.push_back(part->codes());
      ++start[axis];
    }
    return part->with(builder.concat(parts, axis));
  }

  /// Rounds a wide root to `width` bits first.
  std::optional<ScaledSum> tabulateWide(const ScaledSum &x, Interval live,
                                        unsigned width) {
    double middle = live.contains(0) ? 0 : (live.lo + live.hi) / 2;
    double reach = (live - middle).magnitude();
    double step = std::max(x.scale(), reach / (pow2(width - 1) - 2));
    double zeroPoint = -std::nearbyint(middle / step);
    Interval domain = (live * (1 / step) + zeroPoint).outward();
    unsigned bits = domain.fits(16) ? 16 : 32;
    ScaledSum index = requantize(builder, x, {step, zeroPoint, domain, bits});
    isLastTry = width > 16 || step == x.scale();
    return tabulate(index, domain,
                    index.error / step + (step == x.scale() ? 0 : 0.5));
  }

  /// The root's codes may be `slip` away from the truth.
  std::optional<ScaledSum> tabulate(const ScaledSum &root, Interval domain,
                                    double slip) {
    std::vector<double> values = sample(lowering, value, root, domain);
    TableProblem problem{int64_t(domain.lo), {}, {}, 1, bool(demand.target)};
    double scale = 1, zeroPoint = 0;
    Interval limits = demand.window;
    if (demand.target) {
      scale = demand.target->scale.scalar();
      zeroPoint = demand.target->zeroPoint.scalar();
      limits = demand.target->codes;
    }
    double largest = kLeastMagnitude;
    for (double &y : values) {
      y = limits.clamp(y / scale + zeroPoint);
      largest = std::max(largest, std::abs(y));
    }
    if (std::isinf(largest))
      return std::nullopt;

    bool isExact = slip == 0 && domain.width() < InterpolatedTable::kIntervals;
    if (demand.target && isExact) {
      for (double &y : values)
        y = std::nearbyint(y - zeroPoint) + zeroPoint;
      if (root.codes().bits() == 8 && demand.target->bits == 8)
        return Term{lookUpByte(builder, root.codes(), values), scale,
                    zeroPoint};
    }

    bool isByte = demand.target && demand.target->bits == 8;
    problem.unit = !demand.target ? largest / INT16_MAX : isByte ? pow2(-8) : 1;
    problem.keepsFraction = !isExact && needsFraction(problem.unit);
    double worstSlip = 0;
    for (auto [i, y] : llvm::enumerate(values)) {
      size_t reach = std::ceil(slip);
      double before = values[i < reach ? 0 : i - reach];
      double after = values[std::min(i + reach, values.size() - 1)];
      double moved = slip == 0
                         ? 0
                         : std::max(std::abs(after - y), std::abs(y - before)) *
                               slip / reach;
      worstSlip = std::max(worstSlip, moved);
      double allowed =
          allowedAt(y - zeroPoint, problem.unit, isExact, slip > 0);
      if (demand.target)
        allowed -= moved;
      if (demand.target && allowed < budget::kLeastTableSteps)
        return std::nullopt;
      problem.allowed.push_back(allowed);
    }
    if (!demand.target && !isLastTry &&
        worstSlip > demand.tolerance * demand.compositeFactor)
      return std::nullopt;
    problem.values = std::move(values);
    // Where passes are not the cost, the entries use all their bits, and the
    // result is rounded only once.
    bool refines =
        builder.target.refinesTables && demand.target && !isByte && !isExact;
    double middle = refines ? spreadOverInt16(problem) : 0;

    std::optional<ScaledSum> sum =
        interpolate(builder, root.codes(), problem, scale);
    if (!sum || !demand.target) {
      if (sum) {
        sum->error += worstSlip;
        sum->approximate = kFunction;
      }
      return sum;
    }
    // The tables hold codes, and the fit has checked their rounded sum.
    Quantization codes = *demand.target;
    codes.zeroPoint = 0;
    sum->error = 0;
    sum->offset = middle * scale;
    return Term{requantize(builder, *sum, codes).codes(), scale, zeroPoint};
  }

  /// One table that is rounded to int16 is good to 2 of its units.
  bool needsFraction(double unit) const {
    return !demand.target && demand.tolerance > 0 &&
           demand.tolerance * demand.compositeFactor < unit;
  }

  /// The error that the promise allows at the result `y`.
  double allowedAt(double y, double unit, bool isExact, bool isWide) const {
    if (!demand.target && isExact)
      return std::max(demand.tolerance / 2, unit * pow2(-13));
    if (!demand.target)
      return needsFraction(unit)
                 ? std::max(demand.tolerance * demand.compositeFactor, unit / 4)
                 : std::max(demand.tolerance / 2, 2 * unit);
    if (isExact || isBoolean)
      return budget::kByteTableSteps;
    if (demand.target->bits > 8)
      return std::max(budget::kInt16TableSteps,
                      std::abs(y) * budget::kInt16TableShare);
    return isWide && isLastTry && !isDequantized ? budget::approximateSteps(8)
                                                 : budget::kByteTableSteps;
  }

  Lowering &lowering;
  Builder &builder;
  ElementwiseChains &chains;
  Value value;
  Demand demand;
  bool isBoolean;
  bool isDequantized = false;
  bool isLastTry = true;
};

/// An op that only a table computes, so that it always ends a tabulated chain
/// or lies inside one. Graph/Elementwise.cpp has its meaning.
struct Function : OpRule<Operation *, Kind::Function> {
  using OpRule::OpRule;

  Interval range(ArrayRef<Interval> operands) override {
    return boundFunction(op, operands);
  }
  void demand(const Demand &demand, Inputs &inputs) override {
    inputs.needOperands(demand.within(demand.tolerance / 2));
  }
  LogicalResult lower(Lowering &lowering, Builder &) override {
    return lowering.leaveInFloat(op, "has no integer form");
  }
};

struct Tabulate : Rule {
  Tabulate(Operation *op, Rule &own)
      : op(op), value(op->getResult(0)), own(own) {}

  Operation *op;
  Value value;
  Rule &own;

  Kind kind() const override { return Kind::Function; }
  Interval range(ArrayRef<Interval> operands) override {
    return own.range(operands);
  }
  void demand(const Demand &demand, Inputs &inputs) override {
    Value root = inputs.chains.endingAt(value).root;
    if (inputs.chains.bitsOfRoot(root) <= 16)
      return inputs.need(root, {});
    // A table resolves at most 20 bits of the inputs that matter, and the root
    // should have 4 more. Beyond 256, no function of a network still moves.
    Interval live = inputs.chains.liveInputs(value, inputs.ranges.of(root),
                                             demand.window, demand.tolerance);
    double reach = std::min(live.magnitude(), 256.0);
    inputs.need(root, {live + Interval::symmetric(reach), reach * pow2(-24)});
  }
  LogicalResult lower(Lowering &lowering, Builder &builder) override {
    Demand demand = lowering.demand(value);
    if (isa<QuantizeOp>(op))
      demand = Demand::of(*Quantization::of(value));
    else if (!isFloat(value))
      demand = Demand::of({1, 0, {0, 1}, 8});

    std::optional<ScaledSum> result = Tabulation(lowering, value, demand).run();
    if (!result)
      return lowering.refuse(op,
                             "ends a function that is too steep or too "
                             "large to tabulate within the numeric promise; "
                             "quantize its input and its result");
    if (isa<QuantizeOp>(op))
      return lowering.finishQuantize(value, result->codes());
    if (isFloat(value))
      return lowering.bind(value, *result);
    return lowering.replace(value, builder.create<tosa::CastOp>(
                                       value.getType(), result->codes().value));
  }
};

} // namespace

std::unique_ptr<Rule> createTableRule(Operation *op, Rule &own) {
  return std::make_unique<Tabulate>(op, own);
}

void addTablesRules(RuleSet &rules) {
  using namespace tosa;
  rules.add<Function, CeilOp, CosOp, ErfOp, ExpOp, FloorOp, LogOp, PowOp,
            ReciprocalOp, RsqrtOp, SigmoidOp, SinOp, TanhOp, LogicalAndOp,
            LogicalNotOp, LogicalOrOp, LogicalXorOp>();
}

} // namespace mlir::tosa_rescale::qdq
