"""Decides which tensors are quantized, and which of them share one quantization."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch.fx import GraphModule, Node

from ..pytorch.graphs import (
    WHILE_LOOP,
    argument_of,
    is_float,
    op_of,
    placeholders_of,
    regions_of,
    results_of,
    walk,
)
from ..pytorch.state import Feedback
from .editing import captured_values, carried_values, only_user
from .masks import Masks, filled_tensor
from .ops import LAYERS, LOOKUPS, NORMS, RANGE_PRESERVING, aten, is_elementwise


@dataclass(eq=False)
class Site:
    """Tensors with one quantization. `sources` set its range, and `copies` only move them."""

    sources: list[Node]
    copies: list[Node] = field(default_factory=list)

    @property
    def nodes(self) -> list[Node]:
        return self.sources + self.copies

    @property
    def rounded(self) -> list[Node]:
        """The nodes at which quantizing changes a value: the sources, and fills that saturate."""
        return [*map(_rounded_at, self.sources), *filter(filled_tensor, self.copies)]


def _rounded_at(source: Node) -> Node:
    """Rounding the rows that are looked up gives the same as rounding a whole table, far sooner."""
    user = only_user(source)
    return user if source.op == "get_attr" and user and op_of(user) in LOOKUPS else source


def place(
    module: GraphModule, state: Sequence[Feedback], masks: Masks, left_in_float: set[Node]
) -> list[Site]:
    site_of: dict[Node, Site] = {}
    captured: dict[Node, Node] = {}
    for node in walk(module):
        for region in regions_of(node):
            placeholders = placeholders_of(region)[len(carried_values(node)) :]
            captured.update(zip(placeholders, captured_values(node), strict=True))
        if not is_float(node) or node in left_in_float or _stays_a_float_constant(node):
            continue
        origin = captured.get(node) or _moved_tensor(node)
        # A fill that must stay well below the other values needs a range of its own.
        if origin in site_of and not (node in masks.floors and filled_tensor(node)):
            site_of[node] = site_of[origin]
            site_of[node].copies.append(node)
        else:
            site_of[node] = Site([node])
    for node in walk(module):
        for first, *others in _meeting_values(node):
            for other in others:
                if first in site_of and other in site_of and other in site_of[other].sources:
                    _merge(site_of[first], site_of[other], site_of)
    inputs, results = placeholders_of(module), results_of(module)
    for feedback in state:  # So that firmware copies the codes back as they are.
        if (first := inputs[feedback.input]) in site_of:
            _merge(site_of[first], site_of[results[feedback.output]], site_of)
    return list(dict.fromkeys(site_of.values()))


def _stays_a_float_constant(node: Node) -> bool:
    """The compiler rounds the operands of elementwise ops itself, and `weights` those of layers."""
    user = only_user(node)
    if node.op != "get_attr" or user is None:
        return False
    return is_elementwise(user) or (op_of(user) in LAYERS | NORMS and user.args[0] is not node)


def _moved_tensor(node: Node) -> Any:
    """The tensor whose values `node` rearranges, if that is all it does."""
    if node.target is operator.getitem:
        return _moved_tensor(argument_of(node, 0))
    pads_with_zero = op_of(node) is aten.constant_pad_nd and not argument_of(node, 2)
    return (
        node.args[0] if op_of(node) in RANGE_PRESERVING or pads_with_zero else filled_tensor(node)
    )


def _meeting_values(node: Node) -> list[list[Any]]:
    """Lists of values that become one tensor, and so need no rescale if quantized alike."""
    if op_of(node) is aten.cat:
        return [[node, *filter(only_user, node.all_input_nodes)]]
    if not (regions := regions_of(node)):
        return []
    if node.target is WHILE_LOOP:
        firsts = [x if isinstance(x, Node) and only_user(x) else None for x in carried_values(node)]
        columns = [*map(placeholders_of, reversed(regions)), results_of(regions[1]), firsts]
    else:
        columns = [results_of(region) for region in regions]
    meetings = [list(values) for values in zip(*columns, strict=False)]
    for result in node.users:
        meetings[argument_of(result, 1)].insert(0, result)
    return meetings


def _merge(kept: Site, other: Site, site_of: dict[Node, Site]) -> None:
    if kept is not other:
        kept.sources += other.sources
        kept.copies += other.copies
        site_of.update(dict.fromkeys(other.nodes, kept))
