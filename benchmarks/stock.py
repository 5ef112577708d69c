"""Cycles on stock models, each tool with its own int8 quantizer, beside the floor."""

import shutil
import subprocess
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import tosa_rescale
from tosa_rescale.arm import vela
from tosa_rescale.frontend import load_program

from .bench import Bench, Result
from .environment import litert_python
from .markdown import MISSING, print_table
from .zoo import stock

PEERS = {"executorch": "ExecuTorch", "litert": "LiteRT"}
_MACS_PER_CYCLE = {"ethos-u55": 128, "ethos-u85": 256}  # Of `vela.USUAL_ACCELERATORS`.
_CALIBRATION_SAMPLES = 2  # Scales have next to no effect on cycles.

Results = dict[str, Result]  # By target.


def compare_stock(bench: Bench, names: list[str], peers: Sequence[str], litert: Path) -> None:
    tools: dict[str, Callable[[Bench, str], Results]] = {
        "executorch": _executorch,
        "litert": partial(_litert, environment=litert),
    }
    rows: dict[str, list[list[str]]] = {target: [] for target in vela.NPUS}
    for name in names:
        bench.add_model(name, stock.RECIPES[name])
        ours, products = _ours(bench, name), _products(bench, name)
        theirs = [tools[peer](bench, name) for peer in peers]
        for target, table in rows.items():
            floor = products / _MACS_PER_CYCLE[target]
            table.append([name, *_cells(floor, ours[target], [x[target] for x in theirs])])
            print(target, *table[-1], sep=" | ", file=sys.stderr)
    for target, table in rows.items():
        header = ["Model", "Floor", "tosa-rescale", *map(PEERS.get, peers), "Share", "SRAM MiB"]
        print_table(f"Millions of cycles on {target}.", list(map(str, header)), table)


def _cells(floor: float, ours: Result, peers: list[Result]) -> list[str]:
    """The share is of the better peer that keeps the whole model on the NPU."""

    def cycles(result: Result) -> str:
        if "cycles" not in result:
            return MISSING
        on_cpu = f" and {result['cpu_ops']} CPU ops" if result.get("cpu_ops") else ""
        return f"{result['cycles'] / 1e6:.2f}{on_cpu}"

    whole = [x["cycles"] for x in peers if "cycles" in x and not x.get("cpu_ops")]
    share = f"{ours['cycles'] / min(whole):.2f}" if whole and "cycles" in ours else MISSING
    sram = f"{ours['sram_kib'] / 1024:.2f}" if "sram_kib" in ours else MISSING
    return [f"{floor / 1e6:.2f}", cycles(ours), *map(cycles, peers), share, sram]


def _calibration(bench: Bench, name: str) -> list[torch.Tensor]:
    samples = torch.load(bench.path(name, "pt"))["calibration"][:_CALIBRATION_SAMPLES]
    return [image for [image] in samples]


def _products(bench: Bench, name: str) -> int:
    """The multiplications of the float model's convolutions and matrix products."""
    module = load_program(bench.path(name, "float", "pt2")).module()
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        module(_calibration(bench, name)[0])
    return int(counter.get_total_flops()) // 2


def _ours(bench: Bench, name: str) -> Results:
    results = {}
    source, calibration = bench.path(name, "float", "pt2"), _calibration(bench, name)
    for target in vela.NPUS:
        label = f"compile {name} for {target}"
        try:
            with warnings.catch_warnings(action="ignore"):  # Random weights quantize poorly.
                program = tosa_rescale.quantize(
                    source, calibration, "int8", target=target, verbose=False
                )
            flatbuffer = tosa_rescale.compile(program, target).flatbuffer
            results[target] = bench.estimate("ours", label, flatbuffer, target)
        except tosa_rescale.Error as error:
            results[target] = bench.failure("ours", label, str(error))
    return results


def _executorch(bench: Bench, name: str) -> Results:
    return {x: bench.compile("peer", name, "arm8", x, run=False) for x in vela.NPUS}


def _litert(bench: Bench, name: str, environment: Path) -> Results:
    label, path = f"convert {name}", bench.path(name, "tflite")
    if not path.exists() and (cause := _convert(bench, name, environment)):
        return dict.fromkeys(vela.NPUS, bench.failure("litert", label, cause))
    estimate = partial(bench.estimate, "litert", label, path.read_bytes())
    return {x: bench.kept("litert", f"{name} for {x}", partial(estimate, x)) for x in vela.NPUS}


def _convert(bench: Bench, name: str, environment: Path) -> str | None:
    """Writes the model's `.tflite`, or returns why not."""
    print(f"litert: convert {name}", file=sys.stderr)
    with TemporaryDirectory(prefix="tosa-rescale-bench-") as temporary:
        folder, images = Path(temporary), np.stack(_calibration(bench, name))
        (folder / "float.pt2").symlink_to(bench.path(name, "float", "pt2"))
        np.save(folder / "calibration.npy", images)
        np.save(folder / "unseen.npy", images[:1])
        script = Path(__file__).absolute().with_name("peer_quantizers.py")
        command = [str(litert_python(environment)), "-P", str(script), "litert"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if not (model := folder / "quantized.tflite").exists():
            return done.stderr[-300:] or "it wrote nothing"
        shutil.move(model, bench.path(name, "tflite"))
    return None
