"""What int16 costs, by the compiler's table of cycles for the target."""

from collections.abc import Mapping

from torch.fx import GraphModule, Node

from ..native import OpCosts, Target
from ..pytorch.graphs import argument_of, op_of, walk
from .editing import shape_of, variable_inputs
from .ops import (
    KINKED,
    LAYERS,
    MATMULS,
    NORMS,
    SOFTMAXES,
    TRANSPOSED_CONVOLUTIONS,
    groups_of,
    is_elementwise,
)
from .placement import Site

# What Vela estimates for starting one more op and loading its table.
CYCLES_PER_OP = 700
# The table's function is smooth. One with kinks takes about three int16 tables, with the clamps
# and the sums that join them.
_PASSES_FOR_A_KINK = 10


def widening_cost(site: Site, target: Target) -> float:
    """The cycles that int16 adds to the ops that read the site, and to writing it."""
    narrow, wide = target.int8_costs, target.int16_costs
    users = dict.fromkeys(user for node in site.nodes for user in node.users)
    reading = sum(cycles_of(user, wide) - cycles_of(user, narrow) for user in users)
    # An int8 function or rescale is free after a layer. In int16 it is a pass of its own.
    functions = [x for x in users if is_elementwise(x) and len(variable_inputs(x)) == 1]
    passes = sum(shape_of(node).numel() for node in site.sources)
    passes += sum(
        shape_of(x).numel() * (_PASSES_FOR_A_KINK if op_of(x) in KINKED else 1) for x in functions
    )
    return CYCLES_PER_OP + max(reading, 0) + passes * wide.function


def int8_cycles(module: GraphModule, target: Target) -> float:
    ops = [cycles_of(node, target.int8_costs) for node in walk(module)]
    return sum(cycles + CYCLES_PER_OP for cycles in ops if cycles) + CYCLES_PER_OP


def best_within(costs: Mapping[Site, float], allowance: float) -> list[Site]:
    """Takes the sites in their order, and passes over those that no longer fit."""
    chosen = []
    for site, cost in costs.items():
        if cost <= allowance:
            chosen.append(site)
            allowance -= cost
    return chosen


def cycles_of(node: Node, costs: OpCosts) -> float:
    if op_of(node) in MATMULS:
        return products_of(node) * costs.matmul
    if op_of(node) in LAYERS:
        is_depthwise = groups_of(node) > 1 and shape_of(argument_of(node, 1))[1] == 1
        return products_of(node) * (costs.depthwise if is_depthwise else costs.convolution)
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
