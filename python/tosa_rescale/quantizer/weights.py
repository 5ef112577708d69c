"""Rounds each layer's weights to int8, and corrects its bias for the error that this makes."""

import functools
import logging
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from .calibrate import Observations
from .graphs import add_constant, argument_of, constant_of, set_bias, walk
from .ops import LAYERS, TRANSPOSED_CONVOLUTIONS, op_of
from .simplify import channel_axis

# torchao logs each GPU extension that it cannot load, and each of its own deprecations.
_disabled_level = logging.root.manager.disable
logging.disable(logging.WARNING)
try:
    from torchao.quantization.pt2e import PerChannelMinMaxObserver
finally:
    logging.disable(_disabled_level)

WEIGHT_LIMIT = 127
# A dead channel's scale would otherwise be zero.
_WIDEST_SCALE_RATIO = 2.0**16


@dataclass(frozen=True, eq=False)
class Weight:
    """`axis` is None where one scale serves all channels."""

    codes: Tensor
    scales: Tensor
    axis: int | None
    rounded: Tensor


def round_weights(
    module: GraphModule, observations: Observations, finest_steps: dict[Node, float]
) -> dict[Node, Weight]:
    """Leaves the rounded values in the graph, in float, and returns each layer's integers."""
    uses: dict[tuple[Any, ...], list[Node]] = {}
    for layer in walk(module):
        if op_of(layer) in LAYERS and (values := constant_of(layer.args[1])) is not None:
            identity = (values.data_ptr(), values.shape, values.stride(), _scale_axis(layer))
            uses.setdefault(identity, []).append(layer)
    weights = {}
    for layers in uses.values():
        values = constant_of(layers[0].args[1])
        assert values is not None
        floors = [_least_scales(layer, finest_steps[argument_of(layer, 0)]) for layer in layers]
        weight = _round(values, _scale_axis(layers[0]), functools.reduce(torch.maximum, floors))
        for layer in layers:
            # A weight with several uses is an unrolled recurrence, with few samples for each.
            if len(layers) == 1:
                _correct_bias(layer, values - weight.rounded, observations)
            layer.update_arg(1, add_constant(layer, weight.rounded, f"{layer.name}_rounded"))
            weights[layer] = weight
    return weights


def _least_scales(layer: Node, input_step: float) -> Tensor:
    """Those at which the bias fills half of int32. Only a channel that is all bias gets so low."""
    bias = constant_of(argument_of(layer, 2))
    return torch.zeros(()) if bias is None else bias.abs() / input_step / 2**30


def _scale_axis(layer: Node) -> int | None:
    """No axis of a grouped transposed convolution's weights runs over its output channels."""
    if op_of(layer) not in TRANSPOSED_CONVOLUTIONS:
        return 0
    return 1 if (argument_of(layer, 6) or 1) == 1 else None


def _round(values: Tensor, axis: int | None, least_scales: Tensor) -> Weight:
    largest = float(values.abs().max()) or 1.0
    observer = PerChannelMinMaxObserver(
        ch_axis=axis or 0,
        dtype=torch.int8,
        qscheme=torch.per_channel_symmetric,
        quant_min=-WEIGHT_LIMIT,
        quant_max=WEIGHT_LIMIT,
        eps=largest / WEIGHT_LIMIT / _WIDEST_SCALE_RATIO,
    )
    observer(values[None] if axis is None else values)
    floor = least_scales.max() if axis is None else least_scales
    scales = torch.maximum(observer.calculate_qparams()[0], floor)
    steps = scales.view([-1 if index == axis else 1 for index in range(values.dim())])
    codes = (values / steps).round().clamp(-WEIGHT_LIMIT, WEIGHT_LIMIT).contiguous()
    return Weight(codes.to(torch.int8), scales, axis, codes * steps)


def _correct_bias(layer: Node, lost: Tensor, observations: Observations) -> None:
    """Adds back the mean of what the lost part of the weights would have contributed.

    Inputs after a ReLU are far from centred, so rounding shifts a whole channel. That is the
    largest error in a depthwise network.
    """
    seen, old_bias = observations[argument_of(layer, 0)], argument_of(layer, 2)
    bias = torch.zeros(()) if old_bias is None else constant_of(old_bias)
    if seen.total is None or bias is None:
        return
    target: Any = layer.target
    shift = target(seen.total / seen.count, lost, None, *layer.args[3:], **layer.kwargs)
    per_channel = shift.movedim(channel_axis(layer), 0)
    set_bias(layer, bias + per_channel.reshape(len(per_channel), -1).mean(1).nan_to_num(0, 0, 0))
