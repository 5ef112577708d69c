"""Records PyTorch code as an FX graph.

A tensor that is known is an ordinary one, so whatever depends only on shapes and weights is simply
computed. `torch.export` would record that too, and takes ten times as long.
"""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export import graph_signature as specs
from torch.fx import Graph, GraphModule, Node
from torch.utils import _pytree as pytree

from ..pytorch.flat import PORT_NAMES
from ..pytorch.graphs import results_of
from ..pytorch.loading import assemble, make_traceable

_region: ContextVar["Region"] = ContextVar("region")


class Traced(Tensor):
    """A tensor that a node of the graph computes."""

    node: Node
    value: Tensor | None  # Of a dequantized weight, which must stay integers in the graph.

    def __new__(cls, node: Node) -> "Traced":
        example = node.meta["val"]
        self = Tensor._make_wrapper_subclass(cls, example.shape, dtype=example.dtype)
        self.node, self.value = node, None
        return self

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"Traced({self.node})"

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        examples, named = pytree.tree_map_only(Tensor, example_of, (args, kwargs or {}))
        return current_region().record(op, args, kwargs or {}, op(*examples, **named))


def example_of(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return torch.empty(tensor.shape, dtype=dtype or tensor.dtype, device="meta")


def current_region() -> "Region":
    return _region.get()


class Region:
    """The main graph, or that of a branch or loop. What it reads from outside is an input."""

    def __init__(self, origin: dict[str, Any] | None = None) -> None:
        self.graph = Graph()
        self.origin = origin or {}  # The metadata of each new node.
        self.captured: dict[int, tuple[Tensor, Node]] = {}
        self._modules: dict[str, GraphModule] = {}
        self._arguments: list[Node] = []

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _region.set(self)
        try:
            yield
        finally:
            _region.reset(token)

    def argument(self, like: Tensor, name: str = "argument") -> Traced:
        self._arguments.append(self._placeholder(like, name))
        return Traced(self._arguments[-1])

    def record(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], example: Any) -> Any:
        """`example` is a tensor like the result, or a sequence of them."""
        operands, named = pytree.tree_map_only(Tensor, self._node_of, (tuple(args), kwargs))
        node = self._call(op, operands, named, example)
        if isinstance(example, Tensor):
            return Traced(node)
        return type(example)(
            Traced(self._call(operator.getitem, (node, index), {}, item))
            for index, item in enumerate(example)
        )

    def attach(self, module: GraphModule) -> Node:
        name = f"region_{len(self._modules)}"
        self._modules[name] = module
        return self.graph.get_attr(name)

    def finish(self, results: Any, captured: Sequence[Tensor]) -> GraphModule:
        """Its inputs are its arguments, then `captured`, which must hold all that it captured."""
        self.graph.output(pytree.tree_map_only(Tensor, self._node_of, results))
        for node in reversed([*self._arguments, *map(self._node_of, captured)]):
            if node is not (first := next(iter(self.graph.nodes))):
                first.prepend(node)
        self.graph.eliminate_dead_code(lambda node: node.op != "call_function")
        return GraphModule(self._modules, self.graph)

    def has(self, tensor: Traced) -> bool:
        return tensor.node.graph is self.graph

    def _node_of(self, tensor: Tensor) -> Node:
        if isinstance(tensor, Traced) and self.has(tensor):
            return tensor.node
        if id(tensor) not in self.captured:
            self.captured[id(tensor)] = tensor, self._placeholder(tensor, "constant")
        return self.captured[id(tensor)][1]

    def _placeholder(self, like: Tensor, name: str) -> Node:
        with self.graph.inserting_before(None):
            node = self.graph.placeholder(name)
        node.target, node.meta["val"] = node.name, example_of(like)
        return node

    def _call(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], example: Any) -> Node:
        name = getattr(op, "_opname", None)
        node = self.graph.create_node("call_function", op, args, kwargs, name)
        node.meta.update(self.origin, val=pytree.tree_map_only(Tensor, example_of, example))
        return node


def as_program(
    region: Region, results: Sequence[Tensor], inputs: list[str], outputs: list[str]
) -> ExportedProgram:
    """Of the main region, whose captured tensors are its weights."""
    weights = list(region.captured.values())
    module = region.finish(tuple(results), [tensor for tensor, _ in weights])
    arguments = module.graph.find_nodes(op="placeholder")[: len(inputs)]
    for _, node in weights:  # A program has its weights first.
        if arguments:
            arguments[0].prepend(node)
    for inner in module.modules():
        assert isinstance(inner, GraphModule)
        for node in inner.graph.nodes:  # Tensors of inference mode cannot be traced again.
            if "val" in node.meta:
                node.meta["val"] = pytree.tree_map_only(Tensor, example_of, node.meta["val"])
    module.recompile()
    module.meta["custom"] = {PORT_NAMES: {"inputs": inputs, "outputs": outputs}}

    def named(node: Node) -> specs.TensorArgument:
        return specs.TensorArgument(node.name)

    signature = specs.ExportGraphSignature(
        [specs.InputSpec(specs.InputKind.BUFFER, named(x), x.name, True) for _, x in weights]
        + [specs.InputSpec(specs.InputKind.USER_INPUT, named(x), None) for x in arguments],
        [
            specs.OutputSpec(specs.OutputKind.USER_OUTPUT, named(node), None)
            for node in results_of(module)
        ],
    )
    call = ModuleCallSignature(
        [],
        [],
        pytree.tree_structure(((0,) * len(inputs), {})),
        pytree.tree_structure(0 if len(outputs) == 1 else (0,) * len(outputs)),
        [node.name for node in arguments],
    )
    stored = {node.name: x.clone(memory_format=torch.contiguous_format) for x, node in weights}
    return make_traceable(assemble(module, signature, ModuleCallEntry("", call), stored, {}))
