"""Gives Vela's `.tflite` the ports' real names, shapes, types and quantization.

Vela writes none of them from TOSA. An offset in a flatbuffer may point to any later byte, so each
port gets a new tensor at the end of the file. Nothing moves, and the buffers keep their alignment.
"""

import math
import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import flatbuffers
import numpy as np

from ..errors import RunError
from ..npu import Simulator, Tensor
from ..ports import Array, Port

_ALIGNMENT = 16
_OFFSET = struct.Struct("<I")
_TENSORS_SLOT = 4  # Of a subgraph's first field. The bindings can read it, but not change it.
_COMMANDS_OPERAND, _WEIGHTS_OPERAND, _SCRATCH_OPERAND, _FAST_SCRATCH_OPERAND = range(4)


def with_ports(content: bytes, inputs: Sequence[Port], outputs: Sequence[Port], name: str) -> bytes:
    graph = _graph(content)
    indices = _port_indices(graph)
    counts = (graph.InputsLength(), graph.OutputsLength())
    if counts != (len(inputs), len(outputs)):
        raise RunError.in_file(name, "Vela's program does not keep each port of the graph")
    entries = graph._tab.Vector(graph._tab.Offset(_TENSORS_SLOT))
    result = bytearray(content)
    described: dict[int, Port] = {}
    for index, port in zip(indices, (*inputs, *outputs), strict=True):
        # A tensor that the graph returns twice stays one, under its first name.
        first = described.setdefault(index, port)
        if replace(port, name=first.name) != first:
            cause = f"Vela made one tensor of the ports '{first.name}' and '{port.name}'"
            raise RunError.in_file(name, cause)
    for index, port in described.items():
        tensor = graph.Tensors(index)
        if math.prod(_shape(tensor)) != math.prod(port.shape):
            raise RunError.in_file(name, f"Vela changed the size of the port '{port.name}'")
        result += bytes(-len(result) % _ALIGNMENT)
        addition = _tensor(port, tensor.Buffer())
        entry = entries + index * _OFFSET.size
        _OFFSET.pack_into(result, entry, len(result) + _OFFSET.unpack_from(addition)[0] - entry)
        result += addition
    return bytes(result)


def read_ports(content: bytes, simulator: Simulator) -> tuple[list[Port], list[Port]]:
    """The simulator's ports, with the quantization that a `.tflite` may give them."""
    ports = [_plain_port(tensor) for tensor in (*simulator.inputs, *simulator.outputs)]
    if content[4:8] == b"TFL3":
        graph = _graph(content)
        ports = list(map(_quantized, ports, map(graph.Tensors, _port_indices(graph))))
    return ports[: len(simulator.inputs)], ports[len(simulator.inputs) :]


def _plain_port(tensor: Tensor) -> Port:
    if tensor.dtype.kind == "b":
        low, high = 0, 1
    else:
        low, high = np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max
    return Port(tensor.name, tensor.shape, tensor.dtype, None, None, None, low, high)


def _quantized(port: Port, tensor: Any) -> Port:
    parameters = tensor.Quantization()
    if not parameters or not parameters.ScaleLength() or not parameters.ZeroPointLength():
        return port
    scales, zero_points = parameters.ScaleAsNumpy().tolist(), parameters.ZeroPointAsNumpy().tolist()
    if len(scales) == 1:
        return replace(port, scale=scales[0], zero_point=zero_points[0])
    axis = parameters.QuantizedDimension()
    return replace(port, scale=tuple(scales), zero_point=tuple(zero_points), axis=axis)


def port_shapes(content: bytes) -> list[tuple[int, ...]]:
    """Of the inputs, then the outputs."""
    graph = _graph(content)
    return [_shape(graph.Tensors(index)) for index in _port_indices(graph)]


def constant_bytes(content: bytes) -> int:
    """Of the commands and the encoded weights."""
    graph = _graph(content)
    operands = map(graph.Operators(0).Inputs, (_COMMANDS_OPERAND, _WEIGHTS_OPERAND))
    return sum(math.prod(_shape(graph.Tensors(index))) for index in operands)


def has_own_fast_scratch(content: bytes) -> bool:
    operator = _graph(content).Operators(0)
    return bool(operator.Inputs(_SCRATCH_OPERAND) != operator.Inputs(_FAST_SCRATCH_OPERAND))


def _graph(content: bytes) -> Any:
    from ethosu.vela.tflite.Model import Model

    return Model.GetRootAs(content).Subgraphs(0)


def _port_indices(graph: Any) -> list[int]:
    inputs = map(graph.Inputs, range(graph.InputsLength()))
    return [*inputs, *map(graph.Outputs, range(graph.OutputsLength()))]


def _shape(tensor: Any) -> tuple[int, ...]:
    return tuple(map(tensor.Shape, range(tensor.ShapeLength())))


def _tensor(port: Port, buffer: int) -> bytes:
    """A flatbuffer whose root is the port's tensor."""
    from ethosu.vela.tflite import QuantizationParameters, TensorType
    from ethosu.vela.tflite import Tensor as TensorTable

    builder = flatbuffers.Builder()
    quantization = None
    if port.scale is not None:
        scales, zero_points = map(builder.CreateNumpyVector, channel_parameters(port))
        QuantizationParameters.Start(builder)
        QuantizationParameters.AddScale(builder, scales)
        QuantizationParameters.AddZeroPoint(builder, zero_points)
        QuantizationParameters.AddQuantizedDimension(builder, port.axis or 0)
        quantization = QuantizationParameters.End(builder)
    name = builder.CreateString(port.name, errors="replace")
    shape = builder.CreateNumpyVector(np.array(port.shape, np.int32))
    TensorTable.Start(builder)
    TensorTable.AddName(builder, name)
    TensorTable.AddShape(builder, shape)
    TensorTable.AddHasRank(builder, True)
    TensorTable.AddType(builder, getattr(TensorType.TensorType, port.dtype.name.upper()))
    TensorTable.AddBuffer(builder, buffer)
    if quantization:
        TensorTable.AddQuantization(builder, quantization)
    builder.Finish(TensorTable.End(builder))
    return bytes(builder.Output())


def channel_parameters(port: Port) -> tuple[Array, Array]:
    """As many float32 scales as int64 zero points: none, one, or one for each channel."""
    if port.scale is None:
        return np.zeros(0, np.float32), np.zeros(0, np.int64)
    scales = np.array(port.scale, np.float32, ndmin=1)
    return scales, np.broadcast_to(np.array(port.zero_point, np.int64), scales.shape).copy()
