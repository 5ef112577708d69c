"""Runs a graph on real tensors, regions included, letting the caller see or replace each value."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.fx import GraphModule, Node, map_arg
from torch.utils import _pytree as pytree

from ..errors import InputError
from .graphs import COND, WHILE_LOOP, attribute_of
from .origins import describe, origin_of

MAX_TRIPS = 10_000

# Is given each float tensor, and returns the one to go on with.
Visit = Callable[[Node, Tensor], Tensor]
# Is told of each branch and loop body that is reached: its operands, and whether it will run.
AtRegion = Callable[[GraphModule, list[Any], bool], None]


class EndlessLoopError(InputError):
    """Coarse quantization can make a loop endless that the float model leaves."""


class Interpreter:
    """Subclasses override `call`, `visit` or `at_region`."""

    max_trips = MAX_TRIPS

    def call(self, node: Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Computes an op other than a branch or a loop."""
        target: Any = node.target
        try:
            return target(*args, **kwargs)
        except (IndexError, RuntimeError) as error:
            cause = f"fails on the given data: {error}"
            diagnostic = origin_of(node).diagnostic(f"it {cause}", "data")
            raise InputError(f"{describe(node)} {cause}", [diagnostic]) from error

    def visit(self, node: Node, value: Tensor) -> Tensor:
        return value

    def at_region(self, region: GraphModule, operands: list[Any], runs: bool) -> None:
        pass

    def run(self, module: GraphModule, inputs: Sequence[Any]) -> Any:
        """Takes a value for each placeholder. Frees each value after its last use."""
        values: dict[Node, Any] = {}
        remaining = iter(inputs)
        uses_left: dict[Node, int] = {}
        for node in module.graph.nodes:
            args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "output":
                return args[0]
            for operand in node.all_input_nodes:
                uses_left[operand] -= 1
                if not uses_left[operand]:
                    del values[operand]
            if node.op == "placeholder":
                value = next(remaining)
            elif node.op == "get_attr":
                value = attribute_of(node)
            elif node.target is COND:
                value = self._branch(*args)
            elif node.target is WHILE_LOOP:
                value = self._loop(node, *args)
            else:
                value = self.call(node, args, kwargs)
            if isinstance(value, Tensor) and value.is_floating_point():
                value = self.visit(node, value)
            values[node], uses_left[node] = value, len(node.users)
        return None

    def _branch(
        self, taken: Any, if_true: GraphModule, if_false: GraphModule, operands: Any
    ) -> Any:
        self.at_region(if_true, list(operands), bool(taken))
        self.at_region(if_false, list(operands), not taken)
        return self.run(if_true if taken else if_false, operands)

    def _loop(
        self, loop: Node, condition: GraphModule, body: GraphModule, carried: Any, captured: Any
    ) -> Any:
        for _ in range(self.max_trips + 1):
            operands = [*carried, *captured]
            [goes_on] = map(bool, pytree.tree_leaves(self.run(condition, operands)))
            self.at_region(body, operands, goes_on)
            if not goes_on:
                return carried
            carried = self.run(body, operands)
        cause = f"did not end in {self.max_trips:,} trips"
        diagnostic = origin_of(loop).diagnostic(f"the loop {cause}", "limit")
        raise EndlessLoopError(f"the loop {describe(loop)} {cause}", [diagnostic])


class _WithCallbacks(Interpreter):
    def __init__(self, visit: Visit, at_region: AtRegion) -> None:
        self._visit, self._at_region = visit, at_region

    def visit(self, node: Node, value: Tensor) -> Tensor:
        return self._visit(node, value)

    def at_region(self, region: GraphModule, operands: list[Any], runs: bool) -> None:
        self._at_region(region, operands, runs)


def execute(
    module: GraphModule,
    inputs: Sequence[Any],
    visit: Visit = lambda _, value: value,
    at_region: AtRegion = lambda *_: None,
) -> Any:
    return _WithCallbacks(visit, at_region).run(module, inputs)
