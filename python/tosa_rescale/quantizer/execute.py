"""Runs a graph, regions included, letting the caller see or replace each float tensor."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.fx import GraphModule, Interpreter, Node

from ..errors import InputError
from .graphs import COND, WHILE_LOOP, describe

MAX_TRIPS = 10_000

Visit = Callable[[Node, Tensor], Tensor]
# Is told of each branch and loop body that is reached: its operands, and whether it will run.
AtRegion = Callable[[GraphModule, list[Any], bool], None]


class EndlessLoopError(InputError):
    """Coarse quantization can make a loop endless that the float model leaves."""


class _Executor(Interpreter):
    def __init__(self, module: GraphModule, visit: Visit, at_region: AtRegion) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.visit, self.at_region = visit, at_region

    def run_node(self, n: Node) -> Any:
        if n.target is COND:
            return self._branch(*self.fetch_args_kwargs_from_env(n)[0])
        if n.target is WHILE_LOOP:
            return self._loop(n, *self.fetch_args_kwargs_from_env(n)[0])
        try:
            value = super().run_node(n)
        except (IndexError, RuntimeError) as error:
            raise InputError(f"{describe(n)} fails on the calibration data: {error}") from error
        is_float = isinstance(value, Tensor) and value.is_floating_point()
        return self.visit(n, value) if is_float else value

    def _enter(self, region: GraphModule, operands: list[Any]) -> Any:
        return execute(region, operands, self.visit, self.at_region)

    def _branch(
        self, taken: Any, if_true: GraphModule, if_false: GraphModule, operands: Any
    ) -> Any:
        self.at_region(if_true, list(operands), bool(taken))
        self.at_region(if_false, list(operands), not taken)
        return self._enter(if_true if taken else if_false, list(operands))

    def _loop(
        self, loop: Node, condition: GraphModule, body: GraphModule, carried: Any, captured: Any
    ) -> Any:
        for _ in range(MAX_TRIPS + 1):
            operands = [*carried, *captured]
            goes_on = bool(self._enter(condition, operands))
            self.at_region(body, operands, goes_on)
            if not goes_on:
                return carried
            carried = self._enter(body, operands)
        raise EndlessLoopError(f"the loop {describe(loop)} did not end in {MAX_TRIPS:,} trips")


def execute(
    module: GraphModule, inputs: Sequence[Any], visit: Visit, at_region: AtRegion = lambda *_: None
) -> Any:
    return _Executor(module, visit, at_region).run(*inputs, enable_io_processing=False)
