"""SQNR, and the accuracy of an output for each sample and each of its parts.

Energy pooled over a data set is that of its largest values. One outlier, or boxes beside their
scores, can hold nearly all of it, and the rest be ruined under a fine figure.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from .graphs import argument_of, op_of
from .quantization import is_cast

aten = torch.ops.aten

# Channels are judged apart across a gap in RMS this wide: 24 dB, over half of int8's 44 or so.
_CHANNEL_GAP = 16.0
# How far below the typical sample's energy a sample is still judged by its own: 20 dB.
_QUIETEST_SAMPLE = 0.01
_SAME_ELEMENTS = (aten.clone, aten.alias, aten.contiguous, aten._to_copy, aten.detach)
_MOVEMENTS = (
    *(aten.view, aten.reshape, aten._unsafe_view, aten.flatten, aten.squeeze, aten.unsqueeze),
    *(aten.permute, aten.transpose, aten.expand, aten.slice, aten.select),
)
_CONCATENATIONS = (aten.cat, aten.stack)
_ASSIGNMENTS = (aten.slice_scatter, aten.select_scatter)
_MAX_JOIN_DEPTH = 32  # Ops between an output and the joins behind it.


def decibels(signal: float, noise: float) -> float:
    if not noise:
        return math.inf
    return 10 * (math.log10(signal) - math.log10(noise)) if signal else -math.inf


def _squares(expected: Tensor, actual: Tensor) -> tuple[Tensor, Tensor]:
    """Of the signal and the error. What is not finite, as in an attention mask, counts as none."""
    finite = expected.isfinite()
    wanted = expected.double().where(finite, 0)
    return wanted.square(), (actual.float().nan_to_num().where(finite, 0) - wanted).square()


@dataclass
class Noise:
    """The difference between tensors and their references, pooled."""

    signal: float = 0.0
    noise: float = 0.0
    count: int = 0

    def add(self, expected: Tensor, actual: Tensor) -> None:
        signal, noise = _squares(expected, actual)
        self.signal += float(signal.sum())
        self.noise += float(noise.sum())
        self.count += expected.numel()

    @property
    def rms(self) -> float:
        return math.sqrt(self.noise / max(self.count, 1))

    @property
    def sqnr(self) -> float:
        return decibels(self.signal, self.noise)


def sqnr(expected: Tensor, actual: Tensor) -> float:
    noise = Noise()
    noise.add(expected, actual)
    return noise.sqnr


class Part(NamedTuple):
    """Some elements of an output."""

    name: str  # A phrase; empty for the whole.
    mask: Tensor  # It broadcasts against the output.


class Accuracy(NamedTuple):
    """In dB. `sqnr` is that of the worst `part` of the worst `sample`."""

    sqnr: float
    pooled: float
    sample: int
    part: str


class Reference:
    """The float model's values of one output, over all samples."""

    def __init__(self, expected: Sequence[Tensor], joins: Sequence[Part] = ()) -> None:
        self.expected = list(expected)
        squares = torch.stack([_squares(x, x)[0] for x in expected])
        parts = [Part("", torch.tensor(True)), *joins, *_channel_parts(squares.mean(0))]
        self._parts: list[Part] = []
        signals = []
        for name, mask in parts:
            mask = mask.expand(squares.shape[1:])
            own = squares[:, mask].sum(-1)
            if own.any():  # What is always zero has no SQNR.
                # A few values may all be near zero by chance, which says nothing of their errors.
                share = max(1 / int(mask.sum()), _QUIETEST_SAMPLE)
                signals.append(own.clamp_min(share * own[own > 0].median()))
                self._parts.append(Part(name, mask))
        self._signals = torch.stack(signals, 1) if signals else torch.zeros(len(expected), 0)

    def judge(self, actual: Sequence[Tensor], rows: Sequence[int] | None = None) -> Accuracy:
        """`actual` has the output for each of the samples `rows`, by default all."""
        pooled, worst = Noise(), (math.inf, 0, "")
        for row, value in zip(rows or range(len(self.expected)), actual, strict=True):
            pooled.add(self.expected[row], value)
            errors = _squares(self.expected[row], value)[1]
            for (name, mask), signal in zip(self._parts, self._signals[row].tolist(), strict=True):
                worst = min(worst, (decibels(signal, float(errors[mask].sum())), row, name))
        return Accuracy(worst[0], pooled.sqnr, *worst[1:])

    def weights(self, row: int) -> Tensor:
        """Errors times these, squared and summed, give the sum of each part's noise over signal."""
        total = torch.zeros(self.expected[row].shape, dtype=torch.float64)
        for (_, mask), signal in zip(self._parts, self._signals[row], strict=True):
            total += mask / signal
        return total.sqrt().float()


def _channel_parts(power: Tensor) -> Iterator[Part]:
    """Along each axis, the channels below each wide gap in size."""
    for axis, length in enumerate(power.shape):
        sizes, order = power.movedim(axis, 0).reshape(length, -1).mean(1).sqrt().sort()
        live = sizes > 0
        sizes, order = sizes[live], order[live]
        for end in (sizes[1:] > _CHANNEL_GAP * sizes[:-1]).nonzero().flatten().tolist():
            channels = order[: end + 1].sort().values
            mask = torch.zeros(length, dtype=torch.bool).index_fill(0, channels, True)
            shown = ", ".join(map(str, channels[:4].tolist())) + (", ..." if end >= 4 else "")
            yield Part(
                f"positions {shown} of axis {axis}", mask.view(-1, *[1] * (power.dim() - axis - 1))
            )


def joins_of(output: Node) -> list[Part]:
    """The elements that come from each operand of the concatenations and slice assignments."""
    sources: list[Node] = []

    def labels(node: Node, depth: int) -> Tensor:
        """For each element, the index in `sources` of the node that computed it."""
        op, args = op_of(node), node.args
        target: object = node.target
        if depth < _MAX_JOIN_DEPTH and callable(target):
            if op in _SAME_ELEMENTS or is_cast(node):
                return labels(argument_of(node, 0), depth)
            if op is aten.copy:
                return labels(argument_of(node, 1), depth + 1).expand(node.meta["val"].shape)
            if op in _CONCATENATIONS:
                args = ([labels(x, depth + 1) for x in argument_of(node, 0)], *args[1:])
            elif op in _ASSIGNMENTS or op in _MOVEMENTS:
                args = tuple(
                    labels(x, depth + 1).contiguous() if isinstance(x, Node) else x for x in args
                )
            if args is not node.args:
                moved: Tensor = target(*args, **node.kwargs)
                return moved
        sources.append(node)
        return torch.tensor(len(sources) - 1, dtype=torch.int32).expand(node.meta["val"].shape)

    found = labels(output, 0)
    present = torch.unique(found).tolist()
    if len(present) < 2:
        return []
    return [Part(f"the part that '{sources[i].name}' computes", found == i) for i in present]
