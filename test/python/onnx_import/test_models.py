"""Whole models, from ONNX to the reference model, against ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from onnxruntime import quantization as ort

import tosa_rescale
from support.onnx_models import parse_model, run_onnx_runtime
from tosa_rescale.cli import main

IMAGE, PROBABILITIES = "image:0", "head/probabilities:0"


def decibels(expected, actual):
    expected, actual = np.array(expected, np.float64), np.array(actual)
    return 10 * np.log10(np.square(expected).sum() / (np.square(expected - actual).sum() + 1e-30))


def sqnr(compiled, model, samples):
    rows = [x if isinstance(x, tuple) else (x,) for x in samples]
    return decibels([run_onnx_runtime(model, *x)[0] for x in rows], list(compiled.run_many(rows)))


@pytest.mark.parametrize("opset", [11, 21])
def test_a_float_model(make_network, images, opset):
    model = make_network(opset)
    before = model.SerializeToString()
    quantized = tosa_rescale.quantize(model, iter(images), "int8", verbose=False)
    compiled = tosa_rescale.compile(quantized)
    assert [(x.name, x.shape) for x in (*compiled.inputs, *compiled.outputs)] == [
        (IMAGE, (1, 8, 8, 3)),
        (PROBABILITIES, (1, 5)),
    ]
    assert sqnr(compiled, model, images) > 28
    tosa_rescale.load_onnx(model, samples=images, outputs=["pooled"]).validate()
    assert model.SerializeToString() == before


def test_node_names_serve_overrides_and_verify(make_network, images):
    model, samples = make_network(), [{IMAGE: x} for x in images]
    quantized = tosa_rescale.quantize(
        model, samples, "int8", overrides={"/block/Gemm_10": "int16"}, verbose=False
    )
    result = tosa_rescale.verify(quantized, samples[:2], float_model=model)
    assert result.passed
    widths = {layer.module: layer.dtype for layer in result.layers}
    assert (widths["/block/Gemm_10"], widths["/block/Conv_1"]) == ("int16", "int8")


def test_the_commands(make_network, images, tmp_path, capsys, monkeypatch):
    """With the weights in float16, and in a file of their own."""
    monkeypatch.chdir(tmp_path)
    model = make_network()
    [expected] = run_onnx_runtime(model, images[:, 0])
    for weight in model.graph.initializer:
        if weight.name.startswith("w"):
            half = numpy_helper.to_array(weight).astype(np.float16)
            cast = onnx.helper.make_node("Cast", [f"{weight.name}_half"], [weight.name], to=1)
            model.graph.node.insert(0, cast)
            weight.CopyFrom(numpy_helper.from_array(half, cast.input[0]))
    (tmp_path / "in").mkdir()
    onnx.save(model, "in/Model.ONNX", "protobuf", save_as_external_data=True, size_threshold=64)
    np.savez("data.npz", images[:, 0])

    def command(line):
        assert main(line.split()) == 0, capsys.readouterr().err
        return capsys.readouterr().out

    command("build in/Model.ONNX --accelerator ethos-u55-128 --calibration data.npz -o m.tflite")
    command("run m.tflite --inputs data.npz -o y.npz")
    assert decibels(expected, np.load("y.npz")[PROBABILITIES]) > 25

    cut = f"--outputs logits pooled --shape {IMAGE}=2,8,8,3"
    command(f"quantize in/Model.ONNX --calibration data.npz {cut} -o q.pt2")
    ports = json.loads(command("compile q.pt2 -o q.tosa --json"))["outputs"]
    assert [(x["name"], x["shape"]) for x in ports] == [
        ("logits", [2, 5]),
        ("pooled", [2, 4, 2, 2]),
    ]
    command(f"report q.pt2 --inputs data.npz --float in/Model.ONNX {cut} --samples 1 -o r.html")
    assert "/block/Conv_1" in (tmp_path / "r.html").read_text(encoding="utf-8")


class Reader(ort.CalibrationDataReader):
    def __init__(self, images):
        self.samples = ({IMAGE: x} for x in images)

    def get_next(self):
        return next(self.samples, None)


@pytest.mark.parametrize(
    ("form", "codes", "per_channel"),
    [
        ("QDQ", "QInt8", True),
        ("QDQ", "QUInt8", False),
        ("QDQ", "QInt16", True),
        ("QOperator", "QUInt8", True),
    ],
)
def test_a_model_that_onnx_runtime_quantized(
    make_network, images, tmp_path, form, codes, per_channel
):
    path = tmp_path / "quantized.onnx"
    options = {"quant_format": ort.QuantFormat[form], "activation_type": ort.QuantType[codes]}
    # Without VNNI, ONNX Runtime's own integer kernels saturate on full 8-bit weights.
    options["reduce_range"] = form == "QOperator"
    ort.quantize_static(make_network(), path, Reader(images), per_channel=per_channel, **options)
    program = tosa_rescale.load_onnx(path, shapes={IMAGE: (1, 8, 8, 3)})
    compiled = tosa_rescale.compile(program, "ethos-u85")
    assert compiled.inputs[0].dtype.name == codes[1:].lower()
    assert sqnr(compiled, onnx.load(path), images) > 35
    assert tosa_rescale.verify(path, list(images[:2])).passed


BRANCH = """
    total = ReduceSum <keepdims = 0> (x)
    is_positive = Greater (total, zero)
    y = If (is_positive) <
        then_branch = yes () => (float[1, 4] a) { a = MatMul (x, w) },
        else_branch = no () => (float[1, 4] b) { b = Identity (x) }>
"""
# Halves its state until that is small, at most `trips` times.
WHILE = """
    y = Loop (trips, true, x) <body = step (int64 i, bool go, float[1, 4] s)
            => (bool again, float[1, 4] next) {
        next = Mul (s, half)
        size = Abs (next)
        largest = ReduceMax <keepdims = 0> (size)
        again = Greater (largest, half)
    }>
"""
COLLECT = """
    last, y = Loop (trips, true, x) <body = step (int64 i, bool go, float[1, 4] s)
            => (bool again, float[1, 4] next, float[1, 4] each) {
        row = Gather (w, i)
        sum = Add (s, row)
        next = Tanh (sum)
        each = Identity (next)
        again = Identity (go)
    }>
"""
RECURRENT = """
    steps = Reshape (x, sequence)
    y = %s <hidden_size = 3> (steps, input_weights, recurrent_weights)
"""


@pytest.mark.parametrize(
    ("nodes", "target", "region"),
    [
        (BRANCH, "ethos-u85", "tosa.cond_if"),
        (WHILE, "ethos-u85", "tosa.while_loop"),
        (COLLECT, "ethos-u55", ""),
        (RECURRENT % "LSTM", "ethos-u55", ""),
        (RECURRENT % "GRU", "ethos-u55", ""),
    ],
    ids=["if", "while", "collect", "lstm", "gru"],
)
def test_control_flow_and_recurrence(nodes, target, region, tmp_path):
    random, rows = np.random.default_rng(0), 12 if "LSTM" in nodes else 9
    shapes = {"w": (4, 4), "input_weights": (1, rows, 2), "recurrent_weights": (1, rows, 3)}
    weights = {name: random.normal(0, 0.5, shape) for name, shape in shapes.items()}
    constants = {"zero": 0.0, "half": 0.5, "trips": 3, "true": True, "sequence": [2, 1, 2]}
    model = parse_model(f"g (float[1, 4] x) => (float[] y) {{{nodes}}}", **weights, **constants)
    scales = np.float32([[1, 0.6, -0.3, 0.8]]) * np.float32([-6, -1.5, 0.7, 1.4, 3, 7])[:, None]
    samples = list(scales[:, None])
    quantized = tosa_rescale.quantize(model, samples, target=target, verbose=False)
    torch.export.save(quantized, tmp_path / "model.pt2")
    compiled = tosa_rescale.compile(tmp_path / "model.pt2", target)
    assert region in compiled.mlir
    assert sqnr(compiled, model, samples) > 25


def test_state_is_tied_by_onnx_names():
    text = """g (float[1, 4] "x.0", float[1, 4] "h.0") => (float[1, 4] y, float[1, 4] "h.1") {
        sum = Add ("x.0", "h.0")
        "h.1" = Tanh (sum)
        y = Neg ("h.1")
    }"""
    model = parse_model(text)
    frames = list(np.random.default_rng(0).normal(0, 0.5, (20, 1, 4)).astype(np.float32))
    quantized = tosa_rescale.quantize(model, frames, state={"h.0": "h.1"}, verbose=False)
    h, expected = np.zeros((1, 4), np.float32), []
    for frame in frames:
        y, h = run_onnx_runtime(model, frame, h)
        expected.append(y)
    assert decibels(expected, list(tosa_rescale.compile(quantized).stream(frames))) > 25
