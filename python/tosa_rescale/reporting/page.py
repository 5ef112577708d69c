"""Gathers the report's facts and fills in its template."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import jinja2

from ..api import compile
from ..arm import vela
from ..errors import InputError, RunError
from ..extras import explain_missing_extra
from ..files import StrPath, atomic_output
from ..proof import check, source_line
from ..sources import Source, sized_by
from ..tables import decibels, port_table
from . import plots
from .cycles import measure_cycles

if TYPE_CHECKING:
    from ..verification import Verification


def report(
    source: Source,
    path: StrPath,
    inputs: Iterable[object] | StrPath | None = None,
    *,
    target: str = "tosa",
    **verify_options: Any,
) -> None:
    """Writes the page: ports, rescales and, if Vela is installed, cycles by layer.

    `inputs` adds error and saturation by layer. The other options are those of `verify`.
    """
    facts: dict[str, Any] = {"verification": None, "cycles": None, "vela_error": None}
    if inputs is None and verify_options.get("float_model") is not None:
        raise InputError("the float model can be compared only on inputs, and there are none")
    source, inputs = sized_by(source, inputs)
    compiled = compile(source, target)
    if inputs is not None:
        with explain_missing_extra():
            from ..verification import verify
        verification = verify(source, inputs, target=target, **verify_options)
        facts |= {"verification": verification, **_accuracy_plots(verification)}
    if vela.is_installed():
        try:
            facts["cycles"] = measure_cycles(compiled)
        except RunError as error:
            facts["vela_error"] = str(error)

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tosa_rescale.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "decibels": decibels,
        "source_line": source_line,
        "span": _span,
        "basename": os.path.basename,
    }
    page = environment.get_template("report.html.jinja").render(
        compiled=compiled,
        ports=port_table(compiled.inputs, compiled.outputs),
        proof=check(compiled),
        plots=plots,
        **facts,
    )
    with atomic_output(path) as file:
        file.write(page.encode(errors="replace"))


def _accuracy_plots(verification: "Verification") -> dict[str, str]:
    layers = verification.layers
    series = {
        "quantized program against float model": [x.quantization_sqnr for x in layers],
        "integer graph against quantized program": [x.lowering_sqnr for x in layers],
        "outputs, if only this layer is quantized": [x.own_sqnr for x in layers],
    }
    # An exact tensor has no finite SQNR to draw.
    finite = {k: [None if decibels(x) == "exact" else x for x in v] for k, v in series.items()}
    return {
        "sqnr_plot": plots.sqnr_plot(finite),
        "error_plot": plots.error_plot([layer.use_of_tolerance for layer in layers]),
        "saturation_plot": plots.saturation_plot([layer.saturation for layer in layers]),
    }


def _span(values: Sequence[float], style: str) -> str:
    """One value, or the least and the greatest of a per-channel list."""
    if not values:
        return "not constant"
    ends = dict.fromkeys(format(value, style) for value in (min(values), max(values)))
    return "\N{NO-BREAK SPACE}… ".join(ends)
