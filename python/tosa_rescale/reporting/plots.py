"""The report's plots, each an SVG image in a data URL.

The horizontal axis is the row number in the table below, so no text of the user's is drawn.
"""

import base64
import io
import math
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

_BLUE, _ORANGE, _GREEN, _RED = "#1f6fb2", "#d9822b", "#2f8f5b", "#c23030"


def sqnr_plot(series: Mapping[str, Sequence[float | None]]) -> str:
    axes = _axes("layer", "SQNR (dB), higher is better")
    for (label, values), colour in zip(series.items(), (_ORANGE, _BLUE, _GREEN), strict=False):
        points = [(row, value) for row, value in enumerate(values, 1) if value is not None]
        if points:
            axes.plot(*zip(*points, strict=True), ".-", color=colour, label=label, linewidth=1)
    if axes.lines:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
    return _data_url(axes)


def error_plot(shares: Sequence[float]) -> str:
    axes = _bars(
        "layer", "lowering error / allowed", shares, [_RED if x > 1 else _BLUE for x in shares]
    )
    axes.axhline(1, color=_RED, linestyle="--", linewidth=1)
    axes.set_ylim(0, 1.1 * max(1, *shares))
    return _data_url(axes)


def saturation_plot(shares: Sequence[float]) -> str:
    axes = _bars("layer", "values saturated", shares, _ORANGE)
    axes.set_ylim(0, max(0.01, 1.05 * max(shares)))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _data_url(axes)


def headroom_plot(bits: Sequence[float | None]) -> str:
    known = [math.nan if x is None else x for x in bits]
    return _data_url(_bars("rescale", "headroom (bits)", known, _GREEN))


def cycles_plot(cycles: Sequence[int]) -> str:
    axes = _bars("layer", "cycles", cycles, _BLUE)
    axes.yaxis.set_major_formatter(EngFormatter())
    return _data_url(axes)


def _bars(row_name: str, label: str, values: Sequence[float], colour: str | list[str]) -> Axes:
    axes = _axes(row_name, label)
    # One collection of lines: a patch for each bar takes seconds on a large graph.
    width = min(24.0, max(0.3, 480 / len(values)))
    axes.vlines(range(1, len(values) + 1), 0, values, colors=colour, linewidth=width)
    axes.set_xlim(0.3, len(values) + 0.7)
    axes.set_ylim(bottom=0)
    return axes


def _axes(row_name: str, label: str) -> Axes:
    axes = Figure(figsize=(11, 2.6), layout="constrained").subplots()
    axes.set(xlabel=f"{row_name} (row in the table)", ylabel=label, axisbelow=True)
    axes.xaxis.set_major_locator(
        MaxNLocator(nbins=20, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
    )
    axes.grid(axis="y", color="#e4e7eb")
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _data_url(axes: Axes) -> str:
    image = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
