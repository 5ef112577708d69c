"""Splits an output into the parts whose accuracy is judged apart.

A detector's head joins boxes of size 640 with scores of size 1. Their pooled energy says nothing
of the scores. The graph shows such joins, and the data shows channels of very different size.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

_JOINS = {"cat", "concat", "concatenate", "stack", "slice_scatter", "select_scatter"}
_MOVES = {"view", "reshape", "_unsafe_view", "flatten", "permute", "transpose", "expand"}
_MOVES |= {"squeeze", "unsqueeze", "slice", "select", "flip", "repeat"}
_COPIES = {"quantize_per_tensor", "dequantize_per_tensor", "clone", "contiguous", "_to_copy"}
_OVERWRITES = {"masked_fill", "index_put"}
# Every probability is in the same unit, however small it is.
_PROBABILITIES = {"softmax", "_softmax", "sigmoid", "hardsigmoid"}
# How far back from an output a join is looked for. It also bounds the recursion.
_MOST_STEPS = 48

# Channels are banded by this ratio of sizes: three bits of an int8 code.
_BAND_RATIO = 8.0
# Fewer values than this say little of a channel's size.
_FEWEST_VALUES = 4
# A channel that is near zero more often than this is rarely active, which is not the same as small.
_MOST_IDLE_SHARE = 0.6
# A band with a lower share of the channels, and no gap above it, is only the tail of a taper.
_LEAST_BAND_SHARE = 1 / 16
# With a still lower share, it is a few dead features of an embedding, even below a gap.
_LEAST_SHARE_BELOW_A_GAP = 1 / 64


@dataclass(frozen=True)
class Parts:
    """`labels` has the part of each element of the flattened output."""

    labels: Tensor
    names: list[str]
    is_probability: Tensor  # For each part.


def find_parts(values: Tensor, result: Node | None) -> Parts:
    """`values` stacks the float output over the samples, and `result` is its node, if known."""
    shape = values.shape[1:]
    operands: dict[Node, int] = {}
    labels = torch.zeros(shape, dtype=torch.int64)
    if result is not None and _shape_of(result) == shape:
        labels = _operand_labels(result, operands, {}, _MOST_STEPS)
    is_probability = torch.tensor([_name_of(x) in _PROBABILITIES for x in operands] or [False])
    is_probability = is_probability[labels]
    sized = values.masked_fill(is_probability, 0)
    bands = [_size_bands(sized, axis) for axis in range(len(shape))]
    keys = labels
    for axis, band in enumerate(bands):
        keys = keys * (int(band.max()) + 1) + band.view(-1, *[1] * (len(shape) - axis - 1))
    distinct, labels = torch.unique(keys.flatten(), return_inverse=True)
    names = [_describe(labels.view(shape) == part) for part in range(len(distinct))]
    return Parts(labels, names, labels.bincount(is_probability.flatten().double()) > 0)


def _name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", "")).partition(".")[0]


def _shape_of(node: Node) -> torch.Size | None:
    value = node.meta.get("val")
    return value.shape if isinstance(value, Tensor) else None


def _operand_labels(
    node: Node, operands: dict[Node, int], known: dict[Node, Tensor], steps: int
) -> Tensor:
    """Runs the ops that join and move data on the numbers of the tensors that they start from."""
    if node in known:
        return known[node]

    def labels_of(operand: Node) -> Tensor:
        return _operand_labels(operand, operands, known, steps - 1)

    name, shape, inputs = _name_of(node), _shape_of(node), node.all_input_nodes
    assert shape is not None
    can_follow = steps > 0 and inputs and all(_shape_of(x) is not None for x in inputs)
    keeps_places = name in _OVERWRITES or torch.Tag.pointwise in getattr(node.target, "tags", ())
    labels = None
    if can_follow and name in _JOINS | _MOVES:
        target: Any = node.target
        args, kwargs = map_arg((node.args, node.kwargs), lambda x: labels_of(x).contiguous())
        labels = target(*args, **kwargs)
    elif can_follow and name in _COPIES | {"copy"}:
        labels = labels_of(inputs[-1 if name == "copy" else 0]).expand(shape)
    elif can_follow and keeps_places:
        behind = (labels_of(x) for x in inputs if _shape_of(x) == shape)
        labels = next((x for x in behind if x.numel() and x.min() < x.max()), None)
    if labels is None:
        labels = torch.tensor(operands.setdefault(node, len(operands))).expand(shape)
    known[node] = labels
    return labels


def _size_bands(values: Tensor, axis: int) -> Tensor:
    """For each index along the axis, how many times `_BAND_RATIO` it is below the largest."""
    channels = values.movedim(axis + 1, 0).flatten(1)
    bands = torch.zeros(len(channels), dtype=torch.int64)
    if len(channels) == 1 or channels.shape[1] < _FEWEST_VALUES:
        return bands
    size, spread = channels.square().mean(1).sqrt(), channels.std(1)
    # A channel in another unit also varies less. One that is near zero by chance does not.
    ratio = torch.minimum(size.max() / size, spread.max() / spread)
    idle = (channels.abs() <= size[:, None] / _BAND_RATIO).float().mean(1)
    counts = (idle <= _MOST_IDLE_SHARE) & (ratio < 1 / torch.finfo(torch.float32).eps)
    depth = torch.where(counts, ratio.log() / torch.tensor(_BAND_RATIO).log(), 0)
    bands, above = depth.long(), 0
    for band in sorted(set(bands.tolist()))[1:]:
        members = bands == band
        has_gap = depth[members].min() - depth[depth < band].max() >= 1
        if members.float().mean() >= (_LEAST_SHARE_BELOW_A_GAP if has_gap else _LEAST_BAND_SHARE):
            above = band
        bands[members] = above
    return bands


def _describe(members: Tensor) -> str:
    """The part as an index, such as `[:, 4:6]`, or nothing if it is the whole output."""
    if members.all():
        return ""
    ranges = []
    for axis, length in enumerate(members.shape):
        [at] = members.movedim(axis, 0).reshape(length, -1).any(1).nonzero().T.tolist()
        if len(at) == length:
            ranges.append(":")
        elif at[-1] - at[0] == len(at) - 1:
            ranges.append(f"{at[0]}:{at[-1] + 1}")
        else:
            ranges.append(f"[{', '.join(map(str, at[:4]))}{', ...' * (len(at) > 4)}]")
    return f"[{', '.join(ranges)}]"
