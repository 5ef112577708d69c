"""Compiles integer TOSA for this computer's CPU with IREE."""

import subprocess
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np

from ..arm import flatbuffer
from ..arm.reference import Runner
from ..errors import RunError
from .runnable import Codes

_OPTIONS = (
    "--iree-input-type=tosa",
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-llvmcpu-disable-distribution",  # Each core has a sample of its own.
    # These three save a third of the compile, and cost nothing in a run.
    "--iree-opt-const-eval=false",
    "--iree-llvmcpu-debug-symbols=false",
    "--verify=false",
)
# A rough fit to the compile times of one layer, of MobileNetV2 and of a transformer.
_LEAST_COMPILE_SECONDS = 1.0
_COMPILE_SECONDS_PER_OP = 0.06
_COMPILE_TIMEOUT_SECONDS = 1800.0
_MAX_MESSAGE_LENGTH = 300


def is_installed() -> bool:
    return all(map(find_spec, ("iree", "iree.compiler", "iree.runtime")))


@dataclass(frozen=True)
class Graph:
    runner: Runner
    bytecode: bytes | None = field(repr=False)

    @cached_property
    def compile_seconds(self) -> float:
        operators = flatbuffer.producers(self.runner.content).values()
        computed = sum(bool(operator.inputs) for operator in operators)
        return _LEAST_COMPILE_SECONDS + _COMPILE_SECONDS_PER_OP * computed

    def compile(self) -> Callable[[Codes], Codes]:
        """A function that any thread may call."""
        from iree import runtime

        binary = self._binary()
        own = threading.local()

        def run(codes: Codes) -> Codes:
            signed = self.runner.stored(codes)
            try:
                if not hasattr(own, "function"):
                    own.function = _entry(runtime, binary)
                results = own.function(*signed)
            except (RuntimeError, ValueError) as error:
                raise RunError(f"IREE cannot run the graph: {error}") from None
            results = [results] if len(self.runner.outputs) == 1 else results
            pairs = zip(results, self.runner.outputs, strict=True)
            return [np.array(x.to_host(), port.dtype) for x, port in pairs]

        return run

    def _binary(self) -> bytes:
        from iree.compiler.tools.binaries import find_tool

        try:
            process = subprocess.run(
                [find_tool("iree-compile"), "-", *_OPTIONS],
                input=self.bytecode or flatbuffer.deserialize(self.runner.content, "<graph>"),
                capture_output=True,
                timeout=_COMPILE_TIMEOUT_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired as error:
            raise RunError(f"its compile did not finish in {error.timeout:.0f} s") from None
        if process.returncode:
            raise RunError(process.stderr.decode(errors="replace")[:_MAX_MESSAGE_LENGTH])
        return process.stdout


def _entry(runtime: Any, binary: bytes) -> Any:
    context = runtime.SystemContext(config=runtime.Config("local-sync"))
    module = runtime.VmModule.copy_buffer(context.instance, binary)
    context.add_vm_module(module)
    [name] = (name for name in module.function_names if not name.startswith("__"))
    return context.modules[module.name][name]
