"""What each subcommand does. Each returns the exit status."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

from ..api import compile
from ..files import atomic_output
from ..proof import check
from ..sources import read_program
from ..tables import format_table, port_table, state_table
from .models import model_at, quantize_model
from .output import check_output, ports_json, print_json
from .proof_text import describe_proof


def _build(arguments: Namespace) -> int:
    from .build import build

    return build(arguments)


def _run(arguments: Namespace) -> int:
    from .run import run

    return run(arguments)


def _quantize(arguments: Namespace) -> int:
    check_output(arguments.output, arguments)
    # Refuses a wrong file before the second that importing torch takes.
    program = read_program(model_at(arguments.input, arguments))
    quantized = quantize_model(program, arguments, arguments.target)
    import torch

    with atomic_output(arguments.output) as file:
        torch.export.save(quantized, file)
    print(f"Wrote {arguments.output}")
    return 0


def _compile(arguments: Namespace) -> int:
    check_output(arguments.output, arguments)
    compiled = compile(
        model_at(arguments.input, arguments), arguments.target, io_layout=arguments.io_layout
    )
    compiled.save(arguments.output)
    if arguments.json:
        print_json({"file": arguments.output, "target": compiled.target, **ports_json(compiled)})
    else:
        print(f"Wrote {arguments.output} for target {compiled.target}")
        print(format_table(*port_table(compiled.inputs, compiled.outputs)))
        if compiled.state:
            print(format_table(*state_table(compiled.state)))
    return 0


def _check(arguments: Namespace) -> int:
    proof = check(arguments.input)
    if arguments.json:
        print_json(proof)
    else:
        print(describe_proof(proof, arguments.input))
    return 0 if proof["proven"] else 1


def _verify(arguments: Namespace) -> int:
    program = model_at(arguments.input, arguments)
    from ..verification import verify

    result = verify(program, arguments.inputs, min_sqnr=arguments.min_sqnr, **_options(arguments))
    if arguments.json:
        print_json(result.to_json())
    else:
        print(result)
    return 0 if result.passed else 1


def _report(arguments: Namespace) -> int:
    check_output(arguments.output, arguments)
    model = model_at(arguments.input, arguments)
    from ..reporting import report

    report(
        model,
        arguments.output,
        arguments.inputs,
        **_options(arguments),
    )
    print(f"Wrote {arguments.output}")
    return 0


def _options(arguments: Namespace) -> dict[str, Any]:
    shared = {x: getattr(arguments, x) for x in ("target", "tolerance", "timeout")}
    float_model = arguments.float_model and model_at(arguments.float_model, arguments)
    return {**shared, "float_model": float_model, "max_samples": arguments.samples}


COMMANDS: dict[str, Callable[[Namespace], int]] = {
    "build": _build,
    "check": _check,
    "compile": _compile,
    "quantize": _quantize,
    "report": _report,
    "run": _run,
    "verify": _verify,
}
