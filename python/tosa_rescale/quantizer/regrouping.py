"""The edits of the graph that `groups` decides on."""

import itertools
from collections.abc import Mapping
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


def _add_group(function: Function, index: int, start: int, end: int, gain: float) -> Node:
    layer, last = function.layer, function.steps[-1]
    axis, shape = channel_axis(layer), list(shape_of(layer))
    shape[axis] = end - start
    copies: dict[Node, Node] = {}

    def copy_of_operand(operand: Node) -> Node:
        value = constant_of(operand)
        return copies.get(operand, operand) if value is None else add_constant(last, value, "part")

    for node in (layer, *function.steps):
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), copy_of_operand)
        copy = add_call(last, node, node.target, *args, name=grouped(node.name, index))
        copy.kwargs, copies[node] = kwargs, copy
        copy.meta |= {"val": example(tuple(shape), node.meta["val"].dtype), REGROUPED: True}
        add_module_paths(
            copy, [*node.meta.get("more_modules", []), node.name, origin_of(node).name]
        )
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
