"""The cycles of an op, by the compiler's table for the target."""

from collections.abc import Hashable

from torch.fx import GraphModule, Node

from ..native import OpCosts, Target
from ..pytorch.graphs import argument_of, op_of, walk
from .editing import shape_of
from .ops import (
    LAYERS,
    MATMULS,
    NORMS,
    SOFTMAXES,
    TRANSPOSED_CONVOLUTIONS,
    groups_of,
    is_elementwise,
)

# What Vela estimates for starting one more op and loading its table.
CYCLES_PER_OP = 700
# An NPU stores this many channels together, so fewer cost the same.
CHANNEL_GROUP = 16


def int8_cycles(module: GraphModule, target: Target) -> float:
    ops = {work_of(node): cycles_of(node, target.int8_costs) for node in walk(module)}
    return sum(cycles + CYCLES_PER_OP for cycles in ops.values() if cycles) + CYCLES_PER_OP


def work_of(node: Node) -> Hashable:
    """The same for norms of one tensor, which the compiler merges."""
    return (op_of(node), argument_of(node, 0)) if op_of(node) in NORMS else node


def cycles_of(node: Node, costs: OpCosts) -> float:
    if op_of(node) in MATMULS:
        return products_of(node) * costs.matmul
    if op_of(node) in LAYERS:
        is_depthwise = groups_of(node) > 1 and shape_of(argument_of(node, 1))[1] == 1
        if is_depthwise:
            return products_of(node) * costs.depthwise
        weights = shape_of(argument_of(node, 1)).numel()
        return max(products_of(node) * costs.convolution, weights * costs.vector)
    if op_of(node) in NORMS | SOFTMAXES:
        rate = costs.normalization if op_of(node) in NORMS else costs.softmax
        return shape_of(node).numel() * rate
    return shape_of(node).numel() * costs.add if is_elementwise(node) else 0


def products_of(node: Node) -> int:
    if op_of(node) in MATMULS:
        return shape_of(node).numel() * shape_of(argument_of(node, 0))[-1]
    if op_of(node) in LAYERS:
        walked = argument_of(node, 0) if op_of(node) in TRANSPOSED_CONVOLUTIONS else node
        return shape_of(walked).numel() * shape_of(argument_of(node, 1))[1:].numel()
    return 0
