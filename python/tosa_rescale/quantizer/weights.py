"""Rounds each layer's weights, and corrects its bias for the error that this makes."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from ..pytorch.graphs import argument_of, op_of, walk
from .editing import constant_of
from .layer_inputs import LayerInput
from .ops import LAYERS, TRANSPOSED_CONVOLUTIONS, channel_axis, groups_of
from .ranges import Choices

WEIGHT_LIMIT = 127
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


def round_weights(
    module: GraphModule,
    constants: Mapping[Node, Tensor],
    choices: Choices,
    inputs: Mapping[Node, LayerInput],
) -> dict[Node, Weight]:
    finest_steps = {node: x["int16"].scale for site, x in choices.items() for node in site.nodes}
    uses: dict[tuple[Any, ...], list[Node]] = {}
    for layer in layers_of(module):
        values = operand_of(layer, 1, constants)
        identity = (values.data_ptr(), values.shape, values.stride(), _scale_axis(layer))
        uses.setdefault(identity, []).append(layer)
    weights = {}
    for layers in uses.values():
        values = operand_of(layers[0], 1, constants)
        biases = [operand_of(layer, 2, constants) for layer in layers]
        floors = [
            _least_scales(bias, finest_steps[argument_of(layer, 0)])
            for layer, bias in zip(layers, biases, strict=True)
        ]
        weight = _round(values, _scale_axis(layers[0]), functools.reduce(torch.maximum, floors))
        for layer, bias in zip(layers, biases, strict=True):
            # A weight with several uses is an unrolled recurrence, with few samples for each.
            if len(layers) == 1 and bias is not None and layer in inputs:
                bias = bias + _mean_result(layer, inputs[layer].mean, values - weight.values)
            weights[layer] = replace(weight, bias=bias)
    return weights


def _least_scales(bias: Tensor | None, input_step: float) -> Tensor:
    """Those at which the bias fills half of int32. Only a channel that is all bias gets so low."""
    return torch.zeros(()) if bias is None else bias.abs() / input_step / 2**30


def _scale_axis(layer: Node) -> int | None:
    """No axis of a grouped transposed convolution's weights runs over its output channels."""
    if op_of(layer) not in TRANSPOSED_CONVOLUTIONS:
        return 0
    return 1 if groups_of(layer) == 1 else None


def _round(values: Tensor, axis: int | None, least_scales: Tensor) -> Weight:
    peaks = (values[None] if axis is None else values.movedim(axis, 0)).flatten(1).abs().amax(1)
    scales = peaks.clamp(min=(float(peaks.max()) or 1.0) / _WIDEST_SCALE_RATIO) / WEIGHT_LIMIT
    scales = torch.maximum(scales, least_scales.max() if axis is None else least_scales)
    steps = scales.view([-1 if index == axis else 1 for index in range(values.dim())])
    codes = (values / steps).round().clamp(-WEIGHT_LIMIT, WEIGHT_LIMIT).contiguous()
    return Weight(codes.to(torch.int8), scales, axis, WEIGHT_LIMIT, codes * steps)


def _mean_result(layer: Node, mean_input: Tensor, lost: Tensor) -> Tensor:
    """The mean of what the lost part of the weights would have contributed to each channel.

    Inputs after a ReLU are far from centred, so rounding shifts a whole channel. That is the
    largest error in a depthwise network.
    """
    target: Any = layer.target
    shift = target(mean_input, lost, None, *layer.args[3:], **layer.kwargs)
    return by_channel(shift, channel_axis(layer)).mean(1).nan_to_num(0, 0, 0)


def by_channel(value: Tensor, axis: int) -> Tensor:
    """A matrix with one row for each channel."""
    return value.movedim(axis, 0).reshape(value.shape[axis], -1)
