"""Turns whatever the user iterates over into checked frames of one shape.

A sample is one call of the model. A recording is a sequence of them, over which state carries on.
"""

import inspect
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.utils import _pytree as pytree
from torch.utils.data import DataLoader, Dataset, IterableDataset

from ..errors import Diagnostic, InputError
from ..ports import Port
from ..samples import Input, load_recordings
from .flat import Signature
from .graphs import placeholders_of, user_inputs
from .state import Feedback

Frame = list[Any]  # A value for each placeholder of a flat graph.
_Array = Tensor | np.ndarray[Any, Any]
_ARRAYS = (Tensor, np.ndarray)


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Samples(NamedTuple):
    recordings: list[list[Frame]]
    labels: list[str]  # What a message calls each frame.

    @property
    def frames(self) -> list[Frame]:
        return [frame for recording in self.recordings for frame in recording]


class Interface(NamedTuple):
    """What a graph takes. `examples` has a tensor, or a fixed value, for each of its own inputs."""

    signature: Signature
    examples: list[Any]
    state: Sequence[Feedback] = ()

    @classmethod
    def of(cls, signature: Signature, flat: GraphModule, state: Sequence[Feedback]) -> "Interface":
        own = placeholders_of(flat)[: len(signature.input_names)]
        return cls(signature, [node.meta.get("val") for node in own], state)

    @classmethod
    def of_ports(cls, ports: Sequence[Port]) -> "Interface":
        """A quantized port takes real values."""
        names = [port.name for port in ports]
        dtypes = [port.dtype if port.scale is None else np.float32 for port in ports]
        examples = [
            torch.tensor(np.zeros((), x)).expand(port.shape)
            for x, port in zip(dtypes, ports, strict=True)
        ]
        inputs = pytree.tree_structure((tuple(names), {}))
        return cls(Signature(inputs, pytree.tree_structure(()), names, names, [], {}), examples)

    def call(self, frame: Frame) -> Call:
        return Call(*self.signature.inputs.unflatten(frame[: len(self.examples)]))


def read_samples(data: object, interface: Interface, noun: str, limit: int | None) -> Samples:
    tied = [feedback.name for feedback in interface.state]
    return fit(read_calls(data, interface, noun, tied=tied, limit=limit), interface, noun)


def bad_data(message: str) -> InputError:
    return InputError(message, [Diagnostic(message, kind="data")])


def paths_in(data: object) -> list[Any]:
    """The files that `data` names, if it names any."""
    items = data if isinstance(data, list | tuple) else [data]
    return list(items) if all(isinstance(x, str | os.PathLike) for x in items) else []


def read_calls(
    data: object,
    model: nn.Module | ExportedProgram | Interface,
    noun: str,
    *,
    tied: Iterable[str] = (),
    limit: int | None = None,
) -> list[list[Call]]:
    """The recordings in `data`, in copies of their own; samples alone make one recording.

    `noun` is what messages call the data. Files may leave out the `tied` inputs.
    """
    if isinstance(model, ExportedProgram):
        model = Interface(Signature.of(model), [x.meta.get("val") for x in user_inputs(model)])
    if paths := paths_in(data):
        return _read_files(paths, model, set(tied))
    if isinstance(data, _ARRAYS) and data.ndim:
        data = _unstack(data, model)
    is_labelled = isinstance(data, DataLoader | Dataset)
    if isinstance(data, Dataset) and not isinstance(data, IterableDataset):
        data = DataLoader(data)  # Its samples have no batch axis.
    if not isinstance(data, Iterable) or isinstance(data, str | bytes | Mapping):
        kind = type(data).__name__
        raise bad_data(f"{noun} must be an iterable of tensors or input tuples, not {kind}")
    most = _most_arguments(model)
    recordings: list[list[Call]] = []
    loose: list[Call] = []
    count = 0
    for item in data:
        if not is_labelled and _is_recording(item, most):
            recordings.append([_call(frame, noun) for frame in item])
            count += len(recordings[-1])
        else:
            loose.append(_call(item, noun))
            count += 1
        if limit is not None and count >= limit:
            break
    if recordings and loose:
        raise bad_data(f"{noun} mixes samples and lists of samples: give a tuple for arguments")
    if not count:
        raise bad_data(f"{noun} is empty: it has no inputs")
    loose = _without_labels(loose, most, is_labelled)
    return [recording for recording in recordings or [loose] if recording]


def _most_arguments(model: nn.Module | Interface) -> float:
    if isinstance(model, Interface):
        return max(len(model.signature.argument_names), len(model.examples))
    kinds = [x.kind for x in inspect.signature(model.forward).parameters.values()]
    if inspect.Parameter.VAR_POSITIONAL in kinds:
        return float("inf")
    return sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)


def _is_recording(item: object, most_arguments: float) -> bool:
    """A list of like items is one, unless the model could take them as its arguments."""
    if isinstance(item, Iterator):
        return True
    if not isinstance(item, list) or not item:
        return False
    if all(isinstance(frame, _ARRAYS) for frame in item):
        return len(item) > most_arguments and len({frame.shape for frame in item}) == 1
    if len(item) == 1 == most_arguments and not isinstance(item[0], tuple):
        return False
    return all(isinstance(frame, tuple | list | Mapping) for frame in item)


def _without_labels(calls: list[Call], most_arguments: float, is_labelled: bool) -> list[Call]:
    """Drops the one value too many of every sample, if it comes from a data set or is a class."""

    def has_label(call: Call) -> bool:
        if len(call.args) != most_arguments + 1:
            return False
        return is_labelled or not torch.as_tensor(call.args[-1]).is_floating_point()

    try:
        return [Call(x.args[:-1], {}) for x in calls] if all(map(has_label, calls)) else calls
    except (RuntimeError, TypeError, ValueError):  # The extra value is no number.
        return calls


def _unstack(stacked: _Array, model: nn.Module | Interface) -> list[_Array]:
    """One array holds the samples concatenated along the batch axis, or stacked."""
    if isinstance(model, Interface):
        if any(isinstance(x, Tensor) and x.dim() == stacked.ndim for x in model.examples):
            return [stacked]  # It is split like any sample with too large a batch.
        return list(stacked)
    return [stacked[row : row + 1] for row in range(len(stacked))]


def _call(sample: object, noun: str) -> Call:
    if isinstance(sample, Mapping):
        call = Call((), dict(sample))
    else:
        call = Call(tuple(sample) if isinstance(sample, tuple | list) else (sample,), {})
    copied: Call = pytree.tree_map_only((*_ARRAYS, np.generic), lambda x: _own_copy(x, noun), call)
    return copied


def _own_copy(array: Any, noun: str) -> Tensor:
    """Copies, since a generator may yield the same buffer each time."""
    if not isinstance(array, Tensor):
        if array.dtype.kind not in "biuf":
            raise bad_data(f"{noun} holds an array of {array.dtype}, not of numbers")
        native = np.float32 if array.dtype.kind == "f" else array.dtype.newbyteorder("=")
        array = torch.from_numpy(np.array(array, native, order="C"))
    dtype = torch.float32 if array.is_floating_point() else array.dtype
    own: Tensor = array.detach().to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)
    return own


def _read_files(paths: list[Any], model: nn.Module | Interface, tied: set[str]) -> list[list[Call]]:
    if not isinstance(model, Interface):
        raise bad_data("files of samples need a program, whose shapes are known: export the model")
    from torch.fx.experimental.symbolic_shapes import optimization_hint

    examples = dict(zip(model.signature.input_names, model.examples, strict=True))
    # A dynamic dimension counts as the size that it was exported with.
    inputs = [
        Input(name, tuple(map(optimization_hint, x.shape)), optional=name in tied)
        for name, x in examples.items()
        if isinstance(x, Tensor)
    ]

    def call(row: Sequence[Any]) -> Call:
        given = dict(zip((port.name for port in inputs), row, strict=True))
        values = [
            _from_file(given[name], example) if name in given else example
            for name, example in examples.items()
        ]
        return model.call(values)

    return [[call(row) for row in rows] for rows in load_recordings(paths, inputs)]


def _from_file(array: Any, example: Any) -> Tensor:
    """NumPy makes integers of whole numbers, so a file's type says little."""
    tensor = _own_copy(array, "the file")
    return tensor.float() if example.is_floating_point() else tensor


def flatten_call(call: Call, signature: Signature, where: str) -> Frame:
    """Keyword arguments go in the program's order, whatever theirs is."""
    known = signature.argument_names
    if not call.args and set(call.kwargs) <= set(signature.input_names):
        known = signature.input_names  # By the names of the ports.
    order = {name: index for index, name in enumerate(known)}
    if unknown := [name for name in call.kwargs if name not in order]:
        raise bad_data(f"{where} names the input {unknown[0]!r}, which the model lacks")
    named = [call.kwargs[name] for name in sorted(call.kwargs, key=order.__getitem__)]
    return list(pytree.tree_leaves((call.args, named)))


def fit(recordings: list[list[Call]], interface: Interface, noun: str) -> Samples:
    """Makes each call into frames with the graph's batch size, and its buffers at their end.

    A call may leave out the state. Without state, each frame is a recording of its own.
    """
    state = interface.state
    samples = Samples([], [])
    for number, calls in enumerate(recordings):
        frames = []
        for index, call in enumerate(calls):
            where = f"{noun} sample {index}"
            if len(recordings) > 1:
                where = f"{noun} recording {number}, frame {index}"
            batches = list(_batches(_complete(call, interface, where), interface, where))
            frames += [[*batch, *(x.initial for x in state if x.is_buffer)] for batch in batches]
            rows = [f"{where}, batch {row}" for row in range(len(batches))]
            if len(calls) == len(recordings) == 1:
                rows = [f"{noun} sample {row}" for row in range(len(batches))]
            samples.labels.extend(rows if len(batches) > 1 else [where])
        samples.recordings.extend([frames] if state else [[frame] for frame in frames])
    return samples


def _complete(call: Call, interface: Interface, where: str) -> Frame:
    """A value for each input. Tied ones, and those that export fixed, need not be given."""
    signature, inputs, state = interface
    defaults = {feedback.input: feedback.initial for feedback in state if not feedback.is_buffer}
    fixed = {i: value for i, value in enumerate(inputs) if not isinstance(value, Tensor)}
    names = signature.input_names
    values = flatten_call(call, signature, where)
    for omitted in ({}, fixed, defaults, defaults | fixed):
        named = {names[position] for position in omitted}.intersection(call.kwargs)
        if len(values) + len(omitted) == len(inputs) and not named:
            given = iter(values)
            return [omitted[i] if i in omitted else next(given) for i in range(len(inputs))]
    hint = ": leave labels out" if len(values) > len(inputs) else f" ({', '.join(names)})"
    raise bad_data(f"{where} has {len(values)} inputs, but the model takes {len(inputs)}{hint}")


def _batches(values: Frame, interface: Interface, where: str) -> Iterator[Frame]:
    resized: dict[int, tuple[int, int]] = {}
    for position, expected in enumerate(interface.examples):
        name = interface.signature.input_names[position]
        if isinstance(expected, Tensor):
            value = values[position] = _check(values[position], expected, f"{where}, '{name}'")
            if value.shape != expected.shape:
                resized[position] = (len(value), len(expected))
    if not resized:
        yield values
        return
    batched = [value for value in values if isinstance(value, Tensor) and value.dim()]
    if len(resized) < len(batched) or len(set(resized.values())) > 1:
        sizes = [len(value) for value in batched]
        raise bad_data(f"{where} has inputs whose first axes, {sizes}, do not make batches")
    [(given, batch)] = set(resized.values())
    for start in range(0, given, batch):
        rows = torch.arange(start, start + batch) % given  # A short batch repeats its rows.
        yield [value[rows] if index in resized else value for index, value in enumerate(values)]


def _check(value: object, expected: Tensor, where: str) -> Tensor:
    if isinstance(value, bool | int | float) and not expected.dim():
        value = torch.tensor(value)
    if not isinstance(value, Tensor):
        raise bad_data(f"{where}: expected a tensor, not {type(value).__name__}")
    if value.dim() != expected.dim() or value.shape[1:] != expected.shape[1:] or not value.numel():
        raise bad_data(
            f"{where}: the shape is {tuple(value.shape)}, but the model takes"
            f" {tuple(expected.shape)}; a sample must have shape"
            f" [{', '.join(['N', *map(str, expected.shape[1:])][: expected.dim()])}]"
        )
    converted = value.to(expected.dtype)
    if expected.is_floating_point():
        fits = value.is_floating_point()
    else:
        fits = torch.equal(converted.double(), value.double())
    if not fits:
        raise bad_data(f"{where}: the type is {value.dtype}, but the model takes {expected.dtype}")
    # Minus infinity may be an attention mask, which only the graph can tell.
    if value.is_floating_point() and (value.isnan() | value.isposinf()).any():
        raise bad_data(f"{where}: it holds NaN or infinity")
    return converted
