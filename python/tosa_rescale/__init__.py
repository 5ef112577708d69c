"""Compile quantized PyTorch models and QDQ MLIR to integer-only TOSA.

Names load on first use, so that the command starts quickly and MLIR input never imports torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import CompileError, Error, InputError, RunError

if TYPE_CHECKING:
    from .api import compile as compile
    from .api import run_pipeline as run_pipeline
    from .arm.reference import run_tosa as run_tosa
    from .compiled import Compiled as Compiled
    from .firmware import Firmware as Firmware
    from .npu import run_npu as run_npu
    from .onnx import load_onnx as load_onnx
    from .ports import Port as Port
    from .ports import State as State
    from .proof import check as check
    from .quantizer import quantize as quantize
    from .reporting import report as report
    from .verification import Verification as Verification
    from .verification import verify as verify

_MODULE_OF = {
    "Compiled": "compiled",
    "Firmware": "firmware",
    "Port": "ports",
    "State": "ports",
    "Verification": "verification",
    "check": "proof",
    "compile": "api",
    "load_onnx": "onnx",
    "quantize": "quantizer",
    "report": "reporting",
    "run_npu": "npu",
    "run_pipeline": "api",
    "run_tosa": "arm.reference",
    "verify": "verification",
}

# `import *` leaves out what needs torch.
__all__ = [
    "CompileError",
    "Compiled",
    "Error",
    "Firmware",
    "InputError",
    "Port",
    "RunError",
    "State",
]
__all__ += ["check", "compile", "report", "run_npu", "run_pipeline", "run_tosa"]


def __dir__() -> list[str]:
    return sorted({*__all__, *_MODULE_OF})


if not TYPE_CHECKING:  # Hidden, or a type checker would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .extras import explain_missing_extra

        with explain_missing_extra():
            return getattr(import_module(f".{_MODULE_OF[name]}", __name__), name)
