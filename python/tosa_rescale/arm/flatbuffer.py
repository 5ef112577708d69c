"""The `.tosa` format: writing it, reading it back as MLIR, and listing its ports."""

import mmap
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from flatbuffers.number_types import Int32Flags, Uint32Flags
from flatbuffers.table import Table

from ..errors import CompileError, InputError
from .tools import ToolFailure, run_tool

SOURCE_FILE = "<flatbuffer>"  # The file in the locations of a deserialized graph.
_LEAST_BYTES_FOR_BLOBS = 2**20

# Field numbers and enum values of the schema, tosa.fbs.
_NAME = 0  # Of a region, a block and a tensor alike, and a location's text.
_GRAPH_REGIONS = 1
_REGION_BLOCKS = 1
_BLOCK_OPERATORS, _BLOCK_TENSORS, _BLOCK_INPUTS, _BLOCK_OUTPUTS = 1, 2, 3, 4
_OPERATOR_OP, _OPERATOR_INPUTS, _OPERATOR_OUTPUTS, _OPERATOR_LOCATION = 0, 3, 4, 5
_PRODUCTS = {3, 4, 5, 7, 10}  # The four convolutions and MATMUL.
_TENSOR_SHAPE, _TENSOR_TYPE = 1, 2
_WHILE_LOOP = 71
_INTEGER_TYPES = {1: "bool", 3: "int8", 4: "int16", 5: "int32", 6: "int64"}  # 6 is int48.


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Operator:
    is_product: bool
    inputs: list[str]
    location: str  # As MLIR prints it.


def is_flatbuffer(content: bytes) -> bool:
    return content[4:8] == b"TOSA"


def _require_flatbuffer(content: bytes, name: str) -> None:
    if not is_flatbuffer(content):
        raise InputError(f"{name}: error: not a TOSA flatbuffer")


@contextmanager
def _refusing_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, struct.error):
        raise InputError(f"{name}: error: the TOSA flatbuffer is cut off or damaged") from None


def has_loop(content: bytes, name: str) -> bool:
    """Only a graph with several regions is searched, so a plain one costs nothing."""
    with _refusing_damage(name):
        return len(_regions(content)) > 1 and any(
            _op(operator) == _WHILE_LOOP for operator in _operators(content)
        )


def serialize(bytecode: bytes, name: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="tosa-rescale-") as directory:
        source = Path(directory, SOURCE_FILE)
        if len(bytecode) < _LEAST_BYTES_FOR_BLOBS:
            source.write_bytes(bytecode)
        else:
            from .weight_blobs import write_with_blobs

            write_with_blobs(bytecode, source)
        try:
            result = _translate(source, "--serialize")
        except ToolFailure as failure:
            raise CompileError(f"{name}: error: cannot serialize the graph:\n{failure}") from None
        with result.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
            _require_distinct_regions(content, name)
            _name_blocks_as_regions(content)
        return result.read_bytes()


def _translate(source: Path, *options: str) -> Path:
    # The result goes to a file: the tool prints its warnings to standard output.
    run_tool("tosa-translate", [*options, source.name, "-o", "result"], source.parent)
    return source.with_name("result")


def _require_distinct_regions(content: mmap.mmap, file_name: str) -> None:
    """The serializer names a region by its line; of two with one name, only the first would run."""
    names = [_name(region) for region in _regions(content)]
    if len(set(names)) != len(names):
        raise CompileError(
            f"{file_name}: error: cannot serialize two branches or loops that share a source line"
        )


def _name_blocks_as_regions(content: mmap.mmap) -> None:
    """Cuts `<region>_bb0` to `<region>`.

    A branch or loop names its regions, but Vela looks for blocks of those names, and crashes.
    """
    for region in _regions(content):
        name = _name(region)
        for block in _tables(region, _REGION_BLOCKS):
            if _name(block) == name + b"_bb0":
                start = block.Indirect(block.Pos + _field(block, _NAME))
                struct.pack_into(f"<I{len(name) + 1}s", content, start, len(name), name)


def deserialize(flatbuffer: bytes, name: str) -> bytes:
    """MLIR text in generic syntax, which unlike the custom one is the same in each version."""
    _require_flatbuffer(flatbuffer, name)
    options = ["--deserialize", "--mlir-print-op-generic", "--mlir-print-debuginfo"]
    with tempfile.TemporaryDirectory(prefix="tosa-rescale-") as directory:
        source = Path(directory, SOURCE_FILE)
        source.write_bytes(flatbuffer)
        try:
            text = _translate(source, *options).read_bytes()
        except ToolFailure as failure:
            raise InputError(f"{name}: error: cannot read the flatbuffer:\n{failure}") from None
    # The tool spells out a default of the TOSA 1.1 draft, which older MLIR refuses.
    return text.replace(b" <{input_unsigned = false}>", b"")


def signature(flatbuffer: bytes, name: str) -> tuple[list[Tensor], list[Tensor]]:
    """The inputs and the outputs of the main block, read without touching the weights."""
    _require_flatbuffer(flatbuffer, name)
    with _refusing_damage(name):
        block = _tables(_regions(flatbuffer)[0], _REGION_BLOCKS)[0]
        tensors = {_name(tensor): tensor for tensor in _tables(block, _BLOCK_TENSORS)}
        inputs, outputs = (
            [(key, tensors[key]) for key in map(block.String, _elements(block, field))]
            for field in (_BLOCK_INPUTS, _BLOCK_OUTPUTS)
        )
        return [_port(*i, name) for i in inputs], [_port(*o, name) for o in outputs]


def producers(content: bytes) -> dict[str, Operator]:
    """The op that writes each tensor, by the tensor's name."""
    found: dict[str, Operator] = {}
    for table in _operators(content):
        inputs, outputs = (
            [table.String(at).decode() for at in _elements(table, field)]
            for field in (_OPERATOR_INPUTS, _OPERATOR_OUTPUTS)
        )
        offset = _field(table, _OPERATOR_LOCATION)
        location = _name(Table(content, table.Indirect(table.Pos + offset))) if offset else b""
        operator = Operator(_op(table) in _PRODUCTS, inputs, location.decode(errors="replace"))
        found |= dict.fromkeys(outputs, operator)
    return found


def _op(operator: Table) -> int:
    return int(operator.GetSlot(_slot(_OPERATOR_OP), 0, Uint32Flags))


def _operators(content: bytes) -> Iterator[Table]:
    for region in _regions(content):
        for block in _tables(region, _REGION_BLOCKS):
            yield from _tables(block, _BLOCK_OPERATORS)


def _port(key: bytes, tensor: Table, file_name: str) -> Tensor:
    type_code = tensor.GetSlot(_slot(_TENSOR_TYPE), 0, Uint32Flags)
    if type_code not in _INTEGER_TYPES:
        raise InputError(f"{file_name}: error: port '{key.decode()}' is not an integer tensor")
    shape = tuple(tensor.Get(Int32Flags, at) for at in _elements(tensor, _TENSOR_SHAPE))
    return Tensor(key.decode(), shape, np.dtype(_INTEGER_TYPES[type_code]))


def _regions(content: bytes | mmap.mmap) -> list[Table]:
    return _tables(Table(content, Table(content, 0).Indirect(0)), _GRAPH_REGIONS)


def _name(table: Table) -> bytes:
    return bytes(table.String(table.Pos + _field(table, _NAME)))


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
