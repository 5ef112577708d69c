"""Vela's static estimates for a TOSA flatbuffer."""

import csv
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from ..errors import RunError

# The accelerator, system and memory mode that stand for each NPU, from Vela's own Arm/vela.ini.
NPUS = {
    "ethos-u55": ("ethos-u55-128", "Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "ethos-u85": ("ethos-u85-256", "Ethos_U85_SYS_DRAM_Mid", "Sram_Only"),
}
_MAX_MESSAGE_LENGTH = 400


@dataclass(frozen=True)
class Pass:
    """One operation on the NPU."""

    operator: str
    tensor: str  # Its result: a name in the flatbuffer, to which Vela may have added a suffix.
    cycles: int


@dataclass(frozen=True)
class Estimate:
    cycles: int
    sram_kib: float
    passes: tuple[Pass, ...]


def is_installed() -> bool:
    return find_spec("ethosu") is not None


def estimate(flatbuffer: bytes, target: str) -> Estimate:
    """Compiles the graph with Vela, in a child process, for one inference on `target`."""
    accelerator, system, memory = NPUS[target]
    command = [
        *(sys.executable, "-m", "ethosu.vela", "graph.tosa", "--config=Arm/vela.ini"),
        f"--accelerator-config={accelerator}",
        f"--system-config={system}",
        f"--memory-mode={memory}",
        *("--output-format=raw", "--output-dir=.", "--verbose-performance"),
    ]
    with TemporaryDirectory(prefix="tosa-rescale-") as temporary:
        directory = Path(temporary)
        (directory / "graph.tosa").write_bytes(flatbuffer)
        vela = subprocess.run(command, cwd=directory, capture_output=True, check=False)
        summary = _rows(directory, "*_summary_*.csv")
        if vela.returncode or not summary:
            said = (vela.stdout + vela.stderr).decode(errors="replace").strip()
            raise RunError(f"Vela refused the graph for {target}: {said[-_MAX_MESSAGE_LENGTH:]}")
        passes = tuple(
            Pass(row["NNG Operator"], row["Name"], int(float(row["Op Cycles"])))
            for row in _rows(directory, "*_per-layer.csv")
        )
    totals = summary[0]
    return Estimate(int(float(totals["cycles_total"])), float(totals["sram_memory_used"]), passes)


def _rows(directory: Path, pattern: str) -> list[dict[str, str]]:
    texts = (path.read_text(encoding="utf-8") for path in directory.glob(pattern))
    return [row for text in texts for row in csv.DictReader(text.splitlines())]
