"""Turns a missing optional dependency into the command that installs it."""

from collections.abc import Iterator
from contextlib import contextmanager

from .errors import Error

_EXTRA_OF = {"torch": "torch", "ethosu": "vela", "onnx": "onnx"}


@contextmanager
def explain_missing_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in _EXTRA_OF:
            raise
        extra = _EXTRA_OF[package]
        raise Error(
            f"this needs the Python package '{package}', which comes with the [{extra}] extra:"
            f" run `pip install '.[{extra}]'` in the tosa-rescale checkout"
        ) from None
