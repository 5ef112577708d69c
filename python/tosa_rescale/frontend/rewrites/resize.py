"""Nearest and linear interpolation: `tosa.resize` where it reads what PyTorch reads.

Along an axis, TOSA's output element `i` samples the input at `(i * step + offset) / unit`.
"""

import functools
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..tracing import PLAIN_INTEGERS, UnsupportedError, emit, rewrite
from .indexing import take
from .pooling import on_images
from .shapes import shape_operand

_MAX_UNIT = 2048  # The limits of TOSA's RESIZE.
_MAX_STEP = 16
_LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}


class _Sampling(NamedTuple):
    length: int
    outputs: int
    unit: int
    step: int
    offset: int

    @property
    def border(self) -> int:
        return (self.outputs - 1) * self.step + self.offset - (self.length - 1) * self.unit

    def is_legal(self) -> bool:
        unit = self.unit
        return (
            unit <= _MAX_UNIT
            and 0 < self.step < _MAX_STEP * unit
            and -unit <= self.offset < _MAX_STEP * unit
            and -_MAX_STEP * unit <= self.border < unit
        )

    def positions(self) -> np.ndarray[Any, Any]:
        unclipped = (np.arange(self.outputs) * self.step + self.offset) / self.unit
        return np.clip(unclipped, 0, self.length - 1)


def _samplings(length: int, count: int, factor: float | None) -> list[_Sampling]:
    """The legal ones among: pixel centres aligned, edges aligned, and corner pixels aligned."""
    found = []
    for ratio in (Fraction(count, length), Fraction(factor or 1).limit_denominator(_MAX_UNIT)):
        up, down = ratio.as_integer_ratio()
        found += [_Sampling(length, count, 2 * up, 2 * down, shift) for shift in (down - up, -up)]
    if length > 1 and count > 1:
        up, down = Fraction(count - 1, length - 1).as_integer_ratio()
        found.append(_Sampling(length, count, 2 * up, 2 * down, 0))
    return [sampling for sampling in found if sampling.is_legal()]


def _sampled(resize: Callable[[Tensor], Tensor], sizes: Sequence[int], linear: bool) -> list[Any]:
    """Where PyTorch reads along each axis, seen by resizing a ramp along it.

    Its kernels round in different ways, and which one runs depends on the rank and the sizes.
    """
    dtype = torch.float64 if linear else torch.float32
    ramps = torch.meshgrid(*(torch.arange(size, dtype=dtype) for size in sizes), indexing="ij")
    # Interpolating along the other axes leaves a little noise on whole positions.
    resized = resize(torch.stack(ramps)[None])[0].double().round(decimals=9)
    return [
        ramp.movedim(axis, -1)[(0,) * (len(sizes) - 1)].numpy() for axis, ramp in enumerate(resized)
    ]


def _interpolate(
    x: Tensor, linear: bool, resize: Callable[[Tensor], Tensor], factors: Any
) -> Tensor:
    if linear and not x.is_floating_point():
        raise UnsupportedError(PLAIN_INTEGERS)
    rank = x.dim() - 2
    axes, samplings = _sampled(resize, x.shape[2:], linear), []
    for axis, (length, wanted) in enumerate(zip(x.shape[2:], axes, strict=True)):
        count, factor = len(wanted), factors[axis] if factors else None
        for sampling in _samplings(length, count, factor):
            positions = sampling.positions()
            if np.allclose(positions if linear else np.floor(positions + 0.5), wanted, 0, 1e-6):
                samplings.append(sampling)
                break
    if len(samplings) == rank <= 2 and x.is_floating_point():
        both = [_Sampling(1, 1, 1, 1, 0), *samplings][-2:]
        return on_images(x, rank, functools.partial(_resize, both, linear))
    for dim, positions in enumerate(axes, 2):
        below = take(x, dim, np.floor(positions))
        if (fractions := positions % 1).any():
            share = torch.from_numpy(fractions).reshape([-1] + [1] * (x.dim() - dim - 1))
            below = below * (1 - share) + take(x, dim, np.ceil(positions)) * share
        x = below
    return x


def _resize(axes: Sequence[_Sampling], linear: bool, images: Tensor) -> Tensor:
    y, x = axes
    shapes = [[y.unit, y.step, x.unit, x.step], [y.offset, x.offset], [y.border, x.border]]
    mode = f"#tosa.resize_mode<{'BILINEAR' if linear else 'NEAREST_NEIGHBOR'}>"
    shape = [images.shape[0], y.outputs, x.outputs, images.shape[3]]
    operands = [images, *map(shape_operand, shapes)]
    return emit("tosa.resize", operands, shape, images.dtype, {"mode": mode})


def _register(name: str, linear: bool) -> None:
    """The `vec` overload takes the factors as a list, and the default one by one."""
    packet = getattr(torch.ops.aten, name)

    @rewrite(name)
    def by_axis(x: Tensor, *args: Any) -> Tensor:
        return _interpolate(
            x, linear, lambda ramps: packet.default(ramps, *args), args[1 + linear :]
        )

    @rewrite(f"{name}.vec")
    def by_list(x: Tensor, *args: Any) -> Tensor:
        return _interpolate(x, linear, lambda ramps: packet.vec(ramps, *args), args[-1])


for _rank, _name in _LINEAR.items():
    _register(f"upsample_{_name}{_rank}d", linear=True)
    _register(f"upsample_nearest{_rank}d", linear=False)
    _register(f"_upsample_nearest_exact{_rank}d", linear=False)
