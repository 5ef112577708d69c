"""The whole import: checks the program, binds its weights and ports, and converts it."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node

from ..errors import CompileError, Diagnostic, InputError
from ..ports import State
from ..pytorch.collector import collector_paused
from ..pytorch.flat import Signature, live_updates, weights_of
from ..pytorch.graphs import (
    dynamic_shape_of,
    placeholders_of,
    results_of,
    user_inputs,
    user_outputs,
)
from ..pytorch.mutation import without_side_effects
from ..pytorch.origins import Origin, origin_of
from ..pytorch.quantization import is_cast
from ..pytorch.state import Feedback, noted_ties
from . import primitives
from .conversion import convert_to_tosa
from .interpreter import interpret
from .primitives import Recorder, recorder, recording
from .state import in_one_quantization
from .tracing import Symbolic, node_of, type_of


class Imported(NamedTuple):
    bytecode: bytes
    state: tuple[State, ...]  # Each `initial` is as the program holds it: real, unless it is codes.


def import_program(program: ExportedProgram) -> bytes:
    """Returns a quantized program as QDQ TOSA bytecode, and leaves the program as it is."""
    return import_with_state(program).bytecode


@collector_paused()
def import_with_state(program: ExportedProgram) -> Imported:
    if not any(map(is_cast, _nodes(program))):
        cause = (
            "the program was never quantized: it has no quantize or dequantize op; "
            "pass the model through tosa_rescale.quantize (or `tosa-rescale quantize`) first"
        )
        raise InputError.of(Diagnostic(cause, kind="unquantized"))
    program = without_side_effects(program)
    # In inference mode, composite ops such as `linear` reach the rewrites whole.
    with (
        warnings.catch_warnings(action="ignore"),
        torch.inference_mode(),
        recording(Recorder(Origin("main"))),
    ):
        graph, output_names, state = _reduce_to_primitives(program)
    _refuse_unsupported(graph)
    return Imported(convert_to_tosa(graph, output_names), tuple(state))


def _nodes(program: ExportedProgram) -> Iterator[Node]:
    for module in program.graph_module.modules():
        if isinstance(module, GraphModule):
            yield from module.graph.nodes


def _reduce_to_primitives(program: ExportedProgram) -> tuple[Graph, list[str], list[State]]:
    signature, module = Signature.of(program), program.graph_module
    arguments = weights_of(program)
    inputs = list(zip(signature.input_names, user_inputs(program), strict=True))
    outputs = list(zip(signature.output_keys, user_outputs(program), strict=True))
    feedbacks = noted_ties(program, signature.input_names)
    for name, buffer, next_value in live_updates(program):
        feedbacks.append(Feedback(name, len(inputs), len(outputs), arguments[buffer.name], True))
        inputs.append((_unused(name, {taken for taken, _ in inputs}), buffer))
        outputs.append((f"{name}_next", next_value))
    arguments |= {node.name: _input(name, node) for name, node in inputs}
    values = interpret(module, [arguments[node.name] for node in placeholders_of(module)])
    value_of = {id(result): value for result, value in zip(results_of(module), values, strict=True)}
    # What is no tensor is no port.
    ins = {
        i: x
        for i, (_, node) in enumerate(inputs)
        if isinstance(x := arguments[node.name], Symbolic)
    }
    outs = {
        i: x for i, (_, node) in enumerate(outputs) if isinstance(x := value_of[id(node)], Tensor)
    }
    if not outs:
        raise InputError.of(Diagnostic("the program returns no tensor", kind="invalid"))

    state = []
    for name, input, output, initial, _ in feedbacks:
        outs[output] = in_one_quantization(name, ins[input], outs[output])
        first = (initial.float() if initial.is_floating_point() else initial).numpy().copy()
        state.append(State(name, list(ins).index(input), list(outs).index(output), first))
    taken, names = {inputs[position][0] for position in ins}, []
    for index, position in enumerate(outs):
        key = outputs[position][0]
        names.append(key if key and key not in taken else f"output_{index}")
        taken.add(names[-1])
    return recorder().finish([node_of(result) for result in outs.values()]), names, state


def _unused(name: str, taken: set[str]) -> str:
    return _unused(f"{name}_state", taken) if name in taken else name


def _input(name: str, node: Node) -> Any:
    """A port, or the value of an argument that was fixed at export."""
    example = node.meta.get("val")
    fault = None
    if shape := dynamic_shape_of(node):
        fault = (
            f"has the dynamic shape {shape}, but TOSA 1.0 needs static shapes; "
            "export the program without dynamic_shapes"
        )
    elif isinstance(example, Tensor) and (example.is_complex() or not example.numel()):
        fault = "is complex or empty, as no TOSA tensor is"
    if fault:
        raise InputError.of(Diagnostic(f"input {name!r} {fault}", kind="invalid"))
    if not isinstance(example, Tensor):
        return example
    recorder().origin = origin_of(node)._replace(module="")
    type = type_of(example.shape, example.dtype)
    return Symbolic(recorder().add("placeholder", "input", (), type, name))


def _refuse_unsupported(graph: Graph) -> None:
    errors = dict.fromkeys(
        node.meta["origin"].diagnostic(node.meta["detail"], "unsupported")
        for node in primitives.walk(graph)
        if node.target == primitives.UNSUPPORTED
    )
    if errors:
        raise CompileError.of(*errors)
