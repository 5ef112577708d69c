// Fits int16 tables to a function of an integer.
//
// One interpolated table spans the whole domain. Every input is then simulated,
// and wherever the result is out of tolerance a further table, zoomed in on
// that place and zero elsewhere, adds what is missing.

#ifndef TOSA_RESCALE_NUMERICS_TABLEFIT_H
#define TOSA_RESCALE_NUMERICS_TABLEFIT_H

#include "Numerics/Interval.h"

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

namespace mlir::tosa_rescale::qdq {

/// unit * round(TABLE(saturate((x - centre) * indexGain())) / 128)
struct InterpolatedTable {
  static constexpr int kIntervals = 512;
  static constexpr int kFractionBits = 7;

  int64_t centre;
  /// Neighbouring entries lie 2^spacing inputs apart.
  int spacing;
  double unit;
  /// The 7 fraction bits of the interpolation are kept, and not rounded.
  bool keepsFraction = false;
  std::array<int16_t, kIntervals + 1> entries{};

  double indexGain() const { return pow2(kFractionBits - spacing); }
  int64_t knot(int entry) const {
    return centre + (entry - kIntervals / 2) * (int64_t(1) << spacing);
  }
  double operator()(int64_t x) const;
};

struct TableProblem {
  /// The input of the first value. The others follow one by one.
  int64_t first;
  std::vector<double> values;
  /// The error allowed at each input.
  std::vector<double> allowed;
  /// The unit of the first table, which `values` must fit as int16.
  double unit;
  /// Whether the sum of the tables is rounded to an integer.
  bool rounded;
  bool keepsFraction = false;
};

struct TableFit {
  std::vector<InterpolatedTable> tables;
  double error = 0;
};

/// Empty if more than `maxTables` would be needed.
std::optional<TableFit> fitTables(const TableProblem &problem,
                                  size_t maxTables);

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_NUMERICS_TABLEFIT_H
