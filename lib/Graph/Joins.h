// The one view of control flow that everything else shares.

#ifndef TOSA_RESCALE_GRAPH_JOINS_H
#define TOSA_RESCALE_GRAPH_JOINS_H

#include "Support/Ir.h"

namespace mlir::tosa_rescale::qdq {

/// A place where values cross a region's boundary: any sender may become the
/// value of every receiver, so all have one type.
struct Join {
  Operation *owner;
  SmallVector<OpOperand *, 2> senders;
  SmallVector<Value, 3> receivers;

  bool isInLoop() const;
};

/// The joins of `tosa.cond_if`, `tosa.while_loop`, `scf.if`, `scf.while` and
/// `scf.for` under `root`, outer ones first.
std::vector<Join> findJoins(Operation *root);

/// The join that each sender sends to.
DenseMap<OpOperand *, const Join *> indexSenders(ArrayRef<Join> joins);

/// An analysis gives up on a join's bound once it has moved this many times.
constexpr int kChangesBeforeWidening = 8;

} // namespace mlir::tosa_rescale::qdq

#endif // TOSA_RESCALE_GRAPH_JOINS_H
