"""The compiled passes and their table of targets, with failures as the package's own errors."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from . import _native
from ._native import Module as Module
from .errors import CompileError, Diagnostic, Error, InputError


@dataclass(frozen=True)
class OpCosts:
    """Vela's cycles for each element; for the last four, for each product."""

    add: float
    function: float
    softmax: float
    normalization: float
    convolution: float
    depthwise: float
    matmul: float
    vector: float  # A layer of one row or pixel.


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


def _diagnostic(fields: dict[str, Any]) -> Diagnostic:
    """lib/Support/Report.h lists the kinds."""
    line = "" if fields.get("line") is None else f":{fields['line']}:{fields['column']}"
    op = fields.get("name") or fields.get("op")
    return Diagnostic(fields["cause"], op, fields["file"] + line, fields["kind"])


def _as_error(error: _native.Error, error_type: type[Error]) -> Error:
    """The text has the notes too."""
    lines, faults = [], []
    for fields in json.loads(str(error)):
        found = _diagnostic(fields)
        parts = (found.place, fields["severity"], fields.get("name"), found.cause)
        lines.append(": ".join(filter(None, parts)))
        faults += [found] if fields["severity"] == "error" else []
    # One source op becomes many, which may all say the same.
    return error_type("\n".join(dict.fromkeys(lines)), dict.fromkeys(faults))


@contextmanager
def diagnostics_as(error_type: type[Error] = CompileError) -> Iterator[None]:
    try:
        yield
    except _native.Error as error:
        raise _as_error(error, error_type) from None


def parse(content: bytes, name: str) -> Module:
    """Reads MLIR text or bytecode; `name` stands for it in messages and locations."""
    with diagnostics_as(InputError):
        return Module(content, os.fsencode(name).decode(errors="replace"))
