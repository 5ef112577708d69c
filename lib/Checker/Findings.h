//===- Findings.h - What the interval analysis found ------------*- C++ -*-===//

#ifndef TOSARESCALE_LIB_ANALYSIS_FINDINGS_H
#define TOSARESCALE_LIB_ANALYSIS_FINDINGS_H

#include "TensorRange.h"

#include <string>

namespace mlir::tosa_rescale::checker {

/// A quantity's proven range, held against the limit that TOSA sets for it.
struct Check {
  Operation *op;
  const char *what;
  Interval range;
  Interval limit;
  /// The factor by which the range could grow and still keep the limit.
  double margin;
};

/// An op that may break a rule. `check` is absent where no range is at fault.
struct Violation {
  Operation *op;
  std::string message;
  std::optional<Check> check;
};

struct RescaleFacts {
  Operation *op;
  bool perChannel;
  /// One for each channel; empty unless both are constant.
  std::vector<int64_t> multipliers, shifts;
  Interval input, output;
  std::optional<Check> tightest;
};

struct Findings {
  int64_t operations = 0;
  /// Those with a float result, about which nothing is proven.
  int64_t floatOperations = 0;
  int64_t checks = 0;
  std::optional<Check> tightest;
  std::vector<Violation> violations;
  std::vector<RescaleFacts> rescales;
};

using RangeObserver = function_ref<void(Operation *, ArrayRef<TensorRange>)>;

/// Analyses every region of `root`. `observer` sees each reachable op once,
/// with the final ranges of its results.
Findings analyze(Operation *root, RangeObserver observer = nullptr);

} // namespace mlir::tosa_rescale::checker

#endif // TOSARESCALE_LIB_ANALYSIS_FINDINGS_H
