"""The zip archive that `torch.export.save` writes. Needs no torch, so a wrong file fails fast."""

import json
import textwrap
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..errors import Error, InputError
from ..files import StrPath, open_input
from ..options import MAX_FILE_BYTES
from .collector import collector_paused

_PROGRAM = "models/model.json"
_SCHEMA_MAJOR = 8  # That of PyTorch 2.6 to 2.13.
_PLAIN_TENSOR_FILES = ("weight_", "tensor_")


class Payload(NamedTuple):
    """A stored tensor: its entry in the archive's index, and the bytes that it is a view of."""

    entry: dict[str, Any]
    content: bytearray


class Archive(NamedTuple):
    path: StrPath
    program: dict[str, Any]
    weights: dict[str, Payload]
    constants: dict[str, Payload]


@contextmanager
def loading(path: StrPath) -> Iterator[None]:
    """Blames the file for any failure."""
    try:
        with collector_paused():
            yield
    except Error:
        raise
    except Exception as error:  # Damage may show as any type of error, in zipfile, json or here.
        cause = textwrap.shorten(str(error).partition("\n")[0], 300)
        if not isinstance(error, ValueError):
            cause = f"it is malformed ({type(error).__name__}: {cause})"
        raise InputError.in_file(path, f"cannot load the program: {cause}") from None


@contextmanager
def _opened(path: StrPath) -> Iterator["_Members"]:
    with open_input(path) as file, loading(path):
        if not file.peek(4).startswith(b"PK\x03\x04"):
            raise ValueError("it is not a .pt2 archive, as torch.export.save writes")
        if not zipfile.is_zipfile(file):
            raise ValueError("the archive is cut off")
        members = _Members(zipfile.ZipFile(file))
        if _PROGRAM not in members:
            raise ValueError("the archive holds no program; write it with torch.export.save")
        yield members


def check_archive(path: StrPath) -> None:
    """Refuses a file that is no `.pt2`, from its index alone."""
    with _opened(path):
        pass


def read_archive(path: StrPath) -> Archive:
    """Reads the graph's JSON and the bytes of plain tensors, and nothing else."""
    with _opened(path) as members:
        if "byteorder" in members and members.read("byteorder") != b"little":
            raise ValueError("it was written on a big-endian machine")
        program = json.loads(members.read(_PROGRAM))
        if (major := program["schema_version"]["major"]) != _SCHEMA_MAJOR:
            raise ValueError(f"its format has version {major}, not {_SCHEMA_MAJOR}; save it again")
        weights, constants = (_payloads(members, kind) for kind in ("weights", "constants"))
        return Archive(path, program, weights, constants)


class _Members:
    """An archive's files, by their paths under its one folder."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
        if sum(entry.file_size for entry in self._entries.values()) > MAX_FILE_BYTES:
            raise ValueError(f"it unpacks to more than the limit, {MAX_FILE_BYTES:,} bytes")

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def read(self, name: str) -> bytes:
        if name not in self._entries:
            raise ValueError(f"{name!r} is missing from the archive")
        try:
            return self._archive.read(self._entries[name])
        except zipfile.BadZipFile:
            raise ValueError(f"{name!r} is damaged") from None


def _payloads(members: _Members, kind: str) -> dict[str, Payload]:
    if f"data/{kind}/model.pt" in members:
        raise ValueError("its weights are pickled, as older PyTorch wrote them; save it again")
    contents: dict[str, bytearray] = {}
    payloads = {}
    index = json.loads(members.read(f"data/{kind}/model_{kind}_config.json"))
    for name, entry in index["config"].items():
        file = entry["path_name"]
        if entry["use_pickle"] or not file.startswith(_PLAIN_TENSOR_FILES):
            raise ValueError(f"{name!r} is a pickled object, and only plain tensors are loaded")
        if file not in contents:  # Tied weights share one.
            contents[file] = bytearray(members.read(f"data/{kind}/{file}"))
        payloads[name] = Payload(entry, contents[file])
    return payloads
