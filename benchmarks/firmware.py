"""Builds models for each NPU family, and holds each `.pte` against ExecuTorch's own.

Usage: python -m benchmarks.firmware [--models NAME ...] [--many SAMPLES]
"""

import argparse
import itertools
import json
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import numpy as np

import tosa_rescale
from tosa_rescale import Compiled
from tosa_rescale.arm import vela

from . import zoo
from .environment import peer_python
from .markdown import print_table

_ROOT = Path(__file__).parent.parent
_TARGETS = ("ethos-u55", "ethos-u65", "ethos-u85")
_Result = TypeVar("_Result")


def _timed(work: Callable[[], _Result]) -> tuple[_Result, float]:
    """In CPU seconds, with the child processes that have ended, which Vela's server has not."""
    start = sum(os.times()[:4])
    return work(), sum(os.times()[:4]) - start


def _build_row(compiled: Compiled, peer: Path) -> list[str]:
    accelerator = vela.USUAL_ACCELERATORS[compiled.target]
    with TemporaryDirectory() as directory:
        files = [Path(directory, "graph.tosa"), Path(directory, "program.pte")]
        compiled.save(files[0])
        firmware, seconds = _timed(lambda: compiled.build(accelerator))
        firmware.save(files[1])
        command = [str(peer), "-m", "benchmarks.pte_peer", *map(str, files), accelerator]
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        answer = subprocess.run(
            command, cwd=_ROOT, env=environment, capture_output=True, check=True
        )
    peers = json.loads(answer.stdout.splitlines()[-1])
    shapes = [list(port.shape) for port in (*compiled.inputs, *compiled.outputs)]
    is_read = (peers["delegate"], peers["shapes"]) == ("EthosUBackend", shapes)
    return [
        accelerator,
        *(f"{x:,}" for x in (firmware.cycles, firmware.sram_bytes, firmware.flash_bytes)),
        f"{seconds:.1f}",
        *("yes" if holds else "NO" for holds in (peers["same_bytes"], is_read)),
    ]


def _many_row(compiled: Compiled, workload: zoo.Workload, count: int) -> list[str]:
    """`run` is timed on the held-out samples alone, and scaled."""
    compiled.run(*workload.held_out[0])
    singly, seconds = _timed(lambda: [compiled.run(*x) for x in workload.held_out])
    run_seconds = seconds * count / len(singly)
    samples = list(itertools.islice(itertools.cycle(workload.held_out), count))
    results, many_seconds = _timed(lambda: list(compiled.run_many(samples)))
    is_same = all(map(np.array_equal, results, itertools.cycle(singly)))
    figures = (run_seconds, many_seconds, run_seconds / many_seconds)
    return [*(f"{x:.1f}" for x in figures), "yes" if is_same else "NO"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.firmware", description=__doc__)
    parser.add_argument(
        "--models", nargs="+", choices=zoo.RECIPES, default=["mobilenetv2", "resnet18"]
    )
    parser.add_argument("--many", type=int, metavar="SAMPLES", help="time run_many instead")
    parser.add_argument("--peer-env", type=Path, default=_ROOT / "build" / "peer")
    arguments = parser.parse_args()
    rows = []
    for name in arguments.models:
        workload = zoo.prepare(zoo.RECIPES[name])
        program = tosa_rescale.quantize(workload.model, workload.calibration, "int8", verbose=False)
        if arguments.many:
            rows.append([name, *_many_row(tosa_rescale.compile(program), workload, arguments.many)])
            continue
        peer = peer_python(arguments.peer_env)
        rows += [[name, *_build_row(tosa_rescale.compile(program, x), peer)] for x in _TARGETS]
    if arguments.many:
        header = ["`run`, s", "`run_many`, s", "Times as fast", "Same bits"]
    else:
        header = ["NPU", "Cycles", "SRAM", "Flash", "Check, s"]
        header += ["Peer's bytes", "Peer reads it"]
    print_table("In int8, with times in CPU seconds:", ["Model", *header], rows)


if __name__ == "__main__":
    main()
