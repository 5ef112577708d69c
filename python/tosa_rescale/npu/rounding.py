"""Scaling by m / 2^n, in each of the NPU's rounding modes."""

import numpy as np

from ..ports import Array

# Double rounding first rounds a product to 31 fraction bits, as gemmlowp's high multiply does.
_FIRST_SHIFT = 31
_SAFE_PRODUCT = 2**62


def scale(
    values: Array, multiplier: Array | int, shift: Array | int, mode: str, left_shift: int = 0
) -> Array:
    """round(values * multiplier / 2^shift).

    `left_shift` moves the first of two roundings to where it would be, had the values been
    shifted left by so much, as TFLite's add shifts them.
    """
    multiplier, shift = np.asarray(multiplier, np.int64), np.asarray(shift, np.int64)
    largest = int(multiplier.max())
    if largest > 1 and _magnitude(values) * largest >= _SAFE_PRODUCT:
        exact = _shift(values.astype(object) * multiplier, shift, mode, left_shift)
        return np.asarray(np.clip(exact, -_SAFE_PRODUCT, _SAFE_PRODUCT), np.int64)
    return _shift(
        values if (multiplier == 1).all() else values * multiplier, shift, mode, left_shift
    )


def _magnitude(values: Array) -> int:
    return max(int(values.max()), -int(values.min()))


def _shift(products: Array, shift: Array, mode: str, left_shift: int) -> Array:
    if not shift.any():
        return products
    half = np.where(shift > 0, 1 << np.maximum(shift - 1, 0), 0)
    first = _FIRST_SHIFT - left_shift
    first_half = np.where(shift > first, (1 << first) >> 1, 0)
    offset: Array | int
    if mode == "down":
        offset = 0
    elif mode == "towards_zero":
        offset = np.where(products < 0, half - 1 + half + (shift == 0), 0)
    elif mode == "symmetric":
        offset = half - ((products < 0) & (shift > 0))
    elif mode == "double_up":
        offset = half + first_half
    elif mode == "double" and first_half.any():
        offset = np.where(products < 0, half - first_half, half + first_half)
    else:
        offset = half
    return np.asarray((products + offset) >> shift)


def divide(sums: Array, counts: Array | int) -> Array:
    """The average of a window, with ties away from zero."""
    return np.asarray(np.sign(sums) * ((np.abs(sums) + counts // 2) // counts))
