"""Choices, defaults and limits. The command's help reads them, so this imports nothing heavy."""

from collections.abc import Collection

from .errors import InputError

TARGETS = ("tosa", "ethos-u55", "ethos-u65", "ethos-u85")  # A test holds it to native.TARGETS.
ACCELERATORS = (  # Vela's names: the family, then the products in a cycle.
    *(f"ethos-u55-{macs}" for macs in (32, 64, 128, 256)),
    *(f"ethos-u65-{macs}" for macs in (256, 512)),
    *(f"ethos-u85-{macs}" for macs in (128, 256, 512, 1024, 2048)),
)
IO_LAYOUTS = ("source", "nhwc")
MLIR_SUFFIXES = (".mlir", ".mlirbc")
PROGRAM_SUFFIXES = (".pt2", ".onnx")
SOURCE_SUFFIXES = (*PROGRAM_SUFFIXES, *MLIR_SUFFIXES)
VELA_SUFFIXES = (".tflite", ".npz")
OUTPUT_SUFFIXES = (".tosa", *MLIR_SUFFIXES)
FIRMWARE_SUFFIXES = (".tflite", ".pte", ".h")
ARRAY_SUFFIXES = (".npz", ".npy")

DEFAULT_TIMEOUT_SECONDS = 120.0
VELA_TIMEOUT_SECONDS = 600.0
DEFAULT_TOLERANCE_STEPS = 2.0  # The loosest 8-bit promise: a whole softmax or normalization.
MAX_FILE_BYTES = 2**31  # What a flatbuffer's offsets can address.


def require_choice(what: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"unknown {what} {value!r}: choose from {', '.join(choices)}")


def require_timeout(seconds: float) -> None:
    if not seconds > 0:
        raise InputError(f"the timeout must be a positive number of seconds, not {seconds}")


def family_of(accelerator: str) -> str:
    """The target that suits an accelerator."""
    return accelerator.rpartition("-")[0]
