"""Writes an ExecuTorch program whose one instruction calls the Ethos-U delegate.

The layouts are those of ExecuTorch's schema/program.fbs and backends/arm/runtime/VelaBinStream.h.
"""

import math
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING

import flatbuffers
import numpy as np

from ..npu import SCRATCH, Tensor
from ..ports import Port
from .tflite import port_shapes

if TYPE_CHECKING:
    from .result import Firmware

_ALIGNMENT = 16
_BLOCK_HEADER = struct.Struct("<16sI12x")  # A name and a size.
_PORT_RANK = 6
_PORT = struct.Struct(f"<{_PORT_RANK}i3i")  # The shape, an element's size, the offset, the region.

# Each table's fields in the schema's order, up to the last that is written. A union is two fields.
_FIELDS = {
    "Program": "version execution_plan constant_buffer backend_delegate_data segments"
    " constant_segment",
    "ExecutionPlan": "name container_meta_type values inputs outputs chains operators delegates"
    " non_const_buffer_sizes",
    "ContainerMetadata": "encoded_inp_str encoded_out_str",
    "EValue": "val_type val",
    "Tensor": "scalar_type storage_offset sizes dim_order requires_grad data_buffer_idx"
    " allocation_info layout shape_dynamism extra_tensor_info",
    "AllocationDetails": "memory_id memory_offset_low",
    "ExtraTensorInfo": "mutable_data_segments_idx fully_qualified_name",
    "Chain": "inputs outputs instructions",
    "Instruction": "instr_args_type instr_args",
    "DelegateCall": "delegate_index args",
    "BackendDelegate": "id processed compile_specs",
    "BackendDelegateDataReference": "location index",
    "BackendDelegateInlineData": "data",
    "DataSegment": "offset size",
    "SubsegmentOffsets": "segment_index offsets",
}
_TENSOR_VALUE, _DELEGATE_CALL = np.uint8(5), np.uint8(2)  # Their places in their unions.
_PLANNED_MEMORY = np.uint32(1)  # 0 is reserved.
# The delegate takes no uint16, so that passes its bits as int16.
_SCALAR_TYPES = {"uint8": 0, "int8": 1, "int16": 2, "uint16": 2, "int32": 3, "bool": 11}


def delegate_blob(firmware: "Firmware") -> bytes:
    program = firmware.simulator.program
    shapes = port_shapes(firmware.vela.content)
    blocks = {
        "vela_bin_stream": b"",
        "cmd_data": program.commands,
        "weight_data": program.weights or b"\0",  # As ExecuTorch writes it.
        "scratch_size": struct.pack("<I", firmware.scratch_bytes),
        "inputs": _port_block(program.inputs, shapes[: len(program.inputs)]),
        "outputs": _port_block(program.outputs, shapes[len(program.inputs) :]),
        "vela_end_stream": b"",
    }
    return b"".join(
        _BLOCK_HEADER.pack(name.encode(), len(data)) + data + bytes(-len(data) % _ALIGNMENT)
        for name, data in blocks.items()
    )


def _port_block(ports: Sequence[Tensor], shapes: Sequence[tuple[int, ...]]) -> bytes:
    return struct.pack("<i", len(ports)) + b"".join(
        _PORT.pack(*[1] * (_PORT_RANK - len(shape)), *shape, x.dtype.itemsize, x.offset, SCRATCH)
        for x, shape in zip(ports, shapes, strict=True)
    )


class _Builder(flatbuffers.Builder):  # type: ignore[misc]
    def table(self, kind: str, /, **values: int | np.generic) -> int:
        """A NumPy scalar is stored in its own type. An `int` is the offset of something built."""
        fields = _FIELDS[kind].split()
        self.StartObject(len(fields))
        for name, value in values.items():
            if isinstance(value, np.generic):
                prepend = getattr(self, f"Prepend{value.dtype.name.capitalize()}Slot")
                prepend(fields.index(name), value.item(), 0)
            else:
                self.PrependUOffsetTRelativeSlot(fields.index(name), value, 0)
        return int(self.EndObject())

    def tables(self, *offsets: int) -> int:
        self.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.PrependUOffsetTRelative(offset)
        return int(self.EndVector())

    def numbers(self, values: Sequence[int], dtype: type[np.generic] = np.int32) -> int:
        return int(self.CreateNumpyVector(np.array(values, dtype)))


def program(firmware: "Firmware") -> bytes:
    """The method `forward` takes and returns codes, in the order of the ports."""
    blob = delegate_blob(firmware)
    builder = _Builder(len(blob) + 4096)
    builder.Prep(_ALIGNMENT, len(blob))
    data = builder.table("BackendDelegateInlineData", data=builder.CreateByteVector(blob))
    root = builder.table(
        "Program",
        execution_plan=builder.tables(_plan(builder, firmware.inputs, firmware.outputs)),
        constant_buffer=builder.tables(),
        backend_delegate_data=builder.tables(data),
        # The runtime expects a segment of constants, whose first entry is reserved, even if empty.
        segments=builder.tables(builder.table("DataSegment")),
        constant_segment=builder.table(
            "SubsegmentOffsets", offsets=builder.numbers([0], np.uint64)
        ),
    )
    builder.Finish(root, file_identifier=b"ET12")
    return bytes(builder.Output())


def _plan(builder: _Builder, inputs: Sequence[Port], outputs: Sequence[Port]) -> int:
    values, planned_bytes = [], 0
    for port in (*inputs, *outputs):
        values.append(_value(builder, port, planned_bytes))
        planned_bytes += math.prod(port.shape) * port.dtype.itemsize
        planned_bytes += -planned_bytes % _ALIGNMENT
    indices = range(len(values))
    ports = {
        "inputs": builder.numbers(indices[: len(inputs)]),
        "outputs": builder.numbers(indices[len(inputs) :]),
    }
    call = builder.table("DelegateCall", args=builder.numbers(indices))
    instruction = builder.table("Instruction", instr_args_type=_DELEGATE_CALL, instr_args=call)
    delegate = builder.table(
        "BackendDelegate",
        id=builder.CreateString("EthosUBackend"),
        processed=builder.table("BackendDelegateDataReference"),  # The first inline data.
        compile_specs=builder.tables(),
    )
    no_tree = builder.CreateString("")
    return builder.table(
        "ExecutionPlan",
        name=builder.CreateString("forward"),
        container_meta_type=builder.table(
            "ContainerMetadata", encoded_inp_str=no_tree, encoded_out_str=no_tree
        ),
        values=builder.tables(*values),
        chains=builder.tables(
            builder.table("Chain", instructions=builder.tables(instruction), **ports)
        ),
        operators=builder.tables(),
        delegates=builder.tables(delegate),
        non_const_buffer_sizes=builder.numbers([0, planned_bytes], np.int64),
        **ports,
    )


def _value(builder: _Builder, port: Port, offset: int) -> int:
    name = builder.CreateString(port.name, errors="replace")
    tensor = builder.table(
        "Tensor",
        scalar_type=np.int8(_SCALAR_TYPES[port.dtype.name]),
        sizes=builder.numbers(port.shape),
        dim_order=builder.numbers(range(len(port.shape)), np.uint8),
        allocation_info=builder.table(
            "AllocationDetails", memory_id=_PLANNED_MEMORY, memory_offset_low=np.uint32(offset)
        ),
        extra_tensor_info=builder.table("ExtraTensorInfo", fully_qualified_name=name),
    )
    return builder.table("EValue", val_type=_TENSOR_VALUE, val=tensor)
