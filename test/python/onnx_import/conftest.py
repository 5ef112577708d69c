import numpy as np
import pytest

from support.onnx_models import parse_model

# As TensorFlow's exporter writes a CNN: channels-last, padded at one end, and flattened by shape.
NETWORK = """
g (float[batch, 8, 8, 3] "image:0") => (float[batch, 5] "head/probabilities:0") {
    planes = Transpose <perm = [0, 3, 1, 2]> ("image:0")
    stem = Conv <pads = [0, 0, 1, 1], strides = [2, 2], kernel_shape = [3, 3]> (planes, w1, b1)
    clipped = Clip (stem, zero, six)
    inner = Conv <group = 4, pads = [1, 1, 1, 1], kernel_shape = [3, 3]> (clipped, w2)
    joined = Add (inner, clipped)
    pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (joined)
    shape = Shape (pooled)
    rows = Gather (shape, first)
    flat_shape = Concat <axis = 0> (rows, rest)
    flat = Reshape (pooled, flat_shape)
    logits = Gemm <transB = 1> (flat, w3, b3)
    "head/probabilities:0" = Softmax <axis = 1> (logits)
}
"""


@pytest.fixture
def make_network():
    def make(opset=13):
        random = np.random.default_rng(0)
        shapes = {"w1": (4, 3, 3, 3), "b1": 4, "w2": (4, 1, 3, 3), "w3": (5, 16), "b3": 5}
        weights = {name: random.normal(0, 0.2, shape) for name, shape in shapes.items()}
        return parse_model(NETWORK, opset, **weights, zero=0.0, six=6.0, first=[0], rest=[-1])

    return make


@pytest.fixture
def images():
    return np.random.default_rng(1).normal(size=(12, 1, 8, 8, 3)).astype(np.float32)
