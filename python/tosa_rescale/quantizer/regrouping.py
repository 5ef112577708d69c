"""The edits of the graph that `groups` and `outliers` decide on."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.fx import Node

from ..pytorch.graphs import argument_of
from ..pytorch.origins import origin_of
from .channels import ChannelSet, is_depthwise
from .editing import (
    add_call,
    add_constant,
    add_module_paths,
    add_step,
    constant_of,
    example,
    grouped,
    rewrite,
    set_operand,
    shape_of,
)
from .gains import by_weight
from .ops import aten, channel_axis
from .weights import operand_of

# In a node's meta: its channels are not in the float model's order, or are only some of them.
REGROUPED = "regrouped"


@dataclass(frozen=True, eq=False)
class Function:
    """`steps` are an elementwise function of the layer. `readers` can undo gains on its result."""

    layer: Node
    steps: tuple[Node, ...]
    readers: ChannelSet

    def within(self, copies: Mapping[Node, Node]) -> "Function":
        steps = tuple(copies[step] for step in self.steps)
        return Function(copies[self.layer], steps, self.readers.within(copies))


def reorder(channels: ChannelSet, order: Tensor) -> None:
    for node in channels.axes:
        node.meta[REGROUPED] = True
        if node in channels.writers or is_depthwise(node):
            for index in (1, 2):
                set_operand(node, index, operand_of(node, index, {})[order])
    for reader in channels.readers:
        set_operand(reader, 1, operand_of(reader, 1, {})[:, order])


def split(functions: Mapping[Function, tuple[list[int], list[float]]]) -> None:
    """Takes the borders of each function's groups, and their gains."""
    for function, (borders, gains) in functions.items():
        by_channel = torch.tensor(gains).repeat_interleave(torch.tensor(borders).diff())
        for reader in function.readers.readers:
            weight = operand_of(reader, 1, {})
            set_operand(reader, 1, weight / by_weight(reader, weight, by_channel))
    for function, (borders, gains) in functions.items():
        layer, last = function.layer, function.steps[-1]
        spans = itertools.pairwise(borders)
        parts = [
            _add_group(function, index, *span, gain)
            for index, (span, gain) in enumerate(zip(spans, gains, strict=True))
        ]
        rewrite(last, aten.cat.default, parts, channel_axis(layer))
    for graph in {function.layer.graph for function in functions}:
        graph.eliminate_dead_code()


def split_through_readers(functions: Sequence[Function], border: int) -> None:
    """Cuts each function in two groups, and each of its readers in two layers that are added."""
    for function in reversed(functions):  # One's reader may be the layer of a later one.
        spans = [(0, border), (border, shape_of(function.layer)[channel_axis(function.layer)])]
        parts = [_add_group(function, index, *span, 1) for index, span in enumerate(spans)]
        for reader in list(function.steps[-1].users):
            terms = [_add_copy(reader, reader, index, {}) for index in range(len(parts))]
            for term, part, span in zip(terms, parts, spans, strict=True):
                term.update_arg(0, part)
                term.meta[REGROUPED] = True
                set_operand(term, 1, operand_of(reader, 1, {})[:, slice(*span)].clone())
            set_operand(terms[0], 2, torch.zeros_like(operand_of(reader, 2, {})))
            rewrite(reader, aten.add.Tensor, *terms)
        function.layer.graph.eliminate_dead_code()


def give_own_copy(node: Node, users: Sequence[Node]) -> None:
    copy = _add_copy(node, node, 0, {})
    copy.meta[REGROUPED] = True
    for user in users:
        user.replace_input_with(node, copy)


def _add_copy(before: Node, node: Node, index: int, copies: Mapping[Node, Node]) -> Node:
    """It has constants of its own, reads the `copies` of other operands, and keeps the names."""

    def copy_of_operand(operand: Node) -> Node:
        if (value := constant_of(operand)) is None:
            return copies.get(operand, operand)
        return add_constant(before, value, "part")

    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), copy_of_operand)
    copy = add_call(before, node, node.target, *args, name=grouped(node.name, index))
    copy.kwargs = kwargs
    add_module_paths(copy, [*node.meta.get("more_modules", []), node.name, origin_of(node).name])
    return copy


def _add_group(function: Function, index: int, start: int, end: int, gain: float) -> Node:
    layer, last = function.layer, function.steps[-1]
    axis, shape = channel_axis(layer), list(shape_of(layer))
    shape[axis] = end - start
    copies: dict[Node, Node] = {}
    for node in (layer, *function.steps):
        copy = copies[node] = _add_copy(last, node, index, copies)
        copy.meta |= {"val": example(tuple(shape), node.meta["val"].dtype), REGROUPED: True}
    part = copies[layer]
    for position in (1, 2):
        set_operand(part, position, operand_of(layer, position, {})[start:end].clone())
    if is_depthwise(layer):
        operand = add_step(part, aten.slice.Tensor, argument_of(layer, 0), axis, start, end)
        operand.meta[REGROUPED] = True
        part.args = (operand, *part.args[1:6], end - start)
    result = copies[last]
    if gain != 1:
        result = add_call(last, result, aten.mul.Tensor, result, gain, name=f"{result.name}_gain")
    result.meta[REGROUPED] = True
    return result
