"""The compiled passes and their table of targets, with failures as the package's own errors."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from . import _native
from ._native import Module as Module
from .errors import CompileError, Error, InputError


@dataclass(frozen=True)
class OpCosts:
    """Vela's cycles for each element; for the last three, for each product."""

    add: float
    function: float
    softmax: float
    normalization: float
    convolution: float
    depthwise: float
    matmul: float


@dataclass(frozen=True)
class Target:
    """A row of the table in lib/Support/Target.h."""

    name: str
    has_control_flow: bool
    has_gather: bool
    is_compiled_by_vela: bool
    int8_costs: OpCosts
    int16_costs: OpCosts


def _target(row: dict[str, Any]) -> Target:
    for key in ("int8_costs", "int16_costs"):
        row[key] = OpCosts(**row[key])
    return Target(**row)


TARGETS = {row["name"]: _target(row) for row in json.loads(_native.targets())}


@dataclass(frozen=True)
class Diagnostic:
    """One message of the passes. lib/Support/Report.h lists the kinds."""

    severity: str
    kind: str
    cause: str
    file: str
    line: int | None = None
    column: int | None = None
    name: str | None = None  # The name in the op's location, such as a PyTorch module's.
    op: str | None = None

    def __str__(self) -> str:
        place = self.file if self.line is None else f"{self.file}:{self.line}:{self.column}"
        return f"{place}: {self.severity}: {f'{self.name}: ' if self.name else ''}{self.cause}"


def diagnostics_of(error: _native.Error) -> tuple[Diagnostic, ...]:
    # One source op becomes many, which may all say the same.
    return tuple(dict.fromkeys(Diagnostic(**fields) for fields in json.loads(str(error))))


@contextmanager
def diagnostics_as(error_type: type[Error] = CompileError) -> Iterator[None]:
    try:
        yield
    except _native.Error as error:
        raise error_type("\n".join(map(str, diagnostics_of(error)))) from None


def parse(content: bytes, name: str) -> Module:
    """Reads MLIR text or bytecode; `name` stands for it in messages and locations."""
    with diagnostics_as(InputError):
        return Module(content, os.fsencode(name).decode(errors="replace"))
