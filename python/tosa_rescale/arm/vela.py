"""Runs Vela, Arm's compiler for the Ethos-U, outside this process since it can crash or hang."""

import atexit
import csv
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from ..errors import RunError
from ..options import VELA_TIMEOUT_SECONDS, require_timeout
from .flatbuffer import has_control_flow, is_flatbuffer
from .vela_settings import Settings, choose_settings

# The accelerator that stands for each target in estimates. The U85 has all of plain TOSA's ops.
USUAL_ACCELERATORS = {
    "ethos-u55": "ethos-u55-128",
    "ethos-u65": "ethos-u65-256",
    "ethos-u85": "ethos-u85-256",
    "tosa": "ethos-u85-256",
}
NPUS = ("ethos-u55", "ethos-u85")  # The targets with forms and costs of their own.

_OUTPUT_FILES = {"tflite": "graph_vela.tflite", "raw": "graph_vela.npz"}
_MAX_MESSAGE_LENGTH = 600
_LONGEST_TIMER_SECONDS = 2**31  # What every system's timer can hold.


@dataclass(frozen=True)
class Pass:
    """One operation of the compiled program."""

    operator: str
    tensor: str  # Its result: a name in the flatbuffer, to which Vela may have added a suffix.
    cycles: int
    on_npu: bool


@dataclass(frozen=True)
class Program:
    """Vela's output, with its static estimates for one inference."""

    content: bytes = field(repr=False)  # A `.tflite`, or for the raw format an `.npz`.
    settings: Settings
    cycles: int
    sram_bytes: int
    dram_bytes: int  # Weights too, on a system that keeps them there.
    flash_bytes: int  # The encoded weights, on a system that keeps them there.
    passes: tuple[Pass, ...] = field(repr=False)

    @property
    def sram_kib(self) -> float:
        return self.sram_bytes / 1024


def is_installed() -> bool:
    return find_spec("ethosu") is not None


def estimate(flatbuffer: bytes, target: str) -> Program:
    """Compiles the graph for the accelerator that stands for `target`."""
    return run_vela(flatbuffer, USUAL_ACCELERATORS[target])


def run_vela(
    model: bytes,
    accelerator: str | Settings,
    *,
    output_format: Literal["tflite", "raw"] = "tflite",
    timeout: float = VELA_TIMEOUT_SECONDS,
    name: str = "<graph>",
) -> Program:
    """Compiles the content of a `.tosa` or `.tflite`. Raises `RunError` if Vela does not.

    `accelerator` is Vela's name for it, or the result of `choose_settings`.
    """
    settings = choose_settings(accelerator) if isinstance(accelerator, str) else accelerator
    require_timeout(timeout)
    arguments = [
        *("graph", "--config=./system.ini", "--output-dir=.", "--verbose-performance"),
        f"--accelerator-config={settings.accelerator}",
        f"--system-config={settings.system_config}",
        f"--memory-mode={settings.memory_mode}",
        f"--output-format={output_format}",
    ]
    if is_flatbuffer(model) and has_control_flow(model, name):
        # Vela reserves no dedicated SRAM for a branch or a loop's body, but uses it there.
        arguments.append("--arena-cache-size=0")
    with TemporaryDirectory(prefix="tosa-rescale-") as temporary:
        directory = Path(temporary)
        (directory / "graph").write_bytes(model)
        (directory / "system.ini").write_text(settings.ini, encoding="utf-8")
        code = _request([temporary, arguments, min(timeout, _LONGEST_TIMER_SECONDS)])
        if code:
            failure = _failure(code, directory / "log", settings.accelerator, timeout)
            raise RunError(f"{name}: error: Vela {failure}")
        return _read_program(directory, _OUTPUT_FILES[output_format], settings)


def _failure(code: int, log: Path, accelerator: str, timeout: float) -> str:
    if code == -signal.SIGALRM:
        return f"did not finish in {timeout:g} s for {accelerator}: allow more with `timeout`"
    lines = log.read_text(encoding="utf-8", errors="replace").splitlines()
    said = "\n".join(x for x in lines if not x.startswith("Info:")).strip()[-_MAX_MESSAGE_LENGTH:]
    if code < 0:
        return f"crashed for {accelerator} ({signal.strsignal(-code)}) {said}".rstrip()
    return f"refused the graph for {accelerator}: {said}"


def _read_program(directory: Path, output_file: str, settings: Settings) -> Program:
    [totals] = _rows(directory, "graph_summary_*.csv")

    def used(*memories: str) -> int:
        return round(1024 * sum(float(totals[f"{memory}_memory_used"]) for memory in memories))

    return Program(
        (directory / output_file).read_bytes(),
        settings,
        cycles=int(float(totals["cycles_total"])),
        sram_bytes=used("sram"),
        dram_bytes=used("dram"),
        flash_bytes=used("on_chip_flash", "off_chip_flash"),
        passes=tuple(
            Pass(row["NNG Operator"], row["Name"], int(row["Op Cycles"]), row["Target"] == "NPU")
            for row in _rows(directory, "graph_per-layer.csv")
        ),
    )


def _rows(directory: Path, pattern: str) -> list[dict[str, str]]:
    texts = (path.read_text(encoding="utf-8") for path in directory.glob(pattern))
    return [row for text in texts for row in csv.DictReader(text.splitlines())]


# Servers that wait for a request. Each thread takes one out; a forked process starts its own.
_idle_servers: list[subprocess.Popen[str]] = []
os.register_at_fork(after_in_child=_idle_servers.clear)


def _request(request: list[object]) -> int:
    server = _take_server()
    assert server.stdin and server.stdout
    try:
        print(json.dumps(request), file=server.stdin, flush=True)
        code = int(server.stdout.readline())
    except (OSError, ValueError):
        raise RunError(f"error: Vela's process ended: {_stop(server)}") from None
    except BaseException:
        _stop(server)
        raise
    _idle_servers.append(server)
    return code


def _take_server() -> subprocess.Popen[str]:
    with suppress(IndexError):
        while (server := _idle_servers.pop()).poll() is not None:
            _stop(server)  # Something killed it while it waited.
        return server
    return subprocess.Popen(
        # -P keeps the script's neighbours, such as this file, from hiding Vela's modules.
        [sys.executable, "-P", Path(__file__).with_name("vela_server.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # Threads and fork do not mix.
        process_group=0,
    )


def _stop(server: subprocess.Popen[str]) -> str:
    """Ends the server with the compile that it runs, and returns the end of its error output."""
    if server.poll() is None:
        os.killpg(server.pid, signal.SIGKILL)
    return server.communicate()[1].strip()[-_MAX_MESSAGE_LENGTH:]


@atexit.register
def _stop_idle_servers() -> None:
    while _idle_servers:
        _stop(_idle_servers.pop())
