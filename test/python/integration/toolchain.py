"""Finds the build tree and the MLIR that it was built against."""

import os
import subprocess
from pathlib import Path

BUILD = Path(__file__).parents[3] / "build"
LLVM = Path(os.environ.get("LLVM_PREFIX", "/usr/lib/llvm-22"))


def output_of(*command, stdin=None):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
