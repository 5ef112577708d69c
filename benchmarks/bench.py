"""Makes each model's files on demand, and hands jobs to the two compilers' workers."""

import json
import re
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch

from tosa_rescale import RunError
from tosa_rescale.arm import vela

from . import zoo
from .environment import peer_python

Result = dict[str, Any]

OUR_QUANTIZERS = ("int8", "int16", "auto")
PEER_QUANTIZERS = ("arm8", "arm16", "xnnpack")


def _side_of(quantizer: str) -> str:
    return "ours" if quantizer in OUR_QUANTIZERS else "peer"


class Bench(ExitStack):
    """A result that could not be had is `{"error": cause}`, and is listed in `failures`."""

    def __init__(self, directory: Path, peer_environment: Path) -> None:
        super().__init__()
        self.directory = directory.absolute()
        self.failures: list[str] = []
        self._peer_environment = peer_environment
        self._workers: dict[str, subprocess.Popen[str]] = {}

    def path(self, *parts: str) -> Path:
        return self.directory / ".".join(parts)

    def add_model(self, name: str, recipe: zoo.Recipe) -> None:
        if self.path(name, "float", "pt2").exists():
            return
        workload = zoo.prepare(recipe)
        expected = [workload.model(*inputs) for inputs in workload.held_out]
        samples = {"calibration": workload.calibration, "held_out": workload.held_out}
        torch.save(samples | {"expected": expected}, self.path(name, "pt"))
        program = torch.export.export(workload.model, workload.calibration[0])
        torch.export.save(program, self.path(name, "float", "pt2"))

    def quantize(self, name: str, quantizer: str) -> Result:
        return self._ask(
            _side_of(quantizer),
            f"quantize {name} with {quantizer}",
            action="quantize",
            program=self.path(name, "float", "pt2"),
            data=self.path(name, "pt"),
            quantizer=quantizer,
            output=self.path(name, quantizer, "pt2"),
        )

    def program(self, name: str, quantizer: str) -> Path:
        if not (path := self.path(name, quantizer, "pt2")).exists():
            self.quantize(name, quantizer)
        return path

    def simulate(self, name: str, quantizer: str) -> Result:
        program, data = self.program(name, quantizer), self.path(name, "pt")
        label = f"simulate {name} ({quantizer})"
        return self._ask(_side_of(quantizer), label, action="simulate", program=program, data=data)

    def compile(self, side: str, name: str, quantizer: str, target: str, run: bool) -> Result:
        """Gives `seconds`, `peak_mib`, with `run` also `sqnr`, and for an NPU Vela's estimates."""
        output = self.path(name, quantizer, side, target, "tosa")
        label = f"compile {name} ({quantizer}) for {target}"
        result = self._ask(
            side,
            label,
            action="compile",
            program=self.program(name, quantizer),
            data=self.path(name, "pt") if run else None,
            target=target,
            output=output,
        )
        if "error" in result or target not in vela.NPUS:
            return result
        return result | self.estimate(side, label, output.read_bytes(), target)

    def estimate(self, side: str, label: str, model: bytes, target: str) -> Result:
        try:
            found = vela.estimate(model, target)
        except RunError as error:
            return self.failure(side, label, str(error))
        cpu_ops = sum(not step.on_npu for step in found.passes)
        return {"cycles": found.cycles, "sram_kib": found.sram_kib, "cpu_ops": cpu_ops}

    def kept(self, side: str, label: str, measure: Callable[[], Result]) -> Result:
        """A peer takes minutes for a model, so a work folder keeps its figures."""
        if not (path := self.path(side, re.sub(r"\W+", "-", label), "json")).exists():
            if "error" in (result := measure()):
                return result
            path.write_text(json.dumps(result), encoding="utf-8")
        return dict(json.loads(path.read_text(encoding="utf-8")))

    def _ask(self, side: str, label: str, **job: object) -> Result:
        send = partial(self._send, side, label, job)
        return send() if side == "ours" else self.kept(side, label, send)

    def _send(self, side: str, label: str, job: dict[str, object]) -> Result:
        print(f"{side}: {label}", file=sys.stderr)
        worker = self._worker(side)
        assert worker.stdin and worker.stdout
        print(json.dumps(job, default=str), file=worker.stdin, flush=True)
        if not (reply := worker.stdout.readline()):
            log = self.path(side, "log").read_text(encoding="utf-8", errors="replace")
            sys.exit(f"{log[-2000:]}\nerror: the worker for '{side}' stopped")
        result: Result = json.loads(reply)
        return self.failure(side, label, result["error"]) if "error" in result else result

    def failure(self, side: str, label: str, cause: str) -> Result:
        self.failures.append(f"{side}, {label}: {' '.join(cause.split())[:300]}")
        return {"error": cause}

    def _worker(self, side: str) -> "subprocess.Popen[str]":
        if side not in self._workers:
            python = peer_python(self._peer_environment) if side == "peer" else sys.executable
            worker = subprocess.Popen(
                [python, "-m", "benchmarks.worker", side],
                cwd=Path(__file__).parent.parent,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self.enter_context(self.path(side, "log").open("wb")),
                encoding="utf-8",
            )
            self._workers[side] = self.enter_context(worker)
        return self._workers[side]
