"""Reading and writing the user's files."""

import io
import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from .errors import InputError
from .options import MAX_FILE_BYTES

StrPath = str | os.PathLike[str]


def suffix_of(path: StrPath, allowed: Collection[str]) -> str:
    """The extension in lower case, which must be one of `allowed`."""
    suffix = Path(path).suffix.lower()
    if suffix not in allowed:
        raise InputError(f"{path}: error: expected a name that ends in {' or '.join(allowed)}")
    return suffix


@contextmanager
def open_input(path: StrPath) -> Iterator[io.BufferedReader]:
    """Opens a file that has content and is within the size limit."""
    try:
        with Path(path).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size > MAX_FILE_BYTES:
                raise InputError(
                    f"{path}: error: the file has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}"
                )
            if not file.peek(1):
                raise InputError(f"{path}: error: the file is empty")
            yield file
    except OSError as error:
        raise InputError(f"{path}: error: cannot read it: {error.strerror or error}") from None


def read_input(path: StrPath) -> bytes:
    with open_input(path) as file:
        return file.read()


@contextmanager
def atomic_output(path: StrPath) -> Iterator[BinaryIO]:
    """Yields a file that takes the place of `path` only once it is complete."""
    destination = Path(os.path.realpath(path))
    draft = destination.parent / f".tosa-rescale-{secrets.token_hex(8)}.tmp"
    try:
        if destination.exists() and not destination.is_file():
            raise InputError(f"{path}: error: cannot write it: not a regular file")
        try:
            with draft.open("xb") as file:
                yield file
            if destination.exists():
                shutil.copymode(destination, draft)
            draft.replace(destination)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: error: cannot write it: {error.strerror or error}") from None
