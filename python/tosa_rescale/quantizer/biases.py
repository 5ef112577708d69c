"""Corrects each bias for the mean error that the quantized model has at that layer."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_aggregate

from ..pytorch.graphs import is_float, op_of, placeholders_of, regions_of
from ..pytorch.interpreter import Interpreter
from .editing import only_user, shape_of
from .model import Clip, Model, spread, windows
from .ops import CLAMPS, channel_axis
from .plan import Plan
from .simulation import rounding_of
from .weights import by_channel

# All frames are held at once, for a few tensors at a time. This is 128 MiB in all for the largest.
_MOST_ELEMENTS, _MOST_FRAMES = 2**24, 64
# An error counts for at most this many times its channel's typical one. Clipping makes rare, large
# errors, and to make up for those everywhere would only add to the harm.
_LARGEST_ERROR = 3.0


@dataclass(frozen=True)
class _Each:
    """A node's value in each frame: in the float model, and then in the quantized one."""

    values: list[Any]


class _Corrector(Interpreter):
    """Runs each op on all frames before the next, so that a layer sees corrected operands."""

    def __init__(self, plan: Plan, layers: Collection[Node], frames: int) -> None:
        self._constants, self._rounding = plan.constants, rounding_of(plan)
        self._layers, self._frames = layers, frames
        self.shifts: dict[Node, Tensor] = {}

    def visit(self, node: Node, value: Tensor) -> Any:
        exact, rounded = self._constants.get(node, value), self._rounding(node, value)
        return _Each([exact] * self._frames + [rounded] * self._frames)

    def rounded(self, node: Node, values: list[Any]) -> _Each:
        for run in range(self._frames, len(values)) if is_float(node) else ():
            values[run] = self._rounding(node, values[run])
        return _Each(values)

    def call(self, node: Node, args: Sequence[Any], kwargs: dict[str, Any]) -> _Each:
        runs = range(2 * self._frames)
        values = [Interpreter.call(self, node, *_in_frame((args, kwargs), run)) for run in runs]
        if node in self._layers:
            exact, quantized = values[: self._frames], values[self._frames :]
            errors = [_mean_error(node, *pair) for pair in zip(exact, quantized, strict=True)]
            shift = self.shifts[node] = _significant_mean(torch.stack(errors))
            for value in quantized:
                value += shift.view(-1, *[1] * (-channel_axis(node) - 1))
        return self.rounded(node, values)


def _in_frame(arguments: Any, frame: int) -> Any:
    return map_aggregate(arguments, lambda x: x.values[frame] if isinstance(x, _Each) else x)


def correct_biases(
    model: Model, plan: Plan, layers: Collection[Node], clips: Sequence[Clip]
) -> Plan | None:
    """Returns None for a model with branches or loops, whose frames take different ways."""
    nodes = list(model.module.graph.nodes)
    layers = {layer for layer in layers if plan.weights[layer].bias is not None}
    if not layers or any(map(regions_of, nodes)):
        return None
    largest = max(shape_of(x).numel() for x in nodes if is_float(x) and x.op != "get_attr")
    single = spread(windows(clips, 1), min(_MOST_FRAMES, _MOST_ELEMENTS // largest))
    if len(single) < 2:
        return None
    frames = [frame for _, frame in model.numbered(single)]
    corrector = _Corrector(plan, layers, len(frames))
    columns = zip(placeholders_of(model.module), *frames, strict=True)
    corrector.run(model.module, [corrector.rounded(node, 2 * values) for node, *values in columns])
    weights = dict(plan.weights)
    for layer, shift in corrector.shifts.items():
        if (bias := weights[layer].bias) is not None:
            weights[layer] = replace(weights[layer], bias=bias + shift)
    return replace(plan, weights=weights)


def _mean_error(layer: Node, exact: Tensor, quantized: Tensor) -> Tensor:
    """For each channel. What a ReLU turns to zero has no error."""
    errors = exact - quantized
    if (user := only_user(layer)) and op_of(user) in CLAMPS:
        errors *= exact > 0
    rows = by_channel(errors, channel_axis(layer))
    limit = _LARGEST_ERROR * rows.abs().sqrt_().mean(1, keepdim=True).square()
    return rows.clamp_(-limit, limit).mean(1)


def _significant_mean(errors: Tensor) -> Tensor:
    """Each channel's mean over the frames, less the share of it that chance explains."""
    variance, mean = torch.var_mean(errors, 0)
    chance = variance / len(errors) / mean.square()
    return (mean * (1 - chance).clamp(min=0)).nan_to_num(0, 0, 0)
