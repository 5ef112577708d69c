"""What the subcommands share in writing their results."""

import json
from argparse import Namespace
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..running import Runnable


def check_output(path: str, arguments: Namespace) -> None:
    """Refuses before the work, not after it."""
    output = Path(path)
    if not output.parent.is_dir():
        raise InputError.in_file(output, f"cannot write it: there is no folder {output.parent}")
    for source in (arguments.input, *(getattr(arguments, "inputs", None) or ())):
        if output.exists() and Path(source).exists() and output.samefile(source):
            raise InputError.in_file(output, "the output would replace an input")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def ports_json(graph: Runnable) -> dict[str, object]:
    """A state's first codes are one number if they are all the same."""
    states = []
    for state in graph.state:
        codes = np.unique(state.initial)
        initial = codes.item() if codes.size == 1 else state.initial.tolist()
        states.append({**vars(state), "initial": initial})
    return {
        "inputs": [port.to_json() for port in graph.inputs],
        "outputs": [port.to_json() for port in graph.outputs],
        "state": states,
    }
