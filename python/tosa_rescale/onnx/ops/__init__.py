"""ONNX's ops, written in PyTorch.

A function takes the node's inputs by position, with None for one that is left out, and its
attributes by name. Where a later opset turned an attribute into an input, one parameter takes both.
"""

from . import (  # noqa: F401
    control_flow,
    elementwise,
    indexing,
    layers,
    movement,
    quantized,
    recurrent,
    reductions,
    resize,
    windows,
)
from .table import OPS, REFUSED

__all__ = ["OPS", "REFUSED"]
