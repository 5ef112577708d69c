"""The DMA unit: plain copies, and on Ethos-U85 strided and indexed ones."""

import numpy as np

from ..ports import Array
from .fault import Fault
from .machine import Machine
from .memory import ON_CHIP, require_size

_INDEX_BYTES = 4


def dma(machine: Machine) -> None:
    """Copies planes of rows. An index takes the place of the row's number."""
    registers = machine.registers
    dimensions = registers["dma.dimensions"]
    rows = registers["dma.size0"] if dimensions > 1 else 1
    planes = registers["dma.size1"] if dimensions > 2 else 1
    require_size(planes, rows, registers["dma.length"])
    source, read = _side(machine, "source", planes, rows)
    destination, written = _side(machine, "destination", planes, rows)
    destination[written] = source[read]


def _side(machine: Machine, name: str, planes: int, rows: int) -> tuple[Array, tuple[Array, Array]]:
    """The rows that one side can reach, and those that it takes."""
    registers = machine.registers
    taken: Array = np.arange(rows)[None]
    if registers[f"{name}.indexed"]:
        taken = _indices(machine, planes, rows)
        rows = int(taken.max()) + 1
    strides = (
        registers[f"{name}.stride1"] if planes > 1 else 0,
        registers[f"{name}.stride0"] if rows > 1 else 0,
        1,
    )
    reachable = machine.memory.view(
        ON_CHIP if registers[f"{name}.internal"] else registers[f"{name}.region"],
        registers[f"{name}.base"],
        (planes, rows, registers["dma.length"]),
        strides=strides,
        write=name == "destination",
    )
    return reachable, (np.arange(planes)[:, None], taken)


def _indices(machine: Machine, planes: int, rows: int) -> Array:
    registers = machine.registers
    skip = registers["indices.skip"] if planes > 1 else 0
    indices = machine.memory.view(
        registers["indices.region"],
        registers["indices.base"],
        (planes, rows),
        "<i4",
        (rows * _INDEX_BYTES + skip, _INDEX_BYTES),
    )
    if indices.min() < 0 or indices.max() > registers["indices.max"]:
        raise Fault(f"an index lies outside 0 to {registers['indices.max']}")
    return indices.copy()
