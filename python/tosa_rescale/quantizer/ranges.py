"""Chooses each site's scale and zero point, for either width."""

import math
from collections.abc import Set
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from ..pytorch.graphs import is_float, op_of, walk
from ..pytorch.quantization import Quantization
from ..pytorch.state import Feedback
from .calibrate import Observations
from .editing import constant_of, scalar_of, ungrouped
from .masks import NEGLIGIBLE_LOGIT, Masks
from .ops import COMPARISONS
from .placement import Site, place
from .stretches import Stretches

Width = Literal["int8", "int16"]
Choices = dict[Site, dict[Width, Quantization]]

# Room for inputs that go further than any calibration sample did. More costs MobileNetV3 accuracy.
_INT16_HEADROOM = 1.5
_SMALLEST_SCALE = 2.0**-100
_GRID_POINTS = 4097


@dataclass(frozen=True)
class Layout:
    """Where the quantizes go."""

    sites: list[Site]
    masks: Masks
    stretches: Stretches


def lay_out(
    module: GraphModule, state: tuple[Feedback, ...], observations: Observations, splits: Set[str]
) -> Layout:
    """`splits` names the ops that are quantized even inside a stretch."""
    nodes = list(walk(module))
    masks = Masks(nodes, observations)
    stretches = Stretches(
        nodes, masks.masked_scores, {x for x in nodes if ungrouped(x.name) in splits}
    )
    return Layout(place(module, state, masks, stretches.inner), masks, stretches)


def choose_ranges(layout: Layout, observations: Observations) -> Choices:
    """Ranges that cover what was seen."""
    return {site: _quantizations(site, layout, observations) for site in layout.sites}


def _quantizations(
    site: Site, layout: Layout, observations: Observations
) -> dict[Width, Quantization]:
    low, high = _observed_range(site, observations, layout.masks.floors)
    exact = is_exact(site, layout, observations)
    headroom = 1.0 if all(node.op == "get_attr" for node in site.sources) else _INT16_HEADROOM
    narrow = _without_flat_ends(site, observations, layout.stretches, low, high, 2**8)
    low, high = _without_flat_ends(
        site, observations, layout.stretches, headroom * low, headroom * high, 2**16
    )
    return {
        "int8": _asymmetric_int8(*narrow, exact),
        "int16": Quantization.per_tensor(_scale(max(-low, high) / 32767, exact), 0, torch.int16),
    }


def is_exact(site: Site, layout: Layout, observations: Observations) -> bool:
    """Whether the site holds whole numbers, such as a counter or a 0/1 mask."""
    return all(observations[x].all_integers and x not in layout.masks.floors for x in site.sources)


def _observed_range(
    site: Site, observations: Observations, floors: dict[Node, float]
) -> tuple[float, float]:
    low = min(floors.get(node, observations[node].low) for node in site.sources)
    high = max(observations[node].high for node in site.sources)
    if low == high:  # Only zeros were seen, which says nothing of the size of other values.
        return -1.0, 1.0
    root, *others = site.nodes
    if not others and math.isfinite(peak := observations[root].least_row_maximum):
        low = min(max(low, peak - NEGLIGIBLE_LOGIT), 0)
    # A comparison could never change its answer if its operand saturated short of the threshold.
    users = [user for node in site.nodes for user in node.users]
    if all(op_of(user) in COMPARISONS for user in users):
        for threshold in (scalar_of(operand) for user in users for operand in user.args):
            if threshold is not None and math.isfinite(threshold):
                margin = (max(high, threshold) - min(low, threshold)) / 64
                low, high = min(low, threshold - margin), max(high, threshold + margin)
    return low, high


def _scale(least: float, exact: bool) -> float:
    """A float32. For whole numbers, such as counters and 0/1 masks, one that rounds none."""
    scale = max(least, _SMALLEST_SCALE)
    if exact and scale <= 1:
        return 2.0 ** math.ceil(math.log2(scale))
    return float(torch.tensor(scale, dtype=torch.float32))


def _asymmetric_int8(low: float, high: float, exact: bool) -> Quantization:
    def least_scale(negative_codes: int) -> float:
        return max(-low / max(negative_codes, 1), high / max(255 - negative_codes, 1))

    ideal = min(max(255 * low / (low - high), low < 0), 255 - (high > 0))
    codes = min(math.floor(ideal), math.ceil(ideal), key=least_scale)
    return Quantization.per_tensor(_scale(least_scale(codes), exact), codes - 128, torch.int8)


def _without_flat_ends(
    site: Site,
    observations: Observations,
    stretches: Stretches,
    low: float,
    high: float,
    levels: int,
) -> tuple[float, float]:
    """Drops the ends of a range over which no function of the tensor moves by a quarter step.

    Hardswish is zero below -3, so its input spends no codes there, however low it goes.
    """
    root, *others = site.nodes
    if others or not root.users or any(stretches.root.get(x) is not root for x in root.users):
        return low, high
    grid = torch.linspace(low, high, _GRID_POINTS)
    values: dict[Node, Any] = {root: grid}
    like_the_ends = torch.ones(2, _GRID_POINTS, dtype=torch.bool)
    for step in (node for node, its_root in stretches.root.items() if its_root is root):
        target: Any = step.target
        args, kwargs = map_arg((step.args, step.kwargs), lambda x: values.get(x, constant_of(x)))
        values[step] = target(*args, **kwargs)
        if step not in stretches.inner:
            if not is_float(step):
                return low, high
            result, seen = values[step].flatten(), observations[step]
            ends = result[[0, -1], None]
            like_the_ends &= (result - ends).abs() <= (seen.high - seen.low) / levels / 4
    flat_below = int(like_the_ends[0].cumprod(0).sum())
    flat_above = int(like_the_ends[1].flip(0).cumprod(0).sum())
    if flat_below + flat_above > _GRID_POINTS:
        return low, high
    return min(float(grid[max(flat_below - 1, 0)]), 0), max(float(grid[-max(flat_above, 1)]), 0)
