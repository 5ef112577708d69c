"""Chooses the sites to widen to int16: those that buy the most accuracy for their cycles."""

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

from torch.fx import Node

from .accuracy import Simulator
from .graphs import argument_of, variable_inputs
from .ops import LAYERS, MATMULS, NORMS, SOFTMAXES, TRANSPOSED_CONVOLUTIONS, is_elementwise, op_of
from .placement import Site
from .ranges import Width

# Where the target is out of reach, the search settles for this much less than all-int16.
_CEILING_MARGIN_DB = 2.0
_SEARCH_SAMPLES = 16
# How much simulation to spend on narrowing, in the units of `_widening_cost`: some 20 seconds.
_NARROWING_BUDGET = 1.5e9
_MOST_NARROWING_TRIALS = 64
# An int8 table is free after a layer. In int16, functions and norms work in int32 between passes.
_EXTRA_PASSES_FOR_A_FUNCTION = 6


class _Rates(NamedTuple):
    """Roughly how much work in int16 costs one cycle more than the same work in int8."""

    elements: float
    layer_products: float
    matmul_products: float


_U85 = _Rates(4, 256, 128)
# Ethos-U55 has no int16 matmul, and the compiler builds one from several passes.
_RATES = {"tosa": _U85, "ethos-u55": _Rates(1, 128, 4), "ethos-u85": _U85}


def choose_wide_sites(
    simulator: Simulator,
    sites: list[Site],
    pinned: dict[Site, Width],
    target: str,
    target_sqnr: float,
) -> set[Site]:
    fixed = {site for site, width in pinned.items() if width == "int16"}
    free = [site for site in sites if site not in pinned]

    def sqnr(widened: Sequence[Site], rows: Sequence[int]) -> float:
        return simulator.sqnr(fixed.union(widened), rows)

    everything = simulator.rows
    subset = everything[:: math.ceil(len(everything) / _SEARCH_SAMPLES)]
    if (narrowest := sqnr([], everything)) >= target_sqnr:
        return fixed
    goal = min(target_sqnr, sqnr(free, everything) - _CEILING_MARGIN_DB)
    if narrowest >= goal:
        return fixed
    harm = simulator.harm(subset)
    ranked = sorted(free, key=lambda site: -harm[site] / _widening_cost(site, _RATES[target]))

    def extend(widened: list[Site], rows: Sequence[int]) -> list[Site]:
        """Adds the shortest run of the best remaining sites that reaches the goal."""
        rest = [site for site in ranked if site not in widened]
        count = bisect.bisect_left(
            range(len(rest)), True, key=lambda n: sqnr(widened + rest[:n], rows) >= goal
        )
        return widened + rest[:count]

    widened = extend([], subset)
    # The last site added may be a large step, which makes small ones before it needless.
    trial_cost = len(subset) * sum(_widening_cost(site, _U85) for site in sites)
    trials = min(int(_NARROWING_BUDGET / trial_cost), _MOST_NARROWING_TRIALS)
    for site in widened[::-1][:trials]:
        without = [other for other in widened if other is not site]
        if sqnr(without, subset) >= goal:
            widened = without
    if subset != everything and sqnr(widened, everything) < goal:
        widened = extend(widened, everything)
    return fixed.union(widened)


def _widening_cost(site: Site, rates: _Rates) -> float:
    """The cycles that int16 adds to writing the tensors and to the ops that read them."""
    users = dict.fromkeys(user for node in site.nodes for user in node.users)
    writing = sum(map(_size, site.sources)) / rates.elements
    return 1 + writing + sum(_reading_cost(user, rates) for user in users)


def _size(node: Node) -> int:
    return int(node.meta["val"].numel())


def _reading_cost(node: Node, rates: _Rates) -> float:
    if op_of(node) in MATMULS:
        depth = int(argument_of(node, 0).meta["val"].shape[-1])
        return _size(node) * depth / rates.matmul_products
    if op_of(node) in LAYERS:
        depth = int(argument_of(node, 1).meta["val"].shape[1:].numel())
        walked = argument_of(node, 0) if op_of(node) in TRANSPOSED_CONVOLUTIONS else node
        return _size(walked) * depth / rates.layer_products
    is_function = is_elementwise(node) and len(variable_inputs(node)) == 1
    if is_function or op_of(node) in NORMS | SOFTMAXES:
        return _size(node) * _EXTRA_PASSES_FOR_A_FUNCTION / rates.elements
    return 0
