"""Gets a model as a functional graph of static shapes, without changing the model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from ..errors import Diagnostic, InputError
from .assignments import assignments_as_updates, refuse_lost_state
from .decompositions import decomposition_table
from .export import unflatten
from .flat import Flat, Signature, flatten
from .graphs import (
    argument_of,
    dynamic_shape_of,
    is_float,
    op_of,
    user_inputs,
    walk,
)
from .loading import make_traceable
from .masked_rows import resolve_masked_rows
from .mutation import functionalize
from .origins import describe, origin_of
from .quantization import is_cast
from .samples import Call, Frame, Interface, Samples, bad_data, fit, flatten_call, read_calls
from .state import Feedback, noted_ties, tie

aten = torch.ops.aten
_CONVOLUTIONS = (
    *(aten.conv1d, aten.conv2d, aten.conv3d),
    *(aten.conv_transpose1d, aten.conv_transpose2d, aten.conv_transpose3d),
)


@dataclass(frozen=True)
class Captured:
    """A float model as a pure, flat graph, with data that fits it."""

    module: GraphModule
    signature: Signature
    state: tuple[Feedback, ...]
    samples: Samples

    @property
    def recordings(self) -> list[list[Frame]]:
        return self.samples.recordings

    @property
    def frames(self) -> list[Frame]:
        return self.samples.frames

    @property
    def labels(self) -> list[str]:
        return self.samples.labels

    def export(self, module: GraphModule) -> ExportedProgram:
        """A rewritten copy of the graph, as a program that is called like the model."""
        return unflatten(module, self.state, self.signature, self.recordings[0][0])


def capture(
    model: nn.Module | ExportedProgram,
    calibration: object,
    kept_whole: frozenset[Any] = frozenset(),
    state: Mapping[str, int | str] | None = None,
) -> Captured:
    """Decomposes all but the op packets in `kept_whole`. `state` ties inputs to outputs."""
    if not isinstance(model, nn.Module | ExportedProgram):
        raise InputError(f"expected a torch.nn.Module or an ExportedProgram, not {type(model)}")
    if not isinstance(state, Mapping | None):
        raise InputError(f"state must map the names of inputs to outputs, not be {state!r}")
    ties = dict(state or {})
    if isinstance(model, ExportedProgram):
        noted = noted_ties(model, Signature.of(model).input_names)
        ties = {feedback.name: feedback.output for feedback in noted} | ties
    calls = read_calls(calibration, model, "calibration", tied=ties)
    if isinstance(model, nn.Module) and isinstance(calibration, Tensor | np.ndarray):
        program, calls = _export_for_array(model, calls[0])
    else:
        program = export(model, calls[0][0])
    _check_is_float_inference(program.graph_module)
    signature = Signature.of(program)
    module, found = decompose(program, kept_whole)
    feedbacks = tie(module, ties, signature.input_names, signature.output_keys)
    feedbacks += [feedback for feedback in found if feedback.is_buffer]
    samples = fit(calls, Interface.of(signature, module, feedbacks), "calibration")
    first = samples.recordings[0][0]
    feedbacks = [x._replace(initial=first[x.input]) for x in feedbacks]
    return Captured(module, signature, tuple(feedbacks), samples)


@torch.no_grad()
def decompose(program: ExportedProgram, kept_whole: frozenset[Any]) -> Flat:
    flat = flatten(functionalize(program, decomposition_table(kept_whole)))
    resolve_masked_rows(flat.module)
    return flat


def export(model: nn.Module | ExportedProgram, example: Call) -> ExportedProgram:
    """Exports a module in evaluation mode, and a program again if its shapes are dynamic."""
    if isinstance(model, nn.Module):
        with _evaluating(model), assignments_as_updates(model) as lost:
            program = _export(model, example)
        refuse_lost_state(program, lost)
        return program
    if not any(map(dynamic_shape_of, user_inputs(model))):
        return model
    signature = Signature.of(model)
    values = flatten_call(example, signature, "sample 0")
    if len(values) != signature.inputs.num_leaves:
        count = signature.inputs.num_leaves
        raise bad_data(f"sample 0 has {len(values)} inputs, but the model takes {count}")
    module: Any = make_traceable(model).module(check_guards=False)
    # A loaded program knows only the sizes that it was exported with.
    module.validate_inputs = False
    # A literal tensor leaves a `detach_`, which cannot be traced a second time.
    for node in module.graph.find_nodes(op="call_function", target=aten.detach_.default):
        node.target = aten.detach.default
    module.recompile()
    program = _export(module, Call(*signature.inputs.unflatten(values)))
    program.graph_module.meta["custom"] = model.graph_module.meta.get("custom", {})
    return program


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    """The flags are set directly because a module made from a program refuses eval()."""
    in_training = [module for module in model.modules() if module.training]
    try:
        for module in in_training:
            module.training = False
        yield
    finally:
        for module in in_training:
            module.training = True


@torch.no_grad()
def _export(model: nn.Module, example: Call) -> ExportedProgram:
    try:
        return torch.export.export(model, *example)
    except Exception as error:  # The user's own forward() runs here and may raise anything.
        shapes = pytree.tree_map_only(
            Tensor, lambda x: list(x.shape), [*example.args, *example.kwargs.values()]
        )
        cause = str(error).strip().partition("\n")[0]
        if isinstance(error, TypeError) and "positional argument" in cause:
            cause += f"; the sample has {len(example.args)} values, so leave any labels out"
        message = (
            f"cannot export the model with sample 0, of shapes {shapes}:"
            f" {type(error).__name__}: {cause}"
        )
        raise InputError(message, [Diagnostic(message, kind="export")]) from error


def _export_for_array(
    model: nn.Module, rows: list[Call]
) -> tuple[ExportedProgram, list[list[Call]]]:
    """The rows of one array are samples with a batch of 1, unless they have a batch axis too."""
    bare = [Call((row.args[0][0],), {}) for row in rows]
    if bare[0].args[0].shape[:1] == (1,) and bare[0].args[0].dim() > 1:
        try:  # That axis of 1 is a batch, unless a convolution takes it for its one channel.
            program = export(model, bare[0])
            if not any(map(_is_unbatched_convolution, program.graph.nodes)):
                return program, [bare]
        except InputError:
            pass
    try:
        return export(model, rows[0]), [rows]
    except InputError as error:
        try:
            return export(model, bare[0]), [bare]
        except InputError:
            raise error from error.__cause__


def _is_unbatched_convolution(node: Node) -> bool:
    if op_of(node) not in _CONVOLUTIONS:
        return False
    return bool(node.meta["val"].dim() < argument_of(node, 1).meta["val"].dim())


def _check_is_float_inference(module: GraphModule) -> None:
    for node in walk(module):
        if is_cast(node):
            raise InputError("the model is already quantized: pass it to compile()")
        fault = None
        if _is_training(node):
            fault = "is in training mode: call model.eval() before exporting it"
        elif node.op == "placeholder" and is_float(node) and node.meta["val"].dim():
            dtype = node.meta["val"].dtype
            fault = (
                None if dtype == torch.float32 else f"is {dtype}, not float32: call model.float()"
            )
        if fault:
            diagnostic = origin_of(node).diagnostic(f"it {fault}", "export")
            raise InputError(f"{describe(node)} {fault}", [diagnostic])


def _is_training(node: Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload):
        return False
    names = [argument.name for argument in node.target._schema.arguments]
    given = dict(zip(names, node.args, strict=False)) | node.kwargs
    updates_statistics = given.get("training") and given.get("running_mean") is not None
    drops = given.get("train") and (given.get("p") or given.get("dropout"))
    return bool(updates_statistics or drops or given.get("dropout_p"))
