"""Each op on intervals: (low, high) arrays in, and (low, high) that hold every outcome out."""

import itertools

import numpy as np

from . import ops

COMPARISONS = {"tosa.equal", "tosa.greater", "tosa.greater_equal"}
CONVOLUTIONS = {"tosa.conv2d", "tosa.conv3d", "tosa.depthwise_conv2d", "tosa.transpose_conv2d"}
# A comparison may go either way where its operands differ by less than this share of the larger.
COMPARISON_RESOLUTION = 2.0**-21
# Elementwise, and at their extremes where each operand is at one end of its interval.
_EXTREME_AT_CORNERS = {"tosa.mul", "tosa.negate", "tosa.logical_not", "tosa.logical_xor"}


def apply(op, lows, highs):
    name = op.name
    if name in COMPARISONS and op.operands[0].is_float:
        return _compare(name, lows, highs, COMPARISON_RESOLUTION)
    if name in ("tosa.add", "tosa.sub") and op.results[0].is_float:
        return _add(name, lows, highs)
    low = ops.apply(op, lows)
    if all(a is b or np.array_equal(a, b) for a, b in zip(lows, highs, strict=True)):
        return low, low
    if name in COMPARISONS:
        return _compare(name, lows, highs, 0)
    if name in CONVOLUTIONS or name == "tosa.matmul":
        return _bilinear(op, lows, highs)
    if name == "tosa.mul" and op.operands[0] is op.operands[1]:
        nearest_zero = np.clip(0, lows[0], highs[0])
        return nearest_zero**2, np.maximum(lows[0] ** 2, highs[0] ** 2)
    if name in _EXTREME_AT_CORNERS or name == "tosa.sub":
        return _corners(op, lows, highs)
    if name in _SPECIAL:
        return _SPECIAL[name](op, lows, highs)
    if name.startswith(("tosa.bitwise", "arith.")) or name == "tosa.reduce_product":
        raise NotImplementedError(f"{name} on values that the promise leaves open")
    # The rest rise with each operand.
    return low, ops.apply(op, highs)


def _corners(op, lows, highs):
    corners = itertools.product(*zip(lows[:2], highs[:2], strict=True))
    results = [ops.apply(op, [*corner, *lows[2:]]) for corner in corners]
    return np.min(results, axis=0), np.max(results, axis=0)


def _add(name, lows, highs):
    (a_low, b_low), (a_high, b_high) = lows, highs
    if name == "tosa.sub":
        b_low, b_high = -b_high, -b_low
    return _sum_toward(-1, a_low, b_low), _sum_toward(1, a_high, b_high)


def _sum_toward(direction, a, b):
    """a + b, moved outward where float64 itself is too coarse to stand for the real sum."""
    total, smaller = a + b, np.minimum(abs(a), abs(b))
    noise = 2.0**-50 * np.maximum(abs(a), abs(b))
    cancelled = (total != 0) & (abs(total) < noise)
    absorbed = (smaller != 0) & (smaller < 2.0**24 * noise) & np.isfinite(total)
    return np.where(cancelled | absorbed, total + direction * noise, total)


def _compare(name, lows, highs, resolution):
    a_low, b_low, a_high, b_high = (end.astype(np.float64) for end in (*lows, *highs))
    margin = resolution * np.nan_to_num(np.maximum(abs(a_low), abs(b_low)), posinf=0)
    same = (a_low == b_high) & (a_high == b_low)
    above = (a_low > b_high) & (a_low >= b_high + margin)
    below = (a_high < b_low) & (a_high <= b_low - margin)
    if name == "tosa.equal":
        return same, ~(above | below)
    if name == "tosa.greater":
        return above, ~(below | same)
    return above | same, ~below


def _bilinear(op, lows, highs):
    middles = [(low + high) / 2 for low, high in zip(lows, highs, strict=True)]
    radii = [(high - low) / 2 for low, high in zip(lows, highs, strict=True)]
    a, b = abs(middles[0]), abs(middles[1])
    radius = ops.apply(op, [radii[0], b + radii[1], *radii[2:]])
    radius = radius + ops.apply(op, [a, radii[1], *(0 * rest for rest in radii[2:])])
    middle = ops.apply(op, middles)
    return middle - radius, middle + radius


def _turns_at_zero(op, lows, highs):
    """For a function that is monotonic on either side of zero, where it may have a pole."""
    low, high = _corners(op, lows, highs)
    spans = (lows[0] <= 0) & (highs[0] >= 0) & (lows[0] < highs[0])
    for zero in (0.0, -0.0):
        at_zero = ops.apply(op, [np.full_like(lows[0], zero), *lows[1:]])
        low = np.where(spans, np.minimum(low, at_zero), low)
        high = np.where(spans, np.maximum(high, at_zero), high)
    return low, high


def _wave(op, lows, highs):
    middle, radius = ops.apply(op, [(lows[0] + highs[0]) / 2]), (highs[0] - lows[0]) / 2
    return np.maximum(middle - radius, -1), np.minimum(middle + radius, 1)


def _select(op, lows, highs):
    must, may = lows[0], highs[0]
    return tuple(
        extreme(np.where(must, *ends[1:]), np.where(may, *ends[1:]))
        for extreme, ends in ((np.minimum, lows), (np.maximum, highs))
    )


def _argmax(op, lows, highs):
    axis = op.attributes["axis"]
    candidates = highs[0] >= lows[0].max(axis, keepdims=True)
    last = candidates.shape[axis] - 1 - np.flip(candidates, axis).argmax(axis)
    return candidates.argmax(axis), last


def _indexed(op, lows, highs):
    if not np.array_equal(lows[1], highs[1]):
        raise NotImplementedError(f"{op.name} at indices that the promise leaves open")
    return ops.apply(op, lows), ops.apply(op, highs)


_SPECIAL = {
    "tosa.abs": _turns_at_zero,
    "tosa.argmax": _argmax,
    "tosa.cos": _wave,
    "tosa.gather": _indexed,
    "tosa.pow": _turns_at_zero,
    "tosa.reciprocal": _turns_at_zero,
    "tosa.rsqrt": _corners,
    "tosa.scatter": _indexed,
    "tosa.select": _select,
    "tosa.sin": _wave,
}
