"""Loads a model, cuts it and brings it to a known opset, all with the `onnx` package."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, external_data_helper, inliner

from ..errors import InputError
from ..files import StrPath, read_input, suffix_of
from ..options import MAX_FILE_BYTES

STANDARD_DOMAINS = ("", "ai.onnx")
# From here on, an op changes only by gaining options, or by taking an attribute as an input.
_OLDEST_OPSET = 13
_CONVERT = f"""
import sys, onnx
model = onnx.load_from_string(sys.stdin.buffer.read())
converted = onnx.version_converter.convert_version(model, {_OLDEST_OPSET})
sys.stdout.buffer.write(converted.SerializeToString())
"""


def read_model(
    source: ModelProto | StrPath, name: str, outputs: Sequence[str] | None
) -> ModelProto:
    """A copy with its weights loaded, its functions inlined, and no node that is not needed."""
    model = _parse(source, name)
    try:
        if model.functions:
            model = inliner.inline_local_functions(model, convert_version=True)
        if outputs is not None:
            _choose_outputs(model.graph, [outputs] if isinstance(outputs, str) else outputs, name)
        _drop_unneeded(model.graph, keep_inputs=outputs is None)
        _load_external_data(model, source, name)
        return _in_known_opset(model, name)
    except (onnx.checker.ValidationError, RuntimeError, UnicodeDecodeError) as error:
        raise InputError.in_file(name, f"not a valid ONNX model: {str(error).strip()}") from None


def opset_of(model: ModelProto) -> int:
    return max((x.version for x in model.opset_import if x.domain in STANDARD_DOMAINS), default=0)


def fed_inputs(graph: GraphProto) -> list[onnx.ValueInfoProto]:
    """Older models list their weights among the inputs."""
    stored = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in stored]


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [x.g for x in node.attribute if x.type == onnx.AttributeProto.GRAPH]


def _parse(source: ModelProto | StrPath, name: str) -> ModelProto:
    model = ModelProto()
    if isinstance(source, ModelProto):
        model.CopyFrom(source)
    elif isinstance(source, str | os.PathLike):
        suffix_of(source, [".onnx"])
        try:
            model.ParseFromString(read_input(source))
        except DecodeError:
            raise InputError.in_file(name, "not an ONNX model, or cut off or damaged") from None
    else:
        raise InputError(f"expected an onnx.ModelProto or a path, not {type(source).__name__}")
    if not model.graph.output or not model.opset_import:
        raise InputError.in_file(name, "not a whole ONNX model: it lacks outputs or an opset")
    if not all(isinstance(text, str) for text in _names(model.graph)):  # Protobuf gives bytes.
        raise InputError.in_file(name, "it is damaged: a name in it is not UTF-8")
    if model.graph.sparse_initializer:
        raise InputError.in_file(name, "sparse weights are not supported: save them dense")
    return model


def _names(graph: GraphProto) -> Iterator[object]:
    yield from (value.name for value in (*graph.input, *graph.output))
    for node in graph.node:
        yield from (node.name, node.op_type, *node.output)
        for inner in subgraphs(node):
            yield from _names(inner)


def _choose_outputs(graph: GraphProto, outputs: Sequence[str], name: str) -> None:
    known = [tensor for node in graph.node for tensor in node.output if tensor]
    if not outputs:
        raise InputError.in_file(name, "`outputs` is empty")
    for tensor in outputs:
        if tensor not in known:
            of_node = [node.output[0] for node in graph.node if node.name == tensor and node.output]
            close = of_node or get_close_matches(tensor, known, 1)
            hint = "".join(f": did you mean {x!r}?" for x in close[:1])
            raise InputError.in_file(name, f"no node computes a tensor {tensor!r}{hint}")
    graph.ClearField("output")
    graph.output.extend(onnx.helper.make_empty_tensor_value_info(tensor) for tensor in outputs)


def names_read(node: NodeProto) -> Iterator[str]:
    """A subgraph reads the tensors around it by name."""
    yield from node.input
    for graph in subgraphs(node):
        yield from (value.name for value in graph.output)
        for inner in graph.node:
            yield from names_read(inner)


def _drop_unneeded(graph: GraphProto, keep_inputs: bool) -> None:
    needed = {value.name for value in graph.output}
    writer = {tensor: node for node in graph.node for tensor in node.output if tensor}
    pending = list(needed)
    while pending:
        if node := writer.get(pending.pop()):
            new = set(names_read(node)) - needed - {""}
            needed |= new
            pending += new
    if keep_inputs:
        needed |= {value.name for value in fed_inputs(graph)}
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[index].output):
            del graph.node[index]
    for values in (graph.input, graph.initializer):
        for index in reversed(range(len(values))):
            if values[index].name not in needed:
                del values[index]


def _load_external_data(model: ModelProto, source: ModelProto | StrPath, name: str) -> None:
    total = 0
    for tensor in filter(external_data_helper.uses_external_data, _tensors(model.graph)):
        if isinstance(source, ModelProto):
            cause = f"the data of {tensor.name!r} is in another file: pass the model's path instead"
            raise InputError.in_file(name, cause)
        try:  # This refuses a place outside the folder, and a link.
            folder = _follow_links(tensor, Path(source))
            external_data_helper.load_external_data_for_tensor(tensor, str(folder))
        except (onnx.checker.ValidationError, OSError, ValueError) as error:
            cause = (
                f"cannot read the external data of {tensor.name!r}, which must be"
                f" within the model's folder: {error}"
            )
            raise InputError.in_file(name, cause) from None
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
        if (total := total + len(tensor.raw_data)) >= MAX_FILE_BYTES:
            raise InputError.in_file(name, f"its weights pass the limit, {MAX_FILE_BYTES:,} bytes")


def _follow_links(tensor: onnx.TensorProto, model: Path) -> Path:
    """The folder of the tensor's data. A download cache links both files into one other folder."""
    folder = model.resolve().parent
    for entry in tensor.external_data:
        if entry.key == "location":
            target = (model.parent / entry.value).resolve()
            if target.is_relative_to(folder):
                entry.value = str(target.relative_to(folder))
                return folder
    return model.parent


def _tensors(graph: GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        yield from (x.t for x in node.attribute if x.HasField("t"))
        for inner in subgraphs(node):
            yield from _tensors(inner)


def _in_known_opset(model: ModelProto, name: str) -> ModelProto:
    opset, newest = opset_of(model), onnx.defs.onnx_opset_version()
    if opset > newest:
        raise InputError.in_file(name, f"its opset, {opset}, is newer than onnx's own, {newest}")
    if 0 < opset < _OLDEST_OPSET and not _has_unknown_op(model.graph):
        return _converted(model, opset, name)
    return model


def _converted(model: ModelProto, opset: int, name: str) -> ModelProto:
    """In a child process, since the converter crashes on some damaged models."""
    process = subprocess.run(
        [sys.executable, "-P", "-c", _CONVERT],
        input=model.SerializeToString(),
        capture_output=True,
        check=False,
    )
    if process.returncode:
        said = process.stderr.decode(errors="replace").strip().splitlines()
        cause = said[-1] if process.returncode > 0 and said else "it is damaged"
        raise InputError.in_file(name, f"onnx cannot convert it from opset {opset}: {cause}")
    return onnx.load_from_string(process.stdout)


def _has_unknown_op(graph: GraphProto) -> bool:
    """The converter would stop at the first, where the translation lists them all."""
    return any(
        (node.domain in STANDARD_DOMAINS and not onnx.defs.has(node.op_type))
        or any(map(_has_unknown_op, subgraphs(node)))
        for node in graph.node
    )
