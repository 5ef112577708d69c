"""Runs a primitive graph through torch-mlir, to bytecode."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch.fx import Graph
from torch_mlir import ir
from torch_mlir._mlir_libs._mlir import globals as bindings
from torch_mlir._mlir_libs._torchMlir import register_dialect
from torch_mlir.passmanager import PassManager

from ..errors import CompileError, Diagnostic
from .importer import ProgramImporter

_DIALECTS = ["func", "quant", "tosa"]
# CSE drops what is left dead of the torch dialect: first its lists, then their elements.
_PASSES = "convert-torch-to-tosa,cse,cse,torch-finalizing-backend-type-conversion"
# The last version that stores attributes by name. Later ones store an op's own attributes by
# position, which differs between torch-mlir's MLIR and the compiler's.
_BYTECODE_VERSION = 4


@contextmanager
def _without_op_classes() -> Iterator[None]:
    """Ops are built by name, so the Python classes for them, which load slowly, are not needed."""
    search_path = bindings.dialect_search_modules
    bindings.dialect_search_modules = []
    try:
        yield
    finally:
        bindings.dialect_search_modules = search_path


def _diagnostic(found: Any) -> Diagnostic:
    name = place = None
    if isinstance(location := found.location, ir.NameLoc):
        name, line = location.name_str, location.child_loc
        place = (
            f"{line.filename}:{line.start_line}" if isinstance(line, ir.FileLineColLoc) else None
        )
    return Diagnostic(found.message, name, place, "unsupported")


def convert_to_tosa(graph: Graph, output_names: Sequence[str]) -> bytes:
    context = ir.Context(load_on_create_dialects=_DIALECTS)
    register_dialect(context)
    context.enable_multithreading(False)
    context.allow_unregistered_dialects = True
    with context, ir.Location.unknown(), _without_op_classes():
        importer = ProgramImporter(context)
        passes = PassManager.parse(f"builtin.module(func.func({_PASSES}))")
        passes.run(importer.module.operation)  # The only way to load the torch_c dialect.
        importer.import_main(graph, output_names)
        try:
            passes.run(importer.module.operation)
        except ir.MLIRError as error:
            raise CompileError.of(*map(_diagnostic, error.error_diagnostics)) from None
        importer.restore_deferred()
        bytecode = io.BytesIO()
        importer.module.operation.write_bytecode(bytecode, _BYTECODE_VERSION)
    return bytecode.getvalue()
