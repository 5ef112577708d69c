"""tosa-rescale's side of the benchmark, with the same functions as `peer`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

import tosa_rescale
from tosa_rescale.frontend import load_program

load = load_program


def quantize(
    program: ExportedProgram, calibration: list[tuple[torch.Tensor, ...]], quantizer: str
) -> ExportedProgram:
    return tosa_rescale.quantize(program, calibration, quantizer, verbose=False)


def compile_to_file(program: ExportedProgram, target: str, path: Path) -> Callable[..., Any]:
    compiled = tosa_rescale.compile(program, target)
    compiled.save(path)
    return compiled.run
