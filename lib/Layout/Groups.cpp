// TOSA has no grouped convolution, so front ends write one convolution for each
// slice of the channels, and a concat. An NPU takes as long for 2 channels in
// and out as for 8. So thin neighbours become one convolution, with their
// weights along its diagonal.

#include "Layout/Layouts.h"

namespace mlir::tosa_rescale::qdq {

namespace {
using namespace tosa;

constexpr int64_t kMostMerged = kChannelGroup / 2;

/// A layer that reads `depth` channels of `source`, from `first` on.
struct Group {
  Value source;
  int64_t first, depth, channels;
  Layer layer;

  static std::optional<Group> endingAt(Value part) {
    std::optional<Layer> layer = Layer::endingAt(part);
    auto slice = layer ? layer->input().getDefiningOp<SliceOp>() : nullptr;
    std::optional<Shape> start =
        slice ? constantShape(slice.getStart()) : std::nullopt;
    // With one channel, nothing tells a constant by channel from a shared one.
    if (!start || !part.hasOneUse() || shapeOf(part).back() == 1 ||
        shapeOf(slice).drop_back() != shapeOf(slice.getInput1()).drop_back())
      return std::nullopt;
    return Group{slice.getInput1(), start->back(), shapeOf(slice).back(),
                 shapeOf(part).back(), *layer};
  }

  /// The convolution is op 0, and its tail follows.
  Operation *op(size_t index) const {
    return index ? layer.tail[index - 1] : layer.conv;
  }
  size_t opCount() const { return layer.tail.size() + 1; }
};

/// The operands after the input and the weights.
MutableArrayRef<OpOperand> parametersOf(Operation *op) {
  return op->getOpOperands().drop_front(isa<Conv2DOp>(op) ? 2 : 1);
}

bool isByChannel(OpOperand &parameter) {
  return !isa<TableOp>(parameter.getOwner()) &&
         countOf(shapeOf(parameter.get())) > 1;
}

/// Whether they differ in nothing but what they have for each channel.
bool areAlike(Operation *a, Operation *b) {
  return a->getName() == b->getName() &&
         a->getAttrDictionary() == b->getAttrDictionary() &&
         a->getResult(0).getType() == b->getResult(0).getType() &&
         llvm::all_of_zip(
             parametersOf(a), parametersOf(b), [](OpOperand &x, OpOperand &y) {
               return isByChannel(x)
                          ? x.get().getType() == y.get().getType()
                          : constantOf(x.get()) == constantOf(y.get());
             });
}

bool continues(ArrayRef<Group> run, const Group &next) {
  const Group &last = run.back();
  return next.source == last.source && next.first == last.first + last.depth &&
         int64_t(run.size() + 1) * std::max(next.depth, next.channels) <=
             kMostMerged &&
         next.layer.weights().getType() == last.layer.weights().getType() &&
         next.opCount() == last.opCount() &&
         llvm::all_of(llvm::seq(next.opCount()), [&](size_t i) {
           return areAlike(last.op(i), next.op(i));
         });
}

Value diagonalWeights(Builder &builder, ArrayRef<Group> run) {
  Shape shape(shapeOf(run[0].layer.weights()));
  int64_t rows = countOf(ArrayRef(shape).drop_back()), depth = shape[3],
          count = run.size();
  shape[0] *= count;
  shape[3] *= count;
  std::vector<char> to(countOf(shape), run[0].layer.zeroWeight());
  for (auto [i, group] : llvm::enumerate(run)) {
    std::vector<char> from =
        StoredElements::of(group.layer.weights())->packed();
    for (int64_t row = 0; row < rows; ++row)
      std::copy_n(&from[row * depth], depth,
                  &to[((i * rows + row) * count + i) * depth]);
  }
  return builder.rawConstant(to, shape, 8);
}

/// The constants that the groups have as one operand of one of their ops, end
/// to end.
Value joinedParameter(Builder &builder, ArrayRef<Group> run, size_t op,
                      unsigned operand) {
  SmallVector<APInt> values;
  for (const Group &group : run)
    llvm::append_range(values, cast<DenseIntElementsAttr>(constantOf(
                                   group.op(op)->getOperand(operand))));
  RankedTensorType type = typeOf(run[0].op(op)->getOperand(operand));
  Shape shape(type.getShape());
  shape.back() = values.size();
  type = type.clone(shape);
  return builder.create<ConstOp>(type, DenseElementsAttr::get(type, values));
}

Codes merge(Builder &builder, ArrayRef<Group> run) {
  const Group &first = run.front();
  Shape size(shapeOf(first.layer.input())),
      shape(shapeOf(first.layer.result()));
  size[3] *= run.size();
  shape[3] *= run.size();
  builder.location = first.layer.conv->getLoc();
  Value x =
      builder.slice(Codes::unknown(first.source), {0, 0, 0, first.first}, size)
          .value;
  for (size_t i = 0; i < first.opCount(); ++i) {
    Operation *op = first.op(i);
    SmallVector<Value> operands(op->getOperands());
    operands[0] = x;
    if (op == first.layer.conv)
      operands[1] = diagonalWeights(builder, run);
    for (OpOperand &parameter : parametersOf(op))
      if (unsigned at = parameter.getOperandNumber(); isByChannel(parameter))
        operands[at] = joinedParameter(builder, run, i, at);
    x = builder.recreate(op, operands, typeOf(op->getResult(0)).clone(shape));
  }
  return Codes::unknown(x);
}

} // namespace

void mergeThinGroups(Builder &builder, Operation *op) {
  auto concat = dyn_cast<ConcatOp>(op);
  if (!concat || concat.getAxis() != 3)
    return;
  SmallVector<Codes> parts;
  for (ValueRange rest = concat.getOperands(); !rest.empty();) {
    SmallVector<Group> run;
    for (Value part : rest) {
      std::optional<Group> group = Group::endingAt(part);
      if (!group || (!run.empty() && !continues(run, *group)))
        break;
      run.push_back(*group);
    }
    parts.push_back(run.size() > 1 ? merge(builder, run)
                                   : Codes::unknown(rest.front()));
    rest = rest.drop_front(std::max<size_t>(run.size(), 1));
  }
  builder.location = op->getLoc();
  if (parts.size() < concat.getNumOperands())
    concat.replaceAllUsesWith(builder.concat(parts, 3).value);
}

} // namespace mlir::tosa_rescale::qdq
