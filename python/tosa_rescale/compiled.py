"""The result of a compile."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .arm import flatbuffer
from .arm.reference import Runner
from .files import StrPath, atomic_output, suffix_of
from .native import parse
from .options import OUTPUT_SUFFIXES, VELA_TIMEOUT_SECONDS
from .ports import Port, State
from .running.runnable import Codes, Runnable

if TYPE_CHECKING:
    from .firmware import Firmware


@dataclass(frozen=True, eq=False)
class Compiled(Runnable):
    """An integer-only TOSA 1.0 graph that is proved free of overflow.

    It runs on Arm's reference model.
    """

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

    def build(
        self,
        accelerator: str,
        *,
        system_config: str | None = None,
        memory_mode: str | None = None,
        config: StrPath | None = None,
        samples: Iterable[Any] | None = None,
        timeout: float = VELA_TIMEOUT_SECONDS,
    ) -> "Firmware":
        """Runs Vela, and checks its result on the simulated NPU against the reference model.

        `accelerator`, `system_config` and `memory_mode` are Vela's names; `config` is the path of
        an `.ini` that defines more. The check uses the first of `samples`, if given, beside inputs
        of its own. `timeout` limits Vela, and each run of the check.
        """
        from .arm.vela_settings import choose_settings
        from .firmware import build, require_suitable

        require_suitable(accelerator, self.target)
        settings = choose_settings(accelerator, system_config, memory_mode, config)
        return build(self, settings, samples, timeout)

    @cached_property
    def runner(self) -> Runner:
        return Runner(self.flatbuffer, self.name)

    def _execute(self, codes: Codes, timeout: float) -> Codes:
        return self.runner.run(*codes, timeout=timeout)

    def _execute_many(self, rows: Iterator[Codes], count: int, timeout: float) -> Iterator[Codes]:
        from .running.many import run_many

        return run_many(self.runner, rows, count, timeout)
