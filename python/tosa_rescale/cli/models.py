"""The models that a command line names."""

from argparse import Namespace
from typing import TYPE_CHECKING, Any

from ..files import suffix_of
from ..options import SOURCE_SUFFIXES
from ..pytorch.archive import check_archive
from ..sources import Source, is_onnx, read_onnx

if TYPE_CHECKING:
    from torch.export import ExportedProgram

_QUANTIZER_OPTIONS = ("activations", "target_sqnr", "min_sqnr", "max_slowdown")


def model_at(path: str, arguments: Namespace) -> Source:
    """An ONNX model is read here, since the options and the data shape it."""
    if not is_onnx(path):
        if suffix_of(path, SOURCE_SUFFIXES) == ".pt2":
            check_archive(path)  # Refuses a wrong file before the second that torch takes.
        return path
    data = getattr(arguments, "calibration", None) or getattr(arguments, "inputs", None) or None
    is_moved = arguments.command == "run" and arguments.io_layout != "source"
    shapes, samples = dict(arguments.shape), None if is_moved else data
    return read_onnx(path, shapes=shapes, outputs=arguments.outputs, samples=samples)


def quantize_model(model: Source, arguments: Namespace, target: str) -> "ExportedProgram":
    from ..quantizer import quantize

    given: dict[str, Any] = {name: getattr(arguments, name) for name in _QUANTIZER_OPTIONS}
    given["weights"] = arguments.weights and dict(arguments.weights)
    return quantize(
        model,
        arguments.calibration,
        target=target,
        overrides=dict(arguments.override),
        state=dict(arguments.state),
        **{name: value for name, value in given.items() if value is not None},
    )
