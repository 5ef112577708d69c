"""Turns an ONNX model into an `ExportedProgram`. Nothing after that knows of ONNX."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from onnx import ModelProto

from ..extras import explain_missing_extra
from ..files import StrPath
from .reading import read_model
from .shapes import input_shapes

if TYPE_CHECKING:
    from torch.export import ExportedProgram


def load_onnx(
    source: ModelProto | StrPath,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    outputs: Sequence[str] | None = None,
    samples: object = None,
) -> "ExportedProgram":
    """Reads a float or quantized ONNX model as a program of static shapes.

    Args:
        source: The path of an `.onnx`, or a `ModelProto`, which is left unchanged.
        shapes: The shape of each input, by name, where the model leaves a size open.
        outputs: The tensors to return in place of the model's outputs. What follows is cut off.
        samples: Inputs as for `quantize`, whose first gives the sizes that are still open.

    Raises:
        InputError: The model is damaged, or a size stays open.
        CompileError: It has ops that are not supported. All of them are listed.
    """
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "<model>"
    model = read_model(source, name, outputs)  # Refuses a bad file before torch's second.
    fixed = input_shapes(model.graph, shapes or {}, samples, name)
    with explain_missing_extra():
        from .translation import translate
    return translate(model, fixed, name)
