"""Starts the programs in Arm's `tosa-tools`, each in a child process since they can abort."""

import os
import re
import signal
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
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
_this_thread = threading.local()


class ToolFailure(Exception):
    """A tool ended badly. The text is what it said."""


class ToolPool(ThreadPoolExecutor):
    """Threads whose tools end at once if the `with` block fails, as on an interrupt."""

    def __init__(self, threads: int) -> None:
        super().__init__(threads, initializer=lambda: setattr(_this_thread, "pool", self))
        self._running: set[subprocess.Popen[bytes]] = set()
        self._has_failed = False

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type:
            self._has_failed = True
            for process in self._running.copy():
                process.kill()
        self.shutdown(cancel_futures=self._has_failed)

    @contextmanager
    def watching(self, process: subprocess.Popen[bytes]) -> Iterator[None]:
        self._running.add(process)
        if self._has_failed:
            process.kill()
        try:
            yield
        finally:
            self._running.discard(process)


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
    pool: ToolPool | None = getattr(_this_thread, "pool", None)
    with subprocess.Popen(
        [tool_path(name), *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=directory,
        env=os.environ | _ENVIRONMENT,
    ) as process:
        try:
            with pool.watching(process) if pool else nullcontext():
                output, _ = process.communicate(timeout=timeout)
        finally:
            process.kill()
    if process.returncode != 0:
        raise ToolFailure(_failure_text(output, process.returncode))


def _failure_text(output: bytes, status: int) -> str:
    said = _NOISE.split(output.decode(errors="replace"), maxsplit=1)[0]
    lines = [
        line[:_MAX_LINE_LENGTH]
        for line in said.splitlines()
        if line.strip() and "gdb" not in line and "Different TOSA spec" not in line
    ][:_MAX_MESSAGE_LINES]
    if status < 0:
        lines.append(f"({signal.strsignal(-status)})")
    return "\n".join(lines)
