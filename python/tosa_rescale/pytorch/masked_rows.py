"""Where an attention mask holds minus infinity, found from how the mask was made.

No code stands for an infinity, so the mask's own values cannot tell once they are quantized. The
booleans and constants that it was made from can.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.fx import GraphModule, Node, map_arg

from .graphs import ancestors, argument_of, attribute_of, op_of

aten = torch.ops.aten
_MOVEMENTS = (
    *(aten.view, aten.reshape, aten._unsafe_view, aten.squeeze, aten.unsqueeze, aten.permute),
    *(aten.transpose, aten.expand, aten.broadcast_to, aten.repeat, aten.slice, aten.select),
)
_COPIES = (aten.clone, aten.alias, aten._to_copy)


class Builder(Protocol):
    """How to read a graph's nodes and add ops to it."""

    def constant(self, node: Node) -> Tensor | None: ...
    def shape(self, node: Node) -> list[int]: ...
    def value(self, node: Node) -> Any: ...
    def call(self, op: Any, *args: Any) -> Any: ...


def minus_infinities(mask: Node, builder: Builder) -> Any:
    """Booleans in the shape of `mask`, or None if it can hold no minus infinity.

    They come from ones and zeros that go through the mask's own ops, which the target then has.
    """
    call = builder.call

    def marks(operand: Any, shape: Sequence[int] = ()) -> Any:
        found = find(operand) if isinstance(operand, Node) else None
        return (
            call(aten.full.default, shape, float(operand == -math.inf)) if found is None else found
        )

    def may_hold(operand: Any) -> bool:
        return find(operand) is not None if isinstance(operand, Node) else operand == -math.inf

    @functools.cache
    def find(node: Node) -> Any:
        if (constant := builder.constant(node)) is not None:
            if not (constant.is_floating_point() and constant.isneginf().any()):
                return None
            holds = call(aten.isneginf.default, builder.value(node))
            return call(aten.where.self, holds, marks(-math.inf), marks(0))
        op, (first, second, third) = op_of(node), (argument_of(node, i) for i in range(3))
        if op is aten.masked_fill:
            op, first, second, third = aten.where, second, third, first
        if op is aten.where and (may_hold(second) or may_hold(third)):
            found = call(aten.where.self, builder.value(first), marks(second), marks(third))
        elif op is aten.add and (terms := [find(x) for x in node.all_input_nodes if may_hold(x)]):
            found = functools.reduce(functools.partial(call, aten.maximum.default), terms)
        elif op is aten.cat and any(map(may_hold, first)):
            found = call(op.default, [marks(x, builder.shape(x)) for x in first], *node.args[1:])
        elif op in _MOVEMENTS and may_hold(first):
            target = aten.reshape.default if op in (aten.view, aten._unsafe_view) else node.target
            found = call(target, find(first), *node.args[1:])
        elif op in _COPIES or (op in (aten.mul, aten.div) and _is_positive(second, builder)):
            found = find(first)
        else:
            found = None
        return None if found is None else call(aten.expand.default, found, builder.shape(node))

    return None if find(mask) is None else call(aten.gt.Scalar, find(mask), 0.5)


def _is_positive(factor: Any, builder: Builder) -> bool:
    value = builder.constant(factor) if isinstance(factor, Node) else torch.tensor(factor)
    return value is not None and bool((value > 0).all())


def resolve_masked_rows(module: GraphModule) -> None:
    """Rewrites each `isneginf` so, and drops each fill of rows that no input can mask."""
    for graph_module in module.modules():
        if not isinstance(graph_module, GraphModule):
            continue
        graph, builder = graph_module.graph, _GraphBuilder()
        for node in map(builder.note, list(graph.nodes)):
            if op_of(node) is aten.isneginf:
                mask = argument_of(node, 0)
                with graph.inserting_before(node):
                    builder.origin = node
                    found = minus_infinities(mask, builder)
                    found = found or builder.call(aten.full.default, builder.shape(mask), False)
                node.replace_all_uses_with(found)
            elif op_of(node) is aten.masked_fill:
                rows = builder.constant(argument_of(node, 1))
                filled = argument_of(node, 0)
                if (
                    rows is not None
                    and not rows.any()
                    and builder.shape(filled) == builder.shape(node)
                ):
                    node.replace_all_uses_with(filled)
        graph.eliminate_dead_code()
        graph_module.recompile()


class _GraphBuilder:
    origin: Node  # The node whose module and line new ones take.

    def __init__(self) -> None:
        self._constants: dict[Node, Any] = {}
        self._variables: set[Node] = set()

    def note(self, node: Node) -> Node:
        """Takes each node in turn, so that whether it depends on an input is known at once."""
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if (
            node.op == "placeholder"
            or is_random
            or self._variables.intersection(node.all_input_nodes)
        ):
            self._variables.add(node)
        return node

    def constant(self, node: Node) -> Tensor | None:
        if node in self._variables:
            return None
        needed = ancestors([node])
        for step in sorted(needed.difference(self._constants)):
            target: Any = step.target
            args, kwargs = map_arg((step.args, step.kwargs), self._constants.__getitem__)
            is_stored = step.op == "get_attr"
            self._constants[step] = attribute_of(step) if is_stored else target(*args, **kwargs)
        value: Tensor = self._constants[node]
        return value

    def shape(self, node: Node) -> list[int]:
        return list(node.meta["val"].shape)

    def value(self, node: Node) -> Node:
        return node

    def call(self, op: Any, *args: Any) -> Node:
        examples = map_arg(args, lambda operand: operand.meta["val"])
        node = self.origin.graph.call_function(op, args)
        with self.origin.meta["val"].fake_mode:
            node.meta = {**self.origin.meta, "val": op(*examples)}
        return self.note(node)
