"""Does one compiler's jobs, in that compiler's environment: a JSON line in, a JSON line out.

Each job runs in a fork of this process. So it pays for no import, and gains from no earlier job.
"""

import gc
import importlib
import json
import multiprocessing
import os
import re
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from .accuracy import sqnr


def _memory_mib(field: str) -> float:
    status = Path("/proc/self/status").read_text(encoding="utf-8")
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) / 1024


def _cpu_seconds() -> float:
    """Of this process and of those that it has waited for, such as Arm's serializer."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def _quantize(side: Any, program: str, data: str, quantizer: str, output: str) -> dict[str, Any]:
    float_program, calibration = torch.export.load(program), torch.load(data)["calibration"]
    start = _cpu_seconds()
    quantized = side.quantize(float_program, calibration, quantizer)
    seconds = _cpu_seconds() - start
    torch.export.save(quantized, output)
    types = [x.args[-1] for x in quantized.graph.nodes if ".quantize_per_tensor" in str(x.target)]
    return {"seconds": seconds, "int16_share": types.count(torch.int16) / max(len(types), 1)}


def _simulate(_: Any, program: str, data: str) -> dict[str, Any]:
    return {"sqnr": _held_out_sqnr(torch.export.load(program).module(), data)}


def _compile(side: Any, program: str, data: str | None, target: str, output: str) -> dict[str, Any]:
    quantized = side.load(program)
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5", encoding="utf-8")  # Resets the peak.
    resident, start = _memory_mib("VmRSS"), _cpu_seconds()
    run = side.compile_to_file(quantized, target, Path(output))
    result = {"seconds": _cpu_seconds() - start, "peak_mib": _memory_mib("VmHWM") - resident}
    return result | ({"sqnr": _held_out_sqnr(run, data)} if data else {})


def _held_out_sqnr(run: Any, data: str) -> float:
    samples = torch.load(data)
    return sqnr(samples["expected"], [run(*inputs) for inputs in samples["held_out"]])


def _do(side: str, action: str, **arguments: Any) -> dict[str, Any]:
    actions: dict[str, Any] = {"quantize": _quantize, "simulate": _simulate, "compile": _compile}
    try:
        return dict(actions[action](importlib.import_module(f"benchmarks.{side}"), **arguments))
    except Exception as error:  # A refusal is a result, and goes into the table.
        return {"error": f"{type(error).__name__}: {error}"}


def _finish_lazy_imports(name: str) -> None:
    side = importlib.import_module(f"benchmarks.{name}")
    example = (torch.randn(1, 3, 4, 4),)
    program = torch.export.export(torch.nn.Conv2d(3, 3, 1), example)
    quantized = side.quantize(program, [example], "arm8" if name == "peer" else "int8")
    with TemporaryDirectory() as directory:
        side.compile_to_file(quantized, "tosa", Path(directory, "graph.tosa"))


def main() -> None:
    side = sys.argv[1]
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)  # Whatever a library prints is no reply.
    torch.set_num_threads(1)
    _finish_lazy_imports(side)
    for line in sys.stdin:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as fork:
            job = fork.submit(_do, side, **json.loads(line))
            crash = job.exception()
            reply = {"error": str(crash)} if crash else job.result()
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
