"""A program as a pure function of flat inputs, and the way back."""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.utils import _pytree as pytree

from ..errors import InputError
from .graphs import (
    ancestors,
    attribute_of,
    placeholders_of,
    results_of,
    user_inputs,
    user_outputs,
    walk,
)
from .origins import make_portable
from .state import Feedback, noted_ties

# In a program's meta["custom"], for names that are no Python identifiers:
# {"inputs": [...], "outputs": [...]}, with one for each of the model's own.
PORT_NAMES = "port_names"
_UPDATES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


class Signature(NamedTuple):
    """How a program is called, and what its flat inputs and outputs are named."""

    inputs: pytree.TreeSpec
    outputs: pytree.TreeSpec
    argument_names: list[str]
    input_names: list[str]
    output_keys: list[str | None]  # Where the model returns a dictionary.
    notes: dict[str, Any]  # What a rewritten program takes over as its `meta["custom"]`.

    @classmethod
    def of(cls, program: ExportedProgram) -> "Signature":
        call = program.module_call_graph[0].signature
        positional, keywords = call.in_spec.children()
        names = [*(f"arg_{i}" for i in range(positional.num_children)), *keywords.context]
        inputs, outputs = [node.name for node in user_inputs(program)], _keys(call.out_spec)
        given = program.graph_module.meta.get("custom", {}).get(PORT_NAMES)
        if given is not None:
            if not isinstance(given, dict) or not all(
                isinstance(given.get(side), list) and len(given[side]) == len(own)
                for side, own in (("inputs", inputs), ("outputs", outputs))
            ):
                raise InputError("the program's note of its ports' names does not fit its ports")
            inputs, outputs = list(map(str, given["inputs"])), list(map(str, given["outputs"]))
        notes = {} if given is None else {PORT_NAMES: given}
        arguments = list(call.forward_arg_names or names)
        return cls(call.in_spec, call.out_spec, arguments, inputs, outputs, notes)


def _keys(structure: pytree.TreeSpec) -> list[str | None]:
    count = structure.num_leaves
    leaves, _ = pytree.tree_flatten_with_path(structure.unflatten(range(count)))
    keys = {
        index: str(path[-1].key)
        for path, index in leaves
        if path and type(path[-1]) is pytree.MappingKey
    }
    return [keys.get(index) for index in range(count)]


class Flat(NamedTuple):
    module: GraphModule
    state: tuple[Feedback, ...]


def weights_of(program: ExportedProgram) -> dict[str, Any]:
    """The value of each placeholder that is not the user's, by its name."""
    stored = {**program.state_dict, **program.constants}
    values = {
        spec.arg.name: stored.get(spec.target or "")
        for spec in program.graph_signature.input_specs
        if spec.kind != InputKind.USER_INPUT
    }
    return {name: x.detach().cpu() if isinstance(x, Tensor) else x for name, x in values.items()}


def live_updates(program: ExportedProgram) -> list[tuple[str, Node, Node]]:
    """Each updated buffer that a result depends on, now or in a later frame, in the model's order.

    Gives its name, its placeholder and its next value. The program must be functional.
    """
    signature = program.graph_signature
    results = list(zip(signature.output_specs, results_of(program.graph_module), strict=True))
    next_values = {spec.target: node for spec, node in results if spec.kind in _UPDATES}
    inputs = zip(signature.input_specs, placeholders_of(program.graph_module), strict=True)
    updates = [
        (x.target, node, next_values[x.target]) for x, node in inputs if x.target in next_values
    ]
    roots = user_outputs(program)
    live: list[tuple[str, Node, Node]] = []
    while updates:
        needed = ancestors([*roots, *(value for _, _, value in live)], _values_read)
        grown = [update for update in updates if update[1] in needed]
        if len(grown) == len(live):
            break
        live = grown
    return live


def _values_read(node: Node) -> list[Node]:
    """A `copy` takes only the shape and the type of its destination."""
    source = node.args[1] if node.target is torch.ops.aten.copy.default else None
    return [source] if isinstance(source, Node) else node.all_input_nodes


def flatten(program: ExportedProgram) -> Flat:
    """A copy of the graph with weights as attributes, and updated buffers as its last ports.

    An in-place op on an input shows as an extra result, which is of no use and is dropped.
    """
    signature, weights = program.graph_signature, weights_of(program)
    updates = live_updates(program)
    buffers = [placeholder for _, placeholder, _ in updates]
    targets = {spec.arg.name: str(spec.target) for spec in signature.input_specs}
    own, returned = user_inputs(program), user_outputs(program)

    graph, copies = Graph(), dict[Node, Node]()
    attributes: dict[str, Any] = {}
    for node in [*own, *buffers]:
        copies[node] = graph.node_copy(node)
        copies[node].target = copies[node].name
    for node in program.graph.nodes:
        if node in copies or node.op == "output":
            continue
        if node.op == "placeholder":
            attributes[targets[node.name]] = weights[node.name]
            copies[node] = graph.get_attr(targets[node.name])
            copies[node].meta = dict(node.meta)
        else:
            if node.op == "get_attr":
                attributes[str(node.target)] = copy.deepcopy(attribute_of(node))
            copies[node] = graph.node_copy(node, copies.__getitem__)
    results = [*returned, *(value for _, _, value in updates)]
    graph.output(tuple(copies[x] if isinstance(x, Node) else x for x in results))
    state = noted_ties(program, Signature.of(program).input_names) + [
        Feedback(name, len(own) + i, len(returned) + i, weights[node.name].clone(), True)
        for i, (name, node, _) in enumerate(updates)
    ]
    module = _LazyGraphModule(attributes, graph)  # It is interpreted, so it needs no source.
    for node in walk(module):
        make_portable(node)
    return Flat(module, tuple(state))
