"""The inputs on which a build is checked, with the reference model's outputs for them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..errors import InputError, RunError
from ..ports import Array, Port
from ..running.runnable import Codes

if TYPE_CHECKING:
    from ..compiled import Compiled

_USERS = "the given sample"
_DEVIATIONS_IN_RANGE = 8  # As in calibrated data, whose range is about four deviations each way.
_LARGEST_COUNT = 8  # Of a plain integer that may be a loop's number of trips.
_LARGEST_INDEX = 2**16  # Of one that may choose a token or a position.
_LOOP_TIMEOUT_SECONDS = 10.0


class Probe(NamedTuple):
    name: str
    inputs: Codes
    outputs: Codes


def probe_inputs(compiled: "Compiled", samples: Iterable[Any] | None) -> dict[str, Codes]:
    """Typical codes keep every layer off its limits; the others reach saturation and rare signs."""
    random = np.random.default_rng(0)
    largest = _LARGEST_COUNT if compiled.runner.has_loop else _LARGEST_INDEX
    kinds = {"typical codes": _typical, "uniform codes": _uniform, "extreme codes": _extreme}
    inputs = {
        name: [
            np.asarray(
                _plain(port, random, largest) if port.scale is None else draw(port, random)
            ).astype(port.dtype)
            for port in compiled.inputs
        ]
        for name, draw in kinds.items()
    }
    if samples is None:
        return inputs
    del inputs["typical codes"]
    return {_USERS: _first(compiled, samples), **inputs}


def run_probes(compiled: "Compiled", inputs: dict[str, Codes], timeout: float) -> list[Probe]:
    """A loop may never end on made-up inputs. Those are left out, if any others remain."""
    probes = []
    for name, codes in inputs.items():
        may_fail = compiled.runner.has_loop and name != _USERS
        limit = min(timeout, _LOOP_TIMEOUT_SECONDS) if may_fail else timeout
        try:
            results = compiled.runner.run(*codes, timeout=limit)
        except RunError:
            if not may_fail:
                raise
            continue
        outputs = [x.astype(port.dtype) for x, port in zip(results, compiled.outputs, strict=True)]
        probes.append(Probe(name, codes, outputs))
    if not probes:
        cause = "its loop does not end on made-up inputs, so give a sample to check the build with"
        raise RunError.in_file(compiled.name, cause)
    return probes


def _first(compiled: "Compiled", samples: Iterable[Any]) -> Codes:
    rows, _ = compiled.encode_samples(samples, compiled.frame_inputs, are_codes=False)
    if (frame := next(rows, None)) is None:
        raise InputError("there is no sample to check the build with")
    return compiled.with_state(frame, [state.initial for state in compiled.state])


def _typical(port: Port, random: np.random.Generator) -> Array:
    zero = port.unrounded(np.zeros(port.shape))
    noise = random.normal(0, (port.max - port.min) / _DEVIATIONS_IN_RANGE, port.shape)
    return np.asarray(np.clip(np.rint(zero + noise), port.min, port.max))


def _uniform(port: Port, random: np.random.Generator) -> Array:
    return random.integers(port.min, port.max, port.shape, endpoint=True)


def _extreme(port: Port, random: np.random.Generator) -> Array:
    """Both ends of the range in runs, which unlike noise survive a filter that averages."""
    size = int(np.prod(port.shape))
    flips = random.random(size) < size**-0.25 if size else np.zeros(0)
    return np.where(np.cumsum(flips) % 2, port.min, port.max).reshape(port.shape)


def _plain(port: Port, random: np.random.Generator, largest: int) -> Array:
    """Every magnitude is as likely, so that masks, positions and tokens all get valid values."""
    if port.dtype.itemsize == 1 and largest > port.max:
        return _uniform(port, random)
    values = np.floor(largest ** random.random(port.shape) ** 2) - 1
    return np.asarray(np.clip(values, port.min, port.max))
