"""The `.tosa` format: writing it, reading it back as MLIR, and listing its ports."""

import struct
import tempfile
from dataclasses import dataclass
from typing import Any

import numpy as np
from flatbuffers.number_types import Int32Flags, Uint32Flags
from flatbuffers.table import Table

from .arm_tools import ToolFailure, run_tool
from .errors import CompileError, InputError

# Field numbers and DType values of the schema, tosa.fbs.
_GRAPH_REGIONS = 1
_REGION_BLOCKS = 1
_BLOCK_TENSORS, _BLOCK_INPUTS, _BLOCK_OUTPUTS = 2, 3, 4
_TENSOR_NAME, _TENSOR_SHAPE, _TENSOR_TYPE = 0, 1, 2
_INTEGER_TYPES = {1: "bool", 3: "int8", 4: "int16", 5: "int32", 6: "int64"}  # 6 is int48.


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def is_flatbuffer(content: bytes) -> bool:
    return content[4:8] == b"TOSA"


def serialize(bytecode: bytes, name: str) -> bytes:
    # Through a file, which is read in one piece; a pipe's pieces would double the memory.
    with tempfile.TemporaryFile() as file:
        try:
            run_tool("tosa-translate", ["--serialize"], stdin=bytecode, stdout=file)
        except ToolFailure as failure:
            raise CompileError(f"{name}: error: cannot serialize the graph:\n{failure}") from None
        file.seek(0)
        return file.read()


def deserialize(flatbuffer: bytes, name: str) -> bytes:
    """MLIR text in generic syntax, which unlike the custom one is the same in each version."""
    if not is_flatbuffer(flatbuffer):
        raise InputError(f"{name}: error: not a TOSA flatbuffer")
    arguments = ["--deserialize", "--mlir-print-op-generic", "--mlir-print-debuginfo"]
    try:
        return run_tool("tosa-translate", arguments, stdin=flatbuffer)
    except ToolFailure as failure:
        raise InputError(f"{name}: error: cannot read the TOSA flatbuffer:\n{failure}") from None


def signature(flatbuffer: bytes, name: str) -> tuple[list[Tensor], list[Tensor]]:
    """The inputs and the outputs of the main block, read without touching the weights."""
    try:
        graph = Table(flatbuffer, Table(flatbuffer, 0).Indirect(0))
        block = _tables(_tables(graph, _GRAPH_REGIONS)[0], _REGION_BLOCKS)[0]
        tensors = {
            tensor.String(tensor.Pos + _field(tensor, _TENSOR_NAME)): tensor
            for tensor in _tables(block, _BLOCK_TENSORS)
        }
        inputs, outputs = (
            [(key, tensors[key]) for key in map(block.String, _elements(block, field))]
            for field in (_BLOCK_INPUTS, _BLOCK_OUTPUTS)
        )
        return [_port(*i, name) for i in inputs], [_port(*o, name) for o in outputs]
    except (LookupError, TypeError, ValueError, struct.error):
        raise InputError(f"{name}: error: the TOSA flatbuffer is cut off or damaged") from None


def _port(key: bytes, tensor: Table, file_name: str) -> Tensor:
    type_code = tensor.GetSlot(_slot(_TENSOR_TYPE), 0, Uint32Flags)
    if type_code not in _INTEGER_TYPES:
        raise InputError(f"{file_name}: error: port '{key.decode()}' is not an integer tensor")
    shape = tuple(tensor.Get(Int32Flags, at) for at in _elements(tensor, _TENSOR_SHAPE))
    return Tensor(key.decode(), shape, np.dtype(_INTEGER_TYPES[type_code]))


def _slot(field: int) -> int:
    return 4 + 2 * field


def _field(table: Table, field: int) -> int:
    return int(table.Offset(_slot(field)))


def _elements(table: Table, field: int) -> range:
    """The position of each element of a vector of offsets or int32 values."""
    offset = _field(table, field)
    if not offset:
        return range(0)
    start = table.Vector(offset)
    return range(start, start + 4 * table.VectorLen(offset), 4)


def _tables(table: Table, field: int) -> list[Table]:
    return [Table(table.Bytes, table.Indirect(at)) for at in _elements(table, field)]
