"""The simulator's outside judge: what Vela makes of a TFLite model gives the kernels' codes."""

from functools import partial

import numpy as np
import pytest

from support.tflite import Model, run_on_kernels
from tosa_rescale.arm.vela import run_vela
from tosa_rescale.arm.vela_settings import choose_settings
from tosa_rescale.npu import run_npu
from tosa_rescale.options import ACCELERATORS

SAME, VALID = 0, 1
RELU, RELU6, TANH = 1, 3, 4


def _window(model, x, kernel, stride, padding, dilation=(1, 1)):
    """The height and width of the result, and the options that all windowed ops have."""
    sizes = np.array(model.shape(x)[1:3])
    if padding == VALID:
        sizes -= (np.array(kernel) - 1) * dilation
    options = {"padding": padding, "strideH": stride[0], "strideW": stride[1]}
    return (-(-sizes // stride)).tolist(), options


def _weights(model, x, shape, axis, levels=127, sparse=False):
    """Weights and a bias that keep the result about as large as the input."""
    values = model.random.integers(-levels, levels + 1, shape) * (127 // levels)
    if sparse:
        values[..., 1::2] = 0
    channels = shape[axis]
    scale = model.random.uniform(1, 2, channels) / 127 / np.sqrt(values.size / channels)
    scale = scale[:1] if len(shape) == 2 else scale
    bias_type = np.int32 if model.dtype == np.int8 else np.int64
    bias = model.random.integers(-5000, 5000, channels)
    return (
        model.constant(values, np.int8, scale, axis),
        model.constant(bias, bias_type, scale * model.scale(x)),
    )


def conv(model, x, channels, kernel, stride=(1, 1), padding=SAME, dilation=(1, 1), relu=0, **how):
    """With no `channels`, a depthwise one."""
    sizes, options = _window(model, x, kernel, stride, padding, dilation)
    options |= {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
    options["fusedActivationFunction"] = relu
    depth = model.shape(x)[3]
    result = model.spanning((model.shape(x)[0], *sizes, channels or depth), 1.5)
    if channels:
        operands = _weights(model, x, (channels, *kernel, depth), 0, **how)
        return model.op("CONV_2D", [x, *operands], result, "Conv2D", **options)
    operands = _weights(model, x, (1, *kernel, depth), 3)
    options["depthMultiplier"] = 1
    return model.op("DEPTHWISE_CONV_2D", [x, *operands], result, "DepthwiseConv2D", **options)


def convolutions(model):
    thin, deep = model.input((1, 11, 13, 3)), model.input((1, 6, 7, 150))
    return [
        conv(model, thin, 21, (3, 3), (2, 2), relu=RELU),
        conv(model, thin, 5, (10, 9), (1, 3), VALID),
        conv(model, thin, 40, (5, 3), dilation=(2, 2), relu=RELU6),
        conv(model, thin, 7, (4, 4), (4, 4), VALID),
        conv(model, deep, 70, (1, 1)),
        conv(model, deep, 33, (3, 2), (2, 1)),
        conv(model, model.input((1, 5, 5, 64)), 150, (3, 3), dilation=(1, 2)),
    ]


def narrow_and_sparse_weights(model):
    x = model.input((1, 2, 2, 128))
    return [
        *(conv(model, x, 72, (1, 1), levels=levels) for levels in (1, 7)),
        conv(model, model.input((1, 8, 8, 128)), 48, (3, 3), sparse=True),
        conv(model, model.input((1, 8, 8, 16)), 48, (3, 3), sparse=True),
    ]


def depthwise_convolutions(model):
    x = model.input((1, 14, 12, 37))
    return [
        conv(model, x, None, (3, 3)),
        conv(model, x, None, (5, 5), (2, 2), relu=RELU),
        conv(model, x, None, (3, 4), (3, 1), VALID),
        conv(model, x, None, (11, 9)),
        conv(model, x, None, (3, 3), dilation=(2, 2)),
    ]


def transposed_convolutions(model):
    x, results = model.input((1, 5, 6, 9)), []
    for kernel, stride in (3, 2), (2, 2), (3, 1):
        shape = (1, 5 * stride, 6 * stride, 12)
        weights, bias = _weights(model, x, (12, kernel, kernel, 9), 0)
        operands = [model.constant(shape), weights, x, bias]
        options = {"padding": SAME, "strideH": stride, "strideW": stride}
        result = model.spanning(shape, 1.5)
        results.append(model.op("TRANSPOSE_CONV", operands, result, "TransposeConv", **options))
    return results


def fully_connected(model):
    def layer(rows, inputs, outputs):
        x = model.input((rows, inputs))
        operands = [x, *_weights(model, x, (outputs, inputs), 0)]
        result = model.spanning((rows, outputs), 2)
        return model.op("FULLY_CONNECTED", operands, result, "FullyConnected")

    return [layer(1, 300, 130), layer(6, 20, 10)]


def pools(model):
    x, results = model.input((1, 12, 15, 19)), []
    for name in "MAX_POOL_2D", "AVERAGE_POOL_2D":
        for kernel, stride, padding in [
            ((2, 2), (2, 2), VALID),
            ((3, 3), (2, 1), SAME),
            ((2, 4), (1, 3), SAME),
            ((12, 10), (1, 1), VALID),
        ]:
            sizes, options = _window(model, x, kernel, stride, padding)
            options |= {"filterHeight": kernel[0], "filterWidth": kernel[1]}
            results.append(model.op(name, [x], model.like(x, (1, *sizes, 19)), "Pool2D", **options))
    return results


def arithmetic(model):
    shape, results = (1, 5, 7, 20), []
    a = model.input(shape)
    others = [model.input(shape, 3), model.input((1, 1, 7, 1), 0.25), model.input(shape, like=a)]
    others.append(model.constant([[[[77]]]], model.dtype, 0.75 / 2**7))
    for name in "Add", "Sub", "Mul":
        for b in others:
            for operands in [a, b], [b, a]:
                results.append(model.op(name.upper(), operands, model.exactly(shape, 4), name))
    return results


def extrema(model):
    a = model.input((1, 5, 7, 20))
    b = model.input((1, 5, 1, 20), like=a)
    return [model.op(name, [b, a], model.like(a)) for name in ("MAXIMUM", "MINIMUM")]


def functions(model):
    shape, steps = (1, 16, 16, 16), np.iinfo(model.dtype).max + 1
    x, is_int8 = model.input(shape, 12), model.dtype == np.int8
    sigmoid = model.tensor(shape, 1 / 256, -128) if is_int8 else model.tensor(shape, 1 / steps)
    return [
        model.op("LOGISTIC", [x], sigmoid),
        model.op("TANH", [x], model.tensor(shape, 1 / steps, 0)),
        model.op("LEAKY_RELU", [x], model.exactly(shape, 16), "LeakyRelu", alpha=0.15625),
        model.op("LEAKY_RELU", [x], model.like(x), "LeakyRelu", alpha=0.3125),
        model.op("ABS", [x], model.spanning(shape, 12)),
        model.op("RELU", [x], model.like(x)),
        *(model.op("QUANTIZE", [x], model.spanning(shape, 9, to)) for to in (np.int8, np.int16)),
    ]


def softmax(model):
    shape = (6, 40)
    is_int8 = model.dtype == np.int8
    result = model.tensor(shape, 1 / 256, -128) if is_int8 else model.tensor(shape, 2**-15)
    return [model.op("SOFTMAX", [model.input(shape, 4)], result, "Softmax", beta=1.0)]


def mean(model):
    x = model.input((1, 7, 9, 24))
    result = model.spanning((1, 1, 1, 24), 0.3)
    return [model.op("MEAN", [x, model.constant([1, 2])], result, "Reducer", keepDims=True)]


def data_movement(model):
    shape = (1, 4, 6, 18)
    x = model.input(shape)
    y = model.input(shape, like=x)
    results = [
        model.op("TRANSPOSE", [x, model.constant(order)], model.like(x, [shape[i] for i in order]))
        for order in [(0, 2, 1, 3), (0, 1, 3, 2), (0, 3, 2, 1), (0, 2, 3, 1), (0, 3, 1, 2)]
    ]
    amounts = model.constant([[0, 0], [1, 2], [3, 0], [0, 5]])
    start, size = model.constant([0, 1, 2, 3]), (1, 2, 3, 11)
    return [
        *results,
        model.op("PAD", [x, amounts], model.like(x, (1, 7, 9, 23))),
        model.op("SLICE", [x, start, model.constant(size)], model.like(x, size)),
        model.op("CONCATENATION", [x, y], model.like(x, (1, 4, 6, 36)), "Concatenation", axis=3),
    ]


def reverse(model):
    x = model.input((1, 4, 6, 40))
    return [model.op("REVERSE_V2", [x, model.constant([i])], model.like(x)) for i in (1, 2, 3)]


def nearest_resize(model):
    x = model.input((1, 4, 5, 18))
    name, options = "RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"
    return [
        model.op(name, [x, model.constant(size)], model.like(x, (1, *size, 18)), options)
        for size in [(8, 10), (16, 20)]
    ]


def bilinear_resize(model):
    x = model.input((1, 4, 5, 18))
    resize = partial(model.op, "RESIZE_BILINEAR", options="ResizeBilinear")
    return [
        resize([x, model.constant(size)], model.like(x, (1, *size, 18)), **how)
        for size, how in [
            ((8, 10), {}),
            ((8, 10), {"halfPixelCenters": True}),
            ((13, 17), {"alignCorners": True}),
        ]
    ]


def argmax(model):
    x = model.input((1, 4, 5, 100))
    result = model.tensor((1, 4, 5), dtype=np.int32)
    return [model.op("ARG_MAX", [x, model.constant(3)], result, "ArgMax", outputType=2)]


def matmul(model):
    operands = [model.input((2, 9, 40)), model.input((2, 40, 21))]
    return [model.op("BATCH_MATMUL", operands, model.spanning((2, 9, 21), 6), "BatchMatMul")]


def comparisons(model):
    shape = (1, 3, 9, 20)
    a = model.input(shape)
    b = model.input(shape, like=a)
    names = ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL")
    *flags, hidden = (
        model.op(x, [a, b], model.tensor(shape, dtype=bool)) for x in (*names, "LESS")
    )
    return [
        *flags,
        model.op("LOGICAL_AND", flags[1::2], model.tensor(shape, dtype=bool)),
        model.op("LOGICAL_OR", flags[::2], model.tensor(shape, dtype=bool)),
        model.op("LOGICAL_NOT", flags[2:3], model.tensor(shape, dtype=bool)),
        model.op("SELECT_V2", [hidden, a, b], model.like(a)),
    ]


def gather(model):
    x = model.input((10, 24))
    indices = model.constant([3, 9, 0, 3])
    return [model.op("GATHER", [x, indices], model.like(x, (4, 24)), "Gather")]


def lstm(model, width=12):
    """Its state is in variable tensors, which start at their zero points."""
    x, absent = model.input((1, 4, 8)), -1
    hidden = model.tensor((1, width), 1 / 128, 9)
    cell = model.tensor((1, width), 2**-12, dtype=np.int16)
    for index in hidden, cell:
        model.graph.tensors[index].isVariable = True
    weights, biases = zip(*(_weights(model, x, (width, 8), 0) for _ in "ifgo"), strict=True)
    recurrent = [_weights(model, hidden, (width, width), 0)[0] for _ in "ifgo"]
    operands = [x, *weights, *recurrent, *[absent] * 3, *biases, *[absent] * 2, hidden, cell]
    result = model.like(hidden, (1, 4, width))
    options = {"fusedActivationFunction": TANH, "cellClip": 10.0}
    model.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        [*operands, *[absent] * 4],
        result,
        "UnidirectionalSequenceLSTM",
        **options,
    )
    model.graph.operators[-1].intermediates = [model.like(hidden, (0,)) for _ in range(5)]
    return [result]


def network(model, size=24):
    """Long enough for Vela to chain ops, and to cascade them through rolling buffers."""
    x = conv(model, model.input((1, size, size, 3)), 24, (3, 3), relu=RELU)
    for _ in range(2):
        y = conv(model, conv(model, x, 96, (1, 1), relu=RELU6), None, (3, 3))
        y = conv(model, y, 24, (1, 1))
        x = model.op("ADD", [x, y], model.spanning(model.shape(x), 2), "Add")
    return [conv(model, x, 200, (3, 3), (2, 2))]


BOTH = (np.int8, np.int16)
U85 = tuple(name for name in ACCELERATORS if "u85" in name)
ONE_OF_EACH = ("ethos-u55-128", "ethos-u65-512", "ethos-u85-256")
# The order of weights differs for each accelerator; all else only between the families.
CASES = [
    *((each, BOTH, ACCELERATORS) for each in (convolutions, depthwise_convolutions)),
    *((each, BOTH, ACCELERATORS) for each in (narrow_and_sparse_weights, fully_connected)),
    *((each, BOTH, ONE_OF_EACH) for each in (transposed_convolutions, pools, arithmetic, extrema)),
    *((each, BOTH, ONE_OF_EACH) for each in (functions, softmax, mean, data_movement, network)),
    (nearest_resize, BOTH, ONE_OF_EACH),
    *((each, [np.int8], ONE_OF_EACH) for each in (bilinear_resize, argmax, lstm)),
    *((each, BOTH, U85[1:2]) for each in (matmul, reverse)),
    *((each, [np.int8], U85[1:2]) for each in (comparisons, gather)),
]


def assert_same_as_kernels(model, outputs, settings, output_format="tflite"):
    content = model.finish(*outputs)
    expected = run_on_kernels(content, model.inputs, len(outputs))
    program = run_vela(content, settings, output_format=output_format).content
    for index, pair in enumerate(zip(run_npu(program, *model.inputs), expected, strict=True)):
        got, wanted = (codes.ravel().astype(np.int64) for codes in pair)
        np.testing.assert_array_equal(got, wanted, f"output {index}")


@pytest.mark.parametrize(
    ("build", "dtype", "accelerator"),
    [(build, dtype, name) for build, dtypes, names in CASES for dtype in dtypes for name in names],
)
def test_op_family(build, dtype, accelerator):
    model = Model(dtype)
    assert_same_as_kernels(model, build(model), accelerator)


@pytest.mark.parametrize("output_format", ["tflite", "raw"])
@pytest.mark.parametrize(
    ("accelerator", "system", "memory_mode"),
    [
        ("ethos-u55-32", "Ethos_U55_Deep_Embedded", "Sram_Only"),
        ("ethos-u55-256", "Ethos_U55_High_End_Embedded", "Shared_Sram"),
        ("ethos-u65-256", "Ethos_U65_Embedded", "Shared_Sram"),
        ("ethos-u65-512", "Ethos_U65_High_End", "Dedicated_Sram"),
        ("ethos-u85-128", "Ethos_U85_SYS_Flash_High", "Shared_Sram"),
        ("ethos-u85-2048", "Ethos_U85_SYS_DRAM_High", "Dedicated_Sram_384KB"),
    ],
)
def test_memory_mode(accelerator, system, memory_mode, output_format):
    model = Model(np.int8)
    settings = choose_settings(accelerator, system, memory_mode)
    assert_same_as_kernels(model, network(model, 64), settings, output_format)
