"""What `insert-rescales` gives on its own, before the rest of the pipeline."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support import Graph, i8, parse, samples
from tosa_rescale import run_pipeline

STOCK_OPT = shutil.which("mlir-opt-22") or shutil.which("mlir-opt")


@pytest.fixture(scope="module", params=samples.ALL)
def texts(request):
    source = samples.ALL[request.param]().text
    return source, run_pipeline(source, "insert-rescales")


def read(text):
    """Through generic syntax, which unlike the custom one is the same in each MLIR version."""
    command = [STOCK_OPT, "--mlir-print-op-generic"]
    return parse(
        subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout
    )


def test_a_second_run_changes_nothing(texts):
    _, once = texts
    assert run_pipeline(once, "insert-rescales") == once


def test_stock_mlir_opt_reads_integer_ops_under_the_same_signature(texts):
    before, after = parse(texts[0]), read(texts[1])

    def signature(function):
        return [(port.shape, port.element) for port in (*function.arguments, *function.results)]

    def scf_ops(function):
        return sorted(op.name for op in function.walk() if op.name.startswith("scf."))

    assert signature(after) == signature(before)
    assert scf_ops(after) == scf_ops(before)
    for op in after.walk():
        if op.name.startswith("quant."):
            assert at_boundary(op, after), op.name
        else:
            assert not any(result.is_float for result in op.results), op.name


def at_boundary(cast, function):
    values = {*cast.operands, *cast.results}
    ports = {*function.arguments, *function.results}
    beside_a_port = {
        value
        for op in function.ops
        if op.name.startswith("quant.") and ports & {*op.operands, *op.results}
        for value in (*op.operands, *op.results)
    }
    return bool(values & beside_a_port)


def test_ops_with_no_quantized_operand_are_not_touched():
    g = Graph()
    x = g.argument("f32", [1.0, 2.0])
    g.output((x + x).op("tanh").sum(0))
    g.output(g.input(i8(0.1), (2,)), i8(0.2))
    names = [op.name for op in read(run_pipeline(g.text, "insert-rescales")).ops]
    assert {"tosa.add", "tosa.tanh", "tosa.reduce_sum", "tosa.rescale"} <= set(names)
    assert names.count("tosa.rescale") == 1


def test_the_manual_shows_the_real_multipliers_and_shifts():
    page = (Path(__file__).parents[3] / "docs" / "lowering.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```mlir\n(.*?)```", page, re.DOTALL)
    for before, after in zip(blocks[::2], blocks[1::2], strict=True):
        lowered = run_pipeline(before, "insert-rescales")
        gains = re.findall(r"\* (\d+) / 2\^(\d+)", after)
        assert len(gains) == lowered.count("tosa.rescale")
        assert all(f"dense<{number}>" in lowered for gain in gains for number in gain)
