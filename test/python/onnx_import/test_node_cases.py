"""The node tests that the `onnx` package generates, for each op that we list."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from support.onnx_models import run_program
from tosa_rescale import CompileError, InputError, load_onnx
from tosa_rescale.onnx.ops import OPS

DOCS = Path(__file__).parents[3] / "docs" / "onnx.md"


def uses_only_listed_ops(graph):
    inner = (x.g for node in graph.node for x in node.attribute if x.HasField("g"))
    return all(x.op_type in OPS for x in graph.node) and all(map(uses_only_listed_ops, inner))


def read_tensors(folder, side):
    paths = sorted(folder.glob(f"{side}_*.pb"), key=lambda path: int(path.stem.split("_")[1]))
    return [onnx.load_tensor(path) for path in paths]


def load_with_fewest_constants(model, folder):
    """The cases pass shapes, axes and scales as inputs, where a real model has constants."""
    try:
        return load_onnx(model), read_tensors(folder, "input")
    except CompileError:
        inputs = read_tensors(folder, "input")
    for value, tensor in zip(model.graph.input[1:], inputs[1:], strict=True):
        tensor.name = value.name
        model.graph.initializer.append(tensor)
    return load_onnx(model), inputs[:1]


def judge(case, model):
    folder = Path(case.model_dir, "test_data_set_0")
    try:
        program, inputs = load_with_fewest_constants(model, folder)
    except (CompileError, InputError) as error:
        return "refused", str(error)
    results = run_program(program, *map(numpy_helper.to_array, inputs))
    for result, tensor in zip(results, read_tensors(folder, "output"), strict=True):
        expected = numpy_helper.to_array(tensor)
        if re.match("test_qlinearmatmul_.D_int8", case.name):
            # The case's data wraps around, where the op's definition saturates.
            expected = np.where(result == -128, result, expected)
        tolerance = {"rtol": case.rtol, "atol": 1e-5}
        if result.dtype == np.float32 and expected.dtype != np.float32:
            # We compute every float in float32, where the case rounds to its own type.
            bits = {"float16": 10, "bfloat16": 7, "float64": 10}[expected.dtype.name]
            tolerance["rtol"], expected = 2.0 ** (1 - bits), expected.astype(np.float32)
        try:
            np.testing.assert_allclose(result, expected, **tolerance, strict=True)
        except AssertionError as error:
            return "wrong", str(error)
    return "right", ""


def test_each_case_is_right_or_refused():
    outcomes = {}
    with torch.no_grad():
        for case in load_model_tests(kind="node"):
            model = onnx.load(Path(case.model_dir, "model.onnx"))
            if "_expanded" not in case.name and uses_only_listed_ops(model.graph):
                outcomes[case.name] = judge(case, model)
    assert not {name: x for name, x in outcomes.items() if x[0] == "wrong"}
    assert not {name: x for name, x in outcomes.items() if "error: " not in x[1] and x[1]}
    counts = Counter(verdict for verdict, _ in outcomes.values())
    [documented] = re.findall(r"(\d+) pass in float", DOCS.read_text(encoding="utf-8"))
    assert counts["right"] >= int(documented), counts


def test_the_docs_list_the_ops():
    section = DOCS.read_text(encoding="utf-8").partition("## Ops")[2]
    rows = re.findall(r"^\| [^|]+ \| (\w.*) \|$", section.partition("\n\n|")[2], re.M)
    listed = {name for row in rows for name in row.split(", ")}
    assert listed == {name.rpartition(".")[2] for name in OPS}
