"""SQNR, and the accuracy of a model's outputs: the SQNR of the worst part of the worst sample.

Energy pooled over a data set is that of its largest values. One outlier, or boxes beside their
scores, can hold nearly all of it, and the rest be ruined under a fine figure.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from .output_parts import find_parts

# A sample that is quieter than this share of the median energy is judged as if it were that loud.
_QUIETEST_SHARE = 0.001
# Probabilities that are all tiny say no, whatever their digits. They count as one of this size.
_LEAST_PROBABILITY = 0.1
# Masks are usually -10,000 or less, and dwarf the values that they are mixed with.
MASK_CEILING = -1000.0
MASK_RATIO = 100.0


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


def _without_masks(value: Tensor) -> Tensor:
    """A mask's value stands for minus infinity. As signal, it would drown all the rest."""
    if not value.is_floating_point() or not (masked := value <= MASK_CEILING).any():
        return value
    rest = value.masked_fill(masked, 0).abs().max()
    is_mask = 0 < MASK_RATIO * rest <= -value[masked].max()
    return value.masked_fill(masked, -math.inf) if is_mask else value


@dataclass(frozen=True)
class Accuracy:
    """An SQNR in dB, and where it was measured. `part` is an index, or empty for a whole output."""

    sqnr: float
    sample: int = 0
    output: int = 0
    part: str = ""

    @property
    def place(self) -> str:
        return f"output {self.output}{self.part} of sample {self.sample}"

    def __str__(self) -> str:
        return f"{self.sqnr:.1f} dB at {self.place}"


class Reference:
    """The float model's outputs, as `expected[sample][output]`: tensors or arrays.

    `results` are the outputs' nodes in a float or a quantized graph, which show where an output
    is joined from several tensors.
    """

    def __init__(
        self, expected: Sequence[Sequence[Any]], results: Sequence[Node | None] | None = None
    ) -> None:
        self._expected = [[_without_masks(torch.as_tensor(x)) for x in row] for row in expected]
        self._parts, signals = [], []
        for index, column in enumerate(zip(*self._expected, strict=True)):
            values = torch.stack(column).float().nan_to_num(0, 0, 0)
            self._parts.append(find_parts(values, results[index] if results else None))
            energies = torch.stack([self._sums(index, x.double().square()) for x in values])
            # A few values may all be near zero by chance, so a small part gets a higher floor.
            share = (self._parts[index].labels.bincount() ** -2.0).clamp(min=_QUIETEST_SHARE)
            typical = energies.masked_fill(energies == 0, math.nan).nanmedian(0).values
            least = self._parts[index].is_probability * _LEAST_PROBABILITY**2
            signals.append(energies.maximum(share * typical).maximum(least))
        # A part that is zero in every sample has no signal to lose, and gets no weight.
        self._weights = [(1 / signal).nan_to_num(0, 0, 0) for signal in signals]
        self.part_count = sum(len(parts.names) for parts in self._parts)

    def _sums(self, output: int, squares: Tensor) -> Tensor:
        labels, names = self._parts[output].labels, self._parts[output].names
        return labels.bincount(squares.flatten()) if len(names) > 1 else squares.sum()[None]

    def noise(self, sample: int, actual: Sequence[Any]) -> Tensor:
        """The ratio of noise to signal in each part of each output, for one sample."""
        ratios = [torch.zeros(0, dtype=torch.float64)]
        for index, (value, expected) in enumerate(zip(actual, self._expected[sample], strict=True)):
            energies = self._sums(index, _squares(expected, torch.as_tensor(value))[1])
            ratios.append((energies * self._weights[index][sample]).nan_to_num(0, math.inf))
        return torch.cat(ratios)

    def gains(self, sample: int, emphasis: Tensor | None = None) -> list[Tensor]:
        """What to multiply each output's error by for its energy to be the sum of `noise`.

        `emphasis` weighs that sum, with one factor for each part.
        """
        counts = [len(weights[sample]) for weights in self._weights]
        factors = torch.split(torch.ones(sum(counts)) if emphasis is None else emphasis, counts)
        columns = zip(self._weights, factors, self._parts, self._expected[sample], strict=True)
        return [
            (weights[sample] * factor).sqrt().float()[parts.labels].view(expected.shape)
            * expected.isfinite()
            for weights, factor, parts, expected in columns
        ]

    def locate(self, noise: Tensor, samples: Sequence[int]) -> Accuracy:
        """The worst entry of `noise`, which stacks that of each of these samples."""
        if not noise.numel() or not noise.max():
            return Accuracy(math.inf)
        row, column = divmod(int(noise.argmax()), noise.shape[1])
        places = [(index, name) for index, parts in enumerate(self._parts) for name in parts.names]
        return Accuracy(decibels(1, float(noise.max())), samples[row], *places[column])

    def worst(self, actual: Sequence[Sequence[Any]]) -> Accuracy:
        """`actual` is laid out as `expected`."""
        noise = torch.stack([self.noise(row, outputs) for row, outputs in enumerate(actual)])
        return self.locate(noise, range(len(actual)))
