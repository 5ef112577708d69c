"""The output stage of every op: scale, zero point, clip, activation function, and the store."""

from functools import cache
from typing import Any

import numpy as np

from ..ports import Array
from .commands import TABLE_BYTES
from .fault import Fault
from .machine import Machine
from .memory import ON_CHIP, element_type
from .rounding import scale

_SLOT_BYTES = 256
_SEGMENTS = 512  # Of an interpolated table, each with a base and a slope.
_FRACTION_BITS = 7
# Sigmoid and tanh share one table of sigmoid(i / 24) - 1/2 in units of 2^-16, as in TFLite.
_SIGMOID_STEPS_PER_UNIT = 24
_SIGMOID_ONE = 2**16
_CURVE_FRACTION_BITS = {"sigmoid": 9, "tanh": 8}
_U85_WIDE_SCALE_LIMIT = 2**15


def scale_globally(machine: Machine, values: Array, *, shift_only: bool = False) -> Array:
    registers = machine.registers
    multiplier = 1 if shift_only else registers["ofm.scale"]
    mode, left_shift = registers["ofm.rounding"], registers["ofm.double_rounding"]
    return scale(values, multiplier, registers["ofm.shift"], mode, left_shift)


def finish_accumulators(machine: Machine, sums: Array, *, scaled: bool = True) -> None:
    """Ends an op of the MAC array. Ethos-U85 can hold the sums for the next op instead."""
    registers = machine.registers
    bits = registers["accumulator.bits"]
    if not _fits(sums, bits):
        raise Fault(f"a sum overflows the {bits}-bit accumulator")
    machine.accumulators = sums
    if registers["accumulator.hold"]:
        return
    if not registers["ofm.global_scale"]:
        bias, multiplier, shift = machine.weights.scales(registers, machine.memory)
        sums = scale(sums + bias, multiplier, shift, registers["ofm.rounding"])
    elif scaled:
        if bits == 48 and registers["ofm.scale"] >= _U85_WIDE_SCALE_LIMIT:
            raise Fault("a 48-bit sum has a multiplier of over 15 bits, which is not defined")
        sums = scale_globally(machine, sums)
    finish(machine, sums)


def finish(machine: Machine, values: Array) -> None:
    function = machine.registers["activation"]
    if zero_point := machine.zero_point("ofm"):
        values = values + zero_point
    if function in _CURVE_FRACTION_BITS:
        values = _clip(machine, _curve(machine, function, values))
    else:
        values = _clip(machine, values)
        if function:
            values = _look_up(machine, function, values)
    machine.write(values)


def _fits(values: Array, bits: int) -> bool:
    return bool(-(1 << bits - 1) <= values.min() and values.max() < 1 << bits - 1)


def _clip(machine: Machine, values: Array) -> Array:
    registers = machine.registers
    low, high = (machine.as_type_of("ofm", registers[f"activation.{x}"]) for x in ("min", "max"))
    if machine.npu.is_u85:
        return values if registers["activation.unclipped"] else np.clip(values, low, high)
    dtype = _clipped_type(machine)
    if dtype.itemsize > 2:
        return values.astype(np.int32).astype(np.int64)
    limits = np.iinfo(dtype)
    return np.clip(values, max(low, limits.min), min(high, limits.max))


def _clipped_type(machine: Machine) -> np.dtype[Any]:
    forced = machine.registers["activation.forced_type"]
    return np.dtype(forced) if forced else element_type(machine.registers, "ofm")


def _look_up(machine: Machine, function: str, codes: Array) -> Array:
    dtype = element_type(machine.registers, "ofm")
    if machine.npu.is_u85:
        interpolates, slot_bytes = function == "interpolated_table", _SLOT_BYTES * dtype.itemsize
    else:
        interpolates, slot_bytes = _clipped_type(machine).itemsize > 1, _SLOT_BYTES
    if interpolates:
        precise = _interpolate(_segments(machine), codes, _FRACTION_BITS)
        if dtype.itemsize == 2:
            return scale(precise, 1, _FRACTION_BITS, "natural")
        if not machine.npu.is_u85:
            raise Fault("an interpolated table has a 32-bit result, which this NPU lacks")
        return precise
    start = _tables_start(machine) + machine.registers["activation.table"] * slot_bytes
    entries = machine.memory.view(ON_CHIP, start, (256,), dtype)
    return _at(entries, codes + 128 * (dtype.kind == "i"))


def _tables_start(machine: Machine) -> int:
    return machine.npu.on_chip_bytes - TABLE_BYTES


def _segments(machine: Machine) -> Array:
    return machine.memory.view(ON_CHIP, _tables_start(machine), (_SEGMENTS, 2), "<i2")


def _at(entries: Array, indices: Array) -> Array:
    if indices.min() < 0 or indices.max() >= len(entries):
        raise Fault("a value lies beyond its lookup table")
    return np.asarray(entries.astype(np.int64)[indices])


def _interpolate(segments: Array, codes: Array, fraction_bits: int) -> Array:
    found = _at(segments, (codes >> fraction_bits) + _SEGMENTS // 2)
    fraction = codes & (1 << fraction_bits) - 1
    return np.asarray((found[..., 0] << fraction_bits) + found[..., 1] * fraction)


def _curve(machine: Machine, function: str, values: Array) -> Array:
    """Sigmoid or tanh of a value that is wider than 16 bits, and so not yet clipped."""
    if machine.registers["ofm.bits"] != 16:
        raise Fault(f"{function} is only defined for a 16-bit result")
    bits = _CURVE_FRACTION_BITS[function]
    reach = (_SEGMENTS // 2 << bits) - 1
    segments = _segments(machine) if machine.npu.is_u85 else _built_in_segments(function)
    precise = _interpolate(segments, np.clip(values, -reach, reach), bits)
    if function == "tanh":
        return scale(precise, 1, bits, "symmetric")
    return scale(precise, 1, bits + 1, "symmetric") + _SIGMOID_ONE // 4


@cache
def _built_in_segments(function: str) -> Array:
    steps = np.arange(_SEGMENTS // 2) + np.array([[0], [0.5], [1]])
    start, middle, end = _SIGMOID_ONE / (1 + np.exp(-steps / _SIGMOID_STEPS_PER_UNIT))
    # Each point moves by half of what its chord misses in the middle.
    upper = np.rint(start + (middle - (start + end) / 2) / 2).astype(np.int64) - _SIGMOID_ONE // 2
    upper[-1] = _SIGMOID_ONE // 2 - 1
    points = np.concatenate([-upper[-1:], -upper[:0:-1], upper, upper[-1:]])
    slopes = np.diff(points)
    slopes[0] = function == "sigmoid"  # It saturates at the code 1, and not at 0.
    return np.stack([points[:-1], slopes], axis=1)
