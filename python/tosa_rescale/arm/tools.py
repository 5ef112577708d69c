"""Starts the programs in Arm's `tosa-tools`, each in a child process since they can abort."""

import os
import re
import signal
import subprocess
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ..errors import Error

_MAX_MESSAGE_LINES = 8
_MAX_LINE_LENGTH = 400
_NOISE = re.compile("PLEASE submit a bug report|ML\ufffdR|note: see current operation")
_ENVIRONMENT = {
    # Otherwise a failing tool spends seconds attaching gdb or a symbolizer to itself.
    "PATH": os.devnull,
    "LLVM_DISABLE_SYMBOLIZATION": "1",
    # The tools copy the weights several times, and huge pages save a third of their time.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


class ToolFailure(Exception):
    """A tool ended badly. The text is what it said."""


@cache
def tool_path(name: str) -> Path:
    # The console scripts of the same names would add a Python start-up to each call.
    package = find_spec("tosa_tools")
    for directory in (package.submodule_search_locations or []) if package else []:
        if (path := Path(directory, "bin", name)).is_file():
            return path
    raise Error(f"cannot find Arm's {name}: run `pip install tosa-tools`")


def run_tool(
    name: str, arguments: list[str], directory: Path, timeout: float | None = None
) -> None:
    process = subprocess.run(
        [tool_path(name), *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=directory,
        timeout=timeout,
        env=os.environ | _ENVIRONMENT,
        check=False,
    )
    if process.returncode != 0:
        raise ToolFailure(_failure_text(process))


def _failure_text(process: subprocess.CompletedProcess[bytes]) -> str:
    said = _NOISE.split(process.stdout.decode(errors="replace"), maxsplit=1)[0]
    lines = [
        line[:_MAX_LINE_LENGTH]
        for line in said.splitlines()
        if line.strip() and "gdb" not in line and "Different TOSA spec" not in line
    ][:_MAX_MESSAGE_LINES]
    if process.returncode < 0:
        lines.append(f"({signal.strsignal(-process.returncode)})")
    return "\n".join(lines)
