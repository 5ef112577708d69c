// Vela copies tables into 2 KiB of the NPU's memory, and in three cases an op
// then finds something else there.

#include "Npu/Legalize.h"
#include "Npu/VelaFaults.h"

namespace mlir::tosa_rescale::qdq {
namespace {
using namespace tosa;

/// The first reader of `op` that may not be fused into it.
Operation *afterScaling(Operation *op) {
  do
    op = soleReader(op->getResult(0));
  while (isa_and_present<RescaleOp>(op));
  return op;
}

/// Ethos-U85: Vela loads all tables of a chain before it starts, but one of 16
/// bits fills the memory. It chains nothing to a result that has two readers.
void breakChainOfTables(Builder &builder, TableOp first) {
  Value result = first;
  if (auto shift = dyn_cast_if_present<RescaleOp>(soleReader(result));
      shift && isNarrow(shift))
    result = shift;
  Operation *next = soleReader(result);
  for (int chained = 0; next && !isa<TableOp>(next);
       next = soleReader(next->getResult(0)))
    if (isElementwise(next) ? ++chained > kMaxChainedOps
                            : !isa<RescaleOp, ClampOp, CastOp>(next))
      return;
  if (!next || next == soleReader(result) ||
      (bitsOf(first) == 8 && bitsOf(next->getResult(0)) == 8))
    return;
  builder.location = first.getLoc();
  separateReaders(builder, result, [&] {
    Codes x = builder.centre(Codes::unknown(result));
    Codes same{builder.create<MaximumOp>(x.value.getType(), x.value, x.value),
               x.range};
    return builder.rescale(same, 0, 1, bitsOf(result)).value;
  });
}

/// Vela reserves no memory for a table that it fuses into a transpose.
void keepOutOfTranspose(Builder &builder, TableOp table) {
  Operation *producer = table;
  do
    producer = soleProducer(producer->getOperand(0));
  while (isa_and_present<RescaleOp>(producer));
  if (isa_and_present<TransposeOp>(producer) ||
      (isa_and_present<DepthwiseConv2DOp>(producer) &&
       shapeOf(producer->getOperand(1))[3] > 1)) {
    buildBefore(builder, table);
    table.getInput1Mutable().set(throughMaximum(builder, table.getInput1()));
  }
}

/// The ops in the order in which Vela runs them: depth first from the results.
/// Its rewrites may swap operands.
SmallVector<Operation *> runOrder(Block &block, bool swapsOperands) {
  SmallVector<Operation *> order;
  DenseSet<Operation *> seen;
  SmallVector<std::pair<Operation *, unsigned>> path{{&block.back(), 0}};
  while (!path.empty()) {
    auto &[op, visited] = path.back();
    unsigned count = op->getNumOperands(), index = visited++;
    if (index == count)
      order.push_back(path.pop_back_val().first);
    else if (Operation *producer =
                 op->getOperand(swapsOperands ? count - 1 - index : index)
                     .getDefiningOp();
             producer && seen.insert(producer).second)
      path.emplace_back(producer, 0);
  }
  return order;
}

/// Every op without a table overwrites those in memory. Vela forgets that for
/// transposes and matmuls, so a table that it uses again is not loaded again.
void findStaleTables(ArrayRef<Operation *> order,
                     SetVector<Operation *> &stale) {
  DenseMap<Attribute, bool> isOverwritten;
  auto overwrite = [&] {
    for (auto &entry : isOverwritten)
      entry.second = true;
  };
  for (Operation *op : order) {
    if (auto table = dyn_cast<TableOp>(op)) {
      if (isOverwritten[constantOf(table.getTable())])
        stale.insert(op);
      // A matmul starts by transposing one operand, maybe before the other.
      if (anyReader(table, llvm::IsaPred<MatMulOp>))
        overwrite();
    } else if (isa<TransposeOp, ReduceSumOp>(op) || isDecomposed(op)) {
      overwrite();
    } else if ((isElementwise(op) || WindowGeometry::of(op)) &&
               !isa_and_present<TableOp>(afterScaling(op))) {
      isOverwritten.clear();
    }
  }
}

} // namespace

void protectTables(Builder &builder, Block &block) {
  auto tables = llvm::to_vector(block.getOps<TableOp>());
  if (builder.target.chainsOps)
    for (TableOp table : tables)
      breakChainOfTables(builder, table);
  if (builder.target.hasTableMemory || tables.empty())
    return;
  for (TableOp table : tables)
    keepOutOfTranspose(builder, table);
  SetVector<Operation *> stale;
  for (bool swapsOperands : {false, true})
    findStaleTables(runOrder(block, swapsOperands), stale);
  for (Operation *table : stale) {
    buildBefore(builder, table);
    Value index = throughMaximum(builder, table->getOperand(0));
    table->setOperand(0, throughClamp(builder, index));
  }
}

} // namespace mlir::tosa_rescale::qdq
