"""Puts a stream of weights back from the order in which the MAC array takes them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..ports import Array
from .commands import Npu
from .fault import Fault
from .kernel import Kernel

_PART_SIZE = 8  # A larger kernel runs in parts of at most this reach.
_IFM_LANES = 8  # The input channels that one multiplier row takes at once.
_U85_INTERLEAVE = 4  # Consecutive output channels that go to one decoder.
_U85_DEPTHWISE_GROUP = 10


class Layout(NamedTuple):
    npu: Npu
    kernel: Kernel
    ofm_depth: int
    ofm_block_depth: int
    ifm_depth: int | None  # None for a depthwise convolution.
    ifm_bits: int
    part_first: bool
    sparse: bool = False
    microblock_pixels: int = 0

    def zeros(self, ofm_depth: int) -> Array:
        """With the axes: row, column, input channel, output channel."""
        return np.zeros((*self.kernel.size, self.ifm_depth or 1, ofm_depth), np.int16)

    def parts(self, axis: int) -> list[range]:
        size, step = self.kernel.size[axis], _PART_SIZE // self.kernel.dilation[axis]
        return _blocks(size, step)


class _Reader:
    def __init__(self, stream: Array) -> None:
        self._stream, self.position = stream, 0

    def take(self, *shape: int) -> Array:
        start, self.position = self.position, self.position + int(np.prod(shape))
        if self.position > self._stream.shape[-1]:
            raise Fault("it has fewer weights than its kernel needs")
        return self._stream[..., start : self.position].reshape(*self._stream.shape[:-1], *shape)

    def require_end(self, padding: int = 0) -> None:
        if self._stream.shape[-1] - self.position > padding:
            raise Fault("it has more weights than its kernel needs")


def _blocks(size: int, step: int) -> list[range]:
    return [range(start, min(start + step, size)) for start in range(0, size, step)]


def _ceil(count: int, step: int) -> int:
    return -(-count // step)


def _place(
    weights: Array, taps: list[tuple[int, int]], ifm: range, ofm: range, block: Array
) -> None:
    """`block` has the axes tap, input channel and output channel, each perhaps padded."""
    rows, columns = zip(*taps, strict=True)
    valid = block[: len(taps), : len(ifm), : len(ofm)]
    weights[rows, columns, ifm.start : ifm.stop, ofm.start : ofm.stop] = valid


def reorder_u55(layout: Layout, streams: list[Array]) -> Array:
    """Each core has a stream, and takes every second output channel if there are two."""
    weights = layout.zeros(layout.ofm_depth)
    for core, stream in enumerate(streams):
        block_depth = _ceil(layout.ofm_block_depth - core, len(streams))
        _reorder_core(layout, _Reader(stream), weights[..., core :: len(streams)], block_depth)
    return weights


def _reorder_core(layout: Layout, reader: _Reader, weights: Array, block_depth: int) -> None:
    lanes = 4 if layout.npu.macs == 32 else 8  # The output channels of a microblock.
    ifm_block_depth = 16 if layout.part_first or layout.ifm_bits == 16 else 32
    for ofm in _blocks(weights.shape[3], max(block_depth, 1)):
        groups = _ceil(len(ofm), lanes)
        for ifm in _blocks(layout.ifm_depth or 1, ifm_block_depth):
            for taps in _u55_parts(layout):
                if layout.ifm_depth is None:
                    block = reader.take(groups, _ceil(len(taps), 4) * 4, 1, lanes)
                    block = block.transpose(1, 2, 0, 3)
                elif layout.part_first:
                    step = 2 if layout.ifm_bits == 16 else 4
                    padded, rows = _ceil(len(taps), step) * step, _ceil(len(ifm), _IFM_LANES)
                    block = reader.take(rows, groups, padded, lanes, _IFM_LANES)
                    block = block.transpose(2, 0, 4, 1, 3)
                else:
                    rows = ifm_block_depth // _IFM_LANES
                    block = reader.take(groups, len(taps), rows, lanes, _IFM_LANES)
                    block = block.transpose(1, 2, 4, 0, 3)
                _place(weights, taps, ifm, ofm, block.reshape(len(block), -1, groups * lanes))
    reader.require_end()


def _u55_parts(layout: Layout) -> Iterator[list[tuple[int, int]]]:
    for rows in layout.parts(0):
        for columns in layout.parts(1):
            yield [(y, x) for y in rows for x in columns]


class _U85Shape(NamedTuple):
    """How Ethos-U85 divides the channels and the kernel."""

    ofm_lanes: int
    ifm_block_depth: int
    ifm_lanes: int
    tap_group: int


def _u85_shape(layout: Layout) -> _U85Shape:
    ofm_lanes = max(layout.npu.macs // _IFM_LANES // layout.microblock_pixels, _IFM_LANES)
    is_wide = layout.ifm_bits == 16
    if layout.ifm_depth is None:
        return _U85Shape(ofm_lanes, 1, 1, _U85_DEPTHWISE_GROUP)
    if layout.part_first:
        ifm_lanes = 8 if is_wide and not layout.sparse else 16
        return _U85Shape(ofm_lanes, 16, ifm_lanes, 10 if is_wide or layout.sparse else 5)
    if layout.sparse:
        depth = 64 if is_wide else 128
    else:
        depth = 32 if layout.npu.macs <= 256 and ofm_lanes == 16 else 64
    return _U85Shape(ofm_lanes, depth, depth, 1)


def split_fast_stream(layout: Layout, stream: Array) -> list[Array]:
    """The fast format has one stream, in which those of the decoders take turns."""
    shape, decoders = _u85_shape(layout), layout.npu.weight_decoders
    turn = shape.ofm_lanes * shape.ifm_lanes * shape.tap_group // decoders
    rounds = len(stream) // (turn * decoders)
    turns = stream[: rounds * turn * decoders].reshape(rounds, decoders, turn)
    return list(turns.swapaxes(0, 1).reshape(decoders, -1))


def reorder_u85(layout: Layout, streams: list[Array], padding: int) -> Array:
    if len({len(stream) for stream in streams}) != 1:
        raise Fault("its streams of weights differ in length")
    reader, shape = _Reader(np.stack(streams)), _u85_shape(layout)
    weights = layout.zeros(layout.ofm_depth)
    ifm_blocks = _blocks(layout.ifm_depth or 1, shape.ifm_block_depth)
    parts = list(_u85_parts(layout))
    for ofm in _blocks(layout.ofm_depth, layout.ofm_block_depth):
        for ifm in ifm_blocks:
            for taps in parts:
                counts = (_ceil(len(ifm), shape.ifm_lanes), _ceil(len(ofm), shape.ofm_lanes))
                _place(
                    weights, taps, ifm, ofm, _u85_block(layout, shape, reader, counts, len(taps))
                )
        ifm_blocks.reverse()  # The block that is already on the chip goes first.
    reader.require_end(padding)
    return weights


def _u85_block(
    layout: Layout, shape: _U85Shape, reader: _Reader, counts: tuple[int, int], taps: int
) -> Array:
    groups, gap = _ceil(taps, shape.tap_group), 0
    if layout.ifm_depth is None:
        run = 1
        if layout.ifm_bits == 16 or layout.npu.macs > 256:
            gap = 2 if layout.npu.macs <= 512 else 6
    else:
        run = 2 * _IFM_LANES if layout.sparse else _IFM_LANES
    turns = shape.ofm_lanes // (_U85_INTERLEAVE * layout.npu.weight_decoders)
    block = reader.take(
        *counts, groups, shape.tap_group + gap, shape.ifm_lanes // run, turns, _U85_INTERLEAVE, run
    )
    # From: decoder, ifm, ofm, group, tap, ifm run, turn, ofm in a turn, ifm in a run.
    block = block[:, :, :, :, : shape.tap_group].transpose(3, 4, 1, 5, 8, 2, 6, 0, 7)
    return block.reshape(groups * shape.tap_group, counts[0] * shape.ifm_lanes, -1)


def _u85_parts(layout: Layout) -> Iterator[list[tuple[int, int]]]:
    """Within a part, taps go by their phase in the stride, and then to and fro along rows."""
    by_phase = layout.part_first or layout.ifm_depth is None
    stride_y, stride_x = layout.kernel.stride if by_phase else (1, 1)
    for columns in layout.parts(1):
        for rows in layout.parts(0):
            yield [
                (y, x)
                for phase_y, phase_x in np.ndindex(stride_y, stride_x)
                for line, y in enumerate(rows[phase_y::stride_y])
                for x in columns[phase_x::stride_x][:: -1 if line % 2 else 1]
            ]
