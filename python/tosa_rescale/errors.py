"""The one family of exceptions that the package raises."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Diagnostic:
    """One fault, as data."""

    cause: str
    op: str | None = None  # <module path>/<node> in a PyTorch program.
    place: str | None = None  # A file, with its line where that is known.
    kind: str | None = None  # One word, such as "unsupported" or "overflow".

    def __str__(self) -> str:
        return ": ".join(part for part in (self.place, "error", self.op, self.cause) if part)


class Error(Exception):
    """Base of the family. Its text names the file, the place and the cause.

    `diagnostics` has the same as fields, for each fault. `op`, `place` and `kind` are the first's.
    """

    def __init__(self, message: str, diagnostics: Iterable[Diagnostic] = ()) -> None:
        super().__init__(message)
        self.diagnostics = tuple(diagnostics) or (Diagnostic(message),)

    @classmethod
    def of(cls, *diagnostics: Diagnostic) -> Self:
        """The error whose text is these diagnostics, one to a line."""
        return cls("\n".join(map(str, diagnostics)), diagnostics)

    @classmethod
    def in_file(cls, path: object, cause: str) -> Self:
        return cls.of(Diagnostic(cause, place=str(path), kind="file"))

    @property
    def op(self) -> str | None:
        return self.diagnostics[0].op

    @property
    def place(self) -> str | None:
        return self.diagnostics[0].place

    @property
    def kind(self) -> str | None:
        return self.diagnostics[0].kind


class InputError(Error):
    """A file, array or argument cannot be read, or is not what was asked for."""


class CompileError(Error):
    """The program was read, but cannot become integer TOSA that keeps the numeric promise."""


class RunError(Error):
    """The reference model failed, found the result unpredictable, or ran out of time."""
