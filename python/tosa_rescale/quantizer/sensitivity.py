"""How much an error in each tensor harms the outputs, to first order.

For a random vector of signs v, the mean of (v·Je)² is |Je|², where e is a tensor's error and J the
outputs' derivative by it. One backward pass gives vJ for every tensor at once.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.fx import Node

from ..pytorch.interpreter import Visit
from .model import Clip, Model, spread, windows
from .simulation import run_clip

_Key = TypeVar("_Key", bound=Hashable)

_MOST_CLIPS = 32
# How far an error is followed through the state.
LONGEST_CLIP = 16
# Where the derivative is zero, as behind a comparison, a tensor's own noise still ranks it.
_OWN_NOISE_WEIGHT = 1e-6


class Slope(NamedTuple):
    """One value that a node took, and vJ there."""

    node: Node
    value: Tensor
    gradient: Tensor


class _Replace(torch.autograd.Function):
    """Gives its second operand, with the derivative of its first."""

    @staticmethod
    def forward(context: Any, value: Tensor, replacement: Tensor) -> Tensor:
        return replacement

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0], None


_replace: Callable[[Tensor, Tensor], Tensor] = _Replace.apply


def in_float(constants: Mapping[Node, Tensor]) -> Visit:
    return constants.get


def backward_passes(
    model: Model,
    point: Visit,
    clips: Sequence[Clip],
    watched: Collection[Node],
    emphasis: Tensor | None = None,
    fewest: int = 16,
) -> Iterator[list[Slope]]:
    """Each pass over a clip. `emphasis` weighs the parts of the outputs.

    `point` sets the values at which the derivative is taken, and counts as having a slope of 1.
    The float model's derivative is blind to a value that leaves a flat part, as of a saturated
    gate, once it is clipped. The quantized model's is not.
    """
    generator = torch.Generator().manual_seed(0)
    clips = spread(windows(clips, LONGEST_CLIP), _MOST_CLIPS)
    repeats = math.ceil(fewest / len(clips))
    for clip in clips:
        outputs, taps = _run_with_taps(model, point, clip, watched, emphasis)
        for repeat in range(repeats if taps else 0):
            signs = torch.randint(2, outputs.shape, generator=generator) * 2.0 - 1
            results = [result for _, _, result in taps]
            gradients = _gradients(outputs, results, signs, keep=repeat + 1 < repeats)
            yield [
                Slope(node, value, gradient)
                for (node, value, _), gradient in zip(taps, gradients, strict=True)
            ]


def _run_with_taps(
    model: Model,
    point: Visit,
    clip: Clip,
    watched: Collection[Node],
    emphasis: Tensor | None,
) -> tuple[Tensor, list[tuple[Node, Tensor, Tensor]]]:
    """The clip's outputs, each relative to its signal, and the watched values before and
    after `point`.
    """
    taps: list[tuple[Node, Tensor, Tensor]] = []

    def tap(node: Node, value: Tensor) -> Tensor:
        given = value.detach()
        result = point(node, given)
        if node.op == "get_attr":
            given = result = result.detach()
        elif value.requires_grad:
            result = value.view_as(value) if result is given else _replace(value, result)
        if node in watched:
            result = result if result.requires_grad else result.detach().requires_grad_()
            taps.append((node, given, result))
        return result

    with torch.enable_grad():
        outputs = [
            (value * gain).flatten()
            for number, values in zip(clip, run_clip(model, clip, tap), strict=True)
            for value, gain in zip(values, model.reference.gains(number, emphasis), strict=True)
        ]
        return torch.cat([torch.zeros(0), *outputs]), taps


def _gradients(outputs: Tensor, values: list[Tensor], signs: Tensor, keep: bool) -> list[Tensor]:
    try:
        found = torch.autograd.grad(outputs, values, signs, keep, materialize_grads=True)
    except RuntimeError:  # PyTorch lacks the derivative of some op, or no output has one.
        return [torch.zeros_like(value) for value in values]
    return list(found)


def harm_of(
    passes: Iterator[list[Slope]],
    owners: Mapping[Node, _Key],
    error_of: Callable[[Node, Tensor], Tensor],
) -> dict[_Key, float]:
    """The noise that the errors of each owner's nodes add to the outputs, in one common unit."""
    harm: dict[_Key, float] = dict.fromkeys(owners.values(), 0.0)
    for slopes in passes:
        sums: dict[_Key, float] = defaultdict(float)
        for node, value, gradient in slopes:
            value = value.nan_to_num(0, 0, 0)
            error = error_of(node, value).flatten()
            effects = (error * gradient.flatten()).nan_to_num_(0, 0, 0)
            sums[owners[node]] += float(effects.sum())
            # Summed as if they were independent, the effects give a far steadier estimate.
            own_noise = (error.norm() / value.norm()).nan_to_num(0, 0) ** 2
            harm[owners[node]] += float(effects.dot(effects) + _OWN_NOISE_WEIGHT * own_noise)
        for owner, total in sums.items():
            harm[owner] += total**2
    return harm
