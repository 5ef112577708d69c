"""A uniform quantization, as `!quant.uniform` states it."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Quant:
    """real = scale * (code - zero_point). With an `axis`, both are tuples."""

    storage: str
    scale: float | tuple
    zero_point: int | tuple = 0
    narrow: tuple | None = None
    axis: int | None = None

    @property
    def bits(self):
        return int(self.storage[1:])

    @property
    def signed(self):
        return self.storage[0] == "i"

    @property
    def range(self):
        lowest = -(2 ** (self.bits - 1)) if self.signed else 0
        return self.narrow or (lowest, lowest + 2**self.bits - 1)

    @property
    def dtype(self):
        return np.dtype(f"{'int' if self.signed else 'uint'}{max(self.bits, 8)}")

    def all_codes(self):
        return np.arange(self.range[0], self.range[1] + 1)

    def broadcast(self, rank):
        """The scale and the zero point, shaped to broadcast against a tensor of this rank."""
        shape = [-1 if axis == self.axis else 1 for axis in range(rank)]
        return np.reshape(self.scale, shape), np.reshape(self.zero_point, shape)

    def dequantize(self, codes):
        scale, zero_point = self.broadcast(np.ndim(codes))
        return (np.asarray(codes, np.float64) - zero_point) * scale

    def steps(self, real):
        """Where `real` lies among the codes: saturated, but not rounded."""
        scale, zero_point = self.broadcast(np.ndim(real))
        return np.clip(real / scale + zero_point, *self.range)

    def quantize(self, real):
        scale, zero_point = self.broadcast(np.ndim(real))
        codes = np.rint(np.nan_to_num(real / scale)) + zero_point
        return np.clip(codes, *self.range).astype(np.int64)

    def __str__(self):
        storage = self.storage + ("<{}:{}>".format(*self.narrow) if self.narrow else "")
        if self.axis is None:
            return f"!quant.uniform<{storage}:f32, {_pair(self.scale, self.zero_point)}>"
        pairs = ", ".join(map(_pair, self.scale, self.zero_point))
        return f"!quant.uniform<{storage}:f32:{self.axis}, {{{pairs}}}>"


def _pair(scale, zero_point):
    return f"{np.format_float_scientific(scale, trim='0')}:{zero_point}"


def quant(storage, scale, zero_point=0, narrow=None, axis=None):
    """A `Quant` from plain numbers; per channel, one zero point may stand for all."""
    if axis is None:
        return Quant(storage, float(scale), int(zero_point), narrow)
    zero_points = np.broadcast_to(zero_point, len(scale))
    return Quant(storage, tuple(map(float, scale)), tuple(map(int, zero_points)), narrow, axis)


def i8(*args, **kwargs):
    return quant("i8", *args, **kwargs)


def u8(*args, **kwargs):
    return quant("u8", *args, **kwargs)


def i16(*args, **kwargs):
    return quant("i16", *args, **kwargs)


def u16(*args, **kwargs):
    return quant("u16", *args, **kwargs)


def i32(*args, **kwargs):
    return quant("i32", *args, **kwargs)


def calibrate(real, storage):
    """What a min-max observer picks for these values: symmetric for i16, else affine."""
    finite = np.asarray(real)[np.isfinite(real)]
    low, high = finite.min(initial=0.0), finite.max(initial=0.0)
    unit = Quant(storage, 1.0)
    first, last = unit.range
    if high == low:
        return unit
    if storage == "i16":
        return replace(unit, scale=float(max(-low, high) / last))
    scale = float(high - low) / (last - first)
    return replace(unit, scale=scale, zero_point=first - round(low / scale))
