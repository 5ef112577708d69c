"""Loads a program, and runs its commands in order."""

import time
from collections.abc import Callable
from contextlib import closing
from functools import lru_cache

import numpy as np

from ..errors import InputError, RunError
from ..extras import explain_missing_extra
from ..files import StrPath, read_input
from ..options import DEFAULT_TIMEOUT_SECONDS, require_timeout
from ..ports import Array, as_array, checked_integers, in_order
from .commands import TABLE_BYTES
from .dma import dma
from .elementwise import elementwise
from .fault import Fault
from .files import WEIGHTS, Tensor, read_program
from .machine import Machine
from .memory import ON_CHIP, Memory
from .registers import U55_FIXED, Registers
from .resize import resize
from .weights import WeightReader
from .windows import conv, depthwise, pool

_OPERATIONS: dict[str, Callable[[Machine], None]] = {
    each.__name__: each for each in (conv, depthwise, pool, elementwise, resize, dma)
}
# With no more on-chip memory than this, an op without a table uses the tables' place itself.
_SHARED_TABLE_MEMORY_BYTES = 16 * 1024


def run_npu(
    program: bytes | StrPath, *codes: object, timeout: float = DEFAULT_TIMEOUT_SECONDS
) -> list[Array]:
    """Runs Vela's output on the simulated NPU, and returns a list of its outputs.

    `program` is the path or the content of a `.tflite` or a raw `.npz`. Inputs bind by position,
    and need the number of elements that the file gives, since Vela changes shapes. An unsigned
    array passes its bits. Outputs have the file's shapes and types.
    """
    name = "<program>" if isinstance(program, bytes) else str(program)
    content = program if isinstance(program, bytes) else read_input(program)
    return _loaded(content, name).run(*codes, timeout=timeout)


class Simulator:
    """A program that is ready to run many times. Its first run decodes the weights."""

    def __init__(self, content: bytes, name: str) -> None:
        self._name = name
        try:
            with explain_missing_extra():
                self.program = read_program(content)
        except Fault as fault:
            raise InputError(f"{name}: error: cannot load it for the NPU: {fault}") from None
        self.inputs, self.outputs = self.program.inputs, self.program.outputs
        self._npu = self.program.payload.npu
        self.accelerator = f"{self._npu.product}-{self._npu.macs}"
        self._weights = WeightReader(self._npu)
        # Noise, so that a program that reads what it never wrote gives wrong values.
        random = np.random.default_rng(0)
        sizes = {**self.program.region_sizes, ON_CHIP: self._npu.on_chip_bytes}
        self._noise = {key: np.frombuffer(random.bytes(n), np.uint8) for key, n in sizes.items()}

    def run(self, *codes: object, timeout: float = DEFAULT_TIMEOUT_SECONDS) -> list[Array]:
        require_timeout(timeout)
        in_order(codes, {}, [port.name for port in self.inputs])
        regions = {key: noise.copy() for key, noise in self._noise.items()}
        memory = Memory(regions | {WEIGHTS: np.frombuffer(self.program.weights, np.uint8)})

        def place(port: Tensor) -> Array:
            if port.offset is None or not port.size:
                return np.empty(port.shape, port.dtype)
            return memory.view(port.region, port.offset, port.shape, port.dtype)

        for variable, code in self.program.variables:
            place(variable)[...] = np.int64(code)
        for port, values in zip(self.inputs, codes, strict=True):
            place(port)[...] = _stored(values, port)
        registers = Registers({} if self._npu.is_u85 else U55_FIXED)
        with closing(self._weights.decoder), explain_missing_extra():
            self._execute(Machine(self._npu, registers, memory, self._weights), timeout)
        return [place(port).copy() for port in self.outputs]

    def _execute(self, machine: Machine, timeout: float) -> None:
        steps = self.program.payload.steps
        index_at = {step.offset: index for index, step in enumerate(steps)}
        deadline = time.monotonic() + timeout
        index = 0
        while index < len(steps):
            step = steps[index]
            index += 1
            machine.registers.update(step.writes)
            try:
                if step.operation == "stop":
                    return
                if step.operation == "branch":
                    if _is_taken(machine):
                        index = index_at.get(machine.registers["branch.target"], len(steps))
                elif step.operation:
                    _OPERATIONS[step.operation](machine)
                    self._overwrite_shared_tables(machine, step.operation)
            except Fault as fault:
                raise RunError(
                    f"{self._name}: error: the {step.operation} at byte {step.offset} of the"
                    f" command stream fails on {self.accelerator}: {fault}"
                ) from None
            if time.monotonic() > deadline:
                raise RunError(
                    f"{self._name}: error: the simulator did not finish in {timeout:g} s. If no"
                    " loop in the graph is endless, allow more time with `timeout`"
                )
        raise RunError(f"{self._name}: error: the command stream ends without a stop")

    def _overwrite_shared_tables(self, machine: Machine, operation: str) -> None:
        if (
            not self._npu.is_u85
            and self._npu.on_chip_bytes <= _SHARED_TABLE_MEMORY_BYTES
            and operation != "dma"
            and machine.registers["activation"] != "table"
        ):
            machine.memory.regions[ON_CHIP][-TABLE_BYTES:] = self._noise[ON_CHIP][-TABLE_BYTES:]


_loaded = lru_cache(maxsize=1)(Simulator)


def _is_taken(machine: Machine) -> bool:
    if not machine.registers["branch.if_set"]:
        return True
    if machine.result_flag is None:
        raise Fault("no op before it has set the result flag")
    return machine.result_flag


def _stored(values: object, port: Tensor) -> Array:
    array = as_array(values, port.name)
    if array.size != port.size:
        raise InputError(
            f"input '{port.name}' must have {port.size} elements, as in the shape {port.shape},"
            f" not the shape {array.shape}"
        )
    if port.dtype.kind == "b":
        checked_integers(array, port.name, 0, 1)
    elif not (array.dtype.kind == "u" and array.itemsize == port.dtype.itemsize):
        checked_integers(array, port.name, np.iinfo(port.dtype).min, np.iinfo(port.dtype).max)
    return array.astype(port.dtype).reshape(port.shape)
