"""`verify`: reads its arguments, and feeds the samples to a comparison."""

import itertools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from tqdm import tqdm

from ..api import check_options, lower
from ..compiled import Compiled
from ..errors import InputError
from ..files import StrPath
from ..native import parse
from ..options import DEFAULT_TIMEOUT_SECONDS, DEFAULT_TOLERANCE_STEPS
from ..ports import Array, Port
from ..pytorch.mutation import without_side_effects
from ..pytorch.samples import Frame, Interface, Samples, read_samples
from ..sources import Source, is_pytorch, read_program, read_qdq, sized_by, source_name
from .comparison import Comparison
from .float_model import FloatModel
from .mlir_simulation import MlirSimulation
from .own_costs import MAX_SAMPLES
from .program import Program, to_array
from .results import Verification
from .simulation import Simulation


def verify(
    program: Source,
    inputs: Iterable[object] | StrPath,
    *,
    float_model: torch.nn.Module | ExportedProgram | StrPath | None = None,
    target: str = "tosa",
    tolerance: float = DEFAULT_TOLERANCE_STEPS,
    min_sqnr: float | None = None,
    max_samples: int | None = None,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
) -> Verification:
    """Runs the integer graph, and compares each tensor with the quantized source's.

    `inputs` is what `quantize` takes as calibration data; state is fed back from frame to frame.
    With `float_model`, the result also says what quantization lost, and fails under `min_sqnr`.
    """
    _check_arguments(float_model, target, tolerance, min_sqnr, max_samples)
    program, inputs = sized_by(program, inputs)
    float_model, inputs = sized_by(float_model, inputs)
    name, from_pytorch = source_name(program), is_pytorch(program)
    with warnings.catch_warnings():
        # PyTorch's exporter warns about its own internals.
        warnings.filterwarnings("ignore", module=r"torch\.|copyreg|contextlib")
        source = (
            without_side_effects(read_program(program, traceable=False))
            if from_pytorch
            else program
        )
        qdq, state = read_qdq(source)
        shipped = lower(parse(qdq, name), name, target, float_results=from_pytorch, state=state)
        simulated = Program(source, qdq) if isinstance(source, ExportedProgram) else None
        simulation: Simulation = simulated or MlirSimulation(qdq, name, timeout)
        if len(simulation.results) != len(shipped.outputs):
            raise InputError.in_file(name, "cannot verify a program that has constant outputs")
        tapped = lower(parse(simulation.tapped_qdq, name), name, target, float_results=from_pytorch)
        interface = simulated.interface if simulated else Interface.of_ports(shipped.inputs)
        samples = _first(read_samples(inputs, interface, "input", max_samples), max_samples)
        original = None
        if float_model is not None:
            buffers = sum(feedback.is_buffer for feedback in interface.state)
            original = FloatModel(
                float_model
                if isinstance(float_model, torch.nn.Module)
                else read_program(float_model),
                source_name(float_model),
                interface.call(samples.recordings[0][0]),
                shipped.outputs[: len(shipped.outputs) - buffers],
                simulated,
            )
    # An integer argument that the program only dequantizes already holds its port's codes.
    ports = [
        port if example.is_floating_point() else replace(port, scale=None, zero_point=None)
        for port, example in zip(shipped.inputs, _tensors(samples.recordings[0][0]), strict=True)
    ]
    comparison = Comparison(simulation, shipped, tapped, ports, timeout)
    count = len(samples.labels)
    with tqdm(total=count, desc="verify", unit="sample", leave=False, disable=None) as progress:
        for _ in _feed(comparison, samples, original, shipped, ports):
            progress.update()
    outputs = comparison.outputs(tolerance, original, samples)
    return Verification(target, count, min_sqnr, comparison.layers(tolerance), outputs)


def _check_arguments(
    float_model: Any, target: str, tolerance: float, min_sqnr: float | None, most: int | None
) -> None:
    check_options(target)
    if not tolerance >= 0:
        raise InputError(f"the tolerance must be zero or more steps, not {tolerance}")
    if min_sqnr is not None and float_model is None:
        raise InputError("a least SQNR is measured against the float model, which is missing")
    if most is not None and most < 1:
        raise InputError(f"at least one sample is needed, not {most}")
    if not isinstance(float_model, torch.nn.Module | None) and not is_pytorch(float_model):
        kind = type(float_model).__name__
        raise InputError(f"the float model must be a module, a program or a .pt2, not {kind}")


def _first(samples: Samples, count: int | None) -> Samples:
    recordings, left = [], count or len(samples.labels)
    for recording in samples.recordings:
        if left:
            recordings.append(recording[:left])
            left -= len(recordings[-1])
    return Samples(recordings, samples.labels[:count])


def _tensors(frame: Frame) -> list[Tensor]:
    return [value for value in frame if isinstance(value, Tensor)]


def _feed(
    comparison: Comparison,
    samples: Samples,
    float_model: FloatModel | None,
    graph: Compiled,
    ports: Sequence[Port],
) -> Iterator[None]:
    """Yields after each frame. The integer graph and the float model each keep their own state."""
    stride, numbers = max(len(samples.labels) // MAX_SAMPLES, 1), itertools.count(1)
    for recording in samples.recordings:
        originals = float_model.run(recording) if float_model else itertools.repeat(None)
        state: dict[int, Array] = {}
        for frame, original in zip(recording, originals, strict=False):
            values = [state.get(i, to_array(x)) for i, x in enumerate(_tensors(frame))]
            codes = comparison.add(values, original, keep=not next(numbers) % stride)
            state = {x.input: ports[x.input].dequantize(codes[x.output]) for x in graph.state}
            yield
