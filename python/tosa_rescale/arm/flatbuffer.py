"""The `.tosa` format: writing it, reading it back as MLIR, and listing its ports."""

import mmap
import struct
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import CompileError, InputError
from .schema import bindings
from .tools import ToolFailure, run_tool

SOURCE_FILE = "<flatbuffer>"  # The file in the locations of a deserialized graph.
_LEAST_BYTES_FOR_BLOBS = 2**20

_PRODUCTS = ("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D", "MATMUL")
_DTYPES = {"BOOL": "bool", "INT8": "int8", "INT16": "int16", "INT32": "int32", "INT48": "int64"}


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
    except (AttributeError, LookupError, TypeError, ValueError, struct.error):
        raise InputError(f"{name}: error: the TOSA flatbuffer is cut off or damaged") from None


def has_control_flow(content: bytes, name: str) -> bool:
    with _refusing_damage(name):
        return len(_regions(content)) > 1


def has_loop(content: bytes, name: str) -> bool:
    """Only a graph with several regions is searched, so a plain one costs nothing."""
    with _refusing_damage(name):
        return has_control_flow(content, name) and any(
            operator.Op() == bindings().Op.WHILE_LOOP for operator in _operators(content)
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
    names = [region.Name() for region in _regions(content)]
    if len(set(names)) != len(names):
        raise CompileError(
            f"{file_name}: error: cannot serialize two branches or loops that share a source line"
        )


def _name_blocks_as_regions(content: mmap.mmap) -> None:
    """Cuts `<region>_bb0` to `<region>`.

    A branch or loop names its regions, but Vela looks for blocks of those names, and crashes.
    """
    for region in _regions(content):
        name = region.Name()
        for block in _blocks(region):
            if block.Name() == name + b"_bb0":
                # A string is its length, its bytes and a zero. The bindings cannot change one.
                stored = struct.pack("<I", len(block.Name())) + block.Name() + b"\0"
                start = content.find(stored, block._tab.Pos)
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
        block = _blocks(_regions(flatbuffer)[0])[0]
        tensors = {x.Name(): x for x in _vector(block.Tensors, block.TensorsLength())}
        inputs, outputs = _operands(block)
        return [_port(tensors[x], name) for x in inputs], [_port(tensors[x], name) for x in outputs]


def producers(content: bytes) -> dict[str, Operator]:
    """The op that writes each tensor, by the tensor's name."""
    products = {getattr(bindings().Op, name) for name in _PRODUCTS}
    found: dict[str, Operator] = {}
    for table in _operators(content):
        inputs, outputs = ([name.decode() for name in names] for names in _operands(table))
        location = (table.Location() and table.Location().Text()) or b""
        operator = Operator(table.Op() in products, inputs, location.decode(errors="replace"))
        found |= dict.fromkeys(outputs, operator)
    return found


def _port(tensor: Any, file_name: str) -> Tensor:
    dtypes = {getattr(bindings().DType, name): dtype for name, dtype in _DTYPES.items()}
    name = tensor.Name().decode()
    if tensor.Type() not in dtypes:
        raise InputError(f"{file_name}: error: port '{name}' is not an integer tensor")
    shape = tuple(_vector(tensor.Shape, tensor.ShapeLength()))
    return Tensor(name, shape, np.dtype(dtypes[tensor.Type()]))


def _regions(content: bytes | mmap.mmap) -> list[Any]:
    graph = bindings().TosaGraph.GetRootAs(content)
    return _vector(graph.Regions, graph.RegionsLength())


def _blocks(region: Any) -> list[Any]:
    return _vector(region.Blocks, region.BlocksLength())


def _operators(content: bytes) -> Iterator[Any]:
    for region in _regions(content):
        for block in _blocks(region):
            yield from _vector(block.Operators, block.OperatorsLength())


def _operands(table: Any) -> tuple[list[bytes], list[bytes]]:
    """The names of the inputs and of the outputs of a block or an operator."""
    return _vector(table.Inputs, table.InputsLength()), _vector(
        table.Outputs, table.OutputsLength()
    )


def _vector(element: Callable[[int], Any], length: int) -> list[Any]:
    return [element(index) for index in range(length)]
