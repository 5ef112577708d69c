#include "Layout/Plan.h"

#include <map>
#include <queue>

namespace mlir::tosa_rescale::qdq {

namespace {

/// What an op costs however small it is.
constexpr double kCyclesPerOp = 400;
/// An NPU's registers hold no longer axis.
constexpr int64_t kMaxSide = 1 << 16;
/// Each slice is an op, and each shuffle has the square of this many weights.
constexpr int64_t kMaxSlices = 32, kMaxShuffled = 512;
/// Each part of a split convolution reads the input again. Vela charges 1,229
/// cycles for the 24,576 bytes of a head of MiniLM.
constexpr double kCyclesPerByteReread = 0.05;
/// The most planes that one convolution interleaves, and the most batches, each
/// of which Vela runs as an op.
constexpr int64_t kMaxPlanes = 8, kMaxBatches = 8;
/// An axis this long is also tried as two.
constexpr int64_t kLongAxis = 128;
/// The cost table has transposes for this last axis, and this ratio of sides.
constexpr double kThinDepth = 4, kSkew = 256;

/// The work on `depth` channels, as a multiple of what is needed.
double padding(int64_t depth, int64_t group = kChannelGroup) {
  return double(llvm::alignTo(depth, group)) / depth;
}

/// Merges the axes that are neighbours both before and after.
void mergeAxes(PermutationProblem &problem) {
  Shape &order = problem.permutation;
  for (size_t i = order.size(); i-- > 1;)
    if (int64_t axis = order[i]; axis == order[i - 1] + 1) {
      problem.shape[axis - 1] *= problem.shape[axis];
      problem.shape.erase(problem.shape.begin() + axis);
      order.erase(order.begin() + i);
      for (int64_t &each : order)
        each -= each > axis;
    }
}

/// Cuts the longest axes in two, so that a pass can work in square blocks.
void splitLongAxes(PermutationProblem &problem) {
  Shape &shape = problem.shape, &order = problem.permutation;
  while (shape.size() < kMaxPlannedAxes - 1) {
    int64_t axis = llvm::max_element(shape) - shape.begin(), size = shape[axis];
    int64_t step = size % kChannelGroup ? 1 : kChannelGroup;
    int64_t inner = llvm::alignTo(int64_t(std::sqrt(size)), step);
    while (inner < size && size % inner)
      inner += step;
    if (size <= kLongAxis || inner >= size)
      return;
    shape[axis] /= inner;
    shape.insert(shape.begin() + axis + 1, inner);
    for (int64_t &each : order)
      each += each > axis;
    order.insert(llvm::find(order, axis) + 1, axis + 1);
  }
}

class Search {
public:
  Search(const PermutationProblem &problem, const Target &target)
      : problem(problem), costs(target.costs), elements(countOf(problem.shape)),
        perProduct((problem.bits == 8 ? target.int8Costs : target.int16Costs)
                       .convolution),
        place(invertPermutationVector(problem.permutation)) {}

  std::optional<SmallVector<Move>> run() {
    Shape start = llvm::to_vector<4>(llvm::seq<int64_t>(problem.shape.size()));
    best[start] = {};
    queue.push({0, start});
    while (!queue.empty()) {
      std::tie(cycles, order) = queue.top();
      queue.pop();
      if (order == problem.permutation)
        return path();
      if (cycles == best[order].cycles)
        tryMoves(/*isFirst=*/order == start);
    }
    return std::nullopt;
  }

private:
  SmallVector<Move> path() {
    SmallVector<Move> moves;
    for (const Node *node = &best[order]; node->move;
         node = &best[node->before])
      moves.insert(moves.begin(), *node->move);
    return moves;
  }

  int64_t sizeOf(size_t from, size_t to) const {
    int64_t size = 1;
    for (int64_t axis : ArrayRef(order).slice(from, to - from))
      size *= problem.shape[axis];
    return size;
  }

  /// Offers the move that permutes the groups of axes between `cuts`.
  void offer(Move::Kind kind, ArrayRef<size_t> cuts,
             ArrayRef<int64_t> permutation, double perElement,
             int64_t ops = 1) {
    Shape next, shape;
    for (auto [i, group] : llvm::enumerate(permutation)) {
      next.append(order.begin() + cuts[group], order.begin() + cuts[group + 1]);
      shape.push_back(sizeOf(cuts[i], cuts[i + 1]));
    }
    double total = cycles + perElement * elements + ops * kCyclesPerOp;
    auto [node, isNew] = best.try_emplace(next);
    if (isNew || total < node->second.cycles) {
      node->second = {total, order, Move{kind, shape, Shape(permutation)}};
      queue.push({total, next});
    }
  }

  void tryMoves(bool isFirst) {
    size_t rank = order.size();
    for (size_t i = 0; i < rank; ++i) {
      tryShuffle(i);
      for (size_t j = i + 1; j < rank; ++j) {
        tryTransposes(i, j);
        tryInterleave(i, j);
        for (size_t k = j + 1; k < rank; ++k)
          tryCopies(i, j, k, isFirst);
      }
    }
  }

  /// `skew` is how many times longer than the result's last axis the side is
  /// that the NPU must buffer.
  double transposeCost(double sourceDepth, double resultDepth,
                       double skew) const {
    auto thinness = [](double depth) {
      return std::max(kChannelGroup / depth - 1, 0.0) /
             (kChannelGroup / kThinDepth - 1);
    };
    double base = costs.matrixTranspose;
    return std::max(
        {base + (costs.thinResultTranspose - base) * thinness(resultDepth),
         base + (costs.thinSourceTranspose - base) *
                    std::min(thinness(sourceDepth), 1.0),
         base + (costs.skewedTranspose - base) * (skew > kChannelGroup / 2) *
                    skew / kSkew});
  }

  void tryTransposes(size_t i, size_t j) {
    size_t cuts[] = {0, i, j, order.size()};
    double a = sizeOf(0, i), b = sizeOf(i, j), c = sizeOf(j, order.size());
    if (std::max({a, b, c}) > kMaxSide)
      return;
    offer(Move::Transpose, cuts, {0, 2, 1}, transposeCost(c, b, c / b));
    if (i == 0)
      return;
    offer(Move::Transpose, cuts, {1, 0, 2},
          transposeCost(c, c, std::max(a, b) / c));
    offer(Move::Transpose, cuts, {2, 1, 0},
          transposeCost(c, a, c / std::min(a, b)));
    offer(Move::Transpose, cuts, {1, 2, 0},
          transposeCost(c, a, std::max(c / a, b / c)) +
              costs.rotatingTranspose - costs.matrixTranspose);
  }

  void tryCopies(size_t i, size_t j, size_t k, bool isFirst) {
    size_t cuts[] = {0, i, j, k, order.size()};
    int64_t n = sizeOf(0, i), a = sizeOf(i, j), b = sizeOf(j, k),
            c = sizeOf(k, order.size());
    if (std::max({n, a * b, a * c, b * c}) > kMaxSide)
      return;
    double copy = costs.copy * padding(c);
    if (a <= kMaxSlices)
      offer(Move::CopyOuter, cuts, {0, 2, 1, 3}, copy, a);
    if (b > kMaxSlices)
      return;
    offer(Move::CopyInner, cuts, {0, 2, 1, 3}, copy, b);
    if (isFirst && b * c == problem.layerChannels &&
        (n == 1 || problem.layerIsPointwise))
      offer(Move::SplitLayer, cuts, {0, 2, 1, 3},
            costs.convolutionResult * (padding(c) - 1) +
                problem.layerInputBytes * kCyclesPerByteReread / c,
            b);
  }

  double convolutionCost(int64_t products, int64_t channels) const {
    return std::max(costs.convolutionResult, products * perProduct) *
           padding(channels, kChannelGroup / 2);
  }

  /// Puts the axes from `i` on in the order that they have in the end.
  void tryShuffle(size_t i) {
    int64_t depth = sizeOf(i, order.size());
    if (depth > kMaxShuffled)
      return;
    SmallVector<size_t> cuts{0};
    llvm::append_range(cuts, llvm::seq(i, order.size() + 1));
    Shape groups = llvm::to_vector<4>(llvm::seq<int64_t>(cuts.size() - 1));
    llvm::sort(llvm::drop_begin(groups), [&](int64_t a, int64_t b) {
      return place[order[cuts[a]]] < place[order[cuts[b]]];
    });
    // On a small image, reading the weights takes longer than using them.
    double weights = double(depth) * depth * costs.convolutionResult / elements;
    offer(Move::Shuffle, cuts, groups,
          std::max(convolutionCost(depth, depth), weights));
  }

  void tryInterleave(size_t i, size_t j) {
    int64_t batches = sizeOf(0, i), planes = sizeOf(i, j);
    int64_t group = interleavedPixels(sizeOf(j, order.size()));
    if (batches <= kMaxBatches && planes <= kMaxPlanes)
      offer(Move::Interleave, {0, i, j, order.size()}, {0, 2, 1},
            convolutionCost(planes * kChannelGroup, planes * group) *
                padding(group),
            batches);
  }

  struct Node {
    double cycles = 0;
    Shape before;
    std::optional<Move> move;
  };
  using Entry = std::pair<double, Shape>;

  const PermutationProblem &problem;
  const Costs &costs;
  double elements, perProduct;
  /// Where each axis is in the end.
  SmallVector<int64_t> place;
  std::map<Shape, Node> best;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue;
  /// The state that moves are tried from, and what it cost to get there.
  Shape order;
  double cycles = 0;
};

} // namespace

int64_t interleavedPixels(int64_t pixels) {
  int64_t group = kChannelGroup;
  while (pixels % group)
    --group;
  return group;
}

std::optional<SmallVector<Move>> planPermutation(PermutationProblem problem,
                                                 const Target &target) {
  mergeAxes(problem);
  if (problem.shape.size() <= 1)
    return SmallVector<Move>();
  if (problem.shape.size() > kMaxPlannedAxes)
    return std::nullopt;
  splitLongAxes(problem);
  return Search(problem, target).run();
}

} // namespace mlir::tosa_rescale::qdq
