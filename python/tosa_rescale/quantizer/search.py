"""Chooses the sites to widen to int16: those that buy the most accuracy for their cycles."""

import bisect
from collections.abc import Callable, Sequence

from torch.fx import Node

from .accuracy import Simulator
from .graphs import argument_of
from .ops import LAYERS, MATMULS, TRANSPOSED_CONVOLUTIONS, op_of
from .placement import Site
from .ranges import Width

# Where the target is out of reach, the search settles for this much less than all-int16.
CEILING_MARGIN_DB = 2.0
_SEARCH_SAMPLES = 16
_NARROWING_TRIALS = 24
# An Ethos-U85-256 needs twice the cycles for int16, at these rates for int8.
_PRODUCTS_PER_CYCLE = 256
_ELEMENTS_PER_CYCLE = 4


def choose_wide_sites(
    simulator: Simulator,
    sites: list[Site],
    pinned: dict[Site, Width],
    samples: int,
    target_sqnr: float,
    on_trial: Callable[[], object],
) -> set[Site]:
    fixed = {site for site, width in pinned.items() if width == "int16"}
    free = [site for site in sites if site not in pinned]

    def sqnr(widened: Sequence[Site], rows: Sequence[int]) -> float:
        on_trial()
        return simulator.sqnr(fixed.union(widened), rows)

    everything = range(samples)
    subset = range(0, samples, -(-samples // _SEARCH_SAMPLES))
    if (narrowest := sqnr([], everything)) >= target_sqnr:
        return fixed
    goal = _goal(target_sqnr, sqnr(free, everything))
    if narrowest >= goal:
        return fixed
    harm = simulator.harm(subset)
    ranked = sorted(free, key=lambda site: -harm[site] / _widening_cost(site))

    def extend(widened: list[Site], rows: Sequence[int]) -> list[Site]:
        """Adds the shortest run of the best remaining sites that reaches the goal."""
        rest = [site for site in ranked if site not in widened]
        count = bisect.bisect_left(
            range(len(rest)), True, key=lambda n: sqnr(widened + rest[:n], rows) >= goal
        )
        return widened + rest[:count]

    widened = extend([], subset)
    # The last site added may be a large step, which makes small ones before it needless.
    for site in sorted(widened, key=harm.__getitem__)[:_NARROWING_TRIALS]:
        without = [other for other in widened if other is not site]
        if sqnr(without, subset) >= goal:
            widened = without
    if subset != everything and sqnr(widened, everything) < goal:
        widened = extend(widened, everything)
    return fixed.union(widened)


def _goal(target_sqnr: float, widest: float) -> float:
    return min(target_sqnr, widest - CEILING_MARGIN_DB)


def _widening_cost(site: Site) -> float:
    """Roughly the cycles that int16 adds to writing the tensors and to multiplying by them."""
    elements = sum(_size(node) for node in site.sources)
    users = {user for node in site.nodes for user in node.users}
    return 1 + elements / _ELEMENTS_PER_CYCLE + sum(map(_products, users)) / _PRODUCTS_PER_CYCLE


def _size(node: Node) -> int:
    return int(node.meta["val"].numel())


def _products(node: Node) -> int:
    if op_of(node) in MATMULS:
        return _size(node) * int(argument_of(node, 0).meta["val"].shape[-1])
    if op_of(node) in LAYERS:
        weight = argument_of(node, 1).meta["val"]
        walked = argument_of(node, 0) if op_of(node) in TRANSPOSED_CONVOLUTIONS else node
        return _size(walked) * int(weight.shape[1:].numel())
    return 0
