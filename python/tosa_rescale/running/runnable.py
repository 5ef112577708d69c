"""The ways to run, which a compiled graph and its firmware share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from functools import partial
from typing import Any

import numpy as np

from ..errors import InputError
from ..options import DEFAULT_TIMEOUT_SECONDS, require_timeout
from ..ports import Array, Port, State, as_array, in_order
from ..samples import split_samples

Codes = list[Array]
Result = Array | tuple[Array, ...]


class Runnable(ABC):
    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    state: tuple[State, ...]

    @abstractmethod
    def _execute(self, codes: Codes, timeout: float) -> Codes:
        """One run. Results may be signed where their ports are not."""

    def _execute_many(self, rows: Iterator[Codes], count: int, timeout: float) -> Iterator[Codes]:
        """`count` is the number of rows, or 0 if that is unknown."""
        return map(partial(self._execute, timeout=timeout), rows)

    def run(
        self, *inputs: object, timeout: float = DEFAULT_TIMEOUT_SECONDS, **named: object
    ) -> Result:
        """Runs once, with real values in and out.

        Takes NumPy arrays or torch tensors, in order or by name. Returns an array, or a tuple for
        several outputs. Raises `RunError` after `timeout` seconds.
        """
        codes = self._encode(self.inputs, inputs, named, are_codes=False)
        return self._decode(self._execute(codes, timeout), are_codes=False)

    def run_codes(
        self, *inputs: object, timeout: float = DEFAULT_TIMEOUT_SECONDS, **named: object
    ) -> Result:
        """Like `run`, with the integer codes that the device would take and return."""
        codes = self._encode(self.inputs, inputs, named, are_codes=True)
        return self._decode(self._execute(codes, timeout), are_codes=True)

    def run_many(
        self,
        samples: Iterable[Any],
        *,
        codes: bool = False,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> Iterator[Result]:
        """Yields what `run` returns for each sample, or with `codes` what `run_codes` returns.

        A sample is an array, a tuple or a dict by input name. One array may hold all of them.
        """
        require_timeout(timeout)
        rows, count = self.encode_samples(samples, self.inputs, codes)
        results = with_progress(self._execute_many(rows, count, timeout), count)
        return (self._decode(result, codes) for result in results)

    def stream(
        self,
        frames: Iterable[Any],
        *,
        codes: bool = False,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> Iterator[Result]:
        """Like `run_many` for consecutive frames: the state's codes go from each run to the next.

        A frame holds `frame_inputs`, and a result holds `frame_outputs`.
        """
        require_timeout(timeout)
        rows, count = self.encode_samples(frames, self.frame_inputs, codes)
        results = with_progress(self._execute_in_turn(rows, timeout), count)
        return (self._decode(result, codes, self._frame_output_indices) for result in results)

    @property
    def frame_inputs(self) -> tuple[Port, ...]:
        """The inputs that are not state."""
        fed = {state.input for state in self.state}
        return tuple(port for index, port in enumerate(self.inputs) if index not in fed)

    @property
    def frame_outputs(self) -> tuple[Port, ...]:
        """The outputs that are not state, or all of them if each one is."""
        return tuple(self.outputs[index] for index in self._frame_output_indices)

    @property
    def _frame_output_indices(self) -> Sequence[int]:
        indices = range(len(self.outputs))
        return sorted(set(indices) - {state.output for state in self.state}) or indices

    def with_state(self, frame: Codes, held: Codes) -> Codes:
        """The codes of every input, from those of `frame_inputs` and of `state`."""
        fed = {state.input: codes for state, codes in zip(self.state, held, strict=True)}
        given = iter(frame)
        return [fed[i] if i in fed else next(given) for i in range(len(self.inputs))]

    def _execute_in_turn(self, frames: Iterator[Codes], timeout: float) -> Iterator[Codes]:
        held = [state.initial for state in self.state]
        for frame in frames:
            results = self._execute(self.with_state(frame, held), timeout)
            held = [results[x.output].astype(x.initial.dtype) for x in self.state]
            yield results

    def encode_samples(
        self, samples: Any, ports: Sequence[Port], are_codes: bool
    ) -> tuple[Iterator[Codes], int]:
        """Each sample's codes, and their number where it is known."""
        if hasattr(samples, "shape") and len(ports) == 1:
            samples = split_samples(as_array(samples, ports[0].name), ports[0], short_batch=False)
        if not isinstance(samples, Iterable) or isinstance(samples, str | bytes | Mapping):
            raise InputError(f"expected an iterable of samples, not {type(samples).__name__}")

        def encode(index: int, sample: Any) -> Codes:
            # A list is a sample's inputs, unless it holds the numbers of the only input.
            is_row = isinstance(sample, tuple) or (
                isinstance(sample, list)
                and (len(ports) != 1 or np.ndim(sample) > len(ports[0].shape))
            )
            try:
                if isinstance(sample, Mapping):
                    return self._encode(ports, (), sample, are_codes)
                return self._encode(ports, sample if is_row else [sample], {}, are_codes)
            except InputError as error:
                raise InputError(f"sample {index}: {error}") from None

        count = len(samples) if isinstance(samples, Sized) else 0
        return (encode(*numbered) for numbered in enumerate(samples)), count

    def _encode(
        self,
        ports: Sequence[Port],
        given: Sequence[object],
        named: Mapping[str, object],
        are_codes: bool,
    ) -> Codes:
        if len(given) + len(named) == len(self.frame_inputs) < len(ports):
            names = ", ".join(self.inputs[state.input].name for state in self.state)
            raise InputError(
                f"the graph also takes its state ({names}): pass it, or use `stream`, which"
                " carries it from frame to frame"
            )
        values = in_order(given, named, [port.name for port in ports])
        encode: Callable[[Port, object], Array] = Port.checked_codes if are_codes else Port.quantize
        return list(map(encode, ports, values))

    def _decode(self, results: Codes, are_codes: bool, kept: Sequence[int] | None = None) -> Result:
        arrays = []
        for index in range(len(self.outputs)) if kept is None else kept:
            port = self.outputs[index]
            codes = results[index].astype(port.dtype)
            arrays.append(codes if are_codes else port.dequantize(codes))
        return arrays[0] if len(arrays) == 1 else tuple(arrays)


def with_progress(results: Iterator[Codes], count: int) -> Iterator[Codes]:
    """Shows a bar on a terminal, once the work has taken a second."""
    from tqdm import tqdm

    yield from tqdm(
        results, "run", count or None, leave=False, unit="sample", disable=None, delay=1
    )
