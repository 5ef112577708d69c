"""Chooses each site's scale and zero point, for either width."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from ..errors import InputError
from .calibrate import Observations
from .graphs import constant_of, describe, is_float, scalar_of
from .ops import COMPARISONS, op_of
from .placement import Site
from .stretches import Stretches

Width = Literal["int8", "int16"]

# Room for inputs that go further than any calibration sample did. More costs MobileNetV3 accuracy.
_INT16_HEADROOM = 1.5
_SMALLEST_SCALE = 2.0**-100
_GRID_POINTS = 4097


@dataclass(frozen=True)
class Quantization:
    """The trailing arguments of PT2E's quantize and dequantize ops, in their order."""

    scale: float
    zero_point: int
    lowest: int
    highest: int
    dtype: torch.dtype

    def round(self, value: Tensor) -> Tensor:
        """Quantizes and dequantizes."""
        steps = (value * (1 / self.scale)).round_()
        steps.clamp_(self.lowest - self.zero_point, self.highest - self.zero_point)
        return steps.mul_(self.scale)


def quantizations(
    site: Site, observations: Observations, stretches: Stretches, floors: dict[Node, float]
) -> dict[Width, Quantization]:
    low, high = _observed_range(site, observations, floors)
    is_mask = any(node in floors for node in site.sources)
    exact = not is_mask and all(observations[node].all_integers for node in site.sources)
    is_constant = all(node.op == "get_attr" for node in site.sources)
    headroom = 1.0 if is_constant else _INT16_HEADROOM
    trim = partial(_without_flat_ends, site, observations, stretches)
    wide = trim(headroom * low, headroom * high, 2**16)
    return {
        "int8": _asymmetric_int8(*trim(low, high, 2**8), exact),
        "int16": Quantization(
            _scale(max(-wide[0], wide[1]) / 32767, exact), 0, -32768, 32767, torch.int16
        ),
    }


def _observed_range(
    site: Site, observations: Observations, floors: dict[Node, float]
) -> tuple[float, float]:
    low = high = 0.0
    for node in site.sources:
        seen = observations[node]
        if seen.has_nan_or_plus_infinity or (seen.has_minus_infinity and node not in floors):
            raise InputError(f"{describe(node)} holds NaN or infinity on the calibration data")
        low, high = min(low, floors.get(node, seen.low)), max(high, seen.high)
    if low == high:  # Only zeros were seen, which says nothing of the size of other values.
        return -1.0, 1.0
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
    codes_below_zero = min(max(round(255 * low / (low - high)), low < 0), 255 - (high > 0))
    least = max(-low / max(codes_below_zero, 1), high / max(255 - codes_below_zero, 1))
    return Quantization(_scale(least, exact), int(codes_below_zero) - 128, -128, 127, torch.int8)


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
