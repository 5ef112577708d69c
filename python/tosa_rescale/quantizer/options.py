"""What the user asks of the quantizer, checked."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module

from ..errors import InputError
from ..extras import explain_missing_extra
from ..native import TARGETS
from ..options import require_choice
from .ranges import Width

_WIDTHS = ("int8", "int16")
_WEIGHT_WIDTHS = ("int8", "int4")
_USUAL_SQNR = 25.0


@dataclass(frozen=True)
class Options:
    activations: str
    target: str
    given_sqnr: float | None
    min_sqnr: float
    overrides: Mapping[str, Width]
    weights: Mapping[str, str]  # The empty name is the whole model's.
    max_slowdown: float | None

    def __post_init__(self) -> None:
        require_choice("activations", self.activations, ("auto", *_WIDTHS))
        require_choice("target", self.target, TARGETS)
        for name in ("target_sqnr", "min_sqnr"):
            if not _is_number(value := getattr(self, name)):
                raise InputError(f"{name} must be a number of decibels, not {value!r}")
        _check_by_name("overrides", self.overrides, _WIDTHS)
        _check_by_name("weights", self.weights, _WEIGHT_WIDTHS)
        if self.max_slowdown is not None:
            self._check_budget(self.max_slowdown)

    @property
    def target_sqnr(self) -> float:
        return _USUAL_SQNR if self.given_sqnr is None else self.given_sqnr

    def _check_budget(self, slowdown: float) -> None:
        if not _is_number(slowdown) or not 1 <= slowdown < math.inf:
            raise InputError(f"max_slowdown must be a finite number from 1 up, not {slowdown!r}")
        if self.activations != "auto":
            raise InputError(f"max_slowdown has no widths to choose in {self.activations}")
        with explain_missing_extra():
            import_module("ethosu")


def by_module(weights: str | Mapping[str, str]) -> Mapping[str, str]:
    if not isinstance(weights, str):
        return weights
    require_choice("weights", weights, _WEIGHT_WIDTHS)
    return {"": weights}


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not math.isnan(value)


def _check_by_name(option: str, widths: object, choices: tuple[str, ...]) -> None:
    if not isinstance(widths, Mapping):
        raise InputError(f"{option} must map the names of modules to widths, not be {widths!r}")
    for name, width in widths.items():
        if not isinstance(name, str):
            raise InputError(f"{option} takes a module's name, not a {type(name).__name__}")
        require_choice(f"width for {name!r},", width, choices)
