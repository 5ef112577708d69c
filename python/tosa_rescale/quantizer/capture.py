"""Gets a model as a functional graph of static shapes, without changing the model."""

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from ..errors import InputError
from .decompositions import decomposition_table
from .graphs import argument_of, describe, is_float, walk
from .samples import Call, flatten


def export(model: nn.Module | ExportedProgram, example: Call) -> ExportedProgram:
    """Exports a module in evaluation mode, and a program again if its shapes are dynamic."""
    if isinstance(model, ExportedProgram):
        inputs = (node.meta.get("val") for node in model.graph.find_nodes(op="placeholder"))
        sizes = (size for value in inputs if isinstance(value, Tensor) for size in value.shape)
        if all(isinstance(size, int) for size in sizes):
            return model
        return _export(model.module(), example, model)
    if not isinstance(model, nn.Module):
        raise InputError(f"expected a torch.nn.Module or an ExportedProgram, not {type(model)}")
    # The flags are set directly because a module made from a program refuses eval().
    in_training = [module for module in model.modules() if module.training]
    try:
        for module in in_training:
            module.training = False
        return _export(model, example)
    finally:
        for module in in_training:
            module.training = True


def _export(
    model: nn.Module, example: Call, program: ExportedProgram | None = None
) -> ExportedProgram:
    try:
        if program is not None:
            example = Call(
                *pytree.tree_unflatten(flatten(example, program), program.call_spec.in_spec)
            )
        return torch.export.export(model, *example)
    except Exception as error:  # The user's own forward() runs here and may raise anything.
        shapes = pytree.tree_map_only(
            Tensor, lambda x: list(x.shape), [*example.args, *example.kwargs.values()]
        )
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"cannot export the model with calibration sample 0, of shapes {shapes}:"
            f" {type(error).__name__}: {cause}"
        ) from error


def functional_module(program: ExportedProgram) -> GraphModule:
    """A private copy of the graph, decomposed, with no in-place op left."""
    _check_is_float_inference(program.graph_module)
    program = program.run_decompositions(dict(decomposition_table()))
    _drop_mutations(program)
    module = program.module(check_guards=False)
    return GraphModule(module, module.graph)


def _drop_mutations(program: ExportedProgram) -> None:
    """An in-place op on an input shows as an extra result, of no use to a compiled graph."""
    specs, output = program.graph_signature.output_specs, program.graph.output_node()
    for spec in specs:
        if spec.kind in (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION):
            raise InputError(
                f"the model changes '{spec.target}' as it runs, and a TOSA graph keeps no state:"
                " pass the state in and return it"
            )
    mutations = sum(spec.kind is OutputKind.USER_INPUT_MUTATION for spec in specs)
    del specs[:mutations]  # They come first.
    output.args = (argument_of(output, 0)[mutations:],)


def _check_is_float_inference(module: GraphModule) -> None:
    for node in walk(module):
        if getattr(node.target, "namespace", None) == "quantized_decomposed":
            raise InputError("the model is already quantized: pass it to compile()")
        if _is_training(node):
            raise InputError(
                f"{describe(node)} is in training mode: call model.eval() before exporting it"
            )
        is_input = node.op == "placeholder" and is_float(node)
        if is_input and node.meta["val"].dim() and node.meta["val"].dtype != torch.float32:
            raise InputError(
                f"{describe(node)} is {node.meta['val'].dtype}, not float32: call model.float()"
            )


def _is_training(node: Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload):
        return False
    names = [argument.name for argument in node.target._schema.arguments]
    given = dict(zip(names, node.args, strict=False)) | node.kwargs
    updates_statistics = given.get("training") and given.get("running_mean") is not None
    drops = given.get("train") and (given.get("p") or given.get("dropout"))
    return bool(updates_statistics or drops or given.get("dropout_p"))
