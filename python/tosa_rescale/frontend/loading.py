"""Reads a `.pt2` archive without unpickling anything.

`torch.export.load` unpickles sample inputs, tensor subclasses and custom objects, and loads
compiled libraries. This reads only the graph's JSON and the raw bytes of plain tensors.
"""

import json
import logging
import os
import textwrap
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import torch.ao.quantization.fx._decomposed  # Defines the quantize ops.
from torch._export.serde import schema, serialize
from torch.export import ExportedProgram
from torch.export.pt2_archive import _package, constants
from torch.export.pt2_archive._package import PT2ArchiveReader
from torch.utils._pytree import SERIALIZED_TYPE_TO_PYTHON_TYPE

from ..errors import InputError

_MODEL = "model"  # The name under which `torch.export.save` files a program.
_GRAPH = constants.MODELS_FILENAME_FORMAT.format(_MODEL)


def load_program(path: str | os.PathLike[str]) -> ExportedProgram:
    """Loads what `torch.export.save` wrote, without its sample inputs."""
    try:
        with Path(path).open("rb") as file, warnings.catch_warnings(action="ignore"):
            _check_archive(file)
            return _read_archive(PT2ArchiveReader(file))
    except OSError as error:
        raise InputError(f"{path}: error: cannot read the file: {error.strerror}") from None
    except Exception as error:  # PyTorch reports a damaged archive with many types of error.
        cause = textwrap.shorten(str(error).partition("\n")[0], 300) or type(error).__name__
        raise InputError(f"{path}: error: cannot load the program: {cause}") from None


def _check_archive(file: BinaryIO) -> None:
    start = file.read(4)
    if not start:
        raise ValueError("the file is empty")
    if start != b"PK\x03\x04":
        raise ValueError("it is not a .pt2 archive, as torch.export.save writes")
    if not zipfile.is_zipfile(file):
        raise ValueError("the archive is cut off")
    with zipfile.ZipFile(file) as archive:
        if _GRAPH not in {name.partition("/")[2] for name in archive.namelist()}:
            raise ValueError("the archive holds no program; write it with torch.export.save")
        if damaged := archive.testzip():
            raise ValueError(f"{damaged} is damaged")
    file.seek(0)


def _refuse_pickles(reader: PT2ArchiveReader) -> None:
    plain = (constants.WEIGHT_FILENAME_PREFIX, constants.TENSOR_CONSTANT_FILENAME_PREFIX)
    for directory, config in (
        (constants.WEIGHTS_DIR, constants.WEIGHTS_CONFIG_FILENAME_FORMAT),
        (constants.CONSTANTS_DIR, constants.CONSTANTS_CONFIG_FILENAME_FORMAT),
    ):
        if f"{directory}{_MODEL}.pt" in reader.get_file_names():
            raise ValueError("its weights are pickled, as older PyTorch wrote them; save it again")
        payloads = _package._load_payload_config(reader, config.format(_MODEL)).config
        for name, payload in payloads.items():
            if payload.use_pickle or not payload.path_name.startswith(plain):
                raise ValueError(f"{name!r} is a pickled object, and only plain tensors are loaded")


def _nodes(graph: schema.Graph) -> Iterator[schema.Node]:
    for node in graph.nodes:
        yield node
        for operand in node.inputs:
            if operand.arg.type == "as_graph":
                yield from _nodes(operand.arg.as_graph.graph)


def _resolve_ops(graph: schema.Graph) -> None:
    """Replaces ExecuTorch's cast, which Arm's quantizer leaves, and names any other foreign op."""
    unknown = set()
    for node in _nodes(graph):
        if node.target == "torch.ops.dim_order_ops._to_dim_order_copy.default":
            node.target = "torch.ops.aten._to_copy.default"
            node.inputs = [operand for operand in node.inputs if operand.name != "dim_order"]
        elif node.target.startswith("torch.ops."):
            library, name = node.target.split(".")[2:4]
            if not hasattr(getattr(torch.ops, library), name):
                unknown.add(f"{library}.{name}")
    if unknown:
        raise ValueError(f"it uses ops that PyTorch does not define: {', '.join(sorted(unknown))}")


def _plain_containers(spec: dict[str, Any]) -> dict[str, Any]:
    """Reads a class that is not imported, such as a model's output type, as a dict or a tuple."""
    kind, context = spec["type"], spec["context"]
    children = [_plain_containers(child) for child in spec["children_spec"]]
    name = context if kind == "collections.namedtuple" else kind
    if kind is not None and name not in SERIALIZED_TYPE_TO_PYTHON_TYPE:
        keys = json.loads(context) if str(context).startswith("[") else []
        keyed = len(keys) == len(children) and all(isinstance(key, str) for key in keys)
        kind, context = ("builtins.dict", json.dumps(keys)) if keyed else ("builtins.tuple", "null")
    return {"type": kind, "context": context, "children_spec": children}


def _resolve_containers(module: schema.GraphModule) -> None:
    def resolved(text: str) -> str:
        protocol, spec = json.loads(text)
        return json.dumps([protocol, _plain_containers(spec)])

    for entry in module.module_call_graph:
        if signature := entry.signature:
            signature.in_spec = resolved(signature.in_spec)
            signature.out_spec = resolved(signature.out_spec)


def _read_archive(reader: PT2ArchiveReader) -> ExportedProgram:
    _refuse_pickles(reader)
    program = serialize._bytes_to_dataclass(schema.ExportedProgram, reader.read_bytes(_GRAPH))
    _resolve_ops(program.graph_module.graph)
    _resolve_containers(program.graph_module)
    weights = _package._load_state_dict(reader, _MODEL)
    level = serialize.log.level
    serialize.log.setLevel(logging.ERROR)  # It warns of a loop's symbols, which are harmless.
    try:
        return serialize.ExportedProgramDeserializer().deserialize(
            program, weights, _package._load_constants(reader, _MODEL)
        )
    finally:
        serialize.log.setLevel(level)
