"""Vela's cycles, gathered under the model's own layer names."""

import re
from dataclasses import dataclass, field

from ..arm import flatbuffer, vela
from ..arm.vela_settings import Settings
from ..compiled import Compiled
from ..errors import Error
from ..firmware.building import checked_firmware
from ..firmware.probes import probe_inputs, run_probes
from ..firmware.tflite import constant_bytes
from ..native import TARGETS
from ..options import VELA_TIMEOUT_SECONDS
from ..proof import parse_location, source_line

_TENSOR_NAME = re.compile(r"(?:layer|TosaOutput)_\d+")


@dataclass
class LayerCycles:
    name: str
    source: str
    cycles: int = 0
    operators: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Cycles:
    settings: Settings
    total: int
    sram_kib: float
    flash_kib: float
    layers: list[LayerCycles]
    checked_inputs: int  # On which the simulated NPU gave the reference model's codes.
    fault: str | None  # Why a build would write nothing.


def measure_cycles(compiled: Compiled) -> Cycles:
    """A graph for plain TOSA is only estimated: it avoids none of Vela's faults."""
    estimate = vela.estimate(compiled.flatbuffer, compiled.target)
    checked_inputs, fault = 0, None
    if TARGETS[compiled.target].is_compiled_by_vela:
        try:
            probes = run_probes(compiled, probe_inputs(compiled, None), VELA_TIMEOUT_SECONDS)
            checked_firmware(compiled, estimate, probes, VELA_TIMEOUT_SECONDS)
            checked_inputs = len(probes)
        except Error as error:
            fault = error.diagnostics[0].cause
    return Cycles(
        estimate.settings,
        estimate.cycles,
        estimate.sram_kib,
        constant_bytes(estimate.content) / 1024,
        _layers(compiled, estimate),
        checked_inputs,
        fault,
    )


def _layers(compiled: Compiled, estimate: vela.Program) -> list[LayerCycles]:
    producers = flatbuffer.producers(compiled.flatbuffer)
    results = [match[0] if (match := _TENSOR_NAME.match(x.tensor)) else "" for x in estimate.passes]
    stored = set(results)
    layers: dict[str, LayerCycles] = {}
    for npu_pass, result in zip(estimate.passes, results, strict=True):
        location = parse_location(_main_location(result, producers, stored))
        name = location["name"] or source_line(location) or "(added by Vela)"
        layer = layers.setdefault(name, LayerCycles(name, source_line(location)))
        layer.cycles += npu_pass.cycles
        layer.operators.append(npu_pass.operator)
    return list(layers.values())


def _main_location(result: str, producers: dict[str, flatbuffer.Operator], stored: set[str]) -> str:
    """Vela names a pass after its last op, but a convolution fused into it does the work."""
    last = operator = producers.get(result)
    while operator and not operator.is_product:
        is_fused = operator.inputs and operator.inputs[0] not in stored
        operator = producers.get(operator.inputs[0]) if is_fused else None
    main = operator or last
    return main.location if main else ""
