"""Tables of text."""

from collections.abc import Sequence

import numpy as np

from .ports import Port, State

IDENTICAL_DB = 200.0  # The SQNR that stands for no difference, since JSON has no infinity.
_MAX_CHANNELS_SHOWN = 4


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    # A control character in a user's name would otherwise act on the terminal.
    lines = [[c if c.isprintable() else repr(c) for c in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def decibels(sqnr: float | None) -> str:
    if sqnr is None:
        return "-"
    return "exact" if sqnr >= IDENTICAL_DB else f"{sqnr:.1f}"


def port_table(
    inputs: Sequence[Port], outputs: Sequence[Port]
) -> tuple[list[str], list[list[str]]]:
    """The header and the rows that say what firmware must know about each port."""
    rows = [
        [
            f"{side} {index}",
            port.name,
            "x".join(map(str, port.shape)) or "scalar",
            port.dtype.name,
            _parameter(port.scale, port.axis),
            _parameter(port.zero_point, port.axis),
        ]
        for side, ports in (("input", inputs), ("output", outputs))
        for index, port in enumerate(ports)
    ]
    return ["port", "name", "shape", "dtype", "scale", "zero point"], rows


def state_table(states: Sequence[State]) -> tuple[list[str], list[list[str]]]:
    """The header and the rows that say which codes firmware copies back, and how they start."""
    rows = []
    for state in states:
        codes = np.unique(state.initial)
        first = f"all {codes[0]}" if codes.size == 1 else "in the .h, and with --json"
        rows.append([state.name, f"output {state.output}", f"input {state.input}", first])
    return ["state", "from", "to", "first codes"], rows


def _parameter(value: float | tuple[float, ...] | None, axis: int | None) -> str:
    if not isinstance(value, tuple):
        return "-" if value is None else f"{value:.9g}"  # Nine digits pin down a float32.
    shown = ", ".join(f"{x:.9g}" for x in value[:_MAX_CHANNELS_SHOWN])
    return f"[{shown}{', ...' if len(value) > _MAX_CHANNELS_SHOWN else ''}] on axis {axis}"
