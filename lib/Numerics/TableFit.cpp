#include "Numerics/TableFit.h"

namespace mlir::tosa_rescale::qdq {

double InterpolatedTable::operator()(int64_t x) const {
  int64_t scaled = (x - centre) * (1 << kFractionBits);
  scaled = (scaled + (int64_t(1) << spacing >> 1)) >> spacing;
  int index = std::clamp<int64_t>(scaled, INT16_MIN, INT16_MAX) - INT16_MIN;
  int entry = index >> kFractionBits;
  int fraction = index - (entry << kFractionBits);
  int step = (entries[entry + 1] - entries[entry]) * fraction;
  if (keepsFraction)
    return unit * (entries[entry] + double(step) / (1 << kFractionBits));
  return unit * (entries[entry] +
                 ((step + (1 << (kFractionBits - 1))) >> kFractionBits));
}

namespace {

constexpr int kIntervals = InterpolatedTable::kIntervals;
/// A correction fades to zero over this many intervals at each end.
constexpr int kMargin = 3;

class Fitter {
public:
  explicit Fitter(const TableProblem &problem)
      : problem(problem), first(problem.first),
        last(first + problem.values.size() - 1), sum(problem.values.size()) {}

  std::optional<TableFit> run(size_t maxTables) {
    TableFit fit;
    for (std::optional<InterpolatedTable> table = base(); table;
         table = correction(fit.tables.front().spacing)) {
      if (fit.tables.size() == maxTables)
        return std::nullopt;
      fit.tables.push_back(*table);
      for (int64_t x = begin(*table); x <= end(*table); ++x)
        sum[x - first] += (*table)(x);
    }
    for (int64_t x = first; x <= last; ++x)
      fit.error = std::max(fit.error, error(x, 0));
    return fit;
  }

private:
  double missing(int64_t x) const {
    return problem.values[x - first] - sum[x - first];
  }
  double error(int64_t x, double added) const {
    double result = sum[x - first] + added;
    return std::abs((problem.rounded ? roundUp(result) : result) -
                    problem.values[x - first]);
  }
  bool fails(int64_t x, double added = 0) const {
    return error(x, added) > problem.allowed[x - first];
  }
  int64_t begin(const InterpolatedTable &table) const {
    return std::max(first, table.knot(0));
  }
  int64_t end(const InterpolatedTable &table) const {
    return std::min(last, table.knot(kIntervals));
  }

  /// What is missing at a knot. Just outside the domain, the line from the
  /// nearest knot inside is continued.
  double sample(int64_t knot, int64_t step) const {
    int64_t edge = std::clamp(knot, first, last);
    int64_t inner =
        std::clamp(knot + (knot < first ? step : -step), first, last);
    if (edge == knot || inner == edge)
      return missing(edge);
    return missing(edge) + (missing(edge) - missing(inner)) *
                               double(knot - edge) / double(edge - inner);
  }

  /// Samples at the knots, each moved by the mean gap between the curve and the
  /// chords beside it, so that the error has no bias.
  std::vector<double> sampleKnots(const InterpolatedTable &table) const {
    int64_t step = int64_t(1) << table.spacing;
    std::vector<double> samples, gaps(kIntervals + 2);
    for (int i = 0; i <= kIntervals; ++i)
      samples.push_back(sample(table.knot(i), step));
    for (int i = 0; i < kIntervals && step > 1; ++i) {
      int64_t middle = table.knot(i) + step / 2;
      if (first <= middle && middle <= last)
        gaps[i + 1] = missing(middle) - (samples[i] + samples[i + 1]) / 2;
    }
    gaps.front() = gaps[1];
    gaps.back() = gaps[kIntervals];
    // The smaller gap, so that a kink does not spoil its smooth neighbour.
    for (int i = 0; i <= kIntervals; ++i)
      samples[i] += 2.0 / 3 *
                    std::clamp(0.0, std::min(gaps[i], gaps[i + 1]),
                               std::max(gaps[i], gaps[i + 1]));
    return samples;
  }

  static void fill(InterpolatedTable &table,
                   const std::vector<double> &samples) {
    Interval int16 = Interval::ofBits(16), limits = int16;
    for (int i = 0; i <= kIntervals; ++i) {
      table.entries[i] = limits.clamp(std::nearbyint(samples[i] / table.unit));
      // TABLE requires that neighbours differ by an int16.
      limits = (int16 + table.entries[i]).clampedTo(int16);
    }
  }

  InterpolatedTable base() const {
    // A centre of 0 needs no subtraction before the table.
    Interval domain{double(first), double(last)};
    int64_t centre = domain.fits(16) ? 0 : (first + last + 1) / 2;
    int bits = ceilLog2(std::max({centre - first, last + 1 - centre, 1L})) + 1;
    InterpolatedTable table{centre, std::max(bits - 9, 0), problem.unit,
                            problem.keepsFraction};
    fill(table, sampleKnots(table));
    return table;
  }

  /// The widest table that mends the first failure and breaks nothing.
  std::optional<InterpolatedTable> correction(int maxSpacing) const {
    int64_t from = first, to = last;
    while (from <= last && !fails(from))
      ++from;
    if (from > last)
      return std::nullopt;
    while (!fails(to))
      --to;
    double intervals = kIntervals - 4 * kMargin;
    int spacing = ceilLog2((to - from + 1) / intervals);
    for (spacing = std::clamp(spacing, 0, maxSpacing);; --spacing) {
      InterpolatedTable table = zoom(from, to, spacing);
      if (spacing == 0 || mends(table))
        return table;
    }
  }

  InterpolatedTable zoom(int64_t from, int64_t to, int spacing) const {
    int64_t reach = int64_t(kIntervals / 2 - 2 * kMargin) << spacing;
    bool nearZero = -reach <= from && to <= reach;
    int64_t centre = nearZero ? 0 : std::min(from + reach, (from + to) / 2);
    InterpolatedTable table{centre >> spacing << spacing, spacing, 0};
    std::vector<double> samples = sampleKnots(table);
    // Inputs outside the window read these entries.
    samples[0] = samples[kIntervals - 1] = samples[kIntervals] = 0;
    double largest = 0;
    for (double value : samples)
      largest = std::max(largest, std::abs(value));
    // Power-of-two units keep the sum of the tables exact.
    double finest = problem.rounded ? pow2(-10) / problem.unit : pow2(-13);
    table.unit =
        problem.unit *
        pow2(ceilLog2(std::max(largest / problem.unit / 16000, finest)));
    fill(table, samples);
    return table;
  }

  bool mends(const InterpolatedTable &table) const {
    for (int64_t x = begin(table); x <= end(table); ++x) {
      bool leftForNext = x > table.knot(kIntervals - kMargin) && fails(x);
      if (!leftForNext && fails(x, table(x)))
        return false;
    }
    return true;
  }

  const TableProblem &problem;
  int64_t first, last;
  std::vector<double> sum;
};

} // namespace

std::optional<TableFit> fitTables(const TableProblem &problem,
                                  size_t maxTables) {
  return Fitter(problem).run(maxTables);
}

} // namespace mlir::tosa_rescale::qdq
