"""What each op without regions means, in float64 and int64 NumPy.

`OPS[name](*operands, **attributes)` is the result. Zero-point and shift operands are zero on
float ops, so they are ignored.
"""

import math
import operator

import numpy as np

erf = np.vectorize(math.erf, otypes=[np.float64])


def _windows(x, kernel, stride, pad, dilation=(1, 1), fill=0.0):
    """NHWC to N, OH, OW, C, KH, KW."""
    padded = np.pad(x, [(0, 0), pad[:2], pad[2:], (0, 0)], constant_values=fill)
    extent = [(size - 1) * step + 1 for size, step in zip(kernel, dilation, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, extent, axis=(1, 2))
    return windows[:, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]


def conv2d(x, weight, bias, *_, pad, stride, dilation):
    windows = _windows(x, weight.shape[1:3], stride, pad, dilation)
    return np.tensordot(windows, weight, axes=[(4, 5, 3), (1, 2, 3)]) + bias


def depthwise_conv2d(x, weight, bias, *_, pad, stride, dilation):
    windows = _windows(x, weight.shape[:2], stride, pad, dilation)
    products = np.einsum("nhwcyx,yxcm->nhwcm", windows, weight)
    return products.reshape(*products.shape[:3], -1) + bias


def conv3d(x, weight, bias, *_, pad, stride, dilation):
    x = np.pad(x, [(0, 0), pad[:2], (0, 0), (0, 0), (0, 0)])
    planar = {"pad": pad[2:], "stride": stride[1:], "dilation": dilation[1:]}
    depth = weight.shape[1]
    planes = [
        sum(conv2d(x[:, z + k * dilation[0]], weight[:, k], 0, **planar) for k in range(depth))
        for z in range(0, x.shape[1] - (depth - 1) * dilation[0], stride[0])
    ]
    return np.stack(planes, axis=1) + bias


def transpose_conv2d(x, weight, bias, *_, out_pad, stride):
    batch, height, width, channels = x.shape
    spread = np.zeros((batch, (height - 1) * stride[0] + 1, (width - 1) * stride[1] + 1, channels))
    spread[:, :: stride[0], :: stride[1]] = x
    pad = [weight.shape[1 + side // 2] - 1 + out_pad[side] for side in range(4)]
    return conv2d(spread, weight[:, ::-1, ::-1], bias, pad=pad, stride=(1, 1), dilation=(1, 1))


def avg_pool2d(x, *_, kernel, stride, pad):
    counts = _windows(np.ones_like(x), kernel, stride, pad).sum(axis=(4, 5))
    return _windows(x, kernel, stride, pad).sum(axis=(4, 5)) / counts


def max_pool2d(x, *, kernel, stride, pad):
    return _windows(x.astype(np.float64), kernel, stride, pad, fill=-np.inf).max(axis=(4, 5))


def resize(x, scale, offset, border, *, mode):
    for axis in (1, 2):
        numerator, denominator = scale[2 * axis - 2 : 2 * axis]
        size, start = x.shape[axis], offset[axis - 1]
        count = ((size - 1) * numerator - start + border[axis - 1]) // denominator + 1
        index, rest = np.divmod(np.arange(count) * denominator + start, numerator)
        before = np.take(x, np.clip(index, 0, size - 1), axis)
        after = np.take(x, np.clip(index + 1, 0, size - 1), axis)
        share = np.expand_dims(rest / numerator, tuple(range(1, 4 - axis)))
        if mode == "BILINEAR":
            x = before * (1 - share) + after * share
        else:
            x = np.where(share >= 0.5, after, before)
    return x


def scatter(values, indices, updates):
    result = values.copy()
    result[np.arange(len(values))[:, None], indices] = updates
    return result


def _slice(x, start, size):
    return x[tuple(slice(first, first + n) for first, n in zip(start, size, strict=True))]


def _reduce(function):
    return lambda x, *, axis: function(x, axis=axis, keepdims=True)


def _divide_toward_zero(a, b):
    return np.sign(a) * np.sign(b) * (abs(a) // abs(b))


def _shift_right(a, b, *, round):
    return (a + (round << b >> 1)) >> b


def _compare_integers(a, b, *, predicate):
    return getattr(operator, ("eq", "ne", "lt", "le", "gt", "ge")[predicate])(a, b)


TOSA = {
    "abs": np.abs,
    "add": np.add,
    "argmax": lambda x, *, axis: np.argmax(x, axis),
    "arithmetic_right_shift": _shift_right,
    "avg_pool2d": avg_pool2d,
    "bitwise_and": np.bitwise_and,
    "bitwise_not": np.invert,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
    "cast": lambda x, **_: x,
    "ceil": np.ceil,
    "clamp": lambda x, *, min_val, max_val: np.clip(x, min_val, max_val),
    "concat": lambda *parts, axis: np.concatenate(parts, axis),
    "const": lambda *, values: values,
    "const_shape": lambda *, values: values,
    "conv2d": conv2d,
    "conv3d": conv3d,
    "cos": np.cos,
    "depthwise_conv2d": depthwise_conv2d,
    "equal": np.equal,
    "erf": erf,
    "exp": np.exp,
    "floor": np.floor,
    "gather": lambda values, indices: np.take_along_axis(values, indices[:, :, None], axis=1),
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "identity": lambda x: x,
    "intdiv": _divide_toward_zero,
    "log": np.log,
    "logical_and": np.logical_and,
    "logical_left_shift": np.left_shift,
    "logical_not": np.logical_not,
    "logical_or": np.logical_or,
    "logical_xor": np.logical_xor,
    "matmul": lambda a, b, *_: a @ b,
    "max_pool2d": max_pool2d,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "mul": lambda a, b, *_: a * b,
    "negate": lambda x, *_: -x,
    "pad": lambda x, padding, fill: np.pad(x, padding.reshape(-1, 2), constant_values=fill.item()),
    "pow": np.power,
    "reciprocal": np.reciprocal,
    "reduce_all": _reduce(np.all),
    "reduce_any": _reduce(np.any),
    "reduce_max": _reduce(np.max),
    "reduce_min": _reduce(np.min),
    "reduce_product": _reduce(np.prod),
    "reduce_sum": _reduce(np.sum),
    "reshape": lambda x, shape: x.reshape(shape),
    "resize": resize,
    "reverse": lambda x, *, axis: np.flip(x, axis),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "scatter": scatter,
    "select": np.where,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sin": np.sin,
    "slice": _slice,
    "sub": np.subtract,
    "tanh": np.tanh,
    "tile": np.tile,
    "transpose": lambda x, *, perms: x.transpose(perms),
    "transpose_conv2d": transpose_conv2d,
}

OPS = {f"tosa.{name}": function for name, function in TOSA.items()} | {
    "arith.addi": np.add,
    "arith.andi": np.bitwise_and,
    "arith.cmpi": _compare_integers,
    "arith.constant": lambda *, value: value,
    "arith.index_cast": lambda x: x,
    "arith.muli": np.multiply,
    "arith.ori": np.bitwise_or,
    "arith.select": np.where,
    "arith.subi": np.subtract,
    "arith.xori": np.bitwise_xor,
    "quant.scast": lambda x: x,
    "tensor.cast": lambda x: x,
    "tensor.extract": lambda x, *indices: x[tuple(indices)],
    "tensor.from_elements": lambda *elements: np.array(elements),
}


def convert(array, element):
    """`array` in an element type: floats to integers round and saturate, and integers wrap."""
    array = np.asarray(array)
    name = getattr(element, "storage", element)
    if name[0] in "fb":
        return array.astype(np.float64, copy=False)
    if name == "i1":
        return array != 0
    bits = int(name[1:]) if name[1:].isdigit() else 64
    lowest = 0 if name[0] == "u" else -(2 ** (bits - 1))
    if array.dtype.kind == "f":
        array = np.rint(np.clip(np.nan_to_num(array), lowest, lowest + 2**bits - 1))
    array = array.astype(np.int64)
    return np.asarray(array if bits == 64 else (array - lowest) % 2**bits + lowest)


def apply(op, operands):
    """The result of a parsed op."""
    (result,) = op.results
    array = convert(OPS[op.name](*operands, **op.attributes), result.element)
    return array.reshape(result.shape) if op.name == "tensor.from_elements" else array
