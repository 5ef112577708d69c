"""What each subcommand does. Each returns the exit status."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..api import compile
from ..arm.flatbuffer import Tensor
from ..arm.reference import Runner
from ..errors import InputError
from ..files import atomic_output, read_input, suffix_of
from ..options import MLIR_SUFFIXES
from ..ports import Array, Port
from ..proof import check
from ..samples import load_samples, save_arrays
from ..sources import read_program
from ..tables import format_table, port_table
from .proof_text import describe_proof


class _Input(NamedTuple):
    name: str
    shape: tuple[int, ...]


def _quantize(arguments: Namespace) -> int:
    _check_output(arguments)
    program = read_program(arguments.input)
    import torch
    from torch.fx.experimental.symbolic_shapes import optimization_hint

    from ..quantizer import quantize

    user_inputs = program.graph_signature.user_inputs
    examples = {node.name: node.meta.get("val") for node in program.graph.nodes}
    inputs = [
        # A dynamic dimension counts as the size that it was exported with.
        _Input(name, tuple(map(optimization_hint, example.shape)))
        for name in user_inputs
        if isinstance(example := examples.get(name), torch.Tensor)
    ]
    aim = {} if arguments.target_sqnr is None else {"target_sqnr": arguments.target_sqnr}
    quantized = quantize(
        program,
        load_samples(arguments.calibration, inputs, short_batch=True).rows,
        arguments.activations,
        target=arguments.target,
        overrides=dict(arguments.override),
        **aim,
    )
    with atomic_output(arguments.output) as file:
        torch.export.save(quantized, file)
    print(f"Wrote {arguments.output}")
    return 0


def _compile(arguments: Namespace) -> int:
    _check_output(arguments)
    compiled = compile(arguments.input, arguments.target, io_layout=arguments.io_layout)
    compiled.save(arguments.output)
    if arguments.json:
        _print_json(
            {
                "file": arguments.output,
                "target": compiled.target,
                "inputs": [port.to_json() for port in compiled.inputs],
                "outputs": [port.to_json() for port in compiled.outputs],
            }
        )
    else:
        print(f"Wrote {arguments.output} for target {compiled.target}")
        print(format_table(*port_table(compiled.inputs, compiled.outputs)))
    return 0


def _check(arguments: Namespace) -> int:
    proof = check(arguments.input)
    if arguments.json:
        _print_json(proof)
    else:
        print(describe_proof(proof, arguments.input))
    return 0 if proof["proven"] else 1


def _run(arguments: Namespace) -> int:
    from tqdm import tqdm

    _check_output(arguments)
    graph: Any
    if suffix_of(arguments.input, (".pt2", *MLIR_SUFFIXES, ".tosa")) == ".tosa":
        graph = Runner(read_input(arguments.input), arguments.input)
        run = graph.run
    else:
        graph = compile(arguments.input, arguments.target, io_layout=arguments.io_layout)
        run = graph.run_codes if arguments.codes else graph.run
    names = [port.name for port in graph.outputs]
    if len(names) != 1 and Path(arguments.output).suffix.lower() == ".npy":
        raise InputError(f"the graph has {len(names)} outputs, so they need a .npz, not a .npy")
    if graph.inputs and not arguments.inputs:
        raise InputError(f"give --inputs for {', '.join(port.name for port in graph.inputs)}")
    samples = load_samples(arguments.inputs, graph.inputs)
    _check_kind_of_values(graph.inputs, samples.rows[0], arguments.codes)
    results = [
        run(*row, timeout=arguments.timeout)
        for row in tqdm(samples.rows, desc="run", unit="sample", leave=False, disable=None)
    ]
    rows = [result if isinstance(result, tuple | list) else (result,) for result in results]
    arrays = [samples.join(column) for column in zip(*rows, strict=True)]
    save_arrays(arguments.output, names, arrays)
    shapes = (f"{name} {x.dtype} {x.shape}" for name, x in zip(names, arrays, strict=True))
    print(f"Wrote {arguments.output}: {', '.join(shapes)}")
    return 0


def _check_kind_of_values(
    ports: Sequence[Port | Tensor], row: Sequence[Array], are_codes: bool
) -> None:
    for port, array in zip(ports, row, strict=True):
        if isinstance(port, Tensor):
            if array.dtype.kind == "f":
                raise InputError(
                    "a .tosa holds no scales, so it takes integer codes; for real values, run"
                    " the model that it was compiled from"
                )
        elif not are_codes and port.scale is not None and array.dtype == port.dtype:
            print(
                f"warning: the {array.dtype} array for '{port.name}' is read as real values;"
                " pass --codes if it holds codes",
                file=sys.stderr,
            )


def _verify(arguments: Namespace) -> int:
    program = arguments.input
    suffix_of(program, [".pt2"])  # Before the seconds that importing torch takes.
    from ..verification import verify

    result = verify(program, arguments.inputs, min_sqnr=arguments.min_sqnr, **_options(arguments))
    if arguments.json:
        _print_json(result.to_json())
    else:
        print(result)
    return 0 if result.passed else 1


def _report(arguments: Namespace) -> int:
    _check_output(arguments)
    from ..reporting import report

    report(arguments.input, arguments.output, arguments.inputs, **_options(arguments))
    print(f"Wrote {arguments.output}")
    return 0


def _options(arguments: Namespace) -> dict[str, Any]:
    shared = {x: getattr(arguments, x) for x in ("float_model", "target", "tolerance", "timeout")}
    return {**shared, "max_samples": arguments.samples}


def _check_output(arguments: Namespace) -> None:
    """Refuses before the work, not after it."""
    output = Path(arguments.output)
    if not output.parent.is_dir():
        raise InputError(f"{output}: error: cannot write it: there is no folder {output.parent}")
    for source in (arguments.input, *(getattr(arguments, "inputs", None) or ())):
        if output.exists() and Path(source).exists() and output.samefile(source):
            raise InputError(f"{output}: error: the output would replace an input")


def _print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


COMMANDS: dict[str, Callable[[Namespace], int]] = {
    "check": _check,
    "compile": _compile,
    "quantize": _quantize,
    "report": _report,
    "run": _run,
    "verify": _verify,
}
