"""Reads the weights and the per-channel scales of an op from memory."""

import numpy as np

from ..ports import Array
from .codec import StandardDecoder, decode_fast
from .commands import Npu
from .fault import Fault
from .kernel import Kernel
from .memory import Memory, require_size
from .registers import Registers
from .weight_order import Layout, reorder_u55, reorder_u85, split_fast_stream

_RECORD_BYTES = 10  # For each channel: a bias, a multiplier and a shift.
_FAST_PADDING = 128  # That format ends on 256 bits, and a weight takes at least two.
# By NPU and accumulator: where the bias and the multiplier end in a record, in bytes.
_U55_RECORD = (5, 9)
_U85_RECORDS = {32: (4, 8), 48: (6, 8)}


class WeightReader:
    """Keeps what it has decoded, by content: the DMA reuses addresses."""

    def __init__(self, npu: Npu) -> None:
        self._npu = npu
        self._decoded: dict[tuple[Layout, bool, tuple[bytes, ...]], Array] = {}
        self.decoder = StandardDecoder()

    def weights(self, registers: Registers, memory: Memory, ifm_depth: int | None) -> Array:
        """With the axes: row, column, input channel, output channel."""
        layout = Layout(
            self._npu,
            Kernel.of(registers),
            registers["ofm.depth"],
            registers["ofm.block_depth"],
            ifm_depth,
            registers["ifm.bits"],
            bool(registers["kernel.part_first"]),
        )
        require_size(*layout.kernel.size, ifm_depth or 1, layout.ofm_depth)
        is_fast = bool(registers["weights.fast"])
        if self._npu.is_u85:
            count = 1 if is_fast else self._npu.weight_decoders
            layout = layout._replace(
                sparse=bool(registers["weights.sparse"]),
                microblock_pixels=registers["microblock.pixels"],
            )
        else:
            count = registers["cores"]
        streams = tuple(_stream(registers, memory, "weights", i) for i in range(count))
        key = (layout, is_fast, streams)
        if key not in self._decoded:
            self._decoded[key] = self._decode(*key)
        return self._decoded[key]

    def _decode(self, layout: Layout, is_fast: bool, streams: tuple[bytes, ...]) -> Array:
        if is_fast:
            flat = split_fast_stream(layout, decode_fast(streams[0]))
            return reorder_u85(layout, flat, _FAST_PADDING)
        flat = [self.decoder.decode(x) if x else np.zeros(0, np.int16) for x in streams]
        return reorder_u85(layout, flat, 0) if self._npu.is_u85 else reorder_u55(layout, flat)

    def scales(self, registers: Registers, memory: Memory) -> tuple[Array, Array, Array]:
        """The bias, the multiplier and the shift of each output channel."""
        if self._npu.is_u85:
            cores, (bias_end, multiplier_end) = 1, _U85_RECORDS[registers["accumulator.bits"]]
        else:
            cores, (bias_end, multiplier_end) = registers["cores"], _U55_RECORD
        records = np.empty((registers["ofm.depth"], _RECORD_BYTES), np.int64)
        for core in range(cores):
            own = records[core::cores]
            stream = np.frombuffer(_stream(registers, memory, "scales", core), np.uint8)
            if stream.size < own.size:
                raise Fault("it has fewer scales than channels")
            own[...] = stream[: own.size].reshape(own.shape)
        spare = 64 - 8 * bias_end
        bias = _little_endian(records[:, :bias_end]) << spare >> spare
        multiplier = _little_endian(records[:, bias_end:multiplier_end])
        return bias, multiplier, records[:, multiplier_end] & 0x3F


def _stream(registers: Registers, memory: Memory, kind: str, index: int) -> bytes:
    length = registers[f"{kind}{index}.length"]
    if not length:
        return b""
    base = registers[f"{kind}{index}.base"]
    return memory.view(registers[f"{kind}.region"], base, (length,)).tobytes()


def _little_endian(octets: Array) -> Array:
    return np.asarray(octets @ (1 << 8 * np.arange(octets.shape[1])))
