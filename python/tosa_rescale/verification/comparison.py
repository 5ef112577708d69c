"""Measures what quantization and lowering lose, layer by layer.

A tie that rounds the other way in one layer grows in the next ones, and that is no fault. So
PyTorch recomputes each layer from the codes that the integer graph really gave it, and only that
error decides. The accumulated figures are reported beside it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from ..api import lower
from ..compiled import Compiled
from ..errors import InputError
from ..native import parse
from ..ports import Array
from ..sources import read_qdq
from .float_model import FloatModel
from .layers import describe, is_arithmetic
from .program import Program, Rounding, Trace, is_dequantize, is_quantize
from .results import Layer, Output
from .tallies import OutputTally, Tally
from .taps import expose

# A layer's own cost takes one run of the program, so it is measured on the first samples only.
_RUNS_FOR_OWN_COST = 200


class Comparison:
    def __init__(self, exported: ExportedProgram, name: str, target: str, timeout: float) -> None:
        qdq = read_qdq(exported).content
        self._shipped = lower(parse(qdq, name), name, target, float_results=True)
        self._program = program = Program(exported)
        self._timeout = timeout
        if len(program.outputs) != len(self._shipped.outputs):
            raise InputError(f"{name}: error: cannot verify a program that has constant outputs")

        examples = (node.meta.get("val") for node in program.graph.find_nodes(op="placeholder"))
        tensors = [example for example in examples if isinstance(example, torch.Tensor)]
        # An integer argument that the program only dequantizes already holds its port's codes.
        self.inputs = tuple(
            port if tensor.is_floating_point() else replace(port, scale=None, zero_point=None)
            for port, tensor in zip(self._shipped.inputs, tensors, strict=True)
        )

        quantizes = {node for node in program.activations if is_quantize(node)}
        by_name = {node.name: node for node in program.graph.nodes if node in quantizes}
        tapped_qdq, tapped_names = expose(qdq, by_name)
        self._tapped = lower(parse(tapped_qdq, name), name, target, float_results=True)
        self._taps = [by_name[name] for name in tapped_names]
        self._has_hidden_rounding = len(self._taps) < len(quantizes)

        self._outputs = [OutputTally(Tally(port)) for port in self._shipped.outputs]
        self._tallies: dict[Node, Tally] = {}
        self._float_model: FloatModel | None = None
        self._own_cost_runs = 0

    def set_float_model(
        self, model: torch.nn.Module | ExportedProgram, name: str, sample: Sequence[Array]
    ) -> None:
        self._float_model = FloatModel(model, name, self._program, self._taps, sample)

    def add(self, sample: Sequence[Array]) -> None:
        # The integer graph goes first: only it has a time limit for a loop that never ends.
        shipped = self._run(self._shipped, sample)
        tapped = self._run(self._tapped, sample)
        # A result that was left in float gets its scale from ranges, which may differ by build.
        outputs = [
            port.unrounded(other.dequantize(values)) if other.scale != port.scale else values
            for port, other, values in zip(
                self._shipped.outputs, self._tapped.outputs, tapped, strict=False
            )
        ]
        codes = dict(zip(self._taps, tapped[len(shipped) :], strict=True))
        quantized = self._program.run(sample, watch=codes)
        original = self._float_model.run(sample) if self._float_model else None

        for node, port in quantized.ports.items():
            if node not in self._tallies:
                self._tallies[node] = Tally(port, is_arithmetic(node, self._program))
            tally = self._tallies[node]
            tally.add_saturation(quantized.real[node])
            expected = original.real.get(node) if original else None
            tally.add_values(codes[node], port.dequantize(quantized.codes[node]), expected)
        self._add_layer_errors(sample, codes, outputs)
        if self._own_cost_runs < _RUNS_FOR_OWN_COST:
            self._add_own_costs(sample, original)
            self._own_cost_runs += len(self._taps)

        dithered = self._program.run(sample, Rounding.RANDOM).outputs
        for index, output in enumerate(self._outputs):
            expected = original.outputs[index] if original else None
            output.add(
                shipped[index], outputs[index], quantized.outputs[index], dithered[index], expected
            )

    def _run(self, compiled: Compiled, sample: Sequence[Array]) -> tuple[Array, ...]:
        codes = [port.quantize(values) for port, values in zip(self.inputs, sample, strict=True)]
        results = compiled.run_codes(*codes, timeout=self._timeout)
        return results if isinstance(results, tuple) else (results,)

    def _add_layer_errors(
        self, sample: Sequence[Array], codes: dict[Node, Array], outputs: Sequence[Array]
    ) -> None:
        # A program may also read an input unquantized, but the graph has only its port's codes.
        given = [p.dequantize(p.quantize(x)) for p, x in zip(self.inputs, sample, strict=True)]
        exact = dithered = self._program.run(given, watch=codes, replace=codes)
        if self._has_hidden_rounding:
            dithered = self._program.run(given, Rounding.RANDOM, watch=codes, replace=codes)
        for node in self._taps:
            self._tallies[node].add_error(codes[node], exact.real[node], dithered.real[node])
        for index, output in enumerate(self._outputs):
            output.layer.add_error(outputs[index], exact.outputs[index], dithered.outputs[index])

    def _add_own_costs(self, sample: Sequence[Array], original: Trace | None) -> None:
        """Puts each layer's quantization error alone into the program, and sees the outputs.

        The error in the tensor itself would mislead: a quantizer may clip on purpose what the
        next op ignores.
        """
        unrounded = self._program.run(sample, Rounding.NONE, watch=self._tallies)
        ideal = unrounded.real
        if original:  # A tensor with no float twin is computed from those that have one.
            guided = self._program.run(
                sample, Rounding.NONE, watch=self._tallies, replace=original.real
            )
            ideal = guided.real | original.real
        alone = self._program.run(sample, watch=self._tallies, replace=ideal)
        for node, tally in self._tallies.items():
            with np.errstate(invalid="ignore"):
                drift = np.nan_to_num(unrounded.real[node] - ideal[node])
            value = tally.port.dequantize(alone.codes[node]) + drift
            harmed = self._program.run(sample, Rounding.NONE, replace={node: value})
            for expected, actual in zip(unrounded.outputs, harmed.outputs, strict=True):
                tally.own.add(expected, actual)

    def layers(self, tolerance: float) -> tuple[Layer, ...]:
        tallies = dict(self._tallies)
        for node, output in zip(self._program.outputs, self._outputs, strict=True):
            if (node.all_input_nodes[0] if is_dequantize(node) else node) not in tallies:
                tallies[node] = output.layer
        return tuple(
            tally.result(describe(node, self._program), tolerance)
            for node, tally in tallies.items()
        )

    def outputs(self, tolerance: float) -> tuple[Output, ...]:
        return tuple(output.result(tolerance) for output in self._outputs)
