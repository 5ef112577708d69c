"""A graph's inputs and outputs, and the conversion between real values and their codes."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .errors import InputError

Array = NDArray[Any]


@dataclass(frozen=True)
class Port:
    """An input or output, whose real value is `scale * (code - zero_point)`.

    `scale` and `zero_point` are None for plain integers and booleans, and tuples along `axis`
    for per-channel quantization. Codes lie in `min`..`max`.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scale: float | tuple[float, ...] | None
    zero_point: int | tuple[int, ...] | None
    axis: int | None
    min: int
    max: int

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        lists = {key: tuple(value) for key, value in fields.items() if isinstance(value, list)}
        fields = {**fields, **lists, "dtype": np.dtype(fields["dtype"])}
        return cls(**fields)

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "dtype": self.dtype.name}

    def quantize(self, values: object) -> Array:
        """The codes of real values: rounded to nearest, ties to even, and saturated."""
        if self.scale is None:
            return self.checked_codes(values)
        real = checked_array(values, self.name, self.shape).astype(np.float64)
        with np.errstate(over="ignore"):
            codes = np.rint(real / self._spread(self.scale)) + self._spread(self.zero_point)
        return np.asarray(np.clip(codes, self.min, self.max), dtype=self.dtype)

    def unrounded(self, real: Array) -> Array:
        """The codes that real values would have with no rounding and no saturation."""
        if self.scale is None:
            return np.asarray(real, dtype=np.float64)
        return np.asarray(real / self._spread(self.scale) + self._spread(self.zero_point))

    def dequantize(self, codes: Array) -> Array:
        """The real values of codes, as float32. Plain integers stay as they are."""
        if self.scale is None:
            return codes
        real = (codes - self._spread(self.zero_point)) * self._spread(self.scale)
        return np.asarray(real, dtype=np.float32)

    def checked_codes(self, codes: object) -> Array:
        array = checked_array(codes, self.name, self.shape)
        return checked_integers(array, self.name, self.min, self.max).astype(self.dtype)

    def _spread(self, parameter: object) -> Array:
        """A scale or zero point, shaped to broadcast against the tensor."""
        array = np.asarray(parameter, dtype=np.float64)
        if self.axis is None:
            return array
        return array.reshape(-1, *[1] * (len(self.shape) - self.axis - 1))


@dataclass(frozen=True, eq=False)
class State:
    """An output whose codes are the next frame's codes of an input. Both are indices of ports."""

    name: str
    input: int
    output: int
    initial: Array = field(repr=False)  # The input's codes at the first frame.


def as_array(values: Any, name: str) -> Array:
    """A NumPy array of real numbers from an array, a torch tensor or nested lists."""
    if hasattr(values, "detach"):  # A torch tensor, recognised without importing torch.
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values  # bfloat16
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise InputError(f"input '{name}' is not an array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"input '{name}' must hold real numbers, not {array.dtype.name}")
    return array


def checked_array(values: object, name: str, shape: tuple[int, ...]) -> Array:
    array = as_array(values, name)
    if array.shape != shape:
        raise InputError(f"input '{name}' must have shape {shape}, not {array.shape}")
    if (is_nan := np.isnan(array)).any():
        index = tuple(np.argwhere(is_nan)[0].tolist())
        raise InputError(f"input '{name}' holds NaN at index {index}, and no code stands for that")
    return array


def checked_integers(array: Array, name: str, low: int, high: int) -> Array:
    wide = array.astype(np.float64)
    wrong = (wide < low) | (wide > high) | (wide != np.rint(wide))
    if wrong.any():
        raise InputError(
            f"input '{name}' must hold integers from {low} to {high}, not {array[wrong][0]}"
        )
    return array


def in_order(
    given: Sequence[object], named: Mapping[str, object], names: Sequence[str]
) -> list[object]:
    """One value for each name, bound like the arguments of a call."""
    takes = f"the graph takes {len(names)} input(s) ({', '.join(names)})"
    if len(given) + len(named) != len(names):
        raise InputError(f"{takes}, not {len(given) + len(named)}")
    if missing := [name for name in names[len(given) :] if name not in named]:
        raise InputError(f"{takes}, and '{missing[0]}' is missing")
    return [*given, *(named[name] for name in names[len(given) :])]
