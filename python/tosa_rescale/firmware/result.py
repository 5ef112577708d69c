"""The result of a build."""

from dataclasses import dataclass, field
from pathlib import PurePath

from ..arm.vela import Program
from ..files import StrPath, atomic_output, suffix_of
from ..npu import FAST_SCRATCH, SCRATCH, Simulator
from ..options import FIRMWARE_SUFFIXES
from ..ports import Port, State
from ..running.runnable import Codes, Runnable
from . import header, pte, tflite
from .probes import Probe


@dataclass(frozen=True, eq=False)
class Firmware(Runnable):
    """A command stream that gave the reference model's codes. It runs on the simulated NPU."""

    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    state: tuple[State, ...]
    tflite: bytes = field(repr=False)
    vela: Program  # As Vela wrote it.
    simulator: Simulator = field(repr=False)
    probes: tuple[Probe, ...] = field(repr=False)  # What the check ran.

    @property
    def accelerator(self) -> str:
        return self.vela.settings.accelerator

    @property
    def system_config(self) -> str:
        return self.vela.settings.system_config

    @property
    def memory_mode(self) -> str:
        return self.vela.settings.memory_mode

    @property
    def cycles(self) -> int:
        """Vela's estimate for one run."""
        return self.vela.cycles

    @property
    def sram_bytes(self) -> int:
        return self.vela.sram_bytes

    @property
    def flash_bytes(self) -> int:
        """The commands and the encoded weights, wherever the system keeps them."""
        return tflite.constant_bytes(self.tflite)

    @property
    def scratch_bytes(self) -> int:
        """The arena that holds the ports and the activations."""
        return self.simulator.program.region_sizes[SCRATCH]

    @property
    def fast_scratch_bytes(self) -> int:
        """The cache in SRAM, if the memory mode keeps the arena elsewhere; otherwise 0."""
        sizes = self.simulator.program.region_sizes
        return sizes[FAST_SCRATCH] if self.has_scratch_outside_sram else 0

    @property
    def has_scratch_outside_sram(self) -> bool:
        return tflite.has_own_fast_scratch(self.tflite)

    def save(self, path: StrPath) -> None:
        """Writes `.tflite`, `.pte` or `.h`. An old file survives any failure."""
        suffix = suffix_of(path, FIRMWARE_SUFFIXES)
        with atomic_output(path) as file:
            if suffix == ".tflite":
                file.write(self.tflite)
            elif suffix == ".pte":
                file.write(pte.program(self))
            else:
                file.writelines(header.text(self, PurePath(path).stem))

    def _execute(self, codes: Codes, timeout: float) -> Codes:
        return self.simulator.run(*codes, timeout=timeout)
