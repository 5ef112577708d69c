"""Choices, defaults and limits. The command's help reads them, so this imports nothing heavy."""

from collections.abc import Collection

from .errors import InputError

TARGETS = ("tosa", "ethos-u55", "ethos-u85")
IO_LAYOUTS = ("source", "nhwc")
MLIR_SUFFIXES = (".mlir", ".mlirbc")
OUTPUT_SUFFIXES = (".tosa", *MLIR_SUFFIXES)
ARRAY_SUFFIXES = (".npz", ".npy")

DEFAULT_TIMEOUT_SECONDS = 120.0
DEFAULT_TOLERANCE_STEPS = 2.0  # The loosest 8-bit promise: a whole softmax or normalization.
MAX_FILE_BYTES = 2**31  # What a flatbuffer's offsets can address.


def require_choice(what: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"unknown {what} {value!r}: choose from {', '.join(choices)}")
