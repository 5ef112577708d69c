"""What int16 costs. Sites share some of that: a norm is as slow with one wide side as with two."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping

from torch.fx import Node

from ..native import Target
from ..pytorch.graphs import argument_of, is_float, op_of
from .costs import CHANNEL_GROUP, CYCLES_PER_OP, cycles_of, work_of
from .editing import only_user, shape_of, variable_inputs
from .ops import KINKED, LAYERS, NORMS, SOFTMAXES, aten, channel_axis, is_elementwise
from .placement import Site

# The table's function is smooth. From int16 to int16, one with kinks takes about three tables, with
# the clamps and the sums that join them.
_PASSES_FOR_A_KINK = 8
# A table that writes part of a group of channels into a concat runs on the slower pooling unit.
_PASSES_FOR_A_THIN_PART = 2


class Prices:
    """In cycles, by the compiler's table for the target."""

    def __init__(self, sites: Collection[Site], target: Target) -> None:
        site_of = {node: site for site in sites for node in site.nodes}
        self._charges = {site: _charges(site, site_of, target) for site in sites}
        # What a site costs on top if another one is wide too.
        self._surcharges: dict[Site, dict[Site, float]] = {site: {} for site in sites}
        for site in sites:
            for result, elements in _kinks_after(site, site_of):
                cycles = elements * _PASSES_FOR_A_KINK * target.int16_costs.function
                self._surcharges[site][result] = self._surcharges[result][site] = cycles

    def total(self, sites: Iterable[Site]) -> float:
        paid: set[Hashable] = set()
        return sum(self._pay(site, paid) for site in sites)

    def ranked(self, harm: Mapping[Site, float], wide: Iterable[Site]) -> list[Site]:
        """Each site removes the most harm for what it adds to the cost of those before it."""
        sites, paid = list(harm), self._work_of(wide)
        sharers: dict[Hashable, list[int]] = defaultdict(list)
        for index, site in enumerate(sites):
            for work in (*self._charges[site], *self._surcharges[site]):
                sharers[work].append(index)

        def entry(index: int) -> tuple[float, int, float]:
            price = self._price(sites[index], paid)
            return -harm[sites[index]] / price, index, price

        queue, order = sorted(map(entry, range(len(sites)))), list[Site]()
        while queue:
            _, best, price = heapq.heappop(queue)
            # A site whose price has changed is in the queue again.
            if (site := sites[best]) not in paid and price == self._price(site, paid):
                order.append(site)
                affected = {x for work in self._charges[site].keys() - paid for x in sharers[work]}
                self._pay(site, paid)
                for index in affected:
                    if sites[index] not in paid:
                        heapq.heappush(queue, entry(index))
        return order

    def best_within(self, ranked: list[Site], allowance: float, wide: Iterable[Site]) -> list[Site]:
        """Takes the sites in their order, and passes over those that no longer fit."""
        chosen, paid = [], self._work_of(wide)
        for site in ranked:
            if site not in paid and self._price(site, paid) <= allowance:
                chosen.append(site)
                allowance -= self._pay(site, paid)
        return chosen

    def _work_of(self, sites: Iterable[Site]) -> set[Hashable]:
        return {work for site in sites for work in self._charges[site]}

    def _price(self, site: Site, paid: Collection[Hashable]) -> float:
        own = sum(cycles for work, cycles in self._charges[site].items() if work not in paid)
        return own + sum(x for other, x in self._surcharges[site].items() if other in paid)

    def _pay(self, site: Site, paid: set[Hashable]) -> float:
        price = self._price(site, paid)
        paid.update(self._charges[site])
        return price


def _charges(site: Site, quantized: Collection[Node], target: Target) -> dict[Hashable, float]:
    """The cycles that int16 adds to each piece of work. The site stands for its own."""
    narrow, wide = target.int8_costs, target.int16_costs
    slowed = [*_readers(site.nodes, quantized)]
    slowed += [node for node in site.sources if op_of(node) in NORMS | SOFTMAXES]
    charges = {work_of(x): max(cycles_of(x, wide) - cycles_of(x, narrow), 0) for x in slowed}
    # An int8 function or rescale is free after a layer. In int16 it is a pass of its own.
    elements = sum(_written_elements(node) for node in site.sources if node.op != "get_attr")
    for node in site.nodes:
        functions = [x for x in node.users if is_elementwise(x) and len(variable_inputs(x)) == 1]
        elements += _stored(node) * len(functions)
    return charges | {site: CYCLES_PER_OP + elements * wide.function}


def _kinks_after(site: Site, site_of: Mapping[Node, Site]) -> Iterator[tuple[Site, int]]:
    """The result of each function with kinks, and its size."""
    for node in site.nodes:
        for kink in (user for user in node.users if op_of(user) in KINKED):
            ends = (x for x in (kink, *_readers([kink], site_of)) if x in site_of)
            if end := next(ends, None):
                yield site_of[end], _stored(node)


def _readers(nodes: Iterable[Node], quantized: Collection[Node]) -> Iterator[Node]:
    """The ops from these tensors up to the next that are quantized."""
    pending, seen = list(nodes), set[Node]()
    while pending:
        for user in pending.pop().users:
            if user not in seen:
                seen.add(user)
                pending += [user] if is_float(user) and user not in quantized else []
                yield user


def _written_elements(node: Node) -> int:
    """An add or a norm writes either width in a pass that it has anyway."""
    if (is_elementwise(node) and len(variable_inputs(node)) > 1) or op_of(node) in NORMS:
        return 0
    is_thin = is_elementwise(node) and _stored(node) > shape_of(node).numel()
    return _stored(node) * (_PASSES_FOR_A_THIN_PART if is_thin else 1)


def _stored(node: Node) -> int:
    """Its elements, with the channels that fill up the last group of a layer or a concat's part."""
    shape, user = shape_of(node), only_user(node)
    if op_of(node) in LAYERS:
        channels = shape[channel_axis(node)]
    elif user and op_of(user) is aten.cat and argument_of(user, 1) in (-1, -3):
        channels = shape[argument_of(user, 1)]
    else:
        return shape.numel()
    return shape.numel() // max(channels, 1) * (channels + -channels % CHANNEL_GROUP)
