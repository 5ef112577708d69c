"""What each layer's quantization costs the outputs, if no other layer is quantized.

The error in the tensor itself would mislead: a quantizer may clip on purpose what the next op
ignores. And a run for each layer would take time quadratic in depth. So backward passes estimate
all layers at once, to first order, and only the worst are then measured by a run each.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from ..ports import Array
from ..pytorch.accuracy import Reference, decibels
from ..pytorch.graphs import floats_behind
from ..pytorch.quantization import Quantization
from .program import Program

MAX_SAMPLES = 4
_MEASURED_LAYERS = 12
# In all. The estimate's relative spread is at most sqrt(2 / passes): 1 dB.
_BACKWARD_PASSES = 32


class Sample(NamedTuple):
    inputs: Sequence[Array]
    ideal: Sequence[Array | None]  # The float model's value of each tap, where it has one.


def own_costs(
    program: Program, samples: Sequence[Sample], rounds: Sequence[bool]
) -> list[float | None]:
    """For each tap that `rounds`, an SQNR in dB."""
    measured = floats_behind(program.outputs)
    if not measured or not program.tap_nodes:
        return [None] * len(program.tap_nodes)

    def run(sample: Sample, added: Mapping[Node, Tensor]) -> list[Tensor]:
        def at_quantize(node: Node, real: Tensor, quantization: Quantization) -> Tensor:
            real = _finite(real, quantization)
            return real + added[node] if node in added else real

        return program.execute(sample.inputs, at_quantize, measured)

    with torch.no_grad():
        errors = [_errors(program, sample) for sample in samples]
        reference = Reference([run(sample, {}) for sample in samples], measured)
    noise = torch.zeros(len(program.tap_nodes), dtype=torch.float64)
    generator = torch.Generator().manual_seed(0)
    passes = math.ceil(_BACKWARD_PASSES / len(samples))
    for row, sample in enumerate(samples if len(noise) > _MEASURED_LAYERS else ()):
        # For random signs v, the mean of (v·Je)² is |Je|², where e is a layer's error and J the
        # outputs' derivative by it. Each error is added times a dial, which stands at zero.
        with torch.enable_grad():
            dials = torch.zeros(len(noise), requires_grad=True)
            added = {
                x: dial * errors[row][x] for x, dial in zip(program.tap_nodes, dials, strict=True)
            }
            weighted = zip(run(sample, added), reference.gains(row), strict=True)
            flat = torch.cat([(value * gain).flatten() for value, gain in weighted])
        for _ in range(passes if flat.requires_grad else 0):
            signs = torch.randint(2, flat.shape, generator=generator) * 2.0 - 1
            [slopes] = torch.autograd.grad(flat, dials, signs, retain_graph=True)
            noise += slopes.double().nan_to_num(math.inf).square() / (passes * len(samples))
    noise[~torch.tensor(rounds)] = -math.inf
    for tap in noise.argsort(descending=True, stable=True)[
        : min(_MEASURED_LAYERS, sum(rounds))
    ].tolist():
        node = program.tap_nodes[tap]
        with torch.no_grad():
            runs = (run(x, {node: errors[row][node]}) for row, x in enumerate(samples))
            noise[tap] = sum(reference.noise(*x).sum() for x in enumerate(runs)) / len(samples)
    return [decibels(1, ratio) if math.isfinite(ratio) else None for ratio in noise.tolist()]


def _errors(program: Program, sample: Sample) -> dict[Node, Tensor]:
    """Of each tap, from ideal inputs: its rounding, and that of its layer's weights."""
    ideals = dict(zip(program.tap_nodes, sample.ideal, strict=False))
    errors = {}

    def at_quantize(node: Node, real: Tensor, quantization: Quantization) -> Tensor:
        known = ideals.get(node)
        ideal = _finite(real if known is None else torch.from_numpy(known), quantization)
        errors[node] = (quantization.round(real.float()) - ideal).nan_to_num(0, 0, 0)
        return ideal

    program.execute(sample.inputs, at_quantize)
    return errors


def _finite(real: Tensor, quantization: Quantization) -> Tensor:
    """A variance of zero gives infinity next, which a real quantize would stop."""
    if real.max() < math.inf:
        return real
    return real.where(real < math.inf, quantization.round(real.detach().float()))
