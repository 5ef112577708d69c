"""Runs Vela, and holds its command stream against the reference model."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arm.tools import ToolPool
from ..arm.vela import Program, run_vela
from ..arm.vela_settings import Settings
from ..errors import InputError, RunError
from ..npu import Simulator
from ..options import ACCELERATORS, family_of, require_choice, require_timeout
from .probes import Probe, probe_inputs, run_probes
from .result import Firmware
from .tflite import with_ports

if TYPE_CHECKING:
    from ..compiled import Compiled

_SAME_FORMS = {"ethos-u55", "ethos-u65"}


def require_suitable(accelerator: str, target: str) -> None:
    require_choice("accelerator", accelerator, ACCELERATORS)
    family = family_of(accelerator)
    if family != target and {family, target} != _SAME_FORMS:
        raise InputError(
            f"the graph was compiled for the target {target}, which does not suit {accelerator}:"
            f" quantize and compile it for the target {family}"
        )


def build(
    compiled: "Compiled", settings: Settings, samples: Iterable[Any] | None, timeout: float
) -> Firmware:
    require_timeout(timeout)
    inputs = probe_inputs(compiled, samples)
    graph = compiled.flatbuffer
    with ToolPool(1) as pool:  # Both wait for child processes, so they overlap.
        probes = pool.submit(run_probes, compiled, inputs, timeout)
        program = run_vela(graph, settings, timeout=timeout, name=compiled.name)
        return checked_firmware(compiled, program, probes.result(), timeout)


def checked_firmware(
    compiled: "Compiled", program: Program, probes: list[Probe], timeout: float
) -> Firmware:
    """Raises `RunError` unless the very file that will be saved gives each probe's outputs."""
    name, accelerator = compiled.name, program.settings.accelerator
    tflite = with_ports(program.content, compiled.inputs, compiled.outputs, name)
    simulator = Simulator(tflite, name)
    if dropped := [tensor.name for tensor in simulator.inputs if tensor.offset is None]:
        raise RunError.in_file(name, f"Vela dropped the input '{dropped[0]}'")
    for probe in probes:
        results = simulator.run(*probe.inputs, timeout=timeout)
        for port, result, expected in zip(compiled.outputs, results, probe.outputs, strict=True):
            if wrong := np.count_nonzero(result != expected):
                steps = np.abs(result.astype(np.int64) - expected).max()
                raise RunError.in_file(
                    name,
                    f"Vela's program for {accelerator} differs from the reference model on the"
                    f" simulated NPU: on {probe.name}, {wrong:,} of the {result.size:,} codes of"
                    f" '{port.name}' are off, by up to {steps:,}",
                )
    ports = (compiled.inputs, compiled.outputs, compiled.state)
    return Firmware(name, *ports, tflite, program, simulator, tuple(probes))
