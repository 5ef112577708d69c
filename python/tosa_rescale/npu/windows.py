"""The ops of the MAC array: convolutions and pools."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..ports import Array
from .fault import Fault
from .kernel import Kernel
from .machine import Machine
from .memory import require_size
from .output import finish_accumulators
from .rounding import divide

_FAR = 2**40  # Beyond every input, so that padding never wins an extremum.
_ARGMAX_INDEX_SHIFT = 16  # The index lies above the value, and the output's shift keeps only it.
_WINDOW_AXES = (3, 4)


def conv(machine: Machine) -> None:
    registers = machine.registers
    depth = registers["ifm.depth"]
    # Doubles go through BLAS, and hold these sums exactly: they stay below 2^48.
    windows = _windows(machine, _input(machine, depth).astype(np.float64), 0)
    if registers["weights.from_ifm2"]:
        if Kernel.of(registers).size != (1, 1):
            raise Fault("weights that come from a feature map need a kernel of 1 by 1")
        weights = machine.read("ifm2", (1, registers["ofm.depth"], depth)).swapaxes(1, 2)[None]
    else:
        weights = machine.weights.weights(registers, machine.memory, depth)
    height, width, channels = machine.ofm_shape
    sums = np.zeros((height * width, channels))
    for y, x in np.ndindex(weights.shape[:2]):
        sums += windows[..., y, x].reshape(-1, depth) @ weights[y, x].astype(np.float64)
    _finish_sums(machine, sums.astype(np.int64).reshape(machine.ofm_shape))


def depthwise(machine: Machine) -> None:
    windows = _windows(machine, _input(machine, machine.registers["ofm.depth"]), 0)
    weights = machine.weights.weights(machine.registers, machine.memory, None).astype(np.int64)
    sums = np.zeros(machine.ofm_shape, np.int64)
    for y, x in np.ndindex(weights.shape[:2]):
        sums += windows[..., y, x] * weights[y, x, 0]
    _finish_sums(machine, sums)


def pool(machine: Machine) -> None:
    registers = machine.registers
    mode = registers["mode"]
    if mode == "none":
        return _finish_sums(machine, np.zeros(machine.ofm_shape, np.int64))
    if mode == "reduce_sum":
        windows = _windows(machine, _input(machine, registers["ifm.depth"]), 0)
        return _finish_sums(machine, windows.sum(axis=(2, *_WINDOW_AXES))[..., None])
    values = _input(machine, registers["ofm.depth"])
    if mode == "sum":
        return _finish_sums(machine, _windows(machine, values, 0).sum(axis=_WINDOW_AXES))
    if mode == "average":
        return _average(machine, values)
    if mode in ("max", "min"):
        pick, fill = (np.maximum, -_FAR) if mode == "max" else (np.minimum, _FAR)
        extrema = pick.reduce(_windows(machine, values, fill), axis=_WINDOW_AXES)
        if (start := _starting_values(machine)) is not None:
            extrema = pick(extrema, start)
        return finish_accumulators(machine, extrema, scaled=machine.npu.is_u85)
    windows = _windows(machine, values, -_FAR).max(axis=3 if mode == "argmax_x" else 4)
    low_bits = windows.max(axis=3) & (1 << _ARGMAX_INDEX_SHIFT) - 1
    return finish_accumulators(machine, windows.argmax(axis=3) << _ARGMAX_INDEX_SHIFT | low_bits)


def _average(machine: Machine, values: Array) -> None:
    """Ethos-U55 divides only a padded window; otherwise the output's scale does."""
    sums = _windows(machine, values, 0).sum(axis=_WINDOW_AXES)
    if not machine.npu.is_u85 and not np.any(_padding(machine)):
        return finish_accumulators(machine, sums)
    counts = _windows(machine, np.ones_like(values[..., :1]), 0).sum(axis=_WINDOW_AXES)
    if not counts.all():
        raise Fault("it averages a window that holds only padding")
    return finish_accumulators(machine, divide(sums, counts), scaled=machine.npu.is_u85)


def _finish_sums(machine: Machine, sums: Array) -> None:
    start = _starting_values(machine)
    finish_accumulators(machine, sums if start is None else sums + start)


def _starting_values(machine: Machine) -> Array | None:
    source = machine.registers["accumulator.input"]
    if source == "reset":
        return None
    if source == "ifm2":
        return machine.read("ifm2", machine.ofm_shape)
    if machine.accumulators is None or machine.accumulators.shape != machine.ofm_shape:
        raise Fault("it continues sums that no op of its shape has begun")
    return machine.accumulators


def _padding(machine: Machine) -> list[tuple[int, int]]:
    top, bottom, left, right = (
        machine.registers[f"pad.{side}"] for side in ("top", "bottom", "left", "right")
    )
    return [(top, bottom), (left, right)]


def _input(machine: Machine, depth: int) -> Array:
    """The part of the input under the windows, upscaled. Its size follows from the output's."""
    kernel = Kernel.of(machine.registers)
    sides = zip(machine.ofm_shape[:2], kernel.stride, kernel.reach, _padding(machine), strict=True)
    height, width = ((size - 1) * stride + reach - sum(pad) for size, stride, reach, pad in sides)
    upscale = machine.registers["ifm.upscale"]
    if upscale is None:
        return machine.read("ifm", (height, width, depth))
    values = machine.read("ifm", (-(-height // 2), -(-width // 2), depth))
    doubled = values.repeat(2, axis=0).repeat(2, axis=1)
    if upscale == "zeros":
        doubled[1::2] = doubled[:, 1::2] = 0
    return doubled[:height, :width]


def _windows(machine: Machine, values: Array, fill: int) -> Array:
    """A view with the axes: output row and column, channel, row and column in the window."""
    kernel = Kernel.of(machine.registers)
    padding = _padding(machine)
    if np.any(padding):
        require_size(*(values.shape[:2] + np.sum(padding, axis=1)), values.shape[2])
        values = np.pad(values, [*padding, (0, 0)], constant_values=fill)
    (stride_y, stride_x), (dilation_y, dilation_x) = kernel.stride, kernel.dilation
    windows = sliding_window_view(values, kernel.reach, axis=(0, 1))  # type: ignore[call-overload]
    return np.asarray(windows[::stride_y, ::stride_x, :, ::dilation_y, ::dilation_x])
