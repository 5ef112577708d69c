"""The `quantize` function."""

import math
import sys
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from tqdm import tqdm

from ..errors import InputError
from ..options import TARGETS, require_choice
from . import capture
from .accuracy import Simulator
from .calibrate import observe
from .convert import convert
from .graphs import walk
from .masks import Masks
from .overrides import check_paths, pinned_widths
from .placement import place
from .ranges import Width, quantizations
from .regions import name_modules_in_regions
from .samples import fit_to_program, read_calls
from .search import choose_wide_sites
from .simplify import simplify
from .stretches import Stretches
from .weights import round_weights

_WIDTHS = ("int8", "int16")


@dataclass(frozen=True)
class Summary:
    """`sqnr` is that of the worst output against the float model, on the calibration data."""

    sqnr: float
    int8_tensors: int
    int16_tensors: int

    def __str__(self) -> str:
        total = self.int8_tensors + self.int16_tensors
        return (
            f"quantized: {self.sqnr:.1f} dB SQNR on the calibration data,"
            f" with {self.int16_tensors} of {total} tensors in int16"
        )


def quantize(
    model: torch.nn.Module | ExportedProgram,
    calibration: Iterable[Any],
    activations: str = "auto",
    *,
    target: str = "tosa",
    target_sqnr: float = 25.0,
    overrides: Mapping[str, Width] | None = None,
    verbose: bool = True,
) -> ExportedProgram:
    """Returns a quantized copy of a float model, with int8 weights, ready for `compile`.

    Args:
        model: A module, which is exported in evaluation mode, or a float program.
        calibration: Typical inputs, each a tensor, a tuple of arguments or a dict of them.
        activations: "int8", "int16", or "auto", which widens as little as it can to reach
            `target_sqnr` or to come within 2 dB of all-int16.
        target: What the result will be compiled for, which sets the cost of each int16 op.
        target_sqnr: In dB, against the float model, on the calibration data.
        overrides: A width for each of these modules, named as by `named_modules()`.
        verbose: Shows progress on a terminal, and prints the `Summary` to standard error. It is
            always in the result's `graph_module.meta["quantization"]`.

    Raises:
        InputError: The model, the calibration data or an option cannot be used.
    """
    overrides = dict(overrides or {})
    _check_options(activations, target, target_sqnr, overrides)
    calls = read_calls(calibration)
    with (
        warnings.catch_warnings(),
        torch.no_grad(),
        tqdm(desc="exporting", unit=" runs", leave=False, disable=None if verbose else True) as bar,
    ):
        # PyTorch's exporter warns about its own internals.
        warnings.filterwarnings("ignore", module=r"torch\.|copyreg|contextlib")
        program = capture.export(model, calls[0])
        module = capture.functional_module(program)
        name_modules_in_regions(module)
        check_paths(module, overrides)
        samples = fit_to_program(calls, program, module)
        simplify(module)

        bar.set_description("calibrating")
        observations = observe(module, samples, bar.update)
        nodes = list(walk(module))
        masks = Masks(nodes, observations)
        stretches = Stretches(nodes, masks.masked_scores)
        sites = place(module, stretches.inner)
        choices = {x: quantizations(x, observations, stretches, masks.floors) for x in sites}
        pinned = pinned_widths(module, sites, overrides)
        simulator = Simulator(module, samples, choices, bar.update)
        finest_steps = {node: choices[x]["int16"].scale for x in sites for node in x.nodes}
        weights = round_weights(module, observations, finest_steps)

        bar.set_description("choosing widths")
        if activations == "auto":
            wide = choose_wide_sites(simulator, sites, pinned, target, target_sqnr)
        else:
            wide = {site for site in sites if pinned.get(site, activations) == "int16"}
        sqnr = simulator.sqnr(wide, simulator.rows)
        chosen = {
            node: choices[site]["int16" if site in wide else "int8"]
            for site in sites
            for node in site.nodes
        }
        quantized = convert(module, chosen, weights, samples[0], program.call_spec.in_spec)
    summary = quantized.graph_module.meta["quantization"] = Summary(
        sqnr, len(sites) - len(wide), len(wide)
    )
    if verbose:
        print(summary, file=sys.stderr)
    return quantized


def _check_options(
    activations: str, target: str, target_sqnr: object, overrides: Mapping[str, Width]
) -> None:
    require_choice("activations", activations, ("auto", *_WIDTHS))
    require_choice("target", target, TARGETS)
    if not isinstance(target_sqnr, int | float) or math.isnan(target_sqnr):
        raise InputError(f"target_sqnr must be a number of decibels, not {target_sqnr!r}")
    for path, width in overrides.items():
        if not isinstance(path, str):
            raise InputError(f"overrides takes a module's name, not a {type(path).__name__}")
        require_choice(f"width for {path!r},", width, _WIDTHS)
