"""Runs a PyTorch program node by node, so that its quantized tensors can be seen and replaced."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Interpreter, Node
from torch.utils._pytree import tree_leaves

from ..ports import Array, Port


class Rounding(Enum):
    NEAREST = auto()
    NONE = auto()  # Activations pass through their quantize as real values.
    RANDOM = auto()  # Either neighbouring code: the most that rounding can change.


@dataclass
class Trace:
    """One run. `real` is what went into each watched quantize, or came out of another node."""

    outputs: list[Array] = field(default_factory=list)
    real: dict[Node, Array] = field(default_factory=dict)
    ports: dict[Node, Port] = field(default_factory=dict)
    codes: dict[Node, Array] = field(default_factory=dict)


def is_quantize(node: Node) -> bool:
    return str(node.target).startswith("quantized_decomposed.quantize_per_")


def is_dequantize(node: Node) -> bool:
    return str(node.target).startswith("quantized_decomposed.dequantize_per_")


class Program:
    def __init__(self, exported: ExportedProgram) -> None:
        self._module = exported.module(check_guards=False)
        self.in_spec = exported.call_spec.in_spec
        self.graph = self._module.graph
        self.outputs: list[Node] = [
            x for x in tree_leaves(self.graph.output_node().args) if isinstance(x, Node)
        ]
        self.activations: set[Node] = set()  # Nodes that depend on an input, in subgraphs too.
        for module in self._module.modules():
            for node in module.graph.nodes if isinstance(module, GraphModule) else ():
                if node.op == "placeholder" or self.activations.intersection(node.all_input_nodes):
                    self.activations.add(node)
        self._weights: dict[Node, Any] = {}
        self._random = torch.Generator().manual_seed(0)

    def arguments(self, inputs: Sequence[Array]) -> list[Any]:
        """The inputs as tensors, among the constants that export fixed."""
        remaining = iter(inputs)
        return [
            torch.tensor(np.array(next(remaining)), dtype=example.dtype)
            if isinstance(example := node.meta.get("val"), torch.Tensor)
            else example
            for node in self.graph.find_nodes(op="placeholder")
        ]

    def run(
        self,
        inputs: Sequence[Array],
        rounding: Rounding = Rounding.NEAREST,
        *,
        watch: Container[Node] = (),
        replace: Mapping[Node, Array] | None = None,
    ) -> Trace:
        """`replace` gives quantize nodes other results: integer codes, or real values."""
        trace = Trace()

        def evaluate(node: Node, arguments: Sequence[Any], run: Callable[[], Any]) -> Any:
            if is_dequantize(node) and arguments[0].is_floating_point():
                return arguments[0].clone()
            if is_dequantize(node) and node not in self.activations and node.graph is self.graph:
                return self._weights.setdefault(node, run())
            if not (is_quantize(node) and node in self.activations):
                value = run()
                if isinstance(value, torch.Tensor) and node in watch:
                    trace.real[node] = _to_array(value)
                return value
            value = self._quantize(node, arguments, rounding)
            if node in watch:
                trace.real[node], trace.codes[node] = _to_array(arguments[0]), _to_array(value)
                trace.ports[node] = _port(node, arguments)
            return torch.tensor(replace[node]) if replace and node in replace else value

        with torch.no_grad():
            results = _Stepper(self._module, evaluate).run(
                *self.arguments(inputs), initial_env=dict(self._weights), enable_io_processing=False
            )
        trace.outputs = [_to_array(x) for x in results if isinstance(x, torch.Tensor)]
        return trace

    def _quantize(self, node: Node, arguments: Sequence[Any], rounding: Rounding) -> Any:
        real, *parameters = arguments
        if rounding is Rounding.NONE:
            if real.max() < torch.inf:
                return real
            # A variance rounded to zero gives infinity next, which a real quantize would stop.
            port = _port(node, arguments)
            highest = torch.tensor(port.dequantize(np.full(port.shape, port.max)))
            return torch.where(real < torch.inf, real, highest)
        if rounding is Rounding.RANDOM:
            port = _port(node, arguments)
            dither = torch.rand(real.shape, generator=self._random).numpy() - 0.5
            real = torch.tensor(port.dequantize(port.unrounded(_to_array(real)) + dither))
        assert callable(node.target)
        return node.target(real, *parameters, **node.kwargs)


class _Stepper(Interpreter):
    """Passes each node, inside branches and loops too, through `evaluate`."""

    def __init__(self, module: GraphModule, evaluate: Callable[..., Any]) -> None:
        super().__init__(module)
        self._evaluate = evaluate

    def run_node(self, n: Node) -> Any:
        arguments, _ = self.fetch_args_kwargs_from_env(n)
        if n.target is torch.ops.higher_order.cond:
            predicate, if_true, if_false, operands = arguments
            return self._call(if_true if predicate else if_false, *operands)
        if n.target is torch.ops.higher_order.while_loop:
            condition, body, carried, extra = arguments
            while _single(self._call(condition, *carried, *extra)):
                carried = self._call(body, *carried, *extra)
            return tuple(carried)
        return self._evaluate(n, arguments, partial(super().run_node, n))

    def _call(self, graph: GraphModule, *operands: Any) -> Any:
        return _Stepper(graph, self._evaluate).run(*operands)


def _single(result: Any) -> Any:
    return result[0] if isinstance(result, tuple | list) else result


def _to_array(tensor: torch.Tensor) -> Array:
    """A copy, which a later in-place op cannot change."""
    return np.array((tensor.float() if tensor.is_floating_point() else tensor).detach().numpy())


def _port(node: Node, arguments: Sequence[Any]) -> Port:
    """The parameters of a quantize as PyTorch has them, whatever the compiler made of them."""
    tensor, scale, zero_point, *rest = arguments
    axis = rest.pop(0) % tensor.ndim if "per_channel" in str(node.target) else None
    low, high, dtype = rest[:3]
    scale, zero_point = (np.asarray(0 if x is None else x) for x in (scale, zero_point))
    return Port(
        name=node.name,
        shape=tuple(tensor.shape),
        dtype=torch.empty(0, dtype=dtype).numpy().dtype,
        scale=scale.item() if axis is None else tuple(scale.flat),
        zero_point=zero_point.item() if axis is None else tuple(zero_point.flat),
        axis=axis,
        min=int(low),
        max=int(high),
    )
