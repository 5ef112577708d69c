"""Turns each kind of source into QDQ TOSA. Only a PyTorch source imports torch."""

import io
import os
import sys
from typing import TYPE_CHECKING, TypeAlias

from .errors import InputError
from .extras import explain_missing_extra
from .files import StrPath, open_input, read_input, suffix_of
from .options import MLIR_SUFFIXES

if TYPE_CHECKING:
    from torch.export import ExportedProgram
    from torch_mlir import ir

Source: TypeAlias = "ExportedProgram | ir.Module | StrPath"


def source_name(source: object) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "<model>"


def is_instance_of(value: object, module_name: str, class_name: str) -> bool:
    """`isinstance` without the import: a class that was never imported has no instances."""
    module = sys.modules.get(module_name)
    return module is not None and isinstance(value, getattr(module, class_name))


def is_pytorch(source: Source) -> bool:
    if isinstance(source, str | os.PathLike):
        return suffix_of(source, (".pt2", *MLIR_SUFFIXES)) == ".pt2"
    return is_instance_of(source, "torch.export", "ExportedProgram")


def read_qdq(source: Source) -> bytes:
    """The source as MLIR text or bytecode."""
    if isinstance(source, str | os.PathLike):
        return _import(read_program(source)) if is_pytorch(source) else read_input(source)
    if is_instance_of(source, "torch_mlir.ir", "Module"):
        return module_bytecode(source)
    if is_pytorch(source):
        return _import(source)
    hint = ""
    if is_instance_of(source, "torch.nn", "Module"):
        hint = ": pass it through tosa_rescale.quantize, or torch.export.export if it is quantized"
    raise InputError(
        "expected an ExportedProgram, a torch_mlir.ir.Module or a path,"
        f" not {type(source).__name__}{hint}"
    )


def read_program(path: StrPath) -> "ExportedProgram":
    suffix_of(path, [".pt2"])
    with open_input(path):  # Refuses a bad path before the seconds that importing torch takes.
        pass
    with explain_missing_extra():
        from .frontend import load_program
    return load_program(path)


def module_bytecode(module: "ir.Module") -> bytes:
    # torch-mlir holds another copy of MLIR, so objects cannot pass between it and the passes.
    buffer = io.BytesIO()
    module.operation.write_bytecode(buffer)
    return buffer.getvalue()


def _import(program: "ExportedProgram") -> bytes:
    with explain_missing_extra():
        from .frontend import import_program
    return import_program(program)
