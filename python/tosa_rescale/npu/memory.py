"""The memory regions, and how a feature map lies in them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..ports import Array
from .fault import Fault
from .registers import Registers

Shape = tuple[int, int, int]  # Height, width and depth.
BRICK = 16  # Channels in a brick of the NHCWB16 layout.
ON_CHIP = -1  # Stands for the NPU's own memory where a region is named.
MAX_ELEMENTS = 2**28  # In one operand: 2 GiB as int64, and far above any NPU's memory.


def element_type(registers: Registers, name: str) -> np.dtype[Any]:
    kind = "i" if registers[f"{name}.signed"] else "u"
    return np.dtype(f"<{kind}{registers[f'{name}.bits'] // 8}")


def require_size(*sizes: int) -> None:
    if min(sizes) <= 0 or np.prod(sizes, dtype=float) > MAX_ELEMENTS:
        raise Fault(f"an operand has the shape {sizes}; the limit is {MAX_ELEMENTS:,} elements")


class Memory:
    def __init__(self, regions: dict[int, Array]) -> None:
        self.regions = regions

    def view(
        self,
        region: int,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any] | str = "u1",
        strides: tuple[int, ...] | None = None,
        *,
        write: bool = False,
    ) -> Array:
        if region not in self.regions:
            raise Fault(f"it uses the region {region}, which the file does not define")
        content = self.regions[region]
        if write and not content.flags.writeable:
            raise Fault(f"it writes to the region {region}, which is read-only")
        try:
            if offset < 0 or not content.size:  # NumPy does not check these.
                raise ValueError
            return np.ndarray(shape, dtype, content, offset, strides)
        except (TypeError, ValueError):
            raise Fault(
                f"it {'writes' if write else 'reads'} {'x'.join(map(str, shape))} elements from"
                f" offset {offset}, outside the {content.size} bytes of region {region}"
            ) from None

    def read(self, registers: Registers, name: str, shape: Shape) -> Array:
        require_size(*shape)
        values = np.empty(shape, np.int64)
        for part, stored in self._parts(registers, name, values, write=False):
            part[...] = stored
        return values

    def write(self, registers: Registers, values: Array) -> None:
        """Keeps the low bits of each value."""
        for part, stored in self._parts(registers, "ofm", values, write=True):
            stored[...] = part

    def _parts(
        self, registers: Registers, name: str, values: Array, *, write: bool
    ) -> Iterator[tuple[Array, Array]]:
        """Pairs of equal shape: a part of `values`, and the memory that holds it."""
        dtype = element_type(registers, name)
        region, stride_y, stride_x = (
            registers[f"{name}.{key}"] for key in ("region", "stride_y", "stride_x")
        )

        def stored(part: Array, offset: int, *depth_strides: int) -> tuple[Array, Array]:
            strides = (stride_y, stride_x, *depth_strides, dtype.itemsize)
            return part, self.view(region, offset, part.shape, dtype, strides, write=write)

        for tile, base in _tiles(registers, name, values):
            if not registers[f"{name}.bricks"]:
                yield stored(tile, base)
                continue
            stride_c = registers[f"{name}.stride_c"]
            height, width, depth = tile.shape
            bricks, rest = divmod(depth, BRICK)
            if bricks:
                whole = tile[..., : depth - rest].reshape(height, width, bricks, BRICK)
                yield stored(whole, base, stride_c)
            if rest:
                yield stored(tile[..., depth - rest :], base + bricks * stride_c)


def _tiles(registers: Registers, name: str, values: Array) -> Iterator[tuple[Array, int]]:
    """A rolling buffer wraps around, so a feature map has up to four tiles, each with a base."""
    width, left, right = (registers[f"{name}.{key}"] for key in ("width0", "height0", "height1"))
    tiles = (
        values[:left, :width],
        values[:right, width:],
        values[left:, :width],
        values[right:, width:],
    )
    for index, tile in enumerate(tiles):
        if tile.size:
            yield tile, registers[f"{name}.base{index}"]
