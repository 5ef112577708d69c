"""Finds the in-place ops whose effect is more than their result.

Most only save memory (`relu_`, `out += skip`), and are read as their functional twins at no cost.
"""

import operator

from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from ..errors import CompileError
from .sources import Source, source_of
from .tracing import writes_in_place


def without_side_effects(program: ExportedProgram) -> ExportedProgram:
    """The program, or a functional copy if it reads a tensor that it wrote through a view."""
    signature = program.graph_signature
    state = {**signature.inputs_to_buffers, **signature.inputs_to_parameters}
    for name in signature.buffers_to_mutate.values():
        raise CompileError(f"error: {_stateful(name)}")
    modules = [m for m in program.graph_module.modules() if isinstance(m, GraphModule)]
    stale = [_reads_overwritten(m, state if m is modules[0] else {}) for m in modules]
    return program.run_decompositions({}) if any(stale) else program


def _stateful(name: str) -> str:
    return (
        f"the program updates its buffer {name!r}, but a compiled graph keeps no state; "
        "call eval() before exporting, or pass the state in and out"
    )


def _reads_overwritten(module: GraphModule, state: dict[str, str]) -> bool:
    owners: dict[Node, Node] = {}  # A view, and the node whose memory it shares.
    overwritten: set[Node] = set()
    found = False
    for node in module.graph.nodes:
        inputs = node.all_input_nodes
        if overwritten:
            found = found or any(owners.get(read, read) in overwritten for read in inputs)
        target = node.target
        if not inputs or not (isinstance(target, OpOverload) or target is operator.getitem):
            continue
        owner = owners.get(inputs[0], inputs[0])
        if not isinstance(target, OpOverload):
            owners[node] = owners.get(inputs[0], node)
        elif target.is_view:
            owners[node] = owner
        elif writes_in_place(target):
            if owner.name in state:
                raise CompileError(source_of(node, Source("")).error(_stateful(state[owner.name])))
            overwritten.add(owner)
    return found
