"""Runs QDQ TOSA as written, by spelling its casts as float TOSA for Arm's reference model."""

import functools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import quant

from ..arm import flatbuffer
from ..arm.reference import Runner
from ..native import diagnostics_as, parse
from ..ports import Array, Port
from ..sources import module_bytecode
from .simulation import Description, Trace
from .taps import add_results, body_of, editing

_CASTS = _QUANTIZE, _DEQUANTIZE = "quant.qcast", "quant.dcast"
_ARITHMETIC = {"conv2d", "conv3d", "depthwise_conv2d", "transpose_conv2d", "matmul", "add", "sub"}
_ARITHMETIC |= {"reduce_sum", "avg_pool2d", "max_pool2d", "clamp", "reshape", "transpose", "qcast"}
# A tap comes back unrounded, as an int32 with this many bits after the point. A 16-bit code then
# has 4 bits to spare, to show that it saturates.
_FRACTION_BITS = 12


class MlirSimulation:
    def __init__(self, qdq: bytes, name: str, timeout: float) -> None:
        self._name, self._timeout = name, timeout
        source = parse(qdq, name)
        with diagnostics_as():
            source.run("inline{default-pipeline=},quantize-ports")
        self._qdq = source.bytecode()
        with editing(self._qdq) as (module, function):
            varying = _varying_ops(function)
            casts = [op for op in varying if op.name == _QUANTIZE]
            taps = [op for op in casts if op.parent == function]
            self.taps = [_describe(op, varying) for op in taps]
            returned = _operations(body_of(function))[-1].operands
            owners = [_owner(value) or function for value in returned]
            self.results = [None if op in taps else _describe(op, varying) for op in owners]
            self.has_hidden_rounding = len(taps) < len(casts)
            add_results(function, [op.result for op in taps])
            self.tapped_qdq = module_bytecode(module)
        with diagnostics_as():
            ports = json.loads(parse(self.tapped_qdq, name).ports(channels_last=False))
        self._inputs, outputs = ([*map(Port.from_json, ports[x])] for x in ("inputs", "outputs"))
        self._outputs, self._ports = outputs[: len(self.results)], outputs[len(self.results) :]
        self._runner = functools.cache(self._build)

    def run(
        self, inputs: Sequence[Array], *, dither: bool = False, taps: Sequence[Array] = ()
    ) -> Trace:
        codes = [port.quantize(x) for port, x in zip(self._inputs, inputs, strict=True)]
        results = self._runner(dither, bool(taps)).run(*codes, *taps, timeout=self._timeout)
        outputs = [x.astype(port.dtype) for port, x in zip(self._outputs, results, strict=False)]
        real = [
            port.dequantize(fixed / 2 ** _fraction_bits(8 * port.dtype.itemsize))
            for port, fixed in zip(self._ports, results[len(outputs) :], strict=True)
        ]
        rounded = [port.quantize(x) for port, x in zip(self._ports, real, strict=True)]
        return Trace(outputs, self._ports, real, rounded)

    def _build(self, dither: bool, takes_taps: bool) -> Runner:
        random = np.random.default_rng(0)
        with editing(self._qdq) as (module, function):
            varying, unrounded = _varying_ops(function), []
            # An op's hash changes with its operands, so it is looked up before any edit.
            casts = [(op, op in varying) for op in _walk(function) if op.name in _CASTS]
            for op, varies in casts:
                is_tap = op.name == _QUANTIZE and varies and op.parent == function
                with ir.InsertionPoint(op), op.location:
                    if op.name == _DEQUANTIZE:
                        result = _dequantized(op.operands[0])
                    else:
                        steps = _steps(op.operands[0], op.result.type)
                        if is_tap:
                            bits = _fraction_bits(
                                op.result.type.element_type.storage_type_integral_width
                            )
                            unrounded.append(_cast(_apply("mul", steps, 2.0**bits), 32))
                        if dither and varies:
                            steps = _apply("add", steps, random.random(steps.type.shape) - 0.5)
                        result = _codes(steps, op.result.type)
                if is_tap and takes_taps:
                    given = body_of(function).add_argument(op.result.type, op.location)
                    for use in list(op.result.uses):
                        if use.owner.name != "func.return":
                            use.owner.operands[use.operand_number] = given
                op.result.replace_all_uses_with(result)
                op.erase()
            add_results(function, unrounded)
            spelled = parse(module_bytecode(module), self._name)
        with diagnostics_as():
            spelled.run("strip-quantized-types,lower-control-flow-to-tosa")
        return Runner(flatbuffer.serialize(spelled.bytecode(), self._name), self._name)


def _fraction_bits(code_bits: int) -> int:
    return _FRACTION_BITS if code_bits <= 16 else 0


def _operations(block: Any) -> list[ir.Operation]:
    return [op.operation for op in block.operations]


def _walk(parent: ir.Operation) -> Iterator[ir.Operation]:
    for region in parent.regions:
        for block in region.blocks:
            for op in _operations(block):
                yield op
                yield from _walk(op)


def _owner(value: ir.Value) -> ir.Operation | None:
    """The op that computes a value; None for an argument."""
    return None if isinstance(value.owner, ir.Block) else value.owner.operation


def _varying_ops(function: ir.Operation) -> dict[ir.Operation, None]:
    """In order, those that depend on an argument."""
    varying: dict[ir.Operation, None] = {}
    for op in _walk(function):
        owners = map(_owner, op.operands)
        if len(op.regions) or any(owner is None or owner in varying for owner in owners):
            varying[op] = None
    return varying


def _describe(last: ir.Operation, varying: dict[ir.Operation, None]) -> Description:
    found, pending = {last: None}, [last]
    while pending:
        for owner in map(_owner, pending.pop().operands):
            if (
                owner is not None
                and owner in varying
                and owner not in found
                and owner.name != _DEQUANTIZE
            ):
                found[owner] = None
                pending.append(owner)
    kinds = [op.name.partition(".")[2] for op in reversed(found)]
    name, location = "", last.location
    if isinstance(location, ir.NameLoc):
        name, location = location.name_str, location.child_loc
    is_line = isinstance(location, ir.FileLineColLoc)
    source = f"{location.filename}:{location.start_line}" if is_line else ""
    ops = ", ".join(dict.fromkeys(kinds[:-1] if last.name == _QUANTIZE else kinds))
    kind = kinds[-2] if ops and last.name == _QUANTIZE else kinds[-1]
    title = name or (f"{kind} at line {location.start_line}" if is_line else kind)
    return Description(title, name.rpartition("/")[0], ops, source, _ARITHMETIC.issuperset(kinds))


def _parameters(quantized: ir.Type) -> tuple[Any, Array, Array]:
    """The element type, and its scale and zero point shaped to broadcast."""
    element = quantized.element_type
    if isinstance(element, quant.UniformQuantizedType):
        return element, np.array(element.scale), np.array(element.zero_point)
    shape = [-1] + [1] * (quantized.rank - element.quantized_dimension - 1)
    return element, np.reshape(element.scales, shape), np.reshape(element.zero_points, shape)


def _steps(real: ir.Value, quantized: ir.Type) -> ir.Value:
    _, scale, zero_point = _parameters(quantized)
    return _apply("add", _apply("mul", real, 1 / scale), zero_point)


def _codes(steps: ir.Value, quantized: ir.Type) -> ir.Value:
    element = quantized.element_type
    low, high = element.storage_type_min, element.storage_type_max
    codes = _cast(_apply("minimum", _apply("maximum", steps, low), high), 32)
    bits = element.storage_type_integral_width
    # By way of the TOSA type that a narrower one is stored in.
    return _create(
        "quant.scast", quantized, _cast(_cast(codes, max(8, 1 << (bits - 1).bit_length())), bits)
    )


def _dequantized(codes: ir.Value) -> ir.Value:
    element, scale, zero_point = _parameters(codes.type)
    bits = element.storage_type_integral_width
    wide = _cast(_create("quant.scast", _like(codes, ir.IntegerType.get_signless(bits)), codes), 32)
    if not element.is_signed and bits < 32:
        wide = _apply("bitwise_and", wide, 2**bits - 1)
    real = _create("tosa.cast", _like(codes, ir.F32Type.get()), wide)
    return _apply("mul", _apply("sub", real, zero_point), scale)


def _like(value: ir.Value, element: ir.Type) -> ir.Type:
    return ir.RankedTensorType.get(value.type.shape, element)


def _cast(value: ir.Value, bits: int) -> ir.Value:
    """From a float, it rounds to even and saturates."""
    return _create("tosa.cast", _like(value, ir.IntegerType.get_signless(bits)), value)


def _apply(name: str, value: ir.Value, constant: Any) -> ir.Value:
    is_float = isinstance(value.type.element_type, ir.F32Type)
    array = np.asarray(constant, np.float32 if is_float else np.int32)
    operands = [_constant(array.reshape((1,) * (value.type.rank - array.ndim) + array.shape))]
    operands += [_constant(np.zeros(1, np.int8))] if name == "mul" else []
    return _create(f"tosa.{name}", value.type, value, *operands)


def _constant(array: Array) -> ir.Value:
    values = ir.DenseElementsAttr.get(array.reshape(-1), shape=array.shape)
    return ir.Operation.create("tosa.const", [values.type], attributes={"values": values}).result


def _create(name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
    return ir.Operation.create(name, [result], list(operands)).result
