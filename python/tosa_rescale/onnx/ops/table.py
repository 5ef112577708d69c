"""The ops by name. One outside ONNX's own domain has that domain and a dot before its name."""

from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

MICROSOFT = "com.microsoft."
OPS: dict[str, Callable[..., Any]] = {}

_DYNAMIC = (
    "dynamic quantization computes scales at run time, which an integer graph cannot;"
    " start from the float model, or quantize it statically"
)
REFUSED = {
    "DynamicQuantizeLinear": _DYNAMIC,
    **{f"{MICROSOFT}DynamicQuantize{name}": _DYNAMIC for name in ("MatMul", "LSTM")},
    f"{MICROSOFT}MatMulIntegerToFloat": _DYNAMIC,
    "NonMaxSuppression": "the size of its result depends on the data",
    **dict.fromkeys(
        (
            *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
            *("Bernoulli", "Multinomial"),
        ),
        "an integer graph has no random numbers",
    ),
}


def op(*names: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        OPS.update(dict.fromkeys(names, function))
        return function

    return register
