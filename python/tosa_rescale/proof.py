"""The overflow checker, on our graphs and on any other compiler's."""

import json
import os
import re
from typing import Any

from .arm import flatbuffer
from .compiled import Compiled
from .errors import InputError
from .files import StrPath, read_input, suffix_of
from .native import diagnostics_as, parse
from .options import OUTPUT_SUFFIXES

# How a flatbuffer spells an op's location: loc("name"("file":1:2)), either part being optional.
_LOCATION_NAME = re.compile(r'"((?:[^"\\]|\\.)*)"(?!:\d)(?=[(),\]])')
_LOCATION_PLACE = re.compile(r'"((?:[^"\\]|\\.)*)":(\d+):(\d+)')
_NOWHERE = dict.fromkeys(["file", "line", "column"])
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")


def check(graph: Compiled | StrPath) -> dict[str, Any]:
    """Analyses integer TOSA: a `Compiled`, or a `.tosa`, `.mlir` or `.mlirbc` file.

    The result's `proven` is true if no input can break a rule of the TOSA specification;
    otherwise `violations` lists the ops that may.
    """
    if isinstance(graph, Compiled):
        name, content = graph.name, graph.bytecode
    else:
        name, is_flatbuffer = os.fspath(graph), suffix_of(graph, OUTPUT_SUFFIXES) == ".tosa"
        content = read_input(graph)
        if is_flatbuffer:
            content = _name_unlocated_ops(flatbuffer.deserialize(content, name))
    with diagnostics_as(InputError):
        proof: dict[str, Any] = json.loads(parse(content, name).proof())
    if not proof["operations"]:
        raise InputError(f"{name}: error: there is no integer TOSA op to check")
    if proof.get("float_operations") and not proof["checks"]:
        raise InputError(f"{name}: error: this is float TOSA: compile it, and check the result")
    for entry in (*proof["violations"], *proof["rescales"], proof["least_headroom"] or {}):
        if entry.get("file") == flatbuffer.SOURCE_FILE:  # The stored location is in the name.
            text = entry["name"] or ""
            entry.update(parse_location(text) if text.startswith("loc(") else _NOWHERE)
    return proof


def _name_unlocated_ops(text: bytes) -> bytes:
    """Names each op that has no location after its result in the text, such as `%12`."""
    if not (empty := re.search(rb'^(#loc\d*) = loc\(""', text, re.MULTILINE)):
        return text
    op = re.compile(rb"^( *(%\d+)\b.*) loc\(" + empty[1] + rb"\)$", re.MULTILINE)
    return op.sub(rb'\1 loc("\2")', text)


def parse_location(text: str) -> dict[str, Any]:
    """The `name`, `file`, `line` and `column` in a location that MLIR printed."""
    place = _LOCATION_PLACE.search(text)
    name = _LOCATION_NAME.search(_LOCATION_PLACE.sub("", text))
    return {
        "name": _unescaped(name[1]) if name else None,
        "file": _unescaped(place[1]) if place else None,
        "line": int(place[2]) if place else None,
        "column": int(place[3]) if place else None,
    }


def source_line(entry: dict[str, Any]) -> str:
    """`file:line` of an entry in the proof, or nothing."""
    return f"{entry['file']}:{entry['line']}" if entry["file"] and entry["line"] else ""


def _unescaped(text: str) -> str:
    def byte(escape: re.Match[bytes]) -> bytes:
        return bytes.fromhex(escape[1].decode()) if len(escape[1]) == 2 else escape[1]

    return _ESCAPE.sub(byte, text.encode()).decode(errors="replace")
