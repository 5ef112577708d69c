"""The families of ATen ops that the quantizer tells apart. Any other op gets a range of its own."""

import operator
from typing import Any

import torch
from torch.fx import Node

from ..pytorch.graphs import argument_of, op_of

aten = torch.ops.aten


def named(names: str) -> frozenset[Any]:
    return frozenset(getattr(aten, name) for name in names.split())


TRANSPOSED_CONVOLUTIONS = named("conv_transpose1d conv_transpose2d conv_transpose3d")
LAYERS = named("linear conv1d conv2d conv3d") | TRANSPOSED_CONVOLUTIONS
MATMULS = named("matmul mm bmm")
NORMS = named("layer_norm group_norm rms_norm")
SOFTMAXES = named("softmax log_softmax")
STATISTICS = named("mean sum var")
MAXIMA = named("amax argmax max")
CLAMPS = named("relu relu6 hardtanh clamp clamp_min clamp_max")
KINKED = named("hardswish")
COMPARISONS = named("eq ne lt le gt ge")
LOOKUPS = named("embedding index index_select gather")

_ACTIVATIONS = named(
    "elu gelu hardsigmoid hardswish leaky_relu log_sigmoid masked_fill mish prelu silu softplus"
)
_UNTAGGED_ELEMENTWISE = _ACTIVATIONS | CLAMPS | named("_to_copy")
_RESAMPLERS = named(
    "max_pool1d max_pool2d adaptive_max_pool2d upsample_nearest1d upsample_nearest2d"
    " upsample_linear1d upsample_bilinear2d"
)
_AVERAGES = named("avg_pool1d avg_pool2d adaptive_avg_pool1d adaptive_avg_pool2d")

# Ops whose results lie among, or between, the values of their first operand.
RANGE_PRESERVING = (
    named(
        "clone reshape permute transpose expand squeeze unsqueeze slice select repeat flip"
        " split_with_sizes amax amin max min reflection_pad1d reflection_pad2d replication_pad2d"
    )
    | LOOKUPS
    | _RESAMPLERS
    | {operator.getitem}
)

# Ops that are not decomposed to core ATen, which would lose a layer's or a function's outline.
KEPT_WHOLE = (
    LAYERS | MATMULS | NORMS | SOFTMAXES | STATISTICS | CLAMPS | _ACTIVATIONS | _RESAMPLERS
) | (_AVERAGES | named("select_scatter slice_scatter"))


def is_elementwise(node: Node) -> bool:
    if op_of(node) in RANGE_PRESERVING:
        return False
    return has_tag(node, torch.Tag.pointwise) or op_of(node) in _UNTAGGED_ELEMENTWISE


def channel_axis(layer: Node) -> int:
    """The axis of the layer's operand and result that holds the channels, counted from the end."""
    return -1 if op_of(layer) is aten.linear else 1 - int(argument_of(layer, 1).meta["val"].dim())


def groups_of(layer: Node) -> int:
    return int(argument_of(layer, 6) or 1)


def has_tag(node: Node, tag: torch.Tag) -> bool:
    return tag in getattr(node.target, "tags", ())
