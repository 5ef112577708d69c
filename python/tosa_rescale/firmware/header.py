"""Writes a C header for the bare Ethos-U driver."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..npu import Tensor
from ..ports import Array, Port
from .tflite import channel_parameters

if TYPE_CHECKING:
    from .result import Firmware

_BYTES_PER_LINE = 16


def text(firmware: "Firmware", stem: str) -> Iterator[bytes]:
    """The header in pieces. Every name in it starts with `stem`."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tosa_rescale.firmware", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"c_bytes": _c_bytes, "c_float": _c_float, "c_string": _c_string}
    prefix = _identifier(stem).lower()
    program, probe = firmware.simulator.program, firmware.probes[0]
    pieces = environment.get_template("model.h.jinja").generate(
        name=prefix if prefix[:1].isalpha() else f"model_{prefix}".rstrip("_"),
        firmware=firmware,
        program=program,
        sides={
            "input": _ports(firmware.inputs, program.inputs),
            "output": _ports(firmware.outputs, program.outputs),
        },
        initial_states=[_shortest_pattern(state.initial) for state in firmware.state],
        test_inputs=b"".join(codes.tobytes() for codes in probe.inputs),
        test_outputs=b"".join(codes.tobytes() for codes in probe.outputs),
    )
    return (piece.encode("ascii") for piece in pieces)


def _ports(ports: Sequence[Port], places: Sequence[Tensor]) -> list[dict[str, Any]]:
    described: dict[str, dict[str, Any]] = {}
    for index, (port, place) in enumerate(zip(ports, places, strict=True)):
        macro = _identifier(port.name).upper() or str(index)
        while macro in described:
            macro += f"_{index}"
        scales, zero_points = channel_parameters(port)
        described[macro] = {
            **vars(port),
            "macro": macro,
            "offset": place.offset,
            "bytes": place.size * port.dtype.itemsize,
            "scales": scales,
            "zero_points": zero_points,
        }
    return list(described.values())


def _shortest_pattern(codes: Array) -> bytes:
    """Most state starts with one code everywhere, and then only that takes up flash."""
    return (codes.ravel()[:1] if np.unique(codes).size == 1 else codes).tobytes()


def _identifier(name: str) -> str:
    return "_".join(re.findall("[A-Za-z0-9]+", name))


def _c_string(name: str) -> str:
    """Octal escapes have a fixed length, and leave no quote or trigraph."""
    data = name.encode(errors="replace")
    escaped = re.sub(rb"[^\w ./:-]", lambda match: b"\\%03o" % match[0][0], data)
    return f'"{escaped.decode()}"'


def _c_float(value: float) -> str:
    return f"{value:.8e}f"  # Nine digits pin down a float32.


def _c_bytes(data: bytes) -> str:
    """An initializer. C has no empty array, so no data is one zero."""
    data = data or b"\0"
    starts = range(0, len(data), _BYTES_PER_LINE)
    lines = "\n".join(data[start : start + _BYTES_PER_LINE].hex(",") for start in starts)
    return "{\n  0x" + lines.replace(",", ",0x").replace("\n", ",\n  0x") + "}"
