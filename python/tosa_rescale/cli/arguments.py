"""The command line's grammar. It imports nothing heavy, so `--help` answers at once."""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import PurePath

from ..options import (
    ACCELERATORS,
    ARRAY_SUFFIXES,
    DEFAULT_TIMEOUT_SECONDS,
    DEFAULT_TOLERANCE_STEPS,
    FIRMWARE_SUFFIXES,
    IO_LAYOUTS,
    OUTPUT_SUFFIXES,
    TARGETS,
    VELA_TIMEOUT_SECONDS,
)

_SOURCE = "a quantized model: .pt2, .onnx, .mlir or .mlirbc"
_SAMPLES = (
    "one .npz with an array for each input, or one .npy for each;"
    " several samples go along the first axis"
)


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tosa-rescale",
        description="Take PyTorch, ONNX and MLIR models to integer TOSA, and on to Arm Ethos-U.",
        epilog="Exit status: 0 for success, 1 for bad input or a failed check, 2 for bad usage.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str, source: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=f"{name}: {summary}.")
        command.add_argument("input", metavar="INPUT", help=source)
        if name != "check":
            _add_onnx(command)
        return command

    _build(
        add_command(
            "build", "make a file that an Ethos-U board runs", f"a float model, or {_SOURCE}"
        )
    )
    _quantize(add_command("quantize", "quantize a float model", "a float model: .pt2 or .onnx"))
    _compile(add_command("compile", "lower a quantized model to integer TOSA", _SOURCE))
    _run(
        add_command(
            "run",
            "run on the TOSA reference model or the simulated NPU",
            f"{_SOURCE}; a .tosa; or Vela's .tflite or .npz",
        )
    )
    _verify(add_command("verify", "find where accuracy is lost", _SOURCE))
    _report(add_command("report", "write an HTML page on errors, rescales and cycles", _SOURCE))
    _add_json(
        add_command("check", "prove integer TOSA free of overflow", ".tosa, .mlir or .mlirbc")
    )

    arguments = parser.parse_args(argv)
    command = commands.choices[arguments.command]
    models = (arguments.input, getattr(arguments, "float_model", None) or "")
    has_onnx = any(PurePath(path).suffix.lower() == ".onnx" for path in models)
    if (getattr(arguments, "shape", None) or getattr(arguments, "outputs", None)) and not has_onnx:
        command.error("--shape and --outputs need an .onnx model")
    if (
        arguments.command == "verify"
        and arguments.min_sqnr is not None
        and not arguments.float_model
    ):
        command.error("--min-sqnr needs --float")
    if getattr(arguments, "float_model", None) and not arguments.inputs:
        command.error("--float needs --inputs")
    return arguments


def _build(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--accelerator",
        required=True,
        type=str.lower,
        choices=ACCELERATORS,
        metavar="NPU",
        help="one of %(choices)s",
    )
    _add_output(command, FIRMWARE_SUFFIXES, may_repeat=True)
    _add_quantizer(command, is_required=False)
    _add_io_layout(command)
    command.add_argument("--config", metavar="INI", help="a Vela configuration of your system")
    command.add_argument("--system-config", metavar="NAME", help="a System_Config section's name")
    command.add_argument("--memory-mode", metavar="NAME", help="a Memory_Mode section's name")
    _add_timeout(command, VELA_TIMEOUT_SECONDS, "Vela, and for each run of the check")
    _add_json(command)


def _quantize(command: argparse.ArgumentParser) -> None:
    _add_output(command, [".pt2"])
    _add_target(command)
    _add_quantizer(command, is_required=True)


def _add_quantizer(command: argparse.ArgumentParser, is_required: bool) -> None:
    command.add_argument(
        "--calibration", required=is_required, nargs="+", metavar="DATA", help=_SAMPLES
    )
    command.add_argument(
        "--activations",
        choices=["auto", "int8", "int16"],
        default="auto",
        help="auto, the default, widens tensors to int16 until --target-sqnr is reached",
    )
    command.add_argument(
        "--target-sqnr",
        type=_number(float, 0),
        metavar="DB",
        help="the aim of auto, at any cost (default: 25 where that is cheap)",
    )
    command.add_argument(
        "--override",
        type=_override,
        action="append",
        default=[],
        metavar="MODULE=TYPE",
        help="fix a module's or node's activations at int8 or int16; may be repeated",
    )
    command.add_argument(
        "--min-sqnr", type=float, metavar="DB", help="auto fails below this (default: 6)"
    )
    command.add_argument(
        "--weights",
        type=_weight_width,
        action="append",
        metavar="[MODULE=]TYPE",
        help="int8, the default, or int4, for the model or a module; may be repeated",
    )
    command.add_argument(
        "--max-slowdown",
        type=_number(float, 1),
        metavar="TIMES",
        help="the most NPU cycles that auto may spend, as a multiple of all-int8",
    )
    command.add_argument(
        "--state",
        type=_tie,
        action="append",
        default=[],
        metavar="INPUT=OUTPUT",
        help="feed an output, by name or index, back to an input; may be repeated",
    )


def _add_onnx(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("for an ONNX model")
    group.add_argument(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        metavar="INPUT=SIZES",
        help="fix an input's shape, as in image=1,3,224,224; may be repeated",
    )
    group.add_argument(
        "--outputs",
        nargs="+",
        action="extend",
        metavar="TENSOR",
        help="return these tensors, and cut off what follows",
    )


def _compile(command: argparse.ArgumentParser) -> None:
    _add_output(command, OUTPUT_SUFFIXES)
    _add_target(command)
    _add_io_layout(command)
    _add_json(command)


def _run(command: argparse.ArgumentParser) -> None:
    command.add_argument("--inputs", nargs="+", default=[], metavar="DATA", help=_SAMPLES)
    _add_output(command, ARRAY_SUFFIXES)
    _add_target(command)
    _add_io_layout(command)
    command.add_argument(
        "--codes",
        action="store_true",
        help="take and write integer codes, not real values (always so for a .tosa)",
    )
    _add_timeout(command)


def _verify(command: argparse.ArgumentParser) -> None:
    _add_comparison(command, inputs_required=True)
    command.add_argument(
        "--min-sqnr",
        type=_number(float, 0),
        metavar="DB",
        help="also fail if an output is further than this from the float model's",
    )
    _add_json(command)


def _report(command: argparse.ArgumentParser) -> None:
    _add_output(command, [".html", ".htm"])
    _add_comparison(command, inputs_required=False)


def _add_comparison(command: argparse.ArgumentParser, inputs_required: bool) -> None:
    command.add_argument(
        "--inputs", required=inputs_required, nargs="+", metavar="DATA", help=_SAMPLES
    )
    command.add_argument(
        "--float",
        dest="float_model",
        metavar="MODEL",
        help="the float model (.pt2 or .onnx), to measure what quantization lost",
    )
    _add_target(command)
    command.add_argument(
        "--tolerance",
        type=_number(float, 0),
        default=DEFAULT_TOLERANCE_STEPS,
        metavar="STEPS",
        help="the error that lowering may make in one layer (default: %(default)g)",
    )
    command.add_argument(
        "--samples", type=_number(int, 1), metavar="N", help="use only the first N samples"
    )
    _add_timeout(command)


def _add_output(
    command: argparse.ArgumentParser, suffixes: Sequence[str], may_repeat: bool = False
) -> None:
    def path(text: str) -> str:
        if PurePath(text).suffix.lower() not in suffixes:
            raise argparse.ArgumentTypeError(f"'{text}' must end in {' or '.join(suffixes)}")
        return text

    command.add_argument(
        "-o",
        "--output",
        required=True,
        type=path,
        action="append" if may_repeat else "store",
        metavar="OUT",
        help=" or ".join(suffixes) + ("; may be repeated" if may_repeat else ""),
    )


def _add_target(command: argparse.ArgumentParser) -> None:
    command.add_argument("--target", choices=TARGETS, default="tosa", help="default: %(default)s")


def _add_io_layout(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--io-layout",
        choices=IO_LAYOUTS,
        default="source",
        help="nhwc takes and returns images channels-last (default: %(default)s)",
    )


def _add_json(command: argparse.ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print the result as JSON")


def _add_timeout(
    command: argparse.ArgumentParser,
    default: float = DEFAULT_TIMEOUT_SECONDS,
    limited: str = "each run",
) -> None:
    command.add_argument(
        "--timeout",
        type=_number(float, 0.001),
        default=default,
        metavar="SECONDS",
        help=f"the time limit for {limited} (default: %(default)g)",
    )


def _number(kind: Callable[[str], float], least: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= kind(text) < float("inf"):
            raise argparse.ArgumentTypeError(f"must be finite and at least {least:g}, not {text}")
        return kind(text)

    return number


def _override(text: str) -> tuple[str, str]:
    module, _, width = text.rpartition("=")
    if width not in ("int8", "int16") or "=" not in text:
        raise argparse.ArgumentTypeError(f"expected MODULE=int8 or MODULE=int16, not '{text}'")
    return module, width


def _weight_width(text: str) -> tuple[str, str]:
    module, _, width = text.rpartition("=")
    if width not in ("int8", "int4"):
        raise argparse.ArgumentTypeError(f"expected int8, int4 or MODULE=int4, not '{text}'")
    return module, width


def _tie(text: str) -> tuple[str, int | str]:
    name, _, output = text.rpartition("=")
    if not name or not output:
        raise argparse.ArgumentTypeError(f"expected INPUT=OUTPUT, not '{text}'")
    return name, int(output) if output.isdecimal() else output


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    if not name or not re.fullmatch(r"\d+( *[,x] *\d+)*", sizes):
        raise argparse.ArgumentTypeError(f"expected INPUT=SIZES, as in x=1,3,32,32, not '{text}'")
    return name, tuple(map(int, re.findall(r"\d+", sizes)))


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import distributions

        versions = (package.version for package in distributions(name="tosa-rescale"))
        print("tosa-rescale", next(versions, "(not installed)"))
        parser.exit()
