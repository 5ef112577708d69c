"""Makes an `ExportedProgram` of a `.pt2` archive, and runs nothing that the file holds.

`torch.export.load` unpickles, evaluates sizes as Python, imports what the file names, and executes
source that it generates from the file's names. It also takes several times as long.
"""

import json
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor
from torch._export.verifier import TrainingIRVerifier, Verifier
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export import graph_signature as specs
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from ..files import StrPath
from .archive import Archive, Payload, loading, read_archive
from .graph_reader import Json, layout_of, read_graph, union, unknown_ops
from .graphs import placeholders_of, results_of
from .vocabulary import attribute_path, identifier, plain_text

# For each kind of input and output in a signature: PyTorch's name, and the key of its target.
_INPUTS = {
    "user_input": (specs.InputKind.USER_INPUT, None),
    "constant_input": (specs.InputKind.USER_INPUT, None),
    "parameter": (specs.InputKind.PARAMETER, "parameter_name"),
    "buffer": (specs.InputKind.BUFFER, "buffer_name"),
    "tensor_constant": (specs.InputKind.CONSTANT_TENSOR, "tensor_constant_name"),
}
_OUTPUTS = {
    "user_output": (specs.OutputKind.USER_OUTPUT, None),
    "buffer_mutation": (specs.OutputKind.BUFFER_MUTATION, "buffer_name"),
    "parameter_mutation": (specs.OutputKind.PARAMETER_MUTATION, "parameter_name"),
    "user_input_mutation": (specs.OutputKind.USER_INPUT_MUTATION, "user_input_name"),
}


def load_program(path: StrPath) -> ExportedProgram:
    """Loads what `torch.export.save` wrote, without its sample inputs."""
    return make_traceable(build_program(read_archive(path)))


def build_program(archive: Archive) -> ExportedProgram:
    """The result can be imported and interpreted as it is, and traced after `make_traceable`."""
    with loading(archive.path):
        stored = archive.program["graph_module"]
        if unknown := unknown_ops(stored["graph"]):
            raise ValueError(f"it uses ops that are not known: {', '.join(sorted(unknown))}")
        inputs, outputs = (
            [union(spec) for spec in stored["signature"][side]]
            for side in ("input_specs", "output_specs")
        )
        if other := {x for x, _ in inputs} - set(_INPUTS) | {x for x, _ in outputs} - set(_OUTPUTS):
            raise ValueError(f"its signature has a {min(other)}, which an inference graph has not")
        names = [spec.get("name") or f"arg{index}" for index, (_, spec) in enumerate(inputs)]
        module = read_graph(stored["graph"], names)
        if notes := stored.get("metadata", {}).get("custom"):
            module.meta["custom"] = dict(json.loads(notes))
        signature = specs.ExportGraphSignature(
            [
                _input_spec(*x, node)
                for x, node in zip(inputs, placeholders_of(module), strict=True)
            ],
            [_output_spec(*x, node) for x, node in zip(outputs, results_of(module), strict=True)],
        )
        weights, constants = (
            {name: _tensor(name, payload) for name, payload in payloads.items()}
            for payloads in (archive.weights, archive.constants)
        )
        call = _call_of(stored["module_call_graph"][0]["signature"])
        is_functional = "TRAINING" not in archive.program.get("verifiers", ())
        program = assemble(module, signature, call, weights, constants, is_functional)
        _check_signature(program)
        return program


def assemble(
    module: GraphModule,
    signature: specs.ExportGraphSignature,
    call: ModuleCallEntry,
    weights: dict[str, Any],
    constants: dict[str, Any],
    is_functional: bool = False,
) -> ExportedProgram:
    """The constructor would generate the graph's source, and take long to verify it."""
    program = ExportedProgram.__new__(ExportedProgram)
    program._graph_module, program._graph_signature = module, signature
    program._state_dict, program._constants = weights, constants
    program._module_call_graph, program._range_constraints = [call], {}
    program._example_inputs, program._guards_code = None, []
    program._verifiers = [Verifier if is_functional else TrainingIRVerifier]
    return program


def make_traceable(program: ExportedProgram) -> ExportedProgram:
    """Gives a loaded program the fake tensors that PyTorch's tracers need, which load slowly."""
    modules = [x for x in program.graph_module.modules() if isinstance(x, GraphModule)]
    nodes = [node for module in modules for node in module.graph.nodes if "val" in node.meta]
    if not any(type(x := node.meta["val"]) is Tensor and x.is_meta for node in nodes):
        return program
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    fakes: dict[int, tuple[Tensor, Tensor]] = {}

    def new_fake(example: Tensor) -> Tensor:
        fake = torch.empty_strided(example.shape, example.stride(), dtype=example.dtype)
        offset = example.storage_offset()
        return fake.as_strided(example.shape, example.stride(), offset) if offset else fake

    def shared_fake(example: Tensor) -> Tensor:
        if id(example) not in fakes:
            fakes[id(example)] = example, new_fake(example)
        return fakes[id(example)][1]

    with FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv(), export=True):
        for node in nodes:
            fake = new_fake if node.op == "placeholder" else shared_fake  # Inputs must not alias.
            node.meta["val"] = pytree.tree_map_only(Tensor, fake, node.meta["val"])
    return program


def _argument(value: object) -> Any:
    if not isinstance(value, Node):
        return specs.ConstantArgument("", value)  # type: ignore[arg-type]
    is_tensor = isinstance(value.meta["val"], Tensor)
    return specs.TensorArgument(value.name) if is_tensor else specs.SymIntArgument(value.name)


def _input_spec(kind: str, spec: Json, node: Node) -> specs.InputSpec:
    input_kind, key = _INPUTS[kind]
    argument = _argument(node)
    if kind == "constant_input":
        argument = specs.ConstantArgument(node.name, node.meta["val"])
    target = attribute_path(spec[key]) if key else None
    return specs.InputSpec(input_kind, argument, target, spec.get("persistent"))


def _output_spec(kind: str, spec: Json, result: object) -> specs.OutputSpec:
    output_kind, key = _OUTPUTS[kind]
    target = attribute_path(spec[key]) if key else None
    return specs.OutputSpec(output_kind, _argument(result), target)


def _tensor(name: str, payload: Payload) -> Tensor:
    dtype, sizes, strides, offset = layout_of(payload.entry["tensor_meta"])
    attribute_path(name)
    tensor = torch.zeros(0, dtype=dtype)
    if payload.content:
        tensor = torch.frombuffer(payload.content, dtype=dtype)
    try:
        tensor = tensor.as_strided(sizes, strides, offset)
    except RuntimeError:
        raise ValueError(f"the data of {name!r} is too short for its shape {list(sizes)}") from None
    return torch.nn.Parameter(tensor, requires_grad=False) if payload.entry["is_param"] else tensor


def _call_of(signature: Json) -> ModuleCallEntry:
    inputs, outputs = (json.loads(signature[side])[1] for side in ("in_spec", "out_spec"))
    args, kwargs = _structure(inputs)
    for name in kwargs:
        identifier(name)
    names = [identifier(name) for name in signature.get("forward_arg_names") or ()]
    in_spec, out_spec = map(pytree.tree_structure, ((args, kwargs), _structure(outputs)))
    return ModuleCallEntry("", ModuleCallSignature([], [], in_spec, out_spec, names or None))


def _structure(spec: Json) -> Any:
    """Nested containers. Any class, such as a model's output type, is a dict or a tuple."""
    if spec["type"] is None:
        return 0
    children = [_structure(child) for child in spec["children_spec"]]
    if spec["type"] == "builtins.list":
        return children
    context = spec["context"]
    keys = json.loads(context) if str(context).startswith("[") else None
    is_keyed = keys is not None and len(keys) == len(children)
    if not is_keyed or not all(isinstance(key, str | int) for key in keys or ()):
        return tuple(children)
    mapping = OrderedDict if spec["type"] == "collections.OrderedDict" else dict
    return mapping(zip(map(plain_text, keys or ()), children, strict=True))


def _check_signature(program: ExportedProgram) -> None:
    signature, stored = program.graph_signature, {**program.state_dict, **program.constants}
    for spec, node in zip(
        signature.input_specs, placeholders_of(program.graph_module), strict=True
    ):
        if spec.target is not None:
            weight: Any = stored.get(spec.target)
            example = node.meta["val"]
            if weight is None or (weight.shape, weight.dtype) != (example.shape, example.dtype):
                raise ValueError(f"{spec.target!r} is missing, or is not what the graph takes")
    call = program.call_spec
    counts = [
        sum(spec.target is None for spec in side)
        for side in (signature.input_specs, signature.output_specs)
    ]
    if counts != [call.in_spec.num_leaves, call.out_spec.num_leaves]:
        raise ValueError("its signature does not fit its graph")
