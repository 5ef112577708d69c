"""The one family of exceptions that the package raises."""


class Error(Exception):
    """Base of the family. Its text names the file, the place and the cause."""


class InputError(Error):
    """A file, array or argument cannot be read, or is not what was asked for."""


class CompileError(Error):
    """The program was read, but cannot become integer TOSA that keeps the numeric promise."""


class RunError(Error):
    """The reference model failed, found the result unpredictable, or ran out of time."""
