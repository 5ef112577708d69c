"""The elementwise unit."""

from collections.abc import Callable

import numpy as np

from ..ports import Array
from .fault import Fault
from .machine import Machine
from .output import finish, scale_globally
from .rounding import scale

_UNARY = ("lrelu", "abs", "clz", "not")
_SHIFTS = ("shr", "shl", "lsr")
# On Ethos-U55, TFLite's left shift before an add, by input width. The operand with the larger
# scale is only shifted, by one bit less.
_ADD_LEFT_SHIFT = {8: 20, 16: 15}

# A comparison sets every bit for true.
_PLAIN: dict[str, Callable[[Array, Array], Array]] = {
    "mul": np.multiply,
    "add": np.add,
    "sub": np.subtract,
    "min": np.minimum,
    "max": np.maximum,
    "eq": lambda a, b: np.where(a == b, -1, 0),
    "ne": lambda a, b: np.where(a != b, -1, 0),
    "ge": lambda a, b: np.where(a >= b, -1, 0),
    "gt": lambda a, b: np.where(a > b, -1, 0),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "and_not": lambda a, b: a & ~b,
}


def elementwise(machine: Machine) -> None:
    compute = _on_u85 if machine.npu.is_u85 else _on_u55
    mode = machine.registers["mode"]
    finish(machine, np.broadcast_to(compute(machine, mode), machine.ofm_shape))


def _on_u55(machine: Machine, mode: str) -> Array:
    registers = machine.registers
    shift_only = max(registers["ifm.bits"], registers["ofm.bits"]) > 16
    a = _operand(machine, "ifm")
    if mode == "lrelu":
        return np.where(a < 0, scale_globally(machine, a), a)
    if mode in _UNARY:
        result = _unary(mode, a)
    else:
        b = _operand(machine, "ifm2")
        if registers["ifm2.is_first"]:
            a, b = b, a
        if mode in ("add", "sub") and registers["ifm.bits"] <= 16:
            a, b = _scaled_for_sum(machine, a, b)
        result = _binary(machine, mode, a, b)
    if mode in ("add", "sub", "mul", "abs"):
        return scale_globally(machine, result, shift_only=shift_only)
    return result


def _scaled_for_sum(machine: Machine, a: Array, b: Array) -> tuple[Array, Array]:
    registers = machine.registers
    if registers["scaled_operand"] is None:
        return a * (registers["a.scale"] & 0xFFFF), b * registers["b.scale"]
    left_shift = _ADD_LEFT_SHIFT[registers["ifm.bits"]]
    how = (registers["a.scale"], registers["a.shift"], registers["ifm.rounding"], left_shift)
    if registers["scaled_operand"] == "a":
        return scale(a, *how), b << left_shift - 1
    return a << left_shift - 1, scale(b, *how)


def _on_u85(machine: Machine, mode: str) -> Array:
    registers = machine.registers
    is_wide = registers["ifm.bits"] > 16

    def scaled(name: str, values: Array) -> Array:
        if is_wide or mode in ("mul", "div"):
            return values
        keys = ("scale", "shift", "rounding", "double_rounding")
        return scale(values, *(registers[f"{name}.{key}"] for key in keys))

    a = _operand(machine, "ifm")
    if mode == "lrelu":
        result = np.where(a < 0, scaled("ifm2", a), scaled("ifm", a))
    elif mode in _UNARY:
        result = _unary(mode, scaled("ifm", a))
    else:
        result = _binary(machine, mode, scaled("ifm", a), scaled("ifm2", _operand(machine, "ifm2")))
    if mode in (*_SHIFTS, "div"):
        return result
    return scale_globally(machine, result, shift_only=is_wide and mode == "mul")


def _operand(machine: Machine, name: str) -> Array:
    registers = machine.registers
    if registers[f"{name}.scalar"]:
        value = machine.as_type_of(name, registers["scalar"], 32 if machine.npu.is_u85 else 16)
        return machine.centred(name, np.full((1, 1, 1), value, np.int64))
    broadcast = registers[f"{name}.broadcast"]
    height, width, depth = (
        1 if broadcast >> axis & 1 else size for axis, size in enumerate(machine.ofm_shape)
    )
    return machine.read(name, (height, width, depth))


def _unary(mode: str, a: Array) -> Array:
    if mode == "abs":
        return np.asarray(np.abs(a))
    if mode == "not":
        return ~a
    return np.where(a < 0, 0, 32 - np.frexp(a)[1].astype(np.int64))


def _binary(machine: Machine, mode: str, a: Array, b: Array) -> Array:
    if mode in _PLAIN:
        return _PLAIN[mode](a, b)
    if mode == "div":
        if not b.all():
            raise Fault("it divides by zero")
        return np.asarray(np.sign(a) * np.sign(b) * (np.abs(a) // np.abs(b)))
    limit = 63 if mode == "shr" else 31
    if b.min() < 0 or b.max() > limit:
        raise Fault(f"it shifts by an amount outside 0 to {limit}")
    if mode == "shl":
        return np.asarray(a << b)
    if mode == "lsr":
        return np.asarray((a & (1 << machine.registers["ifm.bits"]) - 1) >> b)
    return scale(a, 1, b, machine.registers["ofm.rounding"])
