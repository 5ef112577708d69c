// A chain of reshapes, transposes and slices is one slice of its source and one
// permutation, however it is written. If a convolution made the source, slices
// of its channels become smaller convolutions. That splits a fused qkv
// projection, and lets each attention head be written where the matmul reads
// it.

#include "Emit/Contraction.h"
#include "Layout/IndexMap.h"
#include "Layout/Layouts.h"
#include "Layout/Plan.h"

namespace mlir::tosa_rescale::qdq {

namespace {
using namespace tosa;

/// With more slices than this, it is the whole tensor that is transposed.
constexpr unsigned kMaxHoistedSlices = 4;

struct MovementChain {
  Value source;
  IndexMap map;
  /// The tables, clamps and rescales on the way, which work in any layout.
  SmallVector<Operation *, 1> elementwise;
  bool transposes = false, slices = false;
  /// Vela runs a slice of more than three axes as one op for each outer index.
  bool slicesBatch = false;
};

class MovementPlanner {
public:
  explicit MovementPlanner(Operation *root) {
    root->walk([&](Operation *op) { follow(op); });
    for (auto &[value, chain] : chains)
      if (isEnd(value))
        ends[chain.source].push_back(value);
  }

  void rewrite(Builder &builder, Operation *op) {
    Value end = op->getNumResults() == 1 ? op->getResult(0) : Value();
    auto found = chains.find(end);
    if (found == chains.end() ||
        !llvm::is_contained(ends.lookup(found->second.source), end))
      return;
    MovementChain &chain = found->second;
    std::optional<Layer> layer = splittableLayer(chain.source);
    if (!chain.transposes && !chain.slicesBatch &&
        !(layer && ends[chain.source].size() > 1))
      return;

    // Vela transposes a matmul's second operand, and cancels that against ours.
    bool forMatmul = chain.transposes && end.hasOneUse() &&
                     isa<MatMulOp>(*end.user_begin()) &&
                     end.use_begin()->getOperandNumber() == 1;
    IndexMap map = chain.map;
    if (forMatmul && !map.transpose(shapeOf(end), {0, 2, 1})) {
      forMatmul = false;
      map = chain.map;
    }
    std::optional<Codes> moved = emit(builder, chain, map, layer);
    if (!moved)
      return;
    ArrayRef<int64_t> shape = shapeOf(end);
    if (forMatmul)
      moved = builder.transpose(
          builder.reshape(*moved, {1, shape[0], shape[2], shape[1]}),
          {0, 1, 3, 2});
    Value result = builder.reshape(*moved, shape).value;
    replaced[end] = result;
    // The readers that went on with the chain are replaced in their turn.
    end.replaceAllUsesWith(result);
  }

private:
  /// Extends the chain that reaches `op`, or starts one at it.
  void follow(Operation *op) {
    bool moves = isa<ReshapeOp, TransposeOp, SliceOp>(op);
    if (!(moves || worksInAnyLayout(op)) ||
        !elementOf(op->getResult(0)).isInteger() || !isNarrow(op->getResult(0)))
      return;
    Value input = op->getOperand(0);
    if (auto before = chains.find(input);
        before != chains.end() && canPass(input, before->second, op))
      if (MovementChain chain = before->second; extend(chain, op)) {
        chains.insert({op->getResult(0), std::move(chain)});
        continued.insert(op);
        return;
      }
    MovementChain chain{input, IndexMap(countOf(shapeOf(input)))};
    if (moves && !isConstantOp(input.getDefiningOp()) && extend(chain, op))
      chains.insert({op->getResult(0), std::move(chain)});
  }

  /// Whether `reader` may redo the chain's work for itself.
  static bool canPass(Value value, const MovementChain &chain,
                      Operation *reader) {
    if (reader->getBlock() != value.getParentBlock())
      return false;
    if (value.hasOneUse() ||
        (!chain.transposes && !chain.slices && chain.elementwise.empty()))
      return true;
    return !value.hasNUsesOrMore(kMaxHoistedSlices + 1) &&
           llvm::all_of(value.getUsers(), llvm::IsaPred<SliceOp>);
  }

  static bool extend(MovementChain &chain, Operation *op) {
    ArrayRef<int64_t> shape = shapeOf(op->getOperand(0));
    if (auto transpose = dyn_cast<TransposeOp>(op)) {
      chain.transposes = true;
      return chain.map.transpose(shape, permutationOf(transpose));
    }
    if (auto slice = dyn_cast<SliceOp>(op)) {
      chain.slices = true;
      chain.slicesBatch |=
          shape.size() > 3 && countOf(shapeOf(slice).drop_back(3)) > 1;
      std::optional<Shape> start = constantShape(slice.getStart());
      return start && chain.map.slice(shape, *start, shapeOf(slice));
    }
    if (!isa<ReshapeOp>(op))
      chain.elementwise.push_back(op);
    return true;
  }

  bool isEnd(Value value) const {
    return llvm::any_of(value.getUsers(), [&](Operation *reader) {
      return !continued.contains(reader);
    });
  }

  /// The channels that the chain takes, if it takes them of every pixel.
  static std::optional<Channels> channelsOf(const MovementChain &chain) {
    IndexMap::Box box = *chain.map.box();
    int64_t count = shapeOf(chain.source).back();
    if (box.size == box.shape)
      return channelRange(0, count);
    // The box's first axis is the pixels, and perhaps a factor of the channels.
    int64_t inner = countOf(ArrayRef(box.shape).drop_front());
    if (box.size[0] != box.shape[0] || count % inner)
      return std::nullopt;
    box.size[0] = box.shape[0] = count / inner;
    Channels channels;
    View::of(box.shape).sliced(box.start, box.size).forEach([&](int64_t i) {
      channels.push_back(i);
    });
    return channels;
  }

  /// A convolution reads a slice where it lies, as each group of a grouped one
  /// does. A split would save nothing, and read its own input again for each
  /// part.
  bool isReadInPlace(Value end) const {
    const MovementChain &chain = chains.find(end)->second;
    return !chain.transposes && !chain.slicesBatch &&
           chain.elementwise.empty() &&
           llvm::all_of(end.getUsers(), llvm::IsaPred<Conv2DOp>);
  }

  /// The convolution that made `source`, if its chains share out its channels.
  std::optional<Layer> splittableLayer(Value source) {
    auto [entry, isNew] = layers.try_emplace(source);
    if (!isNew)
      return entry->second;
    std::optional<Layer> layer = Layer::endingAt(source);
    if (!layer || llvm::any_of(source.getUsers(), [&](Operation *reader) {
          return reader->getNumResults() != 1 ||
                 !chains.contains(reader->getResult(0));
        }))
      return std::nullopt;
    if (llvm::all_of(ends[source],
                     [&](Value end) { return isReadInPlace(end); }))
      return std::nullopt;
    int64_t taken = 0;
    for (Value end : ends[source]) {
      auto channels = channelsOf(chains.find(end)->second);
      if (!channels || int64_t(channels->size()) < kChannelGroup / 2)
        return std::nullopt;
      taken += channels->size();
    }
    return taken <= shapeOf(source).back() ? entry->second = layer
                                           : std::nullopt;
  }

  std::optional<Codes> emit(Builder &builder, const MovementChain &chain,
                            const IndexMap &map,
                            const std::optional<Layer> &layer) {
    auto [shape, permutation] = map.permutation();
    PermutationProblem problem{shape, permutation, bitsOf(chain.source)};
    Channels channels = layer ? *channelsOf(chain) : Channels();
    int64_t count = channels.size();
    if (layer && (layer->isPointwise() || shapeOf(chain.source)[0] == 1)) {
      problem.layerChannels = count;
      problem.layerInputBytes =
          shapeOf(layer->input())[3] * bitsOf(layer->input()) / 8;
      problem.layerIsPointwise = layer->isPointwise();
    }
    const std::optional<SmallVector<Move>> &plan =
        planFor(problem, builder.target);
    if (!plan)
      return std::nullopt;

    ArrayRef<Move> moves = *plan;
    Codes x = Codes::unknown(replaced.lookup_or(chain.source, chain.source));
    if (!moves.empty() && moves.front().kind == Move::SplitLayer) {
      x = splitLayer(builder, *layer, channels, moves.consume_front().shape,
                     chain);
    } else if (layer && count < x.shape().back()) {
      x = applyElementwise(
          builder, chain,
          layer->someChannels(builder, layer->input(), channels));
    } else {
      IndexMap::Box box = *map.box();
      if (box.size != box.shape)
        x = builder.slice(builder.reshape(x, box.shape), box.start, box.size);
      x = applyElementwise(builder, chain, x);
    }
    for (const Move &move : moves)
      x = emitMove(builder, x, move);
    return x;
  }

  /// A network repeats few shapes.
  const std::optional<SmallVector<Move>> &
  planFor(const PermutationProblem &problem, const Target &target) {
    for (auto &[known, plan] : plans)
      if (known == problem)
        return plan;
    return plans.emplace_back(problem, planPermutation(problem, target)).second;
  }

  static Codes applyElementwise(Builder &builder, const MovementChain &chain,
                                Codes x) {
    for (Operation *op : chain.elementwise) {
      SmallVector<Value> operands(op->getOperands());
      operands[0] = x.value;
      x = Codes::unknown(builder.recreate(op, operands, x.value.getType()));
    }
    return x;
  }

  /// Vela lets each convolution write into the concat's result.
  static Codes splitLayer(Builder &builder, const Layer &layer,
                          ArrayRef<int64_t> channels, ArrayRef<int64_t> shape,
                          const MovementChain &chain) {
    Codes input = Codes::unknown(layer.input());
    bool isBatch = shape[0] > 1;
    if (isBatch || input.shape()[0] > 1)
      input = builder.reshape(input, {1, shape[0], shape[1], input.shape()[3]});
    SmallVector<Codes> parts;
    for (int64_t i = 0; i < shape[2]; ++i)
      parts.push_back(applyElementwise(
          builder, chain,
          layer.someChannels(builder, input.value,
                             channels.slice(i * shape[3], shape[3]))));
    return builder.concat(parts, isBatch ? 2 : 1);
  }

  static Codes emitMove(Builder &builder, Codes x, const Move &move) {
    ArrayRef<int64_t> s = move.shape, p = move.permutation;
    if (move.kind == Move::Transpose)
      return builder.transpose(builder.reshape(x, {1, s[0], s[1], s[2]}),
                               {0, p[0] + 1, p[1] + 1, p[2] + 1});
    Channels sources;
    auto collect = [&](const View &view) {
      view.forEach([&](int64_t i) { sources.push_back(i); });
    };
    if (move.kind == Move::Shuffle) {
      Shape pixel(s), size = imageOfRows(std::exchange(pixel[0], 1));
      collect(View::of(pixel).transposed(p));
      return selectByConvolution(
          builder, builder.reshape(x, {1, size[0], size[1], countOf(pixel)}), 1,
          sources);
    }
    if (move.kind == Move::Interleave) {
      int64_t group = interleavedPixels(s[2]);
      collect(View::of({s[1], group}).transposed({1, 0}));
      return selectByConvolution(
          builder, builder.reshape(x, {s[0], s[1], s[2] / group, group}), s[1],
          sources);
    }
    SmallVector<Codes> parts;
    bool isOuter = move.kind == Move::CopyOuter;
    x = builder.reshape(x, isOuter ? Shape{1, s[0], s[1] * s[2], s[3]}
                                   : Shape{1, s[0], s[1], s[2] * s[3]});
    for (int64_t i = 0; i < s[isOuter ? 1 : 2]; ++i)
      parts.push_back(
          isOuter
              ? builder.slice(x, {0, 0, i * s[2], 0}, {1, s[0], s[2], s[3]})
              : builder.slice(x, {0, 0, 0, i * s[3]}, {1, s[0], s[1], s[3]}));
    return builder.concat(parts, isOuter ? 3 : 2);
  }

  llvm::MapVector<Value, MovementChain> chains;
  /// The ops that extend their operand's chain.
  DenseSet<Operation *> continued;
  /// For each source, the values of its chains that something else reads.
  DenseMap<Value, SmallVector<Value, 1>> ends;
  DenseMap<Value, Value> replaced;
  DenseMap<Value, std::optional<Layer>> layers;
  SmallVector<std::pair<PermutationProblem, std::optional<SmallVector<Move>>>,
              0>
      plans;
};

} // namespace

bool replanMovement(Operation *root, const Target &target) {
  MovementPlanner planner(root);
  return sweep(root, target, [&](Builder &builder, Operation *op) {
    planner.rewrite(builder, op);
  });
}

} // namespace mlir::tosa_rescale::qdq
