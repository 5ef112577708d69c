"""Runs the float and the quantized model side by side, each op on all frames before the next.

So a step can change a layer by what it sees there, and later layers see the result.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_aggregate

from ..pytorch.graphs import is_float, placeholders_of, regions_of
from ..pytorch.interpreter import Interpreter
from .editing import shape_of
from .model import Clip, Model, spread, windows
from .plan import Plan
from .simulation import rounding_of

# All frames are held at once, for a few tensors at a time. This is 128 MiB in all for the largest.
_MOST_ELEMENTS, _MOST_FRAMES = 2**24, 64


@dataclass(frozen=True)
class Both:
    """A node's value in each frame, in either model."""

    exact: list[Any]
    quantized: list[Any]


class Lockstep(Interpreter):
    def __init__(self, plan: Plan) -> None:
        self._constants, self._rounding, self._frames = plan.constants, rounding_of(plan), 0

    def run_on(self, model: Model, clips: Sequence[Clip]) -> None:
        """Does nothing for a model with branches or loops, whose frames take different ways."""
        nodes = list(model.module.graph.nodes)
        sizes = [shape_of(x).numel() for x in nodes if is_float(x) and x.op != "get_attr"]
        single = spread(windows(clips, 1), min(_MOST_FRAMES, _MOST_ELEMENTS // max([1, *sizes])))
        if len(single) < 2 or any(map(regions_of, nodes)):
            return
        frames = [frame for _, frame in model.numbered(single)]
        self._frames = len(frames)
        columns = zip(placeholders_of(model.module), *frames, strict=True)
        self.run(model.module, [self._rounded(node, Both(x, x)) for node, *x in columns])

    def compute(self, node: Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Both:
        """The op's results, before they are rounded."""

        def in_frame(side: str, frame: int) -> Any:
            chosen: Any = map_aggregate(
                (args, kwargs), lambda x: getattr(x, side)[frame] if isinstance(x, Both) else x
            )
            return Interpreter.call(self, node, *chosen)

        frames = range(self._frames)
        return Both(
            [in_frame("exact", x) for x in frames], [in_frame("quantized", x) for x in frames]
        )

    def visit(self, node: Node, value: Tensor) -> Any:
        exact, rounded = self._constants.get(node, value), self._rounding(node, value)
        return Both([exact] * self._frames, [rounded] * self._frames)

    def call(self, node: Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Both:
        return self._rounded(node, self.compute(node, args, kwargs))

    def _rounded(self, node: Node, values: Both) -> Both:
        if not is_float(node):
            return values
        return Both(values.exact, [self._rounding(node, x) for x in values.quantized])
