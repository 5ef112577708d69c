"""Measures the compiler's cost tables with Vela: `python -m benchmarks.costs`.

It prints the contents of lib/Support/Costs.inc. lib/Support/Target.h explains each entry.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from tosa_rescale import run_pipeline
from tosa_rescale.arm import flatbuffer, vela
from tosa_rescale.native import parse

from .integer_graph import Graph, Tensor
from .op_costs import OPS, op_cycles

CUBE = (1, 32, 32, 32)
IMAGE = (1, 28, 28, 240)
ROWS = (1, 1, 768, 64)
GAINS = [0.001 + channel * 1e-6 for channel in range(CUBE[-1])]


@dataclass(frozen=True)
class Form:
    shape: tuple[int, ...]
    build: Callable[[Graph, Tensor], Tensor]
    bits: int = 8


def _with_scalar(g: Graph, name: str, x: Tensor, value: int) -> Tensor:
    return g.binary(name, x, g.constant(value, [1] * len(x.shape), x.bits))


def _through_maximum(g: Graph, x: Tensor) -> Tensor:
    return g.rescale(_with_scalar(g, "maximum", x, -128), 8)


def _wide_sum(g: Graph, x: Tensor) -> Tensor:
    return g.rescale(g.window("conv2d", x, 1, 1), 32, 2)


def _channel_multiply(g: Graph, x: Tensor, staged: bool = False) -> Tensor:
    multipliers = g.constant([[[[int(gain * 2**31) for gain in GAINS]]]], [1, 1, 1, len(GAINS)], 32)
    if staged:
        multipliers = _with_scalar(g, "maximum", multipliers, -(2**31))
    return g.rescale(g.binary("mul", _wide_sum(g, x), multipliers, shift=31), 16)


def _wide_maximum(g: Graph, x: Tensor) -> Tensor:
    a, b = g.rescale(x, 32, 2**20), g.rescale(g.input(x.shape), 32, 0.7 * 2**20)
    return g.rescale(g.binary("maximum", a, b), 8, 0.9 / 2**20)


def _narrow_maximum(g: Graph, x: Tensor) -> Tensor:
    a, b = (g.rescale(_with_scalar(g, "mul", each, 1), 8, 0.7) for each in (x, g.input(x.shape)))
    return g.rescale(g.binary("maximum", a, b), 8)


def _reduce_sum(g: Graph, x: Tensor) -> Tensor:
    pixels = g.rescale(g.reshape(x, 1, x.shape[1] * x.shape[2], x.shape[3]), 32)
    return g.rescale(g.reduce("sum", pixels, 1), 8, 0.01)


def _halved_sum(g: Graph, x: Tensor) -> Tensor:
    for axis in (1, 2):
        while (half := x.shape[axis] // 2) > 0:
            x = g.binary("add", g.slice(x, axis, 0, half), g.slice(x, axis, half, half))
    return g.rescale(x, 8, 0.01)


def _column_sum(g: Graph, x: Tensor) -> Tensor:
    return g.rescale(g.window("depthwise_conv2d", x, x.shape[1], 1), 16, 0.5)


def _pooled_max(g: Graph, x: Tensor) -> Tensor:
    rows, groups = x.shape[2], x.shape[3] // 16
    folded = g.window("max_pool2d", g.reshape(x, 1, rows, groups, 16), 1, groups)
    laid_out = g.transpose(g.reshape(folded, 1, 1, rows, 16), 0, 1, 3, 2)
    return g.window("max_pool2d", laid_out, 1, 16)


def _swap_last_two(g: Graph, x: Tensor) -> Tensor:
    return g.transpose(x, 0, 1, 3, 2)


def _copy(g: Graph, x: Tensor, by: Callable[[Graph, Tensor], Tensor] = lambda _, x: x) -> Tensor:
    """Joins two new inputs to a tensor of the shape of `x`."""
    halves = [by(g, g.input((*x.shape[:3], x.shape[3] // 2))) for _ in range(2)]
    return g.op("concat", halves, x.shape, x.bits, "axis = 3 : i32")


FORMS = {
    "rescale": Form(CUBE, lambda g, x: g.rescale(x, 8, 0.7)),
    "rescaleAfterMultiply": Form(
        CUBE, lambda g, x: g.rescale(_with_scalar(g, "mul", x, 1), 8, 0.7)
    ),
    "table": Form(CUBE, Graph.table),
    "tableAfterMaximum": Form(CUBE, lambda g, x: g.table(_through_maximum(g, x))),
    "channelRescale": Form(CUBE, lambda g, x: g.rescale(_wide_sum(g, x), 16, *GAINS), 16),
    "channelMultiply": Form(CUBE, _channel_multiply, 16),
    "stagedMultiply": Form(CUBE, lambda g, x: _channel_multiply(g, x, staged=True), 16),
    "wideMaximum": Form(CUBE, _wide_maximum),
    "narrowMaximum": Form(CUBE, _narrow_maximum),
    "reduceSum": Form(IMAGE, _reduce_sum),
    "averagePool": Form(IMAGE, lambda g, x: g.window("avg_pool2d", x, *IMAGE[1:3])),
    "stripSum": Form(IMAGE, _column_sum),
    "windowSum": Form((1, 28, 1, 240), _column_sum, 16),
    "halvedSum": Form((1, 32, 32, 240), _halved_sum),
    "reduceMax": Form(ROWS, lambda g, x: g.reduce("max", x, 3)),
    "pooledMax": Form(ROWS, _pooled_max),
    "matrixTranspose": Form(CUBE, _swap_last_two),
    "thinResultTranspose": Form((1, 256, 4, 64), _swap_last_two),
    "thinSourceTranspose": Form((1, 128, 128, 4), _swap_last_two),
    "skewedTranspose": Form((1, 1, 16, 4096), _swap_last_two),
    "rotatingTranspose": Form(CUBE, lambda g, x: g.transpose(x, 0, 2, 3, 1)),
    "copy": Form(CUBE, _copy),
    "copyByMaximum": Form(CUBE, lambda g, x: _copy(g, x, _through_maximum)),
    "convolutionResult": Form(CUBE, lambda g, x: g.rescale(g.window("conv2d", x, 1, 1), 8, 0.01)),
}


def cycles_per_element(form: Form, target: str) -> float:
    graph = Graph()
    text = graph.text(form.build(graph, graph.input(form.shape, form.bits)))
    stamped = run_pipeline(text, "tosa-attach-target{profiles=pro_int extensions=int16}")
    serialized = flatbuffer.serialize(parse(stamped.encode(), "form").bytecode(), "form")
    return vela.estimate(serialized, target).cycles / math.prod(form.shape)


def main() -> None:
    print("// Written by `python -m benchmarks.costs`.")
    for target in ("ethos-u55", "ethos-u85"):  # Ethos-U65 takes the choices of Ethos-U55.
        groups = {"forms": {name: cycles_per_element(form, target) for name, form in FORMS.items()}}
        for bits in (8, 16):
            groups[f"int{bits}"] = {name: op_cycles(op, bits, target) for name, op in OPS.items()}
        print(f"\nconstexpr Measured k{target.title().replace('-', '')}{{")
        for group, costs in groups.items():
            lines = "".join(f"        .{name} = {cost:.3g},\n" for name, cost in costs.items())
            print(f"    .{group} = {{\n{lines}    }},")
        print("};")


if __name__ == "__main__":
    main()
