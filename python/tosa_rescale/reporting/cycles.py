"""Vela's cycles, gathered under the model's own layer names."""

import re
from dataclasses import dataclass, field

from .. import flatbuffer, vela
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
    locations = flatbuffer.producer_locations(compiled.flatbuffer)
    layers: dict[str, LayerCycles] = {}
    for npu_pass in estimate.passes:
        tensor = _TENSOR_NAME.match(npu_pass.tensor)
        location = parse_location(locations.get(tensor[0], "") if tensor else "")
        name = location["name"] or source_line(location) or "(added by Vela)"
        layer = layers.setdefault(name, LayerCycles(name, source_line(location)))
        layer.cycles += npu_pass.cycles
        layer.operators.append(npu_pass.operator)
    return Cycles(vela.NPUS[npu], estimate.cycles, estimate.sram_kib, list(layers.values()))
