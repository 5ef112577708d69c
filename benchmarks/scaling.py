"""How time grows with a graph's ops, and memory with its weights."""

import random
import subprocess
import time
from importlib.resources import files

from torch import nn

from . import zoo
from .bench import Bench
from .markdown import cell, print_table

_OP_COUNTS = (10_000, 100_000)
_RUNS = 3
_WIDTH, _LAYERS = 2048, 25  # 100 MiB of int8 weights.
_FLOAT = "tensor<1x8x8x16xf32>"


def synthetic_graph(ops: int) -> str:
    """QDQ TOSA with about that many ops, casts included, and a new scale for every tensor."""
    draw = random.Random(0)

    def quantized() -> str:
        scale, zero_point = draw.uniform(0.01, 0.1), draw.randint(-20, 20)
        return f"tensor<1x8x8x16x!quant.uniform<i8:f32, {scale:.6f}:{zero_point}>>"

    first = last = quantized()
    lines = [f"%v{name} = quant.dcast %q{name} : {first} to {_FLOAT}" for name in ("0", "side")]
    steps = ops // 3
    for step in range(1, steps + 1):
        op = draw.choice(["add", "sub", "maximum", "abs", "tanh"])
        # With no second input, the whole graph would become one table.
        other = draw.choice([str(max(step - 3, 0)), "side"])
        operands = [str(step - 1)] if op in ("abs", "tanh") else [str(step - 1), other]
        names, types = ", ".join(f"%v{x}" for x in operands), ", ".join(_FLOAT for _ in operands)
        last = quantized()
        lines += [
            f"%f{step} = tosa.{op} {names} : ({types}) -> {_FLOAT}",
            f"%q{step} = quant.qcast %f{step} : {_FLOAT} to {last}",
            f"%v{step} = quant.dcast %q{step} : {last} to {_FLOAT}",
        ]
    header = f"func.func @main(%q0: {first}, %qside: {first}) -> {last} {{"
    return "\n".join([header, *lines, f"return %q{steps} : {last}", "}\n"])


def _lowering_seconds(bench: Bench, ops: int) -> float:
    source = bench.path(f"ops{ops}", "mlir")
    source.write_text(synthetic_graph(ops), encoding="utf-8")
    tool = str(files("tosa_rescale") / "bin" / "tosa-rescale-opt")
    times = []
    for _ in range(_RUNS):
        start = time.perf_counter()
        command = [tool, "--lower-to-integer-tosa", str(source)]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        times.append(time.perf_counter() - start)
    return min(times)


def _heavy_model() -> nn.Module:
    layers = (layer for _ in range(_LAYERS) for layer in (nn.Linear(_WIDTH, _WIDTH), nn.ReLU()))
    return nn.Sequential(*layers)


def scaling(bench: Bench) -> None:
    small, large = (_lowering_seconds(bench, ops) for ops in _OP_COUNTS)
    bench.add_model("heavy", zoo.untrained(_heavy_model, (1, _WIDTH)))
    heavy = bench.compile("ours", "heavy", "int8", "tosa", run=False)
    weights_mib = _LAYERS * _WIDTH**2 / 2**20
    print_table(
        f"Scaling. The times are the best of {_RUNS} runs of the opt tool, from text to text.",
        ["Measure", "Value"],
        [
            [f"Seconds for {_OP_COUNTS[0]:,} ops", f"{small:.2f}"],
            [f"Seconds for {_OP_COUNTS[1]:,} ops", f"{large:.2f}"],
            ["Ratio", f"{large / small:.1f}"],
            [f"Seconds for {weights_mib:.0f} MiB of weights", cell("seconds", ".2f", heavy)],
            ["Peak MiB that this adds", cell("peak_mib", ".0f", heavy)],
        ],
    )
