"""NumPy files of sample inputs and outputs."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from .errors import InputError
from .files import StrPath, atomic_output, open_input, suffix_of
from .options import ARRAY_SUFFIXES, MAX_FILE_BYTES
from .ports import Array, checked_array


class Shaped(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...


class Input(NamedTuple):
    """An `optional` input is state, which starts at zero unless a file holds it."""

    name: str
    shape: tuple[int, ...]
    optional: bool = False


@dataclass(frozen=True)
class Samples:
    """One tuple of inputs per run. `stacked` if the file had an extra axis of samples."""

    rows: list[tuple[Array, ...]]
    stacked: bool

    def join(self, results: Sequence[Array]) -> Array:
        """Lays out one result per sample as the inputs were laid out."""
        if self.stacked or (len(results) > 1 and results[0].ndim == 0):
            return np.stack(results)
        return np.concatenate(results) if len(results) > 1 else results[0]


def load_samples(
    paths: Sequence[StrPath], inputs: Sequence[Shaped], *, short_batch: bool = False
) -> Samples:
    """Reads one `.npz` with an array for each input, or one `.npy` for each.

    `short_batch` lets the last sample have fewer rows than the graph's batch.
    """
    where = ", ".join(map(str, paths))
    arrays = read_arrays(paths)
    try:
        chosen = match_arrays(arrays, [port.name for port in inputs])
        columns = [
            split_samples(array, port, short_batch)
            for array, port in zip(chosen, inputs, strict=True)
        ]
        if len({len(column) for column in columns}) > 1:
            counts = ", ".join(
                f"{len(c)} of '{p.name}'" for c, p in zip(columns, inputs, strict=True)
            )
            raise InputError(f"the inputs have unequal numbers of samples: {counts}")
    except InputError as error:
        raise InputError.in_file(where, str(error)) from None
    stacked = any(a.ndim > len(port.shape) for a, port in zip(chosen, inputs, strict=True))
    return Samples(list(zip(*columns, strict=True)) if columns else [()], stacked)


def load_recordings(
    paths: Sequence[StrPath], inputs: Sequence[Input]
) -> list[list[Sequence[Array]]]:
    """Each `.npz` is a recording, and so are as many `.npy` files as there are inputs."""
    needed = [port for port in inputs if not port.optional]
    if all(suffix_of(path, ARRAY_SUFFIXES) == ".npz" for path in paths):
        groups = [[path] for path in paths]
    elif len(paths) == len(inputs) or not needed or len(paths) % len(needed):
        groups = [list(paths)]
    else:
        groups = [list(paths[i : i + len(needed)]) for i in range(0, len(paths), len(needed))]
    return [_load_recording(group, inputs, needed) for group in groups]


def _load_recording(
    paths: Sequence[StrPath], inputs: Sequence[Input], needed: Sequence[Input]
) -> list[Sequence[Array]]:
    if len(needed) == len(inputs) or len(read_arrays(paths)) > len(needed):
        return list(load_samples(paths, inputs, short_batch=True).rows)
    rows = map(iter, load_samples(paths, needed, short_batch=True).rows)
    return [[np.zeros(x.shape) if x.optional else next(row) for x in inputs] for row in rows]


def save_arrays(path: StrPath, names: Sequence[str], arrays: Sequence[Array]) -> None:
    with atomic_output(path) as file:
        if suffix_of(path, ARRAY_SUFFIXES) == ".npy":
            [array] = arrays
            np.save(file, array)
            return
        # Not np.savez, whose own keywords would clash with a port named "file".
        with zipfile.ZipFile(file, "w") as archive:
            for index, (name, array) in enumerate(zip(names, arrays, strict=True)):
                key = name if names.count(name) == 1 else f"{name}_{index}"
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)


def read_arrays(paths: Sequence[StrPath]) -> list[tuple[str, Array]]:
    """Every array in the files, with its name."""
    arrays: list[tuple[str, Array]] = []
    for path in paths:
        arrays += _read_arrays(path, first_position=len(arrays))
    return arrays


def _read_arrays(path: StrPath, first_position: int) -> list[tuple[str, Array]]:
    suffix_of(path, ARRAY_SUFFIXES)
    with open_input(path) as file:
        if not file.peek(6).startswith((b"PK", b"\x93NUMPY")):
            raise InputError.in_file(path, "not a NumPy file, as np.save and np.savez write")
        try:
            content = np.load(file, allow_pickle=False)
            if isinstance(content, np.ndarray):
                return [(f"arr_{first_position}", content)]
            if sum(member.file_size for member in content.zip.infolist()) > MAX_FILE_BYTES:
                raise ValueError(f"it unpacks to more than the limit, {MAX_FILE_BYTES:,} bytes")
            return list(content.items())
        except Exception as error:  # NumPy, zipfile and zlib report damage with many types.
            raise InputError.in_file(path, f"cannot read the NumPy file: {error}") from None


def match_arrays(arrays: list[tuple[str, Array]], names: list[str]) -> list[Array]:
    """By name, or by position where the arrays have no names. Never by a guess."""
    by_key = dict(arrays)
    positions = [f"arr_{index}" for index in range(len(names))]
    if all(name in by_key for name in names):
        return [by_key[name] for name in names]
    if len(arrays) == len(names) and set(by_key) == set(positions):
        return [by_key[position] for position in positions]
    if len(arrays) == len(names) == 1:
        return [arrays[0][1]]
    raise InputError(
        f"expected one array for each input ({', '.join(names)}), under that name or unnamed and"
        f" in order, but found: {', '.join(key for key, _ in arrays) or 'none'}"
    )


def split_samples(values: Array, port: Shaped, short_batch: bool) -> list[Array]:
    array = checked_array(values, port.name, np.shape(values))
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    shape = port.shape
    if array.shape == shape:
        return [array]
    if array.size and array.shape[1:] == shape:
        return [np.asarray(sample) for sample in array]
    is_batch = array.size and array.ndim == len(shape) and array.shape[1:] == shape[1:]
    if is_batch and shape[0] and (short_batch or len(array) % shape[0] == 0):
        return np.split(array, range(shape[0], len(array), shape[0]))
    raise InputError(
        f"input '{port.name}' must have shape {shape}, or be several such samples stacked or"
        f" concatenated along the first axis, not {array.shape}"
    )
