"""The model that a command line names."""

from argparse import Namespace
from typing import TYPE_CHECKING, Any

from ..sources import read_program

if TYPE_CHECKING:
    from torch.export import ExportedProgram

_QUANTIZER_OPTIONS = ("activations", "target_sqnr")


def read_model(arguments: Namespace) -> "ExportedProgram":
    return read_program(arguments.input)


def quantize_program(
    program: "ExportedProgram", arguments: Namespace, target: str
) -> "ExportedProgram":
    from ..quantizer import quantize

    given: dict[str, Any] = {name: getattr(arguments, name) for name in _QUANTIZER_OPTIONS}
    options = {name: value for name, value in given.items() if value is not None}
    from ..pytorch.samples import read_calls

    calls = read_calls(arguments.calibration, program, "calibration")[0]
    return quantize(
        program,
        [x.kwargs or x.args for x in calls],
        target=target,
        overrides=dict(arguments.override),
        **options,
    )
