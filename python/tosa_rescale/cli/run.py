"""`tosa-rescale run`."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..api import compile
from ..arm.reference import Runner
from ..errors import InputError
from ..files import read_input, suffix_of
from ..options import SOURCE_SUFFIXES, VELA_SUFFIXES
from ..ports import Array, Port
from ..running.many import run_many
from ..running.runnable import Result, with_progress
from ..samples import Samples, Shaped, load_samples, match_arrays, read_arrays, save_arrays
from .models import model_at
from .output import check_output


class _Job(NamedTuple):
    outputs: Sequence[Shaped]
    samples: Samples
    results: Iterable[Result | list[Array]]  # Computed as they are taken.


def run(arguments: Namespace) -> int:
    check_output(arguments.output, arguments)
    suffix = suffix_of(arguments.input, (*SOURCE_SUFFIXES, ".tosa", *VELA_SUFFIXES))
    start = _on_npu if suffix in VELA_SUFFIXES else _integer if suffix == ".tosa" else _compiled
    outputs, samples, results = start(arguments)
    names = [port.name for port in outputs]
    if len(names) != 1 and Path(arguments.output).suffix.lower() == ".npy":
        raise InputError(f"the graph has {len(names)} outputs, so they need a .npz, not a .npy")
    rows = [result if isinstance(result, tuple | list) else (result,) for result in results]
    arrays = [samples.join(column) for column in zip(*rows, strict=True)]
    save_arrays(arguments.output, names, arrays)
    shapes = (f"{name} {x.dtype} {x.shape}" for name, x in zip(names, arrays, strict=True))
    print(f"Wrote {arguments.output}: {', '.join(shapes)}")
    return 0


def _compiled(arguments: Namespace) -> _Job:
    """Samples that leave out the state are consecutive frames."""
    graph = compile(
        model_at(arguments.input, arguments), arguments.target, io_layout=arguments.io_layout
    )
    is_stream = bool(graph.state) and len(read_arrays(arguments.inputs)) < len(graph.inputs)
    inputs = graph.frame_inputs if is_stream else graph.inputs
    samples = _load(arguments, inputs)
    if not arguments.codes:
        _warn_of_codes(inputs, samples.rows[0])
    run_all = graph.stream if is_stream else graph.run_many
    results = run_all(samples.rows, codes=arguments.codes, timeout=arguments.timeout)
    return _Job(graph.frame_outputs if is_stream else graph.outputs, samples, results)


def _integer(arguments: Namespace) -> _Job:
    runner = Runner(read_input(arguments.input), arguments.input)
    samples = _load(arguments, runner.inputs)
    _require_codes(samples, "a .tosa")
    count = len(samples.rows)
    results = run_many(runner, map(list, samples.rows), count, arguments.timeout)
    return _Job(runner.outputs, samples, with_progress(results, count))


def _on_npu(arguments: Namespace) -> _Job:
    """Values are real where the file has scales, unless such an input is given integers."""
    from ..firmware.tflite import read_ports
    from ..npu import Simulator

    content = read_input(arguments.input)
    simulator = Simulator(content, arguments.input)
    inputs, outputs = read_ports(content, simulator)
    if any(port.scale is not None for port in (*inputs, *outputs)):
        samples = _load(arguments, inputs)
    else:
        samples = _load_by_size(arguments, inputs)
        _require_codes(samples, "this file")
    pairs = zip(inputs, samples.rows[0], strict=True)
    is_real = not arguments.codes and all(x.dtype.kind == "f" for p, x in pairs if p.scale)

    def results() -> Iterator[list[Array]]:
        for row in samples.rows:
            pairs = zip(inputs, row, strict=True)
            codes = (port.quantize(x) if is_real and port.scale else x for port, x in pairs)
            result = simulator.run(*codes, timeout=arguments.timeout)
            yield list(map(Port.dequantize, outputs, result)) if is_real else result

    return _Job(outputs, samples, with_progress(results(), len(samples.rows)))


def _load(arguments: Namespace, inputs: Sequence[Shaped]) -> Samples:
    if inputs and not arguments.inputs:
        raise InputError(f"give --inputs for {', '.join(port.name for port in inputs)}")
    return load_samples(arguments.inputs, inputs)


def _load_by_size(arguments: Namespace, inputs: Sequence[Port]) -> Samples:
    """Vela changes the ports' shapes, and keeps only their sizes."""
    if not arguments.inputs:
        return _load(arguments, inputs)
    arrays = match_arrays(read_arrays(arguments.inputs), [port.name for port in inputs])
    try:
        columns = [x.reshape(-1, *port.shape) for x, port in zip(arrays, inputs, strict=True)]
        rows = list(zip(*columns, strict=True))
    except ValueError:
        rows = []
    if not rows:
        raise InputError.in_file(
            ", ".join(arguments.inputs),
            f"arrays of the shapes {[x.shape for x in arrays]} are not equally many samples for"
            f" inputs of the shapes {[port.shape for port in inputs]}",
        )
    return Samples(rows, stacked=False)


def _require_codes(samples: Samples, subject: str) -> None:
    if any(array.dtype.kind == "f" for array in samples.rows[0]):
        raise InputError(
            f"{subject} holds no scales, so it takes integer codes; for real values, run the model"
            " that it was compiled from"
        )


def _warn_of_codes(ports: Sequence[Port], row: Sequence[Array]) -> None:
    for port, array in zip(ports, row, strict=True):
        if port.scale is not None and array.dtype == port.dtype:
            print(
                f"warning: the {array.dtype} array for '{port.name}' is read as real values;"
                " pass --codes if it holds codes",
                file=sys.stderr,
            )
