"""`verify`: reads its arguments, and feeds the samples to a comparison."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves
from tqdm import tqdm

from ..api import check_options
from ..errors import InputError
from ..files import StrPath
from ..options import DEFAULT_TIMEOUT_SECONDS, DEFAULT_TOLERANCE_STEPS, MLIR_SUFFIXES
from ..ports import Array, Port, checked_array, in_order
from ..samples import load_samples
from ..sources import read_program, source_name
from .comparison import Comparison
from .results import Verification


def verify(
    program: ExportedProgram | StrPath,
    inputs: Iterable[object] | StrPath,
    *,
    float_model: torch.nn.Module | ExportedProgram | StrPath | None = None,
    target: str = "tosa",
    tolerance: float = DEFAULT_TOLERANCE_STEPS,
    min_sqnr: float | None = None,
    max_samples: int | None = None,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
) -> Verification:
    """Runs the integer graph, and compares each tensor with the quantized program's.

    `inputs` is an iterable of tensors, tuples or dicts, or NumPy files. With `float_model`,
    the result also says what quantization lost, and `min_sqnr` can demand a least accuracy.
    """
    check_options(target)
    if not tolerance >= 0:
        raise InputError(f"the tolerance must be zero or more steps, not {tolerance}")
    if min_sqnr is not None and float_model is None:
        raise InputError("a least SQNR is measured against the float model, which is missing")
    if max_samples is not None and max_samples < 1:
        raise InputError(f"at least one sample is needed, not {max_samples}")
    comparison = Comparison(_exported(program), source_name(program), target, timeout)
    samples = list(islice(_samples(inputs, comparison.inputs), max_samples))
    if not samples:
        raise InputError("there are no inputs to verify with")
    if float_model is not None:
        name = source_name(float_model)
        model = float_model if isinstance(float_model, torch.nn.Module) else _exported(float_model)
        comparison.set_float_model(model, name, samples[0])
    for sample in tqdm(samples, desc="verify", unit="sample", leave=False, disable=None):
        comparison.add(sample)
    layers, outputs = comparison.layers(tolerance), comparison.outputs(tolerance)
    return Verification(target, len(samples), min_sqnr, layers, outputs)


def _exported(program: object) -> ExportedProgram:
    if isinstance(program, str | os.PathLike):
        if os.fspath(program).lower().endswith(MLIR_SUFFIXES):
            raise InputError(
                f"{program}: error: MLIR has no PyTorch program to compare with: give a .pt2"
            )
        return read_program(program)
    if not isinstance(program, ExportedProgram):
        raise InputError(f"expected an ExportedProgram or a .pt2, not {type(program).__name__}")
    return program


def _samples(
    inputs: Iterable[object] | StrPath, ports: Sequence[Port]
) -> Iterable[Sequence[Array]]:
    items = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    if isinstance(items, list) and items and isinstance(items[0], str | os.PathLike):
        yield from load_samples(items, ports).rows
        return
    for item in items:
        given, named = ((), item) if isinstance(item, Mapping) else (tree_leaves(item), {})
        row = in_order(given, named, [port.name for port in ports])
        yield [checked_array(x, port.name, port.shape) for x, port in zip(row, ports, strict=True)]
