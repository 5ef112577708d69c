"""Reads a `.pt2` archive without unpickling anything.

`torch.export.load` unpickles sample inputs, tensor subclasses and custom objects, and loads
compiled libraries. This reads only the graph's JSON and the raw bytes of plain tensors.
"""

import os
import warnings
import zipfile
from typing import Any

import torch.ao.quantization.fx._decomposed  # noqa: F401  (defines the ops that the graph names)
from torch.export import ExportedProgram

from ..errors import InputError

_MODEL = "model"  # The name under which `torch.export.save` files a program.


def load_program(path: str | os.PathLike[str]) -> ExportedProgram:
    """Loads what `torch.export.save` wrote, without its sample inputs."""
    try:
        with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
            start = file.read(4)
            if not start:
                raise ValueError("the file is empty")
            if start != b"PK\x03\x04":
                raise ValueError("not a .pt2 archive, as torch.export.save writes")
            if not zipfile.is_zipfile(file):
                raise ValueError("the archive is cut off")
            file.seek(0)
            return _read_archive(file)
    except OSError as error:
        raise InputError(f"{path}: error: cannot read the file: {error.strerror}") from None
    except Exception as error:  # PyTorch reports a damaged archive with many types of error.
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise InputError(f"{path}: error: cannot load the program: {cause}") from None


def _read_archive(file: Any) -> ExportedProgram:
    # Imported here because they are slow to load, and a program in memory needs none of them.
    from torch._export.serde import schema, serialize
    from torch.export.pt2_archive import _package, constants

    graph_file = constants.MODELS_FILENAME_FORMAT.format(_MODEL)
    with zipfile.ZipFile(file) as archive:
        names = {name.partition("/")[2] for name in archive.namelist()}
        if graph_file not in names:
            raise ValueError(
                "the archive holds no exported program; write it with torch.export.save"
            )
        if damaged := archive.testzip():
            raise ValueError(f"{damaged} is damaged")
    file.seek(0)
    reader = _package.PT2ArchiveReader(file)
    for directory, config in (
        (constants.WEIGHTS_DIR, constants.WEIGHTS_CONFIG_FILENAME_FORMAT),
        (constants.CONSTANTS_DIR, constants.CONSTANTS_CONFIG_FILENAME_FORMAT),
    ):
        if f"{directory}{_MODEL}.pt" in reader.get_file_names():
            raise ValueError("its weights are pickled, as older PyTorch wrote them; save it again")
        payloads = _package._load_payload_config(reader, config.format(_MODEL)).config
        for name, payload in payloads.items():
            plain = ("weight_", constants.TENSOR_CONSTANT_FILENAME_PREFIX)
            if payload.use_pickle or not payload.path_name.startswith(plain):
                raise ValueError(f"{name!r} is a pickled object, and only plain tensors are loaded")
    return serialize.ExportedProgramDeserializer().deserialize(
        serialize._bytes_to_dataclass(schema.ExportedProgram, reader.read_bytes(graph_file)),
        _package._load_state_dict(reader, _MODEL),
        _package._load_constants(reader, _MODEL),
    )
