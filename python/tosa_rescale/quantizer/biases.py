"""Corrects each bias for the mean error that the quantized model has at that layer."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ..pytorch.graphs import op_of
from .editing import only_user
from .lockstep import Both, Lockstep
from .model import Clip, Model
from .ops import CLAMPS, channel_axis
from .plan import Plan
from .weights import by_channel

# An error counts for at most this many times its channel's typical one. Clipping makes rare, large
# errors, and to make up for those everywhere would only add to the harm.
_LARGEST_ERROR = 3.0


class _Corrector(Lockstep):
    def __init__(self, plan: Plan, layers: Collection[Node]) -> None:
        super().__init__(plan)
        self._layers = layers
        self.shifts: dict[Node, Tensor] = {}

    def compute(self, node: Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Both:
        results = super().compute(node, args, kwargs)
        if node in self._layers:
            pairs = zip(results.exact, results.quantized, strict=True)
            errors = [_mean_error(node, *pair) for pair in pairs]
            shift = self.shifts[node] = _significant_mean(torch.stack(errors))
            for value in results.quantized:
                value += shift.view(-1, *[1] * (-channel_axis(node) - 1))
        return results


def correct_biases(
    model: Model, plan: Plan, layers: Collection[Node], clips: Sequence[Clip]
) -> Plan | None:
    """Returns None if there is nothing that it can correct."""
    layers = {layer for layer in layers if plan.weights[layer].bias is not None}
    if not layers:
        return None
    (corrector := _Corrector(plan, layers)).run_on(model, clips)
    if not corrector.shifts:
        return None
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
