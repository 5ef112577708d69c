"""The graph of primitive ops that passes from the interpreter to the importer.

It is an FX graph. A `call_function` node is an ATen op that torch-mlir lowers faithfully. A
`call_method` node is a TOSA op, by its name, or one of the steps named below.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, cast

import torch
from torch.fx import Graph, Node

from ..pytorch.origins import Origin

# What each step keeps in `meta["detail"]`. A TOSA op keeps its attributes there.
CONSTANT = "constant"  # the tensor
SHAPE = "shape"  # the integers of a shape operand
QUANTIZE = "quantize"  # the Quantization
DEQUANTIZE = "dequantize"  # the Quantization
RECIPROCAL = "reciprocal"  # nothing; it is of a constant, and must not be folded to a float32
REGIONS = "regions"  # a Regions
RESULT = "result"  # which result of a REGIONS step
UNSUPPORTED = "unsupported"  # the cause; an error only if an output depends on it


class Type(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype


class Regions(NamedTuple):
    """A TOSA control-flow op."""

    name: str
    graphs: Sequence[Graph]
    results: Sequence[Type]


class Recorder:
    """Appends to one graph: the program's, or a branch's or loop's."""

    def __init__(self, origin: Origin) -> None:
        self.graph = Graph()
        self.origin = origin

    def add(
        self, kind: str, target: Any, args: Sequence[Any], type: Type | None, detail: Any = None
    ) -> Node:
        name = f"v{len(self.graph.nodes)}"
        node = self.graph.create_node(kind, target, name=name)
        node.args = tuple(args)  # `create_node` would search them for symbolic sizes, slowly.
        node.meta.update(type=type, detail=detail, origin=self.origin)
        return node

    def finish(self, results: Sequence[Node]) -> Graph:
        """Returns `results` from the graph, and drops what they do not need."""
        self.add("output", "output", [list(results)], None)
        for node in reversed(self.graph.nodes):
            if not node.users and node.op not in ("placeholder", "output"):
                self.graph.erase_node(node)
        return self.graph


_active: ContextVar[Recorder] = ContextVar("recorder")


def recorder() -> Recorder:
    return _active.get()


@contextmanager
def recording(into: Recorder) -> Iterator[Recorder]:
    token = _active.set(into)
    try:
        yield into
    finally:
        _active.reset(token)


def results(graph: Graph) -> list[Node]:
    return cast(list[Node], graph.output_node().args[0])


def walk(graph: Graph) -> Iterator[Node]:
    """Every node, those inside regions too."""
    for node in graph.nodes:
        yield node
        if node.target == REGIONS:
            for region in node.meta["detail"].graphs:
                yield from walk(region)
