"""Turns each kind of source into QDQ TOSA. Only a PyTorch source imports torch."""

import io
import os
import sys
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

from .errors import InputError
from .extras import explain_missing_extra
from .files import StrPath, read_input, suffix_of
from .options import PROGRAM_SUFFIXES, SOURCE_SUFFIXES
from .ports import State
from .pytorch.archive import read_archive

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch.export import ExportedProgram
    from torch_mlir import ir

Source: TypeAlias = "ExportedProgram | ModelProto | ir.Module | StrPath"


def source_name(source: object) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return str(getattr(source, "source_name", "<model>"))  # A program from an ONNX file has one.


def is_instance_of(value: object, module_name: str, class_name: str) -> bool:
    """`isinstance` without the import: a class that was never imported has no instances."""
    module = sys.modules.get(module_name)
    return module is not None and isinstance(value, getattr(module, class_name))


def is_pytorch(source: Source) -> bool:
    if isinstance(source, str | os.PathLike):
        return suffix_of(source, SOURCE_SUFFIXES) in PROGRAM_SUFFIXES
    return is_instance_of(source, "torch.export", "ExportedProgram") or is_onnx(source)


def is_onnx(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        return PurePath(source).suffix.lower() == ".onnx"
    return is_instance_of(source, "onnx", "ModelProto")


def read_onnx(source: Any, **options: Any) -> "ExportedProgram":
    with explain_missing_extra():
        from .onnx import load_onnx
    return load_onnx(source, **options)


def sized_by(source: Any, samples: Any) -> tuple[Any, Any]:
    """An ONNX model as a program, with its open sizes from `samples`; any other source as it is.

    Also returns the samples, since looking at an iterator's first takes it away.
    """
    if not is_onnx(source):
        return source, samples
    if not isinstance(samples, Iterator):
        return read_onnx(source, samples=samples), samples
    first = list(islice(samples, 1))
    return read_onnx(source, samples=first), chain(first, samples)


class Qdq(NamedTuple):
    """A source as MLIR text or bytecode. Each state's `initial` is as the source holds it."""

    content: bytes
    state: tuple[State, ...] = ()


def read_qdq(source: Source) -> Qdq:
    if is_pytorch(source):
        program = read_program(source, traceable=False)
        with explain_missing_extra():
            from .frontend.program import import_with_state
        return Qdq(*import_with_state(program))
    if isinstance(source, str | os.PathLike):
        return Qdq(read_input(source))
    if is_instance_of(source, "torch_mlir.ir", "Module"):
        return Qdq(module_bytecode(source))
    hint = ""
    if is_instance_of(source, "torch.nn", "Module"):
        hint = ": pass it through tosa_rescale.quantize, or torch.export.export if it is quantized"
    raise InputError(
        "expected an ExportedProgram, an onnx.ModelProto, a torch_mlir.ir.Module or a path,"
        f" not {type(source).__name__}{hint}"
    )


def read_program(source: Source, *, traceable: bool = True) -> "ExportedProgram":
    """The one way from a file, or any other source that `is_pytorch`, to a program.

    One that need not be `traceable` loads a second sooner.
    """
    if is_onnx(source):
        return read_onnx(source)
    if not isinstance(source, str | os.PathLike):
        return cast("ExportedProgram", source)
    suffix_of(source, PROGRAM_SUFFIXES)
    archive = read_archive(source)  # Refuses a wrong file before the second that torch takes.
    with explain_missing_extra():
        from .pytorch.loading import build_program, make_traceable
    program = build_program(archive)
    return make_traceable(program) if traceable else program


def module_bytecode(module: "ir.Module") -> bytes:
    # torch-mlir holds another copy of MLIR, so objects cannot pass between it and the passes.
    buffer = io.BytesIO()
    module.operation.write_bytecode(buffer)
    return buffer.getvalue()
