"""The result of a compile."""

from dataclasses import dataclass, field
from functools import cached_property

from .arm import flatbuffer
from .arm.reference import Runner
from .files import StrPath, atomic_output, suffix_of
from .native import parse
from .options import DEFAULT_TIMEOUT_SECONDS, OUTPUT_SUFFIXES
from .ports import Array, Port, in_order


@dataclass(frozen=True, eq=False)
class State:
    """An output whose codes are the next frame's codes of an input."""

    name: str
    input: int
    output: int
    initial: Array = field(repr=False)  # The input's codes at the first frame.


@dataclass(frozen=True, eq=False)
class Compiled:
    """An integer-only TOSA 1.0 graph that is proved free of overflow."""

    name: str
    target: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    bytecode: bytes = field(repr=False)
    state: tuple[State, ...] = ()

    @property
    def mlir(self) -> str:
        """The graph as MLIR text."""
        return parse(self.bytecode, self.name).text()

    @cached_property
    def flatbuffer(self) -> bytes:
        """The content of the `.tosa` file."""
        return flatbuffer.serialize(self.bytecode, self.name)

    def save(self, path: StrPath) -> None:
        """Writes `.tosa`, `.mlir` or `.mlirbc`. An old file survives any failure."""
        suffix = suffix_of(path, OUTPUT_SUFFIXES)
        with atomic_output(path) as file:
            if suffix == ".tosa":
                file.write(self.flatbuffer)
            elif suffix == ".mlir":
                file.write(parse(self.bytecode, self.name).text(locations=True).encode())
            else:
                file.write(self.bytecode)

    def run(
        self, *inputs: object, timeout: float = DEFAULT_TIMEOUT_SECONDS, **named: object
    ) -> Array | tuple[Array, ...]:
        """Runs the graph on the reference model, with real values in and out.

        Takes NumPy arrays or torch tensors, in order or by name. Returns an array, or a tuple for
        several outputs. Raises `RunError` after `timeout` seconds.
        """
        values = in_order(inputs, named, [port.name for port in self.inputs])
        codes = [port.quantize(x) for port, x in zip(self.inputs, values, strict=True)]
        results = zip(self.outputs, self._run(codes, timeout), strict=True)
        return _one_or_tuple([port.dequantize(result) for port, result in results])

    def run_codes(
        self, *inputs: object, timeout: float = DEFAULT_TIMEOUT_SECONDS, **named: object
    ) -> Array | tuple[Array, ...]:
        """Like `run`, with the integer codes that the device would take and return."""
        values = in_order(inputs, named, [port.name for port in self.inputs])
        codes = [port.checked_codes(x) for port, x in zip(self.inputs, values, strict=True)]
        return _one_or_tuple(self._run(codes, timeout))

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self.flatbuffer, self.name)

    def _run(self, codes: list[Array], timeout: float) -> list[Array]:
        results = self._runner.run(*codes, timeout=timeout)
        return [r.astype(port.dtype) for port, r in zip(self.outputs, results, strict=True)]


def _one_or_tuple(arrays: list[Array]) -> Array | tuple[Array, ...]:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)
