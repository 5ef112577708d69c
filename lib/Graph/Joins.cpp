#include "Graph/Joins.h"

namespace mlir::tosa_rescale::qdq {

bool Join::isInLoop() const { return !isa<tosa::IfOp, scf::IfOp>(owner); }

std::vector<Join> findJoins(Operation *root) {
  std::vector<Join> joins;
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    using Senders = MutableArrayRef<OpOperand>;
    auto connect = [&](ArrayRef<Senders> senders,
                       ArrayRef<ValueRange> receivers) {
      for (size_t i = 0; i < receivers.front().size(); ++i) {
        Join &join = joins.emplace_back(Join{op});
        for (Senders group : senders)
          join.senders.push_back(&group[i]);
        for (ValueRange group : receivers)
          join.receivers.push_back(group[i]);
      }
    };
    auto entry = [&](int i) -> ValueRange {
      return op->getRegion(i).getArguments();
    };
    auto exit = [&](int i) {
      return op->getRegion(i).front().getTerminator()->getOpOperands();
    };
    Senders operands = op->getOpOperands();
    ValueRange results = op->getResults();
    if (isa<tosa::IfOp>(op)) {
      connect({operands.drop_front()}, {entry(0), entry(1)});
      connect({exit(0), exit(1)}, {results});
    } else if (isa<scf::IfOp>(op) && !results.empty()) {
      connect({exit(0), exit(1)}, {results});
    } else if (isa<tosa::WhileOp>(op)) {
      connect({operands, exit(1)}, {entry(0), entry(1), results});
    } else if (isa<scf::WhileOp>(op)) {
      connect({operands, exit(1)}, {entry(0)});
      connect({exit(0).drop_front()}, {entry(1), results});
    } else if (isa<scf::ForOp>(op)) {
      connect({operands.take_back(results.size()), exit(0)},
              {entry(0).drop_front(), results});
    }
  });
  return joins;
}

DenseMap<OpOperand *, const Join *> indexSenders(ArrayRef<Join> joins) {
  DenseMap<OpOperand *, const Join *> index;
  for (const Join &join : joins)
    for (OpOperand *sender : join.senders)
      index[sender] = &join;
  return index;
}

} // namespace mlir::tosa_rescale::qdq
