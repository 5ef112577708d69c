"""Resize. Each mode comes down to the source coordinate of each output along each axis."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...ports import Array
from ..tensors import MAX_ELEMENTS, Unsupported, axis_in, known_list, require
from .table import op

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_LINEAR_MODES = {3: "linear", 4: "bilinear", 5: "trilinear"}  # By rank.
_TORCH_CUBIC_COEFFICIENT = -0.75
_TIE_DIGITS = 9  # A coordinate that is a tie but for float64's error counts as one.


def _coordinates(mode: str, size: int, count: int, scale: float) -> Array:
    at = np.arange(count, dtype=np.float64)
    centres = (at + 0.5) / scale - 0.5
    exact = scale * size  # Which `count` rounds down.
    if mode == "half_pixel" or (mode == "pytorch_half_pixel" and count > 1):
        return centres
    if mode == "half_pixel_symmetric":
        return centres + size / 2 * (1 - count / exact)
    if mode in ("asymmetric", "pytorch_half_pixel"):
        return at / scale
    if mode == "tf_half_pixel_for_nn":
        return centres + 0.5
    if mode == "align_corners":
        # onnx's own implementation takes `exact` here, and ONNX Runtime `count`.
        require(math.isclose(exact, count, rel_tol=1e-6), "aligned corners with a fractional size")
        return at * (size - 1) / max(count - 1, 1)
    raise Unsupported(f"the coordinate mode {mode}")


def _targets(
    shape: tuple[int, ...], scales: list[float], sizes: list[int], axes: list[int], policy: str
) -> dict[int, tuple[int, float]]:
    """The new size and the scale of each axis that changes."""
    if not sizes:
        sizes = [math.floor(np.float32(shape[i] * x)) for i, x in zip(axes, scales, strict=True)]
    else:
        scales = [size / shape[axis] for axis, size in zip(axes, sizes, strict=True)]
        if policy != "stretch":
            scales = [(min if policy == "not_larger" else max)(scales)] * len(axes)
            sizes = [math.floor(shape[axis] * scales[0] + 0.5) for axis in axes]
    require(0 < math.prod(sizes) <= MAX_ELEMENTS, f"the sizes {sizes}")
    return {i: (size, x) for i, size, x in zip(axes, sizes, scales, strict=True) if x != 1}


@op("Resize")
def _resize(
    x: Tensor,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    antialias: int = 0,
    cubic_coeff_a: float = _TORCH_CUBIC_COEFFICIENT,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> Tensor:
    require(coordinate_transformation_mode != "tf_crop_and_resize", "it crops")
    along = [axis_in(axis, x.dim()) for axis in axes or range(x.dim())]
    given = (known_list(scales, "scales"), known_list(sizes, "sizes"))
    targets = _targets(tuple(x.shape), *given, along, keep_aspect_ratio_policy)
    require(not antialias or mode == "nearest", "it antialiases")
    sources = {
        axis: _coordinates(coordinate_transformation_mode, x.shape[axis], *target)
        for axis, target in targets.items()
    }
    if not sources:
        return x
    if mode == "nearest":
        return _nearest(x, sources, nearest_mode)
    require(x.is_floating_point(), "it interpolates integers")
    if mode == "linear":
        return _linear(x, sources)
    is_like_torch = cubic_coeff_a == _TORCH_CUBIC_COEFFICIENT and not exclude_outside
    corners = _torch_corners(x, sources, clamped=False)
    require(x.dim() == 4 and is_like_torch and corners is not None, "this kind of cubic")
    return _interpolate(x, sources, "bicubic", corners)


def _interpolate(x: Tensor, sources: dict[int, Array], mode: str, corners: bool | None) -> Tensor:
    sizes = [len(sources[i]) if i in sources else x.shape[i] for i in range(2, x.dim())]
    return functional.interpolate(x, sizes, mode=mode, align_corners=corners)


def _is_spatial(x: Tensor, sources: dict[int, Array]) -> bool:
    return x.dim() in _LINEAR_MODES and min(sources) >= 2 and x.is_floating_point()


def _torch_corners(x: Tensor, sources: dict[int, Array], clamped: bool) -> bool | None:
    """The `align_corners` with which PyTorch takes the same coordinates, if there is one."""

    def agree(mode: str, size: int, at: Array) -> bool:
        pair = np.stack([at, _coordinates(mode, size, len(at), len(at) / size)])
        ours, torchs = pair.clip(0, size - 1) if clamped else pair
        return np.allclose(ours, torchs, rtol=0, atol=1e-4)

    for corners, mode in ((False, "half_pixel"), (True, "align_corners")):
        if _is_spatial(x, sources) and all(
            agree(mode, x.shape[i], at) for i, at in sources.items()
        ):
            return corners
    return None


def _nearest(x: Tensor, sources: dict[int, Array], rounding: str) -> Tensor:
    picks = {
        axis: _ROUNDINGS[rounding](at.round(_TIE_DIGITS)).clip(0, x.shape[axis] - 1).astype(int)
        for axis, at in sources.items()
    }
    if _is_spatial(x, sources) and all(
        len(at) % x.shape[i] == 0 and np.array_equal(at, np.arange(len(at)) * x.shape[i] // len(at))
        for i, at in picks.items()
    ):
        return _interpolate(x, sources, "nearest", None)
    for axis, at in picks.items():
        x = x.index_select(axis, torch.from_numpy(at))
    return x


def _linear(x: Tensor, sources: dict[int, Array]) -> Tensor:
    if (corners := _torch_corners(x, sources, clamped=True)) is not None:
        return _interpolate(x, sources, _LINEAR_MODES[x.dim()], corners)
    for axis, coordinates in sources.items():
        at = torch.from_numpy(coordinates.clip(0, x.shape[axis] - 1))
        share = (at - at.floor()).float().reshape(-1, *[1] * (x.dim() - axis - 1))
        below, above = (x.index_select(axis, near.long()) for near in (at.floor(), at.ceil()))
        x = below * (1 - share) + above * share
    return x
