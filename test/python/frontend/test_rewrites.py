"""Every rewrite and decomposition against PyTorch's own op, on seeded random arguments and types.

Set TOSA_RESCALE_CALLS for a longer search.
"""

import os
import re

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from frontend.random_calls import Call, Constant
from support import evaluate
from tosa_rescale.frontend import primitives, tracing
from tosa_rescale.frontend.conversion import convert_to_tosa
from tosa_rescale.frontend.tracing import Symbolic, UnsupportedError, apply, node_of, type_of
from tosa_rescale.pytorch.decompositions import DECOMPOSITIONS
from tosa_rescale.pytorch.origins import Origin

CALLS = int(os.environ.get("TOSA_RESCALE_CALLS", 8))
MAX_DRAWS_PER_CALL = 300

# The limits that the docs state, for the ops that have them.
REFUSALS = {
    "dropout|batch_norm": "training mode",
    "::(_unsafe_)?index.Tensor": "depends on the data",
    "index_put": "adds by index|depends on the input",
    "one_hot": "depends on the data",
    "pool|pow|upsample.*linear": "plain integers|outside",
    "topk": "k must be 1",
}
# The import refuses the other results if they are used. And `topk` breaks ties in no set way.
FIRST_RESULT_ONLY = "with_indices|adaptive_max_pool|native_(layer|group)_norm|native_dropout|topk"


def overload(name):
    library, packet, variant = re.fullmatch(r"(\w+)::(\w+)\.?(\w*)", name).groups()
    return getattr(getattr(getattr(torch.ops, library), packet, None), variant or "default", None)


# The quantize ops have tests of their own, and ExecuTorch's cast is not installed.
OPS = [overload(name) for name in tracing._REWRITES if name.startswith(("aten", "prims"))]
OPS = sorted({*filter(None, OPS), *DECOMPOSITIONS}, key=str)


def valid_calls(op):
    """The arguments and results of calls that PyTorch takes, and whose results TOSA can hold."""
    for seed in range(CALLS * MAX_DRAWS_PER_CALL):
        call = Call(op, seed)
        real = tree_map(lambda x: x.tensor if isinstance(x, Constant) else x, call.arguments)
        real = tree_map(lambda x: x.clone() if isinstance(x, Tensor) else x, real)
        try:
            results = [torch.as_tensor(x) for x in tree_leaves(invoke(op, op, real))]
        except (RuntimeError, IndexError, TypeError, ValueError, AssertionError, ZeroDivisionError):
            continue
        results = results[:1] if re.search(FIRST_RESULT_ONLY, op.name()) else results
        floats = [x for x in tree_leaves(real) if isinstance(x, Tensor) and x.is_floating_point()]
        dtypes = [real.get("dtype"), *(x.dtype for x in results)]
        if torch.uint8 in dtypes and any((x < 0).any() for x in floats):
            continue  # C leaves undefined what a negative float is as a uint8.
        if "empty" in op.name():
            results = [torch.zeros_like(x) for x in results]
        if (
            results
            and results[0].numel()
            and all((x.double().nan_to_num(0, 0, 0).abs() < 2**31).all() for x in results)
        ):
            yield seed, call, results


def invoke(function, op, arguments):
    keywords = {x.name for x in op._schema.arguments if x.kwarg_only}
    args = [value for name, value in arguments.items() if name not in keywords]
    return function(*args, **{name: arguments[name] for name in keywords})


def imported(op, call, count):
    """The results of the op's TOSA. The first tensor is an input, and each other may be."""
    inputs = []

    def as_input(x):
        if isinstance(x, Constant):
            return x.tensor
        if not isinstance(x, Tensor) or not x.numel() or (inputs and call.pick(0, 0, 1)):
            return x
        inputs.append(x.numpy())
        type = type_of(x.shape, x.dtype)
        return Symbolic(recorder.add("placeholder", "input", (), type, f"x{len(inputs)}"))

    with (
        torch.inference_mode(),
        primitives.recording(primitives.Recorder(Origin("test"))) as recorder,
    ):
        arguments = tree_map(as_input, call.arguments)
        results = invoke(lambda *args, **kwargs: apply(op, args, kwargs), op, arguments)
        results = [torch.as_tensor(x) for x in tree_leaves(results)][:count]
        graph = recorder.finish([node_of(x) for x in results if x.numel()])
    for node in graph.find_nodes(op="call_method", target=primitives.UNSUPPORTED):
        raise UnsupportedError(node.meta["detail"])
    names = [f"y{index}" for index in range(len(primitives.results(graph)))]
    values = iter(evaluate(convert_to_tosa(graph, names), *inputs))
    return [(x.dtype, next(values).codes if x.numel() else np.zeros(x.shape)) for x in results]


def assert_same(op, call, expected):
    for (dtype, found), wanted in zip(imported(op, call, len(expected)), expected, strict=True):
        if op.name() not in ("aten::item", "aten::_local_scalar_dense"):
            assert (dtype, found.shape) == (wanted.dtype, wanted.shape), (dtype, found.shape)
        # No code stands for NaN or infinity.
        is_defined = wanted.isfinite().numpy()
        tolerance = 2e-4 if wanted.is_floating_point() else 0
        found, wanted = found.reshape(wanted.shape)[is_defined], wanted.numpy()[is_defined]
        np.testing.assert_allclose(found.astype(float), wanted.astype(float), tolerance, tolerance)


@pytest.mark.parametrize("op", OPS, ids=str)
def test_rewrite(op):
    allowed = [cause for ops, cause in REFUSALS.items() if re.search(ops, op.name())]
    compared = 0
    for seed, call, expected in valid_calls(op):
        try:
            assert_same(op, call, expected)
        except Exception as error:
            if (
                allowed
                and isinstance(error, UnsupportedError | ValueError)
                and re.search(allowed[0], str(error))
            ):
                continue
            shown = tree_map(
                lambda x: f"{x.dtype}{list(x.shape)}" if isinstance(x, Tensor) else x,
                call.arguments,
            )
            raise AssertionError(f"seed {seed}, {shown}: {error!r}") from error
        if (compared := compared + 1) == CALLS:
            return
    pytest.fail(f"only {compared} calls were compared")
