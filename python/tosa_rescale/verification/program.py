"""Runs a quantized PyTorch program so that its quantized tensors can be seen and replaced."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node

from ..ports import Array, Port
from ..pytorch.flat import Signature, flatten
from ..pytorch.graphs import is_float, placeholders_of, results_of, walk
from ..pytorch.interpreter import Interpreter
from ..pytorch.origins import Origin, origin_of
from ..pytorch.quantization import Quantization, is_dequantize, is_quantize
from ..pytorch.samples import Interface
from .simulation import Description, Trace
from .taps import expose

# Is given an activation's quantize, what it reads and its parameters. Returns codes or real values.
AtQuantize = Callable[[Node, Tensor, Quantization], Tensor]

_ARITHMETIC = re.compile(
    r"(conv.*|linear|matmul|b?mm|addmm|add|sub|sum|mean|.*pool.*|relu6?|hardtanh|input)_?"
)


class Program:
    """A `Simulation`. The program must have no side effects."""

    def __init__(self, exported: ExportedProgram, qdq: bytes) -> None:
        self.module, self.state = flatten(exported)
        self.interface = Interface.of(Signature.of(exported), self.module, self.state)
        self.activations: set[Node] = set()  # Nodes that depend on an input, in regions too.
        for node in walk(self.module):
            if node.op == "placeholder" or not self.activations.isdisjoint(node.all_input_nodes):
                self.activations.add(node)
        quantizes = set(filter(is_quantize, self.activations))
        by_name = {node.name: node for node in self.module.graph.nodes if node in quantizes}
        self.tapped_qdq, names = expose(qdq, by_name)
        self.tap_nodes = [by_name[name] for name in names]
        self.taps = [self._describe(node) for node in self.tap_nodes]
        self.has_hidden_rounding = len(names) < len(quantizes)
        self.outputs = [x for x in results_of(self.module) if _is_tensor(x)]
        self._positions = {node: index for index, node in enumerate(self.tap_nodes)}
        self.results = [
            None if self.tap_of(node) is not None else self._describe(node) for node in self.outputs
        ]
        self._weights: dict[Node, Tensor] = {}
        self._random = torch.Generator().manual_seed(0)

    def tap_of(self, node: Node) -> int | None:
        """The tap that a quantize, or the dequantize after it, is."""
        return self._positions.get(node.all_input_nodes[0] if is_dequantize(node) else node)

    def frame(self, inputs: Sequence[Array]) -> list[Any]:
        """The ports' values as tensors, among the constants that export fixed."""
        remaining = iter(inputs)
        return [
            torch.tensor(np.array(next(remaining)), dtype=example.dtype)
            if isinstance(example := node.meta.get("val"), Tensor)
            else example
            for node in placeholders_of(self.module)
        ]

    def execute(
        self, inputs: Sequence[Array], at_quantize: AtQuantize, watch: Sequence[Node] = ()
    ) -> list[Tensor]:
        """The outputs, or else the values of the nodes in `watch`, which must be floats."""
        interpreter = _Stepper(self.activations, self._weights, at_quantize, watch)
        results = interpreter.run(self.module, self.frame(inputs))
        return list(interpreter.seen.values()) or [x for x in results if isinstance(x, Tensor)]

    def run(
        self, inputs: Sequence[Array], *, dither: bool = False, taps: Sequence[Array] = ()
    ) -> Trace:
        seen: list[Any] = [None] * len(self.tap_nodes)

        def at_quantize(node: Node, real: Tensor, quantization: Quantization) -> Tensor:
            scale, zero_point = quantization.spread(real.dim())
            steps = real.float() * (1 / scale)
            if dither:
                steps += torch.rand(real.shape, generator=self._random) - 0.5
            codes: Tensor = (steps.round().double() + zero_point).clamp(
                quantization.min, quantization.max
            )
            codes = codes.to(quantization.dtype)
            if (tap := self._positions.get(node)) is None:
                return codes
            seen[tap] = _port(node.name, codes, quantization), to_array(real), to_array(codes)
            return torch.tensor(taps[tap]) if taps else codes

        with torch.no_grad():
            outputs = self.execute(inputs, at_quantize)
        ports, real, codes = ([entry[i] for entry in seen] for i in range(3))
        return Trace([*map(to_array, outputs)], ports, real, codes)

    def _describe(self, tensor: Node) -> Description:
        ops = self._ops_behind(tensor)
        weighted = [op for op in ops if any(map(self._is_weight, op.all_input_nodes))]
        main = (weighted or ops[::-1])[0]  # A convolution names its layer, not the relu after it.
        origin = Origin(self._input_name(main)) if main.op == "placeholder" else origin_of(main)
        kinds = dict.fromkeys(map(op_name, ops))
        is_arithmetic = all(map(_ARITHMETIC.fullmatch, kinds))
        names = (origin.name, origin.module, ", ".join(kinds), origin.place or "")
        return Description(*names, is_arithmetic, has_weights=bool(weighted))

    def _is_weight(self, operand: Node) -> bool:
        return operand not in self.activations and is_float(operand)

    def _input_name(self, placeholder: Node) -> str:
        buffers = [feedback.name for feedback in self.state if feedback.is_buffer]
        names = [*self.interface.signature.input_names, *buffers]
        return names[placeholders_of(self.module).index(placeholder)]

    def _ops_behind(self, tensor: Node) -> list[Node]:
        """The float ops back to the last dequantize, in order; for a bare requantize, itself."""
        found: set[Node] = set()
        pending = [tensor.all_input_nodes[0] if is_quantize(tensor) else tensor]
        while pending:
            node = pending.pop()
            if node in self.activations and node not in found and not is_dequantize(node):
                found.add(node)
                pending += node.all_input_nodes
        return sorted(found) or [tensor]


class _Stepper(Interpreter):
    # The integer graph has run first, under its time limit, so each loop is known to end.
    max_trips = 10**9

    def __init__(
        self,
        activations: set[Node],
        weights: dict[Node, Tensor],
        at_quantize: AtQuantize,
        watch: Sequence[Node],
    ) -> None:
        self._activations, self._weights, self._at_quantize = activations, weights, at_quantize
        self.seen: dict[Node, Any] = dict.fromkeys(watch)

    def call(self, node: Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not node.users:  # An assertion, or the update of a counter that nothing reads.
            return None
        if node in self._activations:
            if is_quantize(node):
                return self._at_quantize(node, args[0], Quantization.of_call(node, args))
            if is_dequantize(node) and args[0].is_floating_point():
                return args[0].clone()
        elif is_dequantize(node):
            if node not in self._weights:
                self._weights[node] = super().call(node, args, kwargs)
            return self._weights[node]
        return super().call(node, args, kwargs)

    def visit(self, node: Node, value: Tensor) -> Tensor:
        if node in self.seen:
            self.seen[node] = value.clone()
        return value


def op_name(node: Node) -> str:
    if node.op == "placeholder":
        return "input"
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def to_array(tensor: Tensor) -> Array:
    """A copy, which a later in-place op cannot change."""
    return np.array((tensor.float() if tensor.is_floating_point() else tensor).detach().numpy())


def _is_tensor(result: object) -> bool:
    return isinstance(result, Node) and isinstance(result.meta.get("val"), Tensor)


def _port(name: str, codes: Tensor, quantization: Quantization) -> Port:
    """The parameters of a quantize as PyTorch has them, whatever the compiler made of them."""
    _, scales, zero_points, axis, low, high = quantization
    scale, zero_point = (scales[0], zero_points[0]) if axis is None else (scales, zero_points)
    return Port(name, tuple(codes.shape), codes.numpy().dtype, scale, zero_point, axis, low, high)
