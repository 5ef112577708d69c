"""Rounds int4 weights again, so that each layer also makes up for the errors of those before it.

Where its input is x + e and not x, the weights that give the float model's results are, by least
squares, w - w Cov(e, x + e) Cov(x + e)⁻¹. Those are rounded in place of w.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ..pytorch.graphs import argument_of, op_of
from .layer_inputs import LayerInput, as_blocks, from_blocks, some_patches, taps_of
from .lockstep import Both, Lockstep
from .model import Clip, Model
from .ops import TRANSPOSED_CONVOLUTIONS, groups_of
from .plan import Plan
from .weights import INT4_LIMIT, Weight, finest_steps, mean_result, operand_of, round_shared

# With fewer patches for each weight of a block, the fit would follow chance.
_LEAST_PATCHES = 2.5
# The fit is drawn towards no change, as by this many more patches for each weight.
_PRIOR_PATCHES = 4.0


class _Refitter(Lockstep):
    """Activations stay in float, since their widths are not chosen yet."""

    def __init__(self, plan: Plan, layers: Collection[Node]) -> None:
        super().__init__(replace(plan, choices={}))
        self._plan, self._layers, self._steps = plan, layers, finest_steps(plan.choices)
        self.weights: dict[Node, Weight] = {}

    def compute(self, node: Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Both:
        if node in self._layers and (weight := self._refitted(node, args[0])):
            self.weights[node] = weight
            values, bias = (
                Both(old.exact, [new] * len(old.exact))
                for old, new in zip(args[1:3], (weight.values, weight.bias), strict=True)
            )
            args = (args[0], values, bias, *args[3:])
        return super().compute(node, args, kwargs)

    def _refitted(self, layer: Node, inputs: Both) -> Weight | None:
        exact, quantized = (torch.stack(x).mean(0) for x in (inputs.exact, inputs.quantized))
        wanted, given = (_patches(layer, x) for x in (inputs.exact, inputs.quantized))
        seen = LayerInput(quantized, taps := taps_of(layer), frames=1)
        seen.add_patches(given)
        given, error = (as_blocks(x - x.mean(1, True), taps) for x in (given, given - wanted))
        if seen.patches < _LEAST_PATCHES * given.shape[-1]:
            return None
        values, bias = (operand_of(layer, index, self._plan.constants) for index in (1, 2))
        rows = values.reshape(groups_of(layer), len(values) // groups_of(layer), -1)
        change = _least_squares(as_blocks(rows, taps), given, error, seen)
        fitted = values - from_blocks(change, rows.shape).reshape(values.shape)
        bias = bias + mean_result(layer, exact, values) - mean_result(layer, quantized, fitted)
        constants = {argument_of(layer, 1): fitted, argument_of(layer, 2): bias}
        return round_shared([layer], self._steps, constants, {layer: seen}, INT4_LIMIT, True)[layer]


def _patches(layer: Node, frames: list[Tensor]) -> Tensor:
    """From the same places on each call."""
    generator = torch.Generator().manual_seed(0)
    return torch.cat([some_patches(layer, frame, generator) for frame in frames], 1)


def _least_squares(rows: Tensor, given: Tensor, error: Tensor, seen: LayerInput) -> Tensor:
    """The weights that best give, from the `given` patches, what `rows` make of their errors."""
    covariance = seen.covariance()
    assert covariance is not None
    gram = given.mT @ given + _PRIOR_PATCHES * given.shape[-1] * covariance.float()
    solution: Tensor = torch.linalg.solve_ex(gram, given.mT @ (error @ rows.mT)).result
    return solution.mT.nan_to_num(0, 0, 0)


def refit_weights(
    model: Model, plan: Plan, layers: Collection[Node], clips: Sequence[Clip]
) -> Plan | None:
    """`layers` have int4 weights of their own. Returns None if none of them changes."""
    layers = {
        layer
        for layer in layers
        if op_of(layer) not in TRANSPOSED_CONVOLUTIONS and plan.weights[layer].bias is not None
    }
    if not layers:
        return None
    (refitter := _Refitter(plan, layers)).run_on(model, clips)
    return replace(plan, weights={**plan.weights, **refitter.weights}) if refitter.weights else None
