"""The `quantize` function."""

import sys
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from tqdm import tqdm

from ..pytorch.capture import capture
from ..sources import Source, read_program, sized_by
from .ops import KEPT_WHOLE
from .options import Options, by_module
from .pipeline import run_stages
from .ranges import Width


def quantize(
    model: "torch.nn.Module | Source",
    calibration: Iterable[Any],
    activations: str = "auto",
    *,
    target: str = "tosa",
    target_sqnr: float | None = None,
    min_sqnr: float = 6.0,
    max_slowdown: float | None = None,
    weights: str | Mapping[str, str] = "int8",
    overrides: Mapping[str, Width] | None = None,
    state: Mapping[str, int | str] | None = None,
    verbose: bool = True,
) -> ExportedProgram:
    """Returns a quantized copy of a float model, which `compile` takes for the same target.

    Args:
        model: A module, which is exported in evaluation mode, a float program, an ONNX model,
            or the path of a `.pt2` or `.onnx`.
        calibration: Typical inputs, each a tensor, a tuple of arguments or a dict of them. For a
            model with state they are consecutive frames, or several lists of those.
        activations: "int8", "int16", or "auto", which widens as little as it can to reach
            `target_sqnr` or to come within 2 dB of all-int16.
        target: What the result will be compiled for, which sets the cost of each int16 op.
        target_sqnr: In dB, against the float model, for each part of each output on each
            calibration sample. A result below it comes with a warning. The default is 25 dB,
            unless that takes far more cycles than int8.
        min_sqnr: Below this, "auto" raises.
        max_slowdown: A budget of NPU cycles, as a multiple of all-int8's. "auto" then gets the
            best accuracy within it, by Vela's estimates.
        weights: "int8" or "int4", or one of them for each of some modules.
        overrides: A width for each of these modules, named as by `named_modules()`, or tensors.
        state: For each input that is fed from the last frame, the index or key of its output.
            A buffer that the model updates needs no mention.
        verbose: Shows progress on a terminal, and prints the `Summary` to standard error. It is
            always in the result's `graph_module.meta["quantization"]`.

    Raises:
        InputError: The model, the calibration data or an option cannot be used.
        CompileError: The target cannot run some of the model's ops.
    """
    options = Options(
        activations,
        target,
        target_sqnr,
        min_sqnr,
        overrides or {},
        by_module(weights),
        max_slowdown,
    )
    given, calibration = sized_by(model, calibration)
    program = given if isinstance(given, torch.nn.Module) else read_program(given)
    with (
        warnings.catch_warnings(),
        torch.inference_mode(False),  # The stages take derivatives.
        torch.no_grad(),
        tqdm(desc="exporting", unit=" runs", leave=False, disable=None if verbose else True) as bar,
    ):
        # PyTorch's exporter warns about its own internals.
        warnings.filterwarnings("ignore", module=r"torch\.|copyreg|contextlib")
        result = run_stages(capture(program, calibration, KEPT_WHOLE, state), options, bar)
    for message in result.warnings:
        warnings.warn(message, stacklevel=2)
    result.program.graph_module.meta["quantization"] = result.summary
    if verbose:
        print(result.summary, file=sys.stderr)
    return result.program
