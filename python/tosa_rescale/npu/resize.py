"""Ethos-U85's resize."""

import numpy as np

from ..ports import Array
from .machine import Machine
from .output import finish, scale_globally

_FRACTION_BITS = 16  # Of the result, which the output's shift removes.


def resize(machine: Machine) -> None:
    registers = machine.registers
    # The registers of the kernel hold the size of the input.
    shape = (registers["kernel.height"], registers["kernel.width"], registers["ofm.depth"])
    values = machine.read("ifm", shape)
    for axis, name in enumerate("yx"):
        values = _along(machine, values.swapaxes(0, axis), name, machine.ofm_shape[axis])
        values = values.swapaxes(0, axis)
    finish(machine, scale_globally(machine, values << _FRACTION_BITS))


def _along(machine: Machine, values: Array, axis: str, size: int) -> Array:
    """Resizes the first axis. Positions are fractions of an input pixel."""
    denominator, offset, step, step_rest = (
        machine.registers[f"resize.{axis}.{key}"]
        for key in ("denominator", "offset", "step", "step_rest")
    )
    positions = offset + np.arange(size) * (step * denominator + step_rest)
    whole, fraction = np.divmod(positions, denominator)
    before, after = (values[np.clip(whole + i, 0, len(values) - 1)] for i in (0, 1))
    fraction = fraction[:, None, None]
    if machine.registers["mode"] == "nearest":
        return np.where(2 * fraction >= denominator, after, before)
    return np.asarray(before * (denominator - fraction) + after * fraction)
