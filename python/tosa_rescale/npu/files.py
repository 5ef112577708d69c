"""Reads Vela's two kinds of output: a `.tflite`, and the raw `.npz`."""

import io
import math
import struct
import zipfile
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..options import MAX_FILE_BYTES
from .commands import Payload, decode_payload
from .fault import Fault

WEIGHTS, SCRATCH, FAST_SCRATCH, _INPUTS, _OUTPUTS = range(5)  # The regions that Vela uses.
_NPU_OPERANDS = 4  # Before the inputs: the commands, the weights and both scratch memories.
_ALLOCATION_HEADER_WORDS = 3
_INTEGER_TYPES = ("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64")
_DAMAGE = (
    *(LookupError, TypeError, ValueError, AttributeError, OverflowError, EOFError, OSError),
    *(NotImplementedError, struct.error, zipfile.BadZipFile, zlib.error),
)


@dataclass(frozen=True)
class Tensor:
    """An input or output. Vela gives no place to an input that nothing reads."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    region: int
    offset: int | None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def end(self) -> int:
        return 0 if self.offset is None else self.offset + self.size * self.dtype.itemsize


@dataclass(frozen=True)
class Program:
    commands: bytes  # The driver's whole payload, as it is in the file.
    payload: Payload
    weights: bytes
    region_sizes: dict[int, int]  # Of those that can be written.
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    variables: tuple[tuple[Tensor, int], ...] = ()  # Each with the code that it is reset to.


def read_program(content: bytes) -> Program:
    try:
        if content[4:8] == b"TFL3":
            program = _read_tflite(content)
        elif content.startswith(b"PK"):
            program = _read_raw(content)
        else:
            raise Fault("it is neither a .tflite nor Vela's raw .npz")
    except _DAMAGE:
        raise Fault("the file is cut off or damaged") from None
    sizes = program.region_sizes
    for port in (*program.inputs, *program.outputs, *(x for x, _ in program.variables)):
        if port.region in (_INPUTS, _OUTPUTS):
            sizes[port.region] = max(sizes.get(port.region, 0), port.end)
        if min(port.shape, default=0) < 0 or port.end > sizes.get(port.region, 0):
            raise Fault(f"the port '{port.name}' lies outside its memory region")
    if not all(0 <= size <= MAX_FILE_BYTES for size in sizes.values()):
        raise Fault(f"it asks for {max(sizes.values()):,} bytes; the limit is {MAX_FILE_BYTES:,}")
    return program


def _read_raw(content: bytes) -> Program:
    # The keys that would need pickle, `*_quantization`, are never read.
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        if "cmd_data" not in archive:
            raise Fault("it has no 'cmd_data', so it is not Vela's raw output")
        if archive["variable_offset"].size:
            raise Fault("it has variable tensors, whose zero points are pickled: use the .tflite")

        def ports(side: str) -> tuple[Tensor, ...]:
            keys = ("shape", "elem_size", "region", "offset")
            rows = zip(*(archive[f"{side}_{key}"].tolist() for key in keys), strict=True)
            return tuple(
                Tensor(f"{side}_{i}", tuple(map(int, shape)), np.dtype(f"<i{size}"), *map(int, at))
                for i, (shape, size, *at) in enumerate(rows)
            )

        sizes: dict[int, int] = {}
        for key in ("scratch", "scratch_fast"):
            region, size = int(archive[f"{key}_region"]), int(archive[f"{key}_size"])
            sizes[region] = max(sizes.get(region, 0), size)
        commands, weights = (archive[key].tobytes() for key in ("cmd_data", "weight_data"))
        payload = decode_payload(commands)
        return Program(commands, payload, weights, sizes, ports("input"), ports("output"))


def _read_tflite(content: bytes) -> Program:
    from ethosu.vela.tflite.Model import Model
    from ethosu.vela.tflite.TensorType import TensorType

    model = Model.GetRootAs(content)
    graph = model.Subgraphs(0)
    operator = _only_npu_operator(model, graph)

    def data(buffer_index: int) -> bytes:
        buffer = model.Buffers(buffer_index)
        return bytes(buffer.DataAsNumpy()) if buffer.DataLength() else b""

    commands, weights, scratch, fast = (
        graph.Tensors(operator.Inputs(i)) for i in range(_NPU_OPERANDS)
    )
    payload = decode_payload(data(commands.Buffer()))
    metadata = {
        model.Metadata(i).Name(): model.Metadata(i).Buffer() for i in range(model.MetadataLength())
    }
    allocation = np.frombuffer(data(metadata[b"OfflineMemoryAllocation"]), "<i4")
    offsets = allocation[_ALLOCATION_HEADER_WORDS:].tolist()
    types = {getattr(TensorType, name.upper()): np.dtype(name) for name in _INTEGER_TYPES}

    def port(index: int, own_region: int) -> Tensor:
        tensor = graph.Tensors(index)
        name = (tensor.Name() or b"").decode(errors="replace")
        if tensor.Type() not in types:
            raise Fault(f"the port '{name}' is not an integer tensor")
        shape = tuple(tensor.Shape(i) for i in range(tensor.ShapeLength()))
        region = own_region if payload.has_port_regions else SCRATCH
        offset = offsets[index] if offsets[index] >= 0 else None
        if offset is None and own_region == _OUTPUTS:
            raise Fault(f"the NPU does not write the output '{name}'")
        return Tensor(name, shape, types[tensor.Type()], region, offset)

    def variable(index: int) -> tuple[Tensor, int]:
        quantization = graph.Tensors(index).Quantization()
        has_zero_point = quantization and quantization.ZeroPointLength()
        return port(index, SCRATCH), quantization.ZeroPoint(0) if has_zero_point else 0

    return Program(
        data(commands.Buffer()),
        payload,
        data(weights.Buffer()),
        {SCRATCH: scratch.Shape(0), FAST_SCRATCH: fast.Shape(0)},
        tuple(port(graph.Inputs(i), _INPUTS) for i in range(graph.InputsLength())),
        tuple(port(graph.Outputs(i), _OUTPUTS) for i in range(graph.OutputsLength())),
        tuple(variable(i) for i in range(graph.TensorsLength()) if graph.Tensors(i).IsVariable()),
    )


def _only_npu_operator(model: Any, graph: Any) -> Any:
    from ethosu.vela.tflite.BuiltinOperator import BuiltinOperator

    builtin_names = {code: name for name, code in vars(BuiltinOperator).items() if name.isupper()}

    def name_of(operator: Any) -> str:
        code = model.OperatorCodes(operator.OpcodeIndex())
        builtin = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        custom = (code.CustomCode() or b"").decode(errors="replace")
        return custom or builtin_names.get(builtin, str(builtin))

    names = [name_of(graph.Operators(i)) for i in range(graph.OperatorsLength())]
    if "ethos-u" not in names:
        raise Fault("it has no 'ethos-u' op: compile it with Vela first")
    if on_cpu := sorted(set(names) - {"ethos-u"}):
        raise Fault(f"Vela left {', '.join(on_cpu)} on the CPU, and only the NPU is simulated")
    if len(names) > 1:
        raise Fault(f"it has {len(names)} 'ethos-u' ops, where Vela writes one")
    return graph.Operators(0)
