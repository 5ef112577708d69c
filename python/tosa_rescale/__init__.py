"""Compile quantized PyTorch models and QDQ MLIR to integer-only TOSA.

Names load on first use, so that the command starts quickly and MLIR input never imports torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import CompileError, Error, InputError, RunError

if TYPE_CHECKING:
    from .api import compile as compile
    from .api import run_pipeline as run_pipeline
    from .compiled import Compiled as Compiled
    from .ports import Port as Port
    from .quantizer import quantize as quantize
    from .reference import run_tosa as run_tosa

_MODULE_OF = {
    "Compiled": "compiled",
    "Port": "ports",
    "compile": "api",
    "quantize": "quantizer",
    "run_pipeline": "api",
    "run_tosa": "reference",
}

__all__ = ["CompileError", "Error", "InputError", "RunError"]
__all__ += list(_MODULE_OF)


def __dir__() -> list[str]:
    return sorted(__all__)


if not TYPE_CHECKING:  # Hidden, or a type checker would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .extras import explain_missing_extra

        with explain_missing_extra():
            return getattr(import_module(f".{_MODULE_OF[name]}", __name__), name)
