"""The whole import: checks the program, binds its weights and ports, and converts it."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import MappingKey, tree_flatten_with_path, tree_unflatten

from ..errors import CompileError, InputError
from . import primitives, quantization
from .conversion import convert_to_tosa
from .interpreter import interpret
from .mutation import without_side_effects
from .primitives import Recorder, recorder, recording
from .sources import Source, source_of
from .tracing import Symbolic, node_of, type_of


def import_program(program: ExportedProgram) -> bytes:
    """Returns a quantized program as QDQ TOSA bytecode, and leaves the program as it is."""
    if not any(_is_cast(node) for node in _nodes(program)):
        raise InputError(
            "error: the program was never quantized: it has no quantize or dequantize op; "
            "pass the model through tosa_rescale.quantize (or `tosa-rescale quantize`) first"
        )
    with warnings.catch_warnings(action="ignore"):
        graph, output_names = _reduce_to_primitives(without_side_effects(program))
    _refuse_unsupported(graph)
    return convert_to_tosa(graph, output_names)


def _nodes(program: ExportedProgram) -> Iterator[Node]:
    for module in program.graph_module.modules():
        if isinstance(module, GraphModule):
            yield from module.graph.nodes


def _is_cast(node: Node) -> bool:
    return getattr(node.target, "namespace", None) == quantization.LIBRARY


def _reduce_to_primitives(program: ExportedProgram) -> tuple[Graph, list[str]]:
    # In inference mode, composite ops such as `linear` reach the rewrites whole.
    with torch.inference_mode(), recording(Recorder(Source("main"))) as main:
        results = interpret(program.graph_module, list(_arguments(program)))
        specs = zip(program.graph_signature.output_specs, results, strict=True)
        returned = [result for spec, result in specs if spec.kind == OutputKind.USER_OUTPUT]
        ports = [
            (key, result)
            for key, result in zip(_output_keys(program, len(returned)), returned, strict=True)
            if isinstance(result, Tensor)
        ]
        if not ports:
            raise InputError("error: the program returns no tensor")
        graph = main.finish([node_of(result) for _, result in ports])
    taken = {node.meta["detail"] for node in graph.find_nodes(op="placeholder")}
    names = []
    for index, (key, _) in enumerate(ports):
        names.append(key if key and key not in taken else f"output_{index}")
        taken.add(names[-1])
    return graph, names


def _arguments(program: ExportedProgram) -> Iterator[Any]:
    weights: Mapping[str, Any] = {**program.state_dict, **program.constants}
    placeholders = program.graph.find_nodes(op="placeholder")
    for spec, node in zip(program.graph_signature.input_specs, placeholders, strict=True):
        if spec.kind == InputKind.USER_INPUT:
            yield _input(node)
        else:
            weight = weights.get(spec.target or "")
            yield weight.detach().cpu() if isinstance(weight, Tensor) else weight


def _input(node: Node) -> Any:
    """A port, or the value of an argument that was fixed at export."""
    example = node.meta.get("val")
    sizes = example.shape if isinstance(example, Tensor) else [example]
    if any(isinstance(size, torch.SymInt | torch.SymFloat) for size in sizes):
        raise InputError(
            f"error: input {node.name!r} has the dynamic shape {list(sizes)}, but TOSA 1.0 needs "
            "static shapes; export the program without dynamic_shapes"
        )
    if not isinstance(example, Tensor):
        return example
    if example.is_complex() or not example.numel():
        raise InputError(f"error: input {node.name!r} is complex or empty, as no TOSA tensor is")
    recorder().source = source_of(node, Source(""))._replace(module="")
    type = type_of(example.shape, example.dtype)
    return Symbolic(recorder().add("placeholder", "input", (), type, node.name))


def _output_keys(program: ExportedProgram, count: int) -> list[str | None]:
    """For each result, its key if the model returns it in a dictionary."""
    structure = program.call_spec.out_spec
    if structure is None:
        return [None] * count
    leaves, _ = tree_flatten_with_path(tree_unflatten(range(count), structure))
    keys = {
        index: str(path[-1].key) for path, index in leaves if path and type(path[-1]) is MappingKey
    }
    return [keys.get(index) for index in range(count)]


def _refuse_unsupported(graph: Graph) -> None:
    errors = dict.fromkeys(
        node.meta["source"].error(node.meta["detail"])
        for node in primitives.walk(graph)
        if node.target == primitives.UNSUPPORTED
    )
    if errors:
        raise CompileError("\n".join(errors))
