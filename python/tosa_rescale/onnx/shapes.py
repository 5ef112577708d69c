"""Fixes the sizes that a model leaves open."""

import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from onnx import GraphProto, ValueInfoProto

from ..errors import InputError
from ..samples import match_arrays, read_arrays
from .reading import fed_inputs

Shape = tuple[int, ...]
_Declared = list[int | str] | None  # An open size is its name, or "?". None is an open rank.


def input_shapes(
    graph: GraphProto, given: Mapping[str, Sequence[int]], samples: object, file: str
) -> dict[str, Shape]:
    """A named size is the same in every input. `given` counts before `samples`."""
    declared = {value.name: _declared(value, file) for value in fed_inputs(graph)}
    for name, shape in given.items():
        _check_given(name, shape, declared, file)
        _fix(declared, name, tuple(map(int, shape)))
    if samples is not None and any(map(_is_open, declared.values())):
        for name, shape in _sample_shapes(samples, declared, file).items():
            sizes = declared[name]
            if _is_open(sizes) and (sizes is None or len(sizes) == len(shape)):
                _fix(declared, name, shape)
    for name, sizes in declared.items():
        if _is_open(sizes):
            example = ",".join(str(x) if isinstance(x, int) else "1" for x in sizes or [1])
            raise InputError.in_file(
                file,
                f"input {name!r} has the open shape {_text(sizes)}: fix it with sample data of that"
                f" rank, with `--shape {name}={example}`, or with `shapes` in `load_onnx`",
            )
    return {name: tuple(map(int, sizes or ())) for name, sizes in declared.items()}


def _declared(value: ValueInfoProto, file: str) -> _Declared:
    if not value.type.HasField("tensor_type"):
        raise InputError.in_file(file, f"input {value.name!r} is no tensor")
    if not value.type.tensor_type.HasField("shape"):
        return None
    return [
        x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else x.dim_param or "?"
        for x in value.type.tensor_type.shape.dim
    ]


def _is_open(sizes: _Declared) -> bool:
    return sizes is None or any(isinstance(size, str) for size in sizes)


def _text(sizes: _Declared) -> str:
    return "(of any rank)" if sizes is None else f"({', '.join(map(str, sizes))})"


def _check_given(name: str, shape: Any, declared: dict[str, _Declared], file: str) -> None:
    if name not in declared:
        known = ", ".join(declared)
        raise InputError.in_file(file, f"a shape is given for {name!r}, but the inputs are {known}")
    if not isinstance(shape, Sequence) or not all(
        isinstance(x, Integral) and int(x) > 0 for x in shape
    ):
        raise InputError.in_file(file, f"the shape of {name!r} must be positive sizes, not {shape}")
    sizes = declared[name]
    if sizes is not None and (
        len(sizes) != len(shape)
        or any(isinstance(own, int) and own != x for own, x in zip(sizes, shape, strict=True))
    ):
        cause = f"input {name!r} has the shape {_text(sizes)}, which {tuple(shape)} does not fit"
        raise InputError.in_file(file, cause)


def _fix(declared: dict[str, _Declared], name: str, shape: Shape) -> None:
    pairs = list(zip(declared[name] or shape, shape, strict=True))
    named = {own: size for own, size in pairs if isinstance(own, str) and own != "?"}
    for other, sizes in declared.items():
        declared[other] = sizes and [named.get(x, x) if isinstance(x, str) else x for x in sizes]
    declared[name] = [own if isinstance(own, int) else size for own, size in pairs]


def _sample_shapes(samples: Any, declared: dict[str, _Declared], file: str) -> dict[str, Shape]:
    """Of the first sample. Whether the data really fits is for its reader to say."""
    names = list(declared)
    items = samples if isinstance(samples, list | tuple) else [samples]
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        is_zip = str(items[0]).lower().endswith(".npz")
        arrays = read_arrays(items[: 1 if is_zip else len(names)])
        if not any(key in declared for key, _ in arrays):  # Inputs that are state may be missing.
            some = names[: len(arrays)]
            arrays = list(zip(some, match_arrays(arrays, some), strict=True))
        return {key: _of_one(x.shape, declared[key]) for key, x in arrays if key in declared}
    if hasattr(samples, "shape"):
        return {names[0]: _of_one(tuple(samples.shape), declared[names[0]])}
    if not isinstance(samples, Iterable) and not hasattr(samples, "__getitem__"):
        raise InputError.in_file(file, f"expected samples, not {type(samples).__name__}")
    first: Any = next(iter(samples), ())
    if isinstance(first, list) and first and isinstance(first[0], tuple | list | Mapping):
        first = first[0]  # A recording.
    if not isinstance(first, Mapping):
        first = dict(
            zip(names, first if isinstance(first, tuple | list) else [first], strict=False)
        )
    shapes = {key: tuple(np.shape(x)) for key, x in first.items() if key in declared}
    # A data set's samples have no batch axis.
    return {
        key: (1, *x) if len(x) + 1 == len(declared[key] or ()) else x for key, x in shapes.items()
    }


def _of_one(shape: Shape, sizes: _Declared) -> Shape:
    """The array holds many samples: stacked, or else along an axis that a device runs at 1."""
    if sizes is not None and len(shape) == len(sizes) + 1:
        return shape[1:]
    return (1, *shape[1:]) if shape else ()
