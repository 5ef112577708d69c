"""The `tosa-rescale` command. It exits 0, 1 for bad input or a failed check, or 2 for bad usage."""

import gc
import io
import logging
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence

from ..errors import CompileError, Error
from ..extras import explain_missing_extra
from .arguments import parse_arguments

_TRACEBACK_VARIABLE = "TOSA_RESCALE_TRACEBACK"
# About as many as torch's modules make. At Python's 700, a compile spends 0.3 s on rescans.
_OBJECTS_BETWEEN_COLLECTIONS = 300_000


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    arguments = parse_arguments(argv)
    # As an exception, it lets temporary files and child processes be cleaned up.
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    logging.disable(logging.WARNING)
    previous_thresholds = gc.get_threshold()
    # A compile is short and leaves little garbage, so it does without: that is what 0 means.
    gc.set_threshold(0 if arguments.command == "compile" else _OBJECTS_BETWEEN_COLLECTIONS)
    try:
        with warnings.catch_warnings(), explain_missing_extra():
            warnings.simplefilter("ignore")
            warnings.filterwarnings("default", category=UserWarning, module=r"tosa_rescale\b")
            warnings.showwarning = _show_warning
            from .commands import COMMANDS

            status = COMMANDS[arguments.command](arguments)
            sys.stdout.flush()
            return status
    except KeyboardInterrupt:
        print("tosa-rescale: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Exception as error:
        if os.environ.get(_TRACEBACK_VARIABLE):
            raise
        print(_message(error, arguments.input), file=sys.stderr)
        return 1
    finally:
        gc.set_threshold(*previous_thresholds)
        logging.disable(logging.NOTSET)
        signal.signal(signal.SIGTERM, previous_handler)


def _message(error: Exception, path: str) -> str:
    """Always names the file that the command was given, or another that was at fault."""
    text = str(error)
    if not isinstance(error, Error):
        return (
            f"{path}: error: unexpected {type(error).__name__}: {text}\n"
            f"Set {_TRACEBACK_VARIABLE}=1 to see where."
        )
    if "error: " not in text:
        return f"{path}: error: {text}"
    text = re.sub("^(?=error: )", lambda _: f"{path}: ", text, flags=re.MULTILINE)
    if isinstance(error, CompileError) and path not in text:  # Its places are in the model's code.
        text += f"\n{path}: error: cannot compile the model"
    return text


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"warning: {message}", file=sys.stderr)
