// The analyses of a float graph, each built on the ones before it.

#ifndef TOSA_RESCALE_GRAPH_ANALYSES_H
#define TOSA_RESCALE_GRAPH_ANALYSES_H

#include "Graph/Demands.h"

namespace mlir::tosa_rescale::qdq {

/// They hold until the float ops change.
struct Analyses {
  explicit Analyses(Operation *root, bool preferTables = false)
      : joins(findJoins(root)), constants(root), rules(constants),
        ranges(root, joins, constants, rules),
        chains(root, constants, rules, preferTables),
        demands(root, joins, constants, rules, ranges, chains) {}

  std::vector<Join> joins;
  Constants constants;
  Rules rules;
  Ranges ranges;
  ElementwiseChains chains;
  Demands demands;
};

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_GRAPH_ANALYSES_H
