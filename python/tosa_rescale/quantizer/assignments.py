"""Writes assignments to a slice as concatenations, whose operands each have a range."""

from torch.fx import GraphModule, Node

from ..pytorch.graphs import argument_of, op_of
from .editing import add_step, replace, rewrite, shape_of
from .ops import aten


def join_assignments(module: GraphModule) -> None:
    for node in list(module.graph.nodes):
        if op_of(node) is aten.copy:
            _take_source(node)
        elif op_of(node) is aten.select_scatter:
            whole, part, axis, index = (argument_of(node, i) for i in range(4))
            part = add_step(node, aten.unsqueeze.default, part, axis % len(shape_of(whole)))
            _concatenate(node, whole, part, axis, index)
        elif op_of(node) is aten.slice_scatter and argument_of(node, 5) in (None, 1):
            whole, part, axis, start = (argument_of(node, i) for i in range(4))
            _concatenate(node, whole, part, axis or 0, start or 0)


def _take_source(copy: Node) -> None:
    """A copy reads only the shape and the type of what it overwrites."""
    source, dtype = argument_of(copy, 1), copy.meta["val"].dtype
    if shape_of(source) != shape_of(copy):
        source = add_step(copy, aten.expand.default, source, list(shape_of(copy)))
    rewrite(copy, aten._to_copy.default, source)
    copy.kwargs = {"dtype": dtype}


def _concatenate(node: Node, whole: Node, part: Node, axis: int, start: int) -> None:
    length = shape_of(whole)[axis]
    start, _, _ = slice(start, None).indices(length)
    end = start + shape_of(part)[axis]
    if start == end:
        replace(node, whole)
        return
    before = [add_step(node, aten.slice.Tensor, whole, axis, 0, start)] if start else []
    after = [add_step(node, aten.slice.Tensor, whole, axis, end, length)] if end < length else []
    if before or after:
        rewrite(node, aten.cat.default, [*before, part, *after], axis)
    else:
        rewrite(node, aten.clone.default, part)
