"""Chooses the int8 ranges that add the least noise to the model's outputs.

A narrower range rounds finer and clips more. Both errors are weighed with the outputs' derivative,
so a large value that matters is kept, and one that the model ignores is not.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..pytorch.graphs import op_of
from ..pytorch.quantization import Quantization
from .calibrate import Observations
from .ops import COMPARISONS
from .placement import Site
from .ranges import Choices, Layout, is_exact
from .sensitivity import Slope

# Half are on each side of zero, and they widen away from it: most values are within a few steps.
_BINS = 1024
# Far inside the first bin. The root of zero takes PyTorch four times as long.
_LEAST_SHARE = 1e-9
# The scales that are tried, as shares of the one that covers all: from 1.3 down to 1/25.
_SCALE_SHARES = 2 ** (-torch.arange(-3, 38) / 8)
# How much of the shorter side is kept. The longer one gets the other codes.
_SHORT_SHARES = torch.tensor([1.2, 1, 0.85, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1])
# Unseen data goes further than the samples did, by about as much as the largest few differ.
_TAIL_SAMPLES, _MOST_OVERSHOOT = 4, 0.25


@dataclass
class Histogram:
    """Of a site's values over its range, weighed with their gradients."""

    low: float
    high: float
    signed: list[Tensor] = field(default_factory=list)  # One for each backward pass.
    squared: Tensor = field(default_factory=lambda: torch.zeros(_BINS))

    def add(self, value: Tensor, gradient: Tensor) -> None:
        value = value.flatten()
        # Zero is a code, so the zeros of a ReLU have no error.
        gradient = gradient.flatten().masked_fill(value == 0, 0).nan_to_num_(0, 0, 0)
        shares = (value / (self.high or 1)).maximum(value / (self.low or -math.inf))
        roots = shares.clamp_(min=_LEAST_SHARE).sqrt_().copysign_(value)
        bins = roots.add_(1).mul_(_BINS / 2).nan_to_num_().clamp_(0, _BINS - 1).short()
        self.signed[-1] += bins.bincount(gradient, _BINS)
        self.squared += bins.bincount(gradient.square_(), _BINS)

    @property
    def centres(self) -> Tensor:
        roots = (torch.arange(_BINS) + 0.5) * 2 / _BINS - 1
        return roots.square() * torch.where(roots < 0, self.low, self.high)


def clippable_sites(
    layout: Layout, observations: Observations, whole: Collection[object]
) -> list[Site]:
    """Leaves out those with a node in `whole`, and those that a derivative says nothing of."""
    return [
        site
        for site in layout.sites
        if not is_exact(site, layout, observations)
        if not any(x in whole or x in layout.masks.floors or x.op == "get_attr" for x in site.nodes)
        if not any(op_of(user) in COMPARISONS for node in site.nodes for user in node.users)
    ]


def empty_histograms(sites: Sequence[Site], choices: Choices) -> dict[Site, Histogram]:
    return {site: Histogram(*ends_of(choices[site]["int8"])) for site in sites}


def ends_of(quantization: Quantization) -> tuple[float, float]:
    scale, zero_point, lowest, highest, _ = quantization.arguments
    return scale * (lowest - zero_point), scale * (highest - zero_point)


def fill_histograms(histograms: dict[Site, Histogram], passes: Iterator[list[Slope]]) -> None:
    by_node = {node: histogram for site, histogram in histograms.items() for node in site.sources}
    for slopes in passes:
        for histogram in histograms.values():
            histogram.signed.append(torch.zeros(_BINS))
        for node, value, gradient in slopes:
            by_node[node].add(value, gradient)


def clip_ranges(
    choices: Choices, histograms: dict[Site, Histogram], observations: Observations
) -> Choices:
    clipped = dict(choices)
    for site, histogram in histograms.items():
        if histogram.squared.any():
            best = _best_quantization(histogram, *_overshoots(site, histogram, observations))
            clipped[site] = choices[site] | {"int8": best}
    return clipped


def _overshoots(site: Site, histogram: Histogram, observations: Observations) -> list[float]:
    """At each end. It is zero where every sample reaches the same end, as after a ReLU6."""
    seen = torch.tensor([pair for x in site.sources for pair in observations[x].extremes])
    shares = seen.clamp(histogram.low, histogram.high) / torch.tensor(
        [histogram.low, histogram.high]
    )
    tails = shares.nan_to_num(0, 0, 0).sort(0, descending=True).values[:_TAIL_SAMPLES]
    return list((tails.mean(0) - tails[-1]).clamp(max=_MOST_OVERSHOOT).tolist())


def _best_quantization(histogram: Histogram, below: float, above: float) -> Quantization:
    """`below` and `above` are the overshoots."""
    filled = histogram.squared > 0
    low, high, centres = histogram.low, histogram.high, histogram.centres[filled]
    scales, shares = torch.cartesian_prod((high - low) / 255 * _SCALE_SHARES, _SHORT_SHARES).T
    short_codes = (min(-low, high) * shares / scales).round().clamp(max=254)
    negative_codes = short_codes if -low <= high else 255 - short_codes
    lowest, highest = -negative_codes[:, None], 255 - negative_codes[:, None]

    steps = centres / scales[:, None]
    further = steps * torch.where(centres < 0, 1 + below, 1 + above)
    clipping = further.clamp(lowest, highest) - further
    kept = steps.clamp(lowest, highest)
    signed = torch.stack(histogram.signed).T[filled]
    # Errors of one sign add up, as those of clipping do, or of many small values that round to
    # zero. That estimate is noisy, so the one for independent errors has the same weight.
    together = ((kept.round() - kept + clipping) @ signed).square().sum(1)
    apart = (clipping.square() + 1 / 12) @ histogram.squared[filled]
    best = ((together + apart) * scales.double().square()).argmin()
    return Quantization.per_tensor(float(scales[best]), int(negative_codes[best]) - 128, torch.int8)
