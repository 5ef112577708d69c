"""Merges parallel branches of one tensor into one convolution.

RepVGG, MobileOne and FastViT train `conv3x3(x) + conv1x1(x) + batch_norm(x)`. On an NPU each branch
and each sum is a pass over the tensor, and each is rounded. The compiler cannot merge them, since
it may not drop a quantize.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from ..pytorch.graphs import argument_of, is_float, op_of
from .editing import (
    add_constant,
    add_module_paths,
    by_channel,
    constant_of,
    module_paths,
    only_user,
    rewrite,
    shape_of,
    variable_inputs,
)
from .ops import aten, groups_of

_CONVOLUTIONS = (aten.conv1d.default, aten.conv2d.default, aten.conv3d.default)
# The identity's large tap leaves few codes for the others. A merged kernel must still round as
# well as an int8 tensor does, to 38 dB, or at most 3 dB worse than the kernels did apart.
_LEAST_KERNEL_SQNR = 10**3.8
_MOST_NOISE_GROWTH = 2.0
_MOST_STEPS = 16  # Of gains, offsets and sums on one branch.


class _Branch(NamedTuple):
    """conv(source, weight) + bias. With no `layer`, `weight` is a gain for each channel."""

    source: Node
    weight: Tensor
    bias: Tensor
    layer: Node | None = None  # The convolution that has its stride, padding, dilation and groups.
    nodes: tuple[Node, ...] = ()

    def scaled(self, gain: Tensor) -> "_Branch":
        weight = self.weight * gain.view(-1, *[1] * (self.weight.dim() - 1))
        return self._replace(weight=weight, bias=self.bias * gain)


def merge_branches(module: GraphModule) -> None:
    for node in list(module.graph.nodes):
        is_sum = op_of(node) in (aten.add, aten.sub) and len(variable_inputs(node)) == 2
        if not is_sum or not is_float(node) or len(shape_of(node)) < 3:
            continue
        merged = _computed_by(node, _MOST_STEPS)
        if merged and (layer := merged.layer):
            weight = add_constant(node, merged.weight, f"{node.name}_weight")
            bias = add_constant(node, merged.bias, f"{node.name}_bias")
            rewrite(node, layer.target, merged.source, weight, bias, *layer.args[3:])
            add_module_paths(node, [path for x in merged.nodes for path in module_paths(x)])
            for absorbed in sorted(set(merged.nodes) - {node}, reverse=True):
                module.graph.erase_node(absorbed)


def _branch_of(node: Node, steps: int) -> _Branch:
    """Back to the first tensor that something else reads too."""
    channels = shape_of(node)[1]
    found = _computed_by(node, steps - 1) if steps and only_user(node) else None
    return found or _Branch(node, torch.ones(channels), torch.zeros(channels))


def _computed_by(node: Node, steps: int) -> _Branch | None:
    op, shape, operands = op_of(node), shape_of(node), variable_inputs(node)
    if node.target in _CONVOLUTIONS:
        weight, given = constant_of(node.args[1]), argument_of(node, 2)
        bias = torch.zeros(shape[1]) if given is None else constant_of(given)
        if weight is None or bias is None or weight.dim() != len(shape) or node.kwargs:
            return None
        return _Branch(operands[0], weight, bias, node, (node,))
    is_affine = op in (aten.add, aten.sub, aten.mul) and not node.kwargs and len(node.args) == 2
    if not is_affine or not all(is_float(x) and shape_of(x) == shape for x in operands):
        return None
    terms = [
        _branch_of(x, steps)
        if isinstance(x, Node) and x in operands
        else by_channel(x, shape, 1 - len(shape))
        for x in node.args
    ]
    first, second = terms if isinstance(terms[0], _Branch) or op is aten.sub else terms[::-1]
    found = None
    if not isinstance(first, _Branch) or second is None:
        return None
    if isinstance(second, Tensor) and second.isfinite().all():
        offset = -second if op is aten.sub else second
        found = first.scaled(second) if op is aten.mul else first._replace(bias=first.bias + offset)
    elif isinstance(second, _Branch) and op is not aten.mul and len(operands) == 2:
        found = _sum(first, second.scaled(-torch.ones(1)) if op is aten.sub else second)
    return found and found._replace(nodes=(*found.nodes, node))


def _sum(a: _Branch, b: _Branch) -> _Branch | None:
    if a.source is not b.source:
        return None
    if a.layer is None or (b.layer and b.weight.numel() > a.weight.numel()):
        a, b = b, a
    added = b.weight if a.layer is None else _embedded(b, a.weight, a.layer)
    if added is None:
        return None
    weight = a.weight + added
    if a.layer:
        apart = sum(_rounding_noise(branch.weight) for branch in (a, b) if branch.layer)
        allowed = max(float(weight.square().sum()) / _LEAST_KERNEL_SQNR, _MOST_NOISE_GROWTH * apart)
        if _rounding_noise(weight) > allowed:
            return None
    return a._replace(weight=weight, bias=a.bias + b.bias, nodes=a.nodes + b.nodes)


def _embedded(branch: _Branch, kernel: Tensor, layer: Node) -> Tensor | None:
    """The branch's weight as one of the layer's, if that kernel covers each of its taps."""
    rank, weight = kernel.dim() - 2, branch.weight
    if branch.layer is None:  # Each channel reads itself, at its place in its group.
        own = torch.eye(kernel.shape[1]).repeat(groups_of(layer), 1)
        weight = (own * weight[:, None]).view(*own.shape, *[1] * rank)
    elif groups_of(branch.layer) != groups_of(layer):
        return None
    taps = []
    axes = zip(*(_geometry(x, rank) for x in (layer, branch.layer)), strict=True)
    for size, room, (outer, inner) in zip(weight.shape[2:], kernel.shape[2:], axes, strict=True):
        start, rest = divmod(outer.padding - inner.padding, outer.dilation)
        is_alike = outer.stride == inner.stride and (size == 1 or outer.dilation == inner.dilation)
        if rest or not is_alike or not 0 <= start <= room - size:
            return None
        taps.append(slice(start, start + size))
    embedded = torch.zeros_like(kernel)
    embedded[(slice(None), slice(None), *taps)] = weight
    return embedded


class _Axis(NamedTuple):
    stride: int = 1
    padding: int = 0
    dilation: int = 1


def _geometry(layer: Node | None, rank: int) -> list[_Axis]:
    given = [argument_of(layer, index) for index in (3, 4, 5)] if layer else []
    options = [list(values) * (rank // len(values)) for values in given if values]
    return [_Axis(*(values[axis] for values in options)) for axis in range(rank)]


def _rounding_noise(weight: Tensor) -> float:
    rows = weight.flatten(1)
    steps = (
        rows.abs().amax(1, keepdim=True).clamp_min(torch.finfo().tiny) / torch.iinfo(torch.int8).max
    )
    return float(((rows / steps).round() * steps - rows).nan_to_num().square().sum())
