"""Rounds each layer's weights, and corrects its bias for the error that this makes."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from ..pytorch.graphs import argument_of, op_of, walk
from .compensation import compensated_codes, unbiased_factors
from .editing import constant_of
from .layer_inputs import LayerInput
from .ops import LAYERS, TRANSPOSED_CONVOLUTIONS, channel_axis, groups_of
from .ranges import Choices

INT8_LIMIT, INT4_LIMIT = 127, 7
_SCALE_SHARES = torch.linspace(1, 0.4, 13)
# Of a weight whose input never varied, as a share of the mean.
_LEAST_IMPORTANCE = 0.1
# Above 2, since a row's largest weights meet large inputs just when its result matters.
_ERROR_POWER = 2.5
# A dead channel's scale would otherwise be zero.
_WIDEST_SCALE_RATIO = 2.0**16


@dataclass(frozen=True, eq=False)
class Weight:
    """`axis` is None where one scale serves all channels, and `bias` where it is no constant."""

    codes: Tensor
    scales: Tensor
    axis: int | None
    limit: int
    values: Tensor  # What the codes stand for.
    bias: Tensor | None = None


def layers_of(module: GraphModule) -> list[Node]:
    """Those with constant weights."""
    return [x for x in walk(module) if op_of(x) in LAYERS and constant_of(x.args[1]) is not None]


def operand_of(layer: Node, index: int, constants: Mapping[Node, Tensor]) -> Any:
    """The value of the layer's weights or bias, or None if that is no constant."""
    operand = argument_of(layer, index)
    return constants[operand] if operand in constants else constant_of(operand)


def layers_by_weight(module: GraphModule) -> list[list[Node]]:
    """Layers that share their weights, as those of an unrolled recurrence do, are in one list."""
    uses: dict[tuple[Any, ...], list[Node]] = {}
    for layer in layers_of(module):
        values = operand_of(layer, 1, {})
        identity = (values.data_ptr(), values.shape, values.stride(), _scale_axis(layer))
        uses.setdefault(identity, []).append(layer)
    return list(uses.values())


def round_weights(
    module: GraphModule,
    choices: Choices,
    constants: Mapping[Node, Tensor],
    inputs: Mapping[Node, LayerInput],
    narrow: Collection[Node] = (),
    compensate: bool = False,
) -> dict[Node, Weight]:
    """To int4 for the `narrow` layers. Those that have `inputs` get their bias corrected."""
    steps, weights = finest_steps(choices), dict[Node, Weight]()
    for layers in layers_by_weight(module):
        limit = INT4_LIMIT if all(layer in narrow for layer in layers) else INT8_LIMIT
        weights |= round_shared(layers, steps, constants, inputs, limit, compensate)
    return weights


def finest_steps(choices: Choices) -> dict[Node, float]:
    return {node: x["int16"].scale for site, x in choices.items() for node in site.nodes}


def round_shared(
    layers: Sequence[Node],
    steps: Mapping[Node, float],
    constants: Mapping[Node, Tensor],
    inputs: Mapping[Node, LayerInput],
    limit: int,
    compensate: bool,
) -> dict[Node, Weight]:
    """For layers that have the same weights. `steps` are the `finest_steps`."""
    first, values = layers[0], operand_of(layers[0], 1, constants)
    biases = {layer: operand_of(layer, 2, constants) for layer in layers}
    floors = [_least_scales(bias, steps[argument_of(layer, 0)]) for layer, bias in biases.items()]
    seen = inputs.get(first) if compensate else None
    weight = _round(first, values, limit, functools.reduce(torch.maximum, floors), seen)
    for layer, bias in biases.items():
        if bias is not None and layer in inputs:
            biases[layer] = bias + mean_result(layer, inputs[layer].mean, values - weight.values)
    return {layer: replace(weight, bias=bias) for layer, bias in biases.items()}


def _least_scales(bias: Tensor | None, input_step: float) -> Tensor:
    """Those at which the bias fills half of int32. Only a channel that is all bias gets so low."""
    return torch.zeros(()) if bias is None else bias.abs() / input_step / 2**30


def _scale_axis(layer: Node) -> int | None:
    """No axis of a grouped transposed convolution's weights runs over its output channels."""
    if op_of(layer) not in TRANSPOSED_CONVOLUTIONS:
        return 0
    return 1 if groups_of(layer) == 1 else None


def _round(
    layer: Node, values: Tensor, limit: int, least_scales: Tensor, seen: LayerInput | None
) -> Weight:
    """To the nearest codes, or with compensation for inputs like those `seen`."""
    axis = _scale_axis(layer)
    rows = values.reshape(1, -1) if axis is None else by_channel(values, axis)
    peaks = rows.abs().amax(1)
    scales = peaks.clamp(min=(float(peaks.max()) or 1.0) / _WIDEST_SCALE_RATIO) / limit
    covariance = seen.covariance() if seen else None
    if limit < INT8_LIMIT:
        scales = _clipping_scales(rows, scales, limit, groups_of(layer), covariance)
    scales = torch.maximum(scales, least_scales.max() if axis is None else least_scales)
    step = scales.view([-1 if index == axis else 1 for index in range(values.dim())])
    if seen and covariance is not None:
        steps = (values / step).reshape(groups_of(layer), -1, rows.shape[1])
        codes, factors = compensated_codes(steps, covariance, seen.taps, limit)
        if limit < INT8_LIMIT:
            factors = unbiased_factors(steps, codes, covariance, seen.taps)
        codes, scales = codes.reshape(values.shape), scales * factors.flatten()
        step = scales.view_as(step)
    else:
        codes = (values / step).round_().clamp_(-limit, limit)
    codes = codes.contiguous()
    return Weight(codes.to(torch.int8), scales, axis, limit, codes * step)


def _clipping_scales(
    rows: Tensor, scales: Tensor, limit: int, groups: int, covariance: Tensor | None
) -> Tensor:
    """With few codes, it pays to clip a row's largest weights. Each counts as its input varies."""
    variances: Tensor | float = 1.0
    if covariance is not None:
        variances = covariance.diagonal(dim1=1, dim2=2).reshape(groups, -1)[:, : rows.shape[1]]
        variances = variances + _LEAST_IMPORTANCE * variances.mean(1, keepdim=True)
        variances = variances.repeat_interleave(len(rows) // groups, 0)
    errors = []
    for share in _SCALE_SHARES:
        step = scales[:, None] * share
        lost = (rows / step).round_().clamp_(-limit, limit).mul_(step).sub_(rows)
        errors.append(lost.abs_().pow_(_ERROR_POWER).mul_(variances).sum(1))
    return scales * _SCALE_SHARES[torch.stack(errors).argmin(0)]


def mean_result(layer: Node, mean_input: Tensor, weights: Tensor) -> Tensor:
    """The mean of what these weights, such as the part lost in rounding, add to each channel.

    Inputs after a ReLU are far from centred, so rounding shifts a whole channel. That is the
    largest error in a depthwise network.
    """
    target: Any = layer.target
    shift = target(mean_input, weights, None, *layer.args[3:], **layer.kwargs)
    return by_channel(shift, channel_axis(layer)).mean(1).nan_to_num(0, 0, 0)


def by_channel(value: Tensor, axis: int) -> Tensor:
    """A matrix with one row for each channel."""
    return value.movedim(axis, 0).reshape(value.shape[axis], -1)
