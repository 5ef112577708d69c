// The analyses of a float graph, each built on the ones before it.

#ifndef TOSA_RESCALE_GRAPH_FACTS_H
#define TOSA_RESCALE_GRAPH_FACTS_H

#include "Graph/Demands.h"

namespace mlir::tosa_rescale::qdq {

/// They hold until the float ops change.
struct Facts {
  explicit Facts(Operation *root, bool preferTables = false)
      : joins(findJoins(root)), constants(root), ranges(root, joins, constants),
        stretches(root, constants, preferTables),
        demands(root, joins, constants, ranges, stretches) {}

  std::vector<Join> joins;
  Constants constants;
  Ranges ranges;
  Stretches stretches;
  Demands demands;
};

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_GRAPH_FACTS_H
