"""Vela's static estimates for a TOSA flatbuffer."""

import csv
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

# ExecuTorch's default accelerator, system and memory mode for each NPU.
NPUS = {
    "ethos-u55": ("ethos-u55-128", "Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "ethos-u85": ("ethos-u85-256", "Ethos_U85_SYS_DRAM_Mid", "Sram_Only"),
}


def estimate(flatbuffer: Path, target: str) -> dict[str, float]:
    """Returns `cycles` for one inference and `sram_kib`."""
    accelerator, system, memory = NPUS[target]
    with TemporaryDirectory() as directory:
        options = {
            "accelerator-config": accelerator,
            "config": "Arm/vela.ini",
            "system-config": system,
            "memory-mode": memory,
            "output-format": "raw",
            "output-dir": directory,
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        command = [sys.executable, "-m", "ethosu.vela", *flags, str(flatbuffer.resolve())]
        vela = subprocess.run(command, capture_output=True, text=True, check=False)
        summary = next(Path(directory).glob("*_summary_*.csv"), None)
        if vela.returncode or summary is None:
            raise RuntimeError(f"Vela refused it: {(vela.stdout + vela.stderr).strip()[-300:]}")
        [row] = csv.DictReader(summary.read_text(encoding="utf-8").splitlines())
    return {"cycles": float(row["cycles_total"]), "sram_kib": float(row["sram_memory_used"])}
