"""Makes a flat graph into an ExportedProgram without tracing it, so that nodes keep their names."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._guards import detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export.graph_signature import (
    ConstantArgument,
    ExportGraphSignature,
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    TensorArgument,
)
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree

from .flat import Signature
from .graphs import attribute_of, placeholders_of, results_of, walk
from .origins import make_portable
from .state import Feedback, note_ties


def unflatten(
    module: GraphModule, state: Sequence[Feedback], signature: Signature, example: Sequence[Any]
) -> ExportedProgram:
    """A program that is called like the original, and has its buffers.

    Every node needs an example in `meta["val"]`, on any device. No region may hold a constant.
    """
    placeholders, results = placeholders_of(module), results_of(module)
    buffers = [x for x in state if x.is_buffer]
    own = placeholders[: len(placeholders) - len(buffers)]
    graph, copies = Graph(), dict[Node, Node]()
    for node in placeholders:  # First, so that no constant takes one of their names.
        copies[node] = graph.node_copy(node)
        copies[node].target = copies[node].name
    # A buffer's name goes into the Python source that PyTorch generates to run the program.
    names = [x.name if re.fullmatch(r"[\w.]+", x.name) else f"state_{x.input}" for x in buffers]
    stored = {
        name: (copies[placeholders[x.input]], x.initial)
        for name, x in zip(names, buffers, strict=True)
    }
    taken = {name.partition(".")[0] for name in stored}
    regions: dict[str, Any] = {}
    lifted: dict[object, Node] = {}
    for node in list(module.graph.nodes)[:-1]:
        value = attribute_of(node) if node.op == "get_attr" else None
        if isinstance(value, Tensor):
            identity = (value.data_ptr(), value.dtype, value.shape, value.stride())
            if identity not in lifted:
                with graph.inserting_before(copies[placeholders[0]] if placeholders else None):
                    lifted[identity] = holder = graph.placeholder(f"b_{node.name}")
                holder.target, holder.meta["val"] = holder.name, value.contiguous()
                stored[holder.name if node.name in taken else node.name] = (holder, value)
            copies[node] = lifted[identity]
        elif node.op != "placeholder":
            copies[node] = graph.node_copy(node, copies.__getitem__)
            if value is not None:
                regions[str(node.target)] = value
    for feedback in buffers:  # A program's buffers precede its user's inputs.
        if own:
            copies[own[0]].prepend(copies[placeholders[feedback.input]])

    values = [copies[x] if isinstance(x, Node) else x for x in results]
    updates, returned = [values[x.output] for x in buffers], values[: len(values) - len(buffers)]
    graph.output((*updates, *returned))
    targets = {holder: name for name, (holder, _) in stored.items()}
    inputs = [
        InputSpec(InputKind.BUFFER, _argument(node), targets[node], persistent=True)
        if node in targets
        else InputSpec(InputKind.USER_INPUT, _argument(node), None)
        for node in graph.nodes
        if node.op == "placeholder"
    ]
    outputs = [
        OutputSpec(OutputKind.BUFFER_MUTATION, _argument(node), name)
        for name, node in zip(names, updates, strict=True)
    ]
    outputs += [OutputSpec(OutputKind.USER_OUTPUT, _argument(x), None) for x in returned]
    _make_examples_fake([*graph.nodes, *(x for region in regions.values() for x in walk(region))])
    call = ModuleCallSignature(
        [], [], signature.inputs, signature.outputs, signature.argument_names
    )
    program = ExportedProgram(
        regions,
        graph,
        ExportGraphSignature(inputs, outputs),
        {
            name: value.detach().clone(memory_format=torch.contiguous_format)
            for name, (_, value) in stored.items()
        },
        range_constraints={},
        module_call_graph=[ModuleCallEntry("", call)],
        example_inputs=signature.inputs.unflatten(example[: len(own)]),
    )
    for node in walk(program.graph_module):
        make_portable(node)
    program.graph_module.meta["custom"] = dict(signature.notes)
    note_ties(program, state)
    return program


def _argument(value: Any) -> TensorArgument | ConstantArgument:
    if not isinstance(value, Node):
        return ConstantArgument("", value)
    example = value.meta.get("val")
    if isinstance(example, Tensor):
        return TensorArgument(value.name)
    return ConstantArgument(value.name, example)


def _make_examples_fake(nodes: list[Node]) -> None:
    """Those that are fake already keep their mode, which may hold the symbols of a loop."""
    examples = [x for node in nodes for x in pytree.tree_leaves(node.meta.get("val"))]
    first = next((x for x in examples if isinstance(x, FakeTensor)), None)
    mode = detect_fake_mode([first]) or FakeTensorMode(shape_env=ShapeEnv())

    @functools.cache
    def fake(shape: torch.Size, dtype: torch.dtype) -> Tensor:
        return FakeTensor(mode, torch.empty(shape, dtype=dtype, device="meta"), torch.device("cpu"))

    def example_for(value: Tensor) -> Tensor:
        is_ready = isinstance(value, FakeTensor) and value.fake_mode is mode
        return value if is_ready else fake(value.shape, value.dtype)

    for node in nodes:
        if "val" in node.meta:
            node.meta["val"] = pytree.tree_map_only(Tensor, example_for, node.meta["val"])
