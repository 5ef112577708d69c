"""Seeded random attributes, which the node cases leave out, against ONNX Runtime."""

import numpy as np
import pytest
import torch

from support.onnx_models import parse_model, run_onnx_runtime, run_program
from tosa_rescale import CompileError, load_onnx

COUNT = 60


def window(random, rank):
    kernel = random.integers(1, 5, rank)
    attributes = {"kernel_shape": kernel.tolist(), "strides": random.integers(1, 4, rank).tolist()}
    if random.random() < 0.3:
        strides = np.minimum(attributes["strides"], kernel).tolist()
        mode = f'"{random.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}"'
        return attributes | {"auto_pad": mode, "strides": strides}
    return attributes | {"pads": random.integers(0, np.tile(kernel, 2)).tolist()}


def convolution(random, rank, op="Conv"):
    attributes = window(random, rank) | {"group": 2}
    if "pads" in attributes:
        attributes["dilations"] = random.integers(1, 3, rank).tolist()
    if op == "ConvTranspose" and "pads" in attributes:
        attributes["output_padding"] = random.integers(0, attributes["strides"]).tolist()
    weight = random.normal(size=(4, 2, *attributes["kernel_shape"]))
    return op, attributes, {"w": weight, "b": random.normal(size=4)}


def transposed(random, rank):
    return convolution(random, rank, "ConvTranspose")


def max_pool(random, rank):
    attributes = window(random, rank)
    return (
        "MaxPool",
        attributes | {"ceil_mode": int("pads" in attributes and random.integers(2))},
        {},
    )


def average_pool(random, rank):
    _, attributes, _ = max_pool(random, rank)
    return "AveragePool", attributes | {"count_include_pad": random.integers(2)}, {}


def resize(random, rank):
    coordinates = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
    attributes = {
        "mode": f'"{random.choice(["nearest", "linear"])}"',
        "coordinate_transformation_mode": f'"{random.choice(coordinates)}"',
        "nearest_mode": f'"{random.choice(["floor", "ceil", "round_prefer_floor"])}"',
    }
    scales = [1, 1, *random.choice([0.5, 1, 2, 4], rank)]
    return "Resize", attributes, {"roi": np.zeros(0), "scales": np.array(scales)}


def sliced(random, _):
    start, end = random.integers(-12, 12, (2, 1))
    step = random.choice([-3, -1, 1, 2], 1)
    return "Slice", {}, {"start": start, "end": end, "axis": [-1], "step": step}


def recurrent(random, _):
    op, gates = [("RNN", 1), ("GRU", 3), ("LSTM", 4)][random.integers(3)]
    direction = random.choice(["forward", "reverse", "bidirectional"])
    count = 2 if direction == "bidirectional" else 1
    attributes = {"hidden_size": 3, "direction": f'"{direction}"'}
    attributes |= {"linear_before_reset": random.integers(2)} if op == "GRU" else {}
    shapes = {"w": (count, 3 * gates, 8), "r": (count, 3 * gates, 3), "b": (count, 6 * gates)}
    weights = {name: random.normal(size=shape) for name, shape in shapes.items()}
    first = {"lengths": np.full(4, 2, np.int32), "h": random.normal(size=(count, 4, 3))}
    return op, attributes, weights | first


@pytest.mark.parametrize(
    ("make", "share_refused"),
    [
        *((make, 0) for make in (convolution, transposed, max_pool, resize, sliced, recurrent)),
        (average_pool, 0.3),  # Pads of more than half the kernel that the average leaves out.
    ],
)
def test_random_attributes(make, share_refused):
    refused = 0
    for seed in range(COUNT):
        random = np.random.default_rng(seed)
        rank = 1 if make is recurrent else int(random.integers(1, 3))
        op, attributes, weights = make(random, rank)
        x = random.normal(size=(2, 4, *[10, 8][-rank:])).astype(np.float32)
        listed = ", ".join(f"{name} = {value}" for name, value in attributes.items())
        node = f"y = {op} {f'<{listed}>' if listed else ''} ({', '.join(['x', *weights])})"
        text = f"g (float{list(x.shape)} x) => (float[] y) {{ {node} }}"
        model = parse_model(text, 19, **weights)
        try:
            [result] = run_program(load_onnx(model), x)
        except CompileError as error:
            assert "more than half the kernel" in str(error)
            refused += 1
            continue
        [expected] = run_onnx_runtime(model, x)
        np.testing.assert_allclose(result, expected, atol=1e-4, strict=True, err_msg=node)
    assert refused <= share_refused * COUNT


def test_the_two_halves_of_an_attentions_scale_become_one():
    text = """g (float[2, 3, 3] x) => (float[] y) {
        q = Mul (x, half)  turned = Transpose <perm = [0, 2, 1]> (x)  k = Mul (half, turned)
        y = MatMul (q, k)
    }"""
    model, x = parse_model(text, half=0.5), np.arange(18, dtype=np.float32).reshape(2, 3, 3)
    program = load_onnx(model)
    assert len(program.graph.find_nodes(op="call_function", target=torch.ops.aten.mul.Tensor)) == 1
    np.testing.assert_equal(run_program(program, x), run_onnx_runtime(model, x))


GELU = "d = Div (x, %s)  e = Erf (d)  p = Add (e, one)  m = Mul (x, p)  y = Mul (m, half)"


@pytest.mark.parametrize(
    ("nodes", "last_op"),
    [
        ("s = Sigmoid (x)  y = Mul (s, x)", "silu"),
        ("n = Neg (x)  s = Sigmoid (n)  y = Mul (x, s)", "mul"),
        (GELU % "root", "gelu"),
        (GELU % "half", "mul"),
        ("y = Clip (x, zero, one)", "hardtanh"),
    ],
)
def test_a_spelt_out_activation_is_one_op_again(nodes, last_op):
    constants = {"zero": 0.0, "half": 0.5, "one": 1.0, "root": 2**0.5}
    model = parse_model(f"g (float[9] x) => (float[] y) {{ {nodes} }}", **constants)
    program, x = load_onnx(model), np.linspace(-3, 3, 9, dtype=np.float32)
    assert program.graph.output_node().prev.target._opname == last_op
    np.testing.assert_allclose(run_program(program, x), run_onnx_runtime(model, x), atol=1e-6)
