"""The `tosa-rescale-opt` console script, which hands over to the program in the package."""

import os
import signal
import sys
from importlib.resources import files


def main() -> None:
    program = str(files("tosa_rescale") / "bin" / "tosa-rescale-opt")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that.
    try:
        os.execv(program, ["tosa-rescale-opt", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"{program}: error: {error.strerror}: reinstall tosa-rescale")
