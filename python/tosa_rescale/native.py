"""The compiled passes, with their failures raised as the package's own errors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from . import _native
from ._native import Module as Module
from .errors import CompileError, Error, InputError


@contextmanager
def diagnostics_as(error_type: type[Error] = CompileError) -> Iterator[None]:
    try:
        yield
    except _native.Error as error:
        raise error_type(str(error).rstrip()) from None


def parse(content: bytes, name: str) -> Module:
    """Reads MLIR text or bytecode; `name` stands for it in messages and locations."""
    with diagnostics_as(InputError):
        return Module(content, os.fsencode(name).decode(errors="replace"))
