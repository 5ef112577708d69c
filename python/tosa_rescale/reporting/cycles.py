"""Vela's cycles, gathered under the model's own layer names."""

import re
from dataclasses import dataclass, field

from ..arm import flatbuffer, vela
from ..compiled import Compiled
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
    settings: tuple[str, ...]
    total: int
    sram_kib: float
    layers: list[LayerCycles]


def measure_cycles(compiled: Compiled) -> Cycles:
    """A graph for plain TOSA is estimated on the NPU that has all of its ops."""
    npu = compiled.target if compiled.target in vela.NPUS else "ethos-u85"
    estimate = vela.estimate(compiled.flatbuffer, npu)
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
    used = estimate.settings
    settings = (used.accelerator, used.system_config, used.memory_mode)
    return Cycles(settings, estimate.cycles, estimate.sram_kib, list(layers.values()))


def _main_location(result: str, producers: dict[str, flatbuffer.Operator], stored: set[str]) -> str:
    """Vela names a pass after its last op, but a convolution fused into it does the work."""
    last = operator = producers.get(result)
    while operator and not operator.is_product:
        is_fused = operator.inputs and operator.inputs[0] not in stored
        operator = producers.get(operator.inputs[0]) if is_fused else None
    main = operator or last
    return main.location if main else ""
