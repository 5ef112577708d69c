"""Compiles integer TOSA for this computer's CPU with IREE."""

import re
import subprocess
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np

from ..arm import flatbuffer
from ..arm.reference import Runner
from ..errors import RunError
from .runnable import Codes

_TO_LINALG = """builtin.module(func.func(
    tosa-to-scf, tosa-optional-decompositions, canonicalize,
    tosa-to-linalg-named{prefer-conv2d-kernel-layout-hwcf=true}, canonicalize,
    tosa-to-linalg, tosa-to-arith, tosa-to-tensor, canonicalize))"""
_INT48_DATA = re.compile(rb'dense<"0x(\w*+)("> : tensor<[\dx]*i48>)')
_OPTIONS = (
    "--iree-input-type=none",
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-llvmcpu-disable-distribution",  # Each core has a sample of its own.
    # These three save a third of the compile, and cost nothing in a run.
    "--iree-opt-const-eval=false",
    "--iree-llvmcpu-debug-symbols=false",
    "--verify=false",
)
# A rough fit to the compile times of MobileNetV2 and of small graphs, on one core.
_LEAST_COMPILE_SECONDS = 1.0
_COMPILE_SECONDS_PER_PRODUCT, _COMPILE_SECONDS_PER_OTHER_OP = 0.15, 0.01
_COMPILE_TIMEOUT_SECONDS = 1800.0
_MAX_MESSAGE_LENGTH = 300


def is_installed() -> bool:
    return all(map(find_spec, ("iree", "iree.compiler", "iree.runtime")))


@dataclass(frozen=True)
class Graph:
    runner: Runner

    @cached_property
    def compile_seconds(self) -> float:
        operators = flatbuffer.producers(self.runner.content).values()
        return _LEAST_COMPILE_SECONDS + sum(
            _COMPILE_SECONDS_PER_PRODUCT if operator.is_product else _COMPILE_SECONDS_PER_OTHER_OP
            for operator in operators
            if operator.inputs
        )

    def compile(self) -> Callable[[Codes], Codes]:
        """A function that any thread may call."""
        from iree import runtime

        binary = _binary(_linalg(self.runner.content))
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


def _linalg(content: bytes) -> bytes:
    """The graph as text for IREE, lowered by MLIR's own passes and with int48 made int64.

    IREE's way from TOSA loses the sign of an int48 constant, and fails on a depthwise convolution
    in int16. Generic syntax is the same in each version of MLIR.
    """
    from torch_mlir import ir, passmanager

    try:
        with ir.Context():
            module = ir.Module.parse(flatbuffer.deserialize(content, "<graph>"))
            passmanager.PassManager.parse(_TO_LINALG).run(module.operation)
            text = module.operation.get_asm(binary=True, print_generic_op_form=True)
    except ir.MLIRError as error:
        raise RunError(str(error)[:_MAX_MESSAGE_LENGTH]) from None
    return _INT48_DATA.sub(_widen, text).replace(b"i48", b"i64")


def _widen(match: re.Match[bytes]) -> bytes:
    """Six bytes as the high ones of eight, shifted down with their sign."""
    stored = np.frombuffer(bytes.fromhex(match[1].decode()), np.uint8).reshape(-1, 6)
    values = np.pad(stored, ((0, 0), (2, 0))).view("<i8") >> 16
    return b'dense<"0x%s%s' % (values.tobytes().hex().encode(), match[2])


def _binary(linalg: bytes) -> bytes:
    from iree.compiler.tools.binaries import find_tool

    try:
        process = subprocess.run(
            [find_tool("iree-compile"), "-", *_OPTIONS],
            input=linalg,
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
