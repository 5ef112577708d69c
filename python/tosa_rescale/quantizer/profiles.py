"""For each channel of some tensors: how large it gets, and how much its noise matters."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.fx import Node

from ..pytorch.interpreter import execute
from .model import Clip, Model, spread
from .sensitivity import backward_passes, in_float
from .weights import by_channel

# A sum of squared gradients is steady after few passes.
_PASSES = 8
# The share of rounding noise that has one sign throughout a channel, as where many small values
# round to zero. It adds up over the channel, while the rest averages out.
_SYSTEMATIC_SHARE = 0.1


@dataclass(frozen=True)
class Profile:
    """`lows` and `highs` have a row for each half of the frames, so one can check the other.

    Noise of variance 1 in a channel adds its `sensitivity` to the outputs' noise over signal.
    """

    lows: Tensor
    highs: Tensor
    mean: Tensor
    power: Tensor  # The mean square.
    sensitivity: Tensor

    def reordered(self, order: Tensor) -> "Profile":
        return Profile(*(x[..., order] for x in vars(self).values()))


def profile_channels(
    model: Model, axes: Mapping[Node, int], clips: Sequence[Clip]
) -> dict[Node, Profile]:
    """Leaves out the tensors that are seen less than twice, as in a rare branch."""
    runs: dict[Node, list[Tensor]] = defaultdict(list)

    def visit(node: Node, value: Tensor) -> Tensor:
        if node in axes:
            rows = by_channel(value, axes[node])
            power = torch.linalg.vector_norm(rows, dim=1).square() / rows.shape[1]
            runs[node].append(torch.stack([rows.amin(1), rows.amax(1), rows.mean(1), power]))
        return value

    if not axes:
        return {}
    for _, frame in model.numbered(clips):
        execute(model.module, frame, visit)
    squares: dict[Node, Tensor] = defaultdict(lambda: torch.zeros(()))
    counts: dict[Node, int] = defaultdict(int)
    for slopes in backward_passes(
        model, in_float({}), spread(clips, _PASSES), axes, fewest=_PASSES
    ):
        for node, value, gradient in slopes:
            # Zero is a code, so the zeros of a ReLU have no error.
            rows = by_channel(gradient.masked_fill(value == 0, 0), axes[node])
            total = rows.square().sum(1) + _SYSTEMATIC_SHARE * rows.sum(1).square()
            squares[node] = squares[node] + total.nan_to_num(0, 0, 0)
            counts[node] += 1
    return {
        node: _profile(torch.stack(seen), squares[node] / counts[node])
        for node, seen in runs.items()
        if len(seen) > 1 and counts[node] and all(x.isfinite().all() for x in seen)
    }


def _profile(runs: Tensor, sensitivity: Tensor) -> Profile:
    halves = runs.chunk(2)
    lows = torch.stack([half[:, 0].amin(0) for half in halves])
    highs = torch.stack([half[:, 1].amax(0) for half in halves])
    return Profile(lows, highs, runs[:, 2].mean(0), runs[:, 3].mean(0), sensitivity)
