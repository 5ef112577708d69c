"""Random arguments for any ATen op, drawn from its schema. PyTorch says which calls are valid."""

import math
import random
import re

import torch

DTYPES = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]
_INDICES = ("index", "indices")
_MASKS = ("condition", "mask")
_VECTORS = ("weight", "bias", "running_mean", "running_var")


class Call:
    """One draw. `arguments` has a value for each name in the schema."""

    def __init__(self, op, seed):
        self.random = random.Random(f"{op}{seed}")
        self.name = op._schema.name.partition("::")[2]
        self.overload = str(op)
        self.dtype = self.pick(torch.float32, self.pick(*DTYPES))
        spatial = re.search(r"(\d)d", self.name)
        self.spatial = int(spatial[1]) if spatial else self.pick(1, 2, 3)
        self.shape = self._first_shape()
        self.arguments = {}
        special = next((make for pattern, make in _SPECIAL if re.match(pattern, self.name)), None)
        fixed = special(self) if special else {}
        for argument in op._schema.arguments:
            name = argument.name
            self.arguments[name] = fixed[name] if name in fixed else self._draw(argument)

    def pick(self, *choices):
        return self.random.choice(choices)

    def between(self, low, high, count=None):
        if count is None:
            return self.random.randint(low, high)
        return [self.random.randint(low, high) for _ in range(count)]

    def tensor(self, shape, dtype=torch.float32, low=None, high=None):
        """Floats are quarters, so ties and zeros are common. Integers reach their type's ends."""
        if low is None and dtype in (torch.int8, torch.uint8) and self.pick(0, 1):
            low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        elif low is None:
            low, high = {torch.bool: (0, 1), torch.uint8: (0, 12)}.get(dtype, (-12, 12))
            if dtype in (torch.int32, torch.int64) and self.pick(0, 1):
                low, high = -1000, 1000
        values = torch.tensor(self.between(low, high, math.prod(shape))).reshape(shape)
        return values / 4 if dtype.is_floating_point else values.to(dtype)

    def axis(self):
        rank = max(len(self.shape), 1)
        return self.between(-rank, rank - 1)

    def broadcastable(self):
        kept = self.shape[self.pick(0, 0, self.between(0, len(self.shape))) :]
        return [self.pick(size, size, 1) for size in kept]

    def _first_shape(self):
        if re.search("pool|upsample|conv|tion_pad", self.name):
            leading = self.between(1, 3, self.pick(2, 2, 1))
            return leading + self.between(1, 9 if self.spatial < 3 else 5, self.spatial)
        return self.between(1, 5, self.pick(0, 1, 2, 2, 3, 3, 4))

    def _draw(self, argument):
        name, kind = argument.name, str(argument.real_type)
        if kind.startswith("Optional["):
            if self.pick(0, 0, 1):
                return None
            kind = kind.removeprefix("Optional[")[:-1]
        if "Tensor" in kind:
            return self._tensors(name, kind)
        if kind in ("List[int]", "List[SymInt]"):
            return self._integers(name)
        if kind in ("int", "SymInt"):
            if name.startswith(("dim", "start_dim", "end_dim")):
                return self.axis()
            return self.between(1, 3) if self.pick(0, 1) else self.between(-5, 5)
        if kind == "number":
            return self.pick(self.between(-4, 7), self.between(-12, 12) / 4, 2, 1)
        if kind == "float":
            return self.pick(0.0, 0.5) if name == "p" else self.pick(0.5, 1.1, 1.5, 2.0, 2.1, 3.0)
        if kind == "List[float]":
            return [self.pick(0.5, 1.1, 1.7, 2.0, 2.1, 3.0) for _ in range(self.spatial)]
        if kind == "bool":
            return name not in ("pin_memory", "non_blocking") and self.pick(True, False)
        if kind == "str":
            words = "floor trunc tanh none constant reflect replicate circular same valid"
            return self.pick(*words.split())
        if kind == "ScalarType":
            return self.pick(torch.float32, self.pick(*DTYPES))
        return torch.device("cpu") if kind == "Device" else argument.default_value

    def _tensors(self, name, kind):
        if kind == "List[Tensor]":
            return [self.tensor(self.shape, self.pick(self.dtype, *DTYPES)) for _ in range(3)]
        if kind.startswith("List["):
            return [self._index(size) for size in self.shape[: self.between(1, 3)]]
        if name in _MASKS:
            return self.tensor(self.broadcastable(), torch.bool)
        if name in _INDICES:
            shape = self.pick([], self.between(1, 3, 1), self.between(1, 2, len(self.shape)))
            return self.tensor(shape, torch.int64, 0, self.between(0, 3))
        if not self.arguments or list(self.arguments) == ["condition"]:
            return self.tensor(self.shape, self.dtype)
        if name in _VECTORS:
            return self.tensor(self.shape[1:2], low=1 if name == "running_var" else -8, high=8)
        dtype = self.pick(self.dtype, self.dtype, torch.float32, self.pick(*DTYPES))
        return self.tensor(
            self.pick(self.broadcastable(), self.between(1, 3, len(self.shape))), dtype
        )

    def _index(self, size):
        numbers = self.tensor(self.pick([], [2], [2], [3, 1]), torch.int64, -size, size - 1)
        return self.pick(None, numbers, numbers, self.tensor([size], torch.bool))

    def _integers(self, name):
        rank = len(self.shape)
        if name in ("dim", "dims"):
            axes = self.random.sample(range(rank), self.pick(rank, self.between(0, rank)))
            return [axis - self.pick(0, rank) for axis in axes]
        if name in ("kernel_size", "stride", "dilation", "padding", "output_padding"):
            low, high = {"dilation": (1, 2), "padding": (0, 2), "output_padding": (0, 1)}.get(
                name, (1, 4)
            )
            return self.between(low, high, self.pick(self.spatial, self.spatial, 1))
        if name == "output_size":
            return self.between(1, 12 if self.spatial < 3 else 6, self.spatial)
        if name == "pad":
            return self.between(-1, 3, 2 * self.between(1, 2))
        shuffled = self.random.sample(self.shape, rank)
        grown = [2, *(self.pick(size, -1) if size > 1 else 3 for size in self.shape)]
        return self.pick(
            shuffled, [-1, *shuffled[2:]], grown, self.between(1, 3, self.between(1, 4))
        )


def _convolution(call):
    transposed = "transpose" in call.name or ("olution" in call.name and call.pick(True, False))
    groups, inputs, outputs = call.between(1, 3, 3)
    call.shape[-call.spatial - 1] = groups * inputs
    channels = [groups * inputs, outputs] if transposed else [groups * outputs, inputs]
    return {
        "input": call.tensor(call.shape),
        "weight": call.tensor(channels + call.between(1, 3, call.spatial)),
        "bias": call.pick(None, call.tensor([groups * outputs])),
        "groups": groups,
        "transposed": transposed,
    }


def _product(call):
    rows, inner, columns = call.between(1, 4, 3)
    batch = call.between(1, 3, call.between(0, 2))
    other = call.pick(batch, batch[1:], [1] * len(batch))
    left = call.tensor(call.pick([*batch, rows, inner], [inner]))
    right = call.tensor(call.pick([*other, inner, columns], [inner]))
    addend = call.tensor(call.pick([columns], [rows, 1], []))
    if call.name == "linear":
        weight = call.tensor([columns, inner])
        return {"input": left, "weight": weight, "bias": call.pick(None, call.tensor([columns]))}
    if "add" in call.name:
        return {"self": addend, "mat1": left, "mat2": right, "batch1": left, "batch2": right}
    return {"self": left, "other": right, "mat2": right, "vec": right, "tensor": right}


def _attention(call):
    queries, keys, width = call.between(1, 4, 3)
    heads, shared = call.pick((1, 1), (2, 2), (4, 2))
    visible = call.tensor(call.pick([queries, keys], [2, 1, 1, keys]), torch.bool)
    added = call.tensor(visible.shape).masked_fill(~visible, -math.inf)
    mask = call.pick(None, visible, Constant(added), call.tensor(visible.shape))
    return {
        "query": call.tensor([2, heads, queries, width]) / 2,
        "key": call.tensor([2, shared, keys, width]),
        "value": call.tensor([2, shared, keys, 3]),
        "attn_mask": mask,
        "dropout_p": 0.0,
        "is_causal": mask is None and call.pick(True, False),
        "enable_gqa": heads != shared,
    }


def _recurrent(call):
    gates = {"lstm": 4, "gru_": 3, "rnn_": 1}[call.name[:4]] * 2
    state, biased = call.tensor([3, 2]), call.pick(True, False)
    weights = {"w_ih": [gates, 4], "w_hh": [gates, 2], "b_ih": [gates], "b_hh": [gates]}
    drawn = {
        x: call.tensor(shape) / 4 if biased or x[0] == "w" else None for x, shape in weights.items()
    }
    if call.name == "lstm":
        return {
            "input": call.tensor([3, 3, 4]),
            "hx": [state[None], -state[None]],
            "params": [weight for weight in drawn.values() if weight is not None],
            **{"has_biases": biased, "num_layers": 1, "dropout": 0.0, "bidirectional": False},
        }
    return {"input": call.tensor([3, 4]), "hx": [state, -state] if gates == 8 else state, **drawn}


def _norm(call):
    call.shape = shape = call.between(2, 4, call.between(2, 4))
    drawn = {"input": call.tensor(shape), "eps": 0.01, "momentum": 0.1}
    if "layer" in call.name or "rms" in call.name:
        last = drawn["normalized_shape"] = shape[-call.between(1, 2) :]
        return drawn | {x: call.pick(None, call.tensor(last)) for x in ("weight", "bias")}
    groups = call.pick(1, 2, shape[1])
    sizes = {"N": shape[0], "C": shape[1], "HxW": math.prod(shape[2:])}
    stored = "no_stats" not in call.overload and ("legit" in call.name or call.pick(True, False))
    return (
        drawn
        | sizes
        | {
            "num_groups": groups,
            "group": groups,
            "running_mean": call.tensor(shape[1:2]) if stored else None,
            "running_var": call.tensor(shape[1:2], low=1, high=8) if stored else None,
            "training": not stored or call.pick(True, False, False),
            "use_input_stats": not stored,
        }
    )


def _written_part(call):
    """A slice, or rows at some indices, and values in its shape."""
    call.shape = shape = call.shape or [3]
    dim, x = call.axis(), call.tensor(shape, call.dtype)
    if call.name == "index_copy":
        index = torch.tensor(call.random.sample(range(shape[dim]), call.between(1, shape[dim])))
        source = call.tensor(x.index_select(dim, index).shape, call.dtype)
        return {"self": x, "dim": dim, "index": index, "source": source}
    if call.name == "select_scatter":
        return {"self": x, "dim": dim, "src": call.tensor(x.select(dim, 0).shape, call.dtype)}
    bounds = {"start": call.between(-4, 2), "end": call.between(-2, 6), "step": call.between(1, 3)}
    part = torch.ops.aten.slice(x, dim, *bounds.values())
    return {"self": x, "dim": dim, "src": call.tensor(part.shape, call.dtype), **bounds}


def _split(call):
    dim = call.axis()
    size = call.shape[dim] if call.shape else 1
    first = call.between(0, size)
    return {"dim": dim, "split_sizes": [first, size - first]}


def _broadcast_in_dim(call):
    place = call.between(0, len(call.shape))
    shape = [3 if size == 1 else size for size in call.shape]
    dims = [dim + (dim >= place) for dim in range(len(shape))]
    return {"shape": [*shape[:place], 2, *shape[place:]], "broadcast_dimensions": dims}


class Constant:
    """A tensor that must be known at compile time."""

    def __init__(self, tensor):
        self.tensor = tensor


_SPECIAL = [
    ("_?conv(\\dd|_|olution)", _convolution),
    ("(linear|matmul|b?mm|mv|dot|addmm|baddbmm)$", _product),
    ("scaled_dot", _attention),
    ("lstm|gru_|rnn_", _recurrent),
    (".*(batch|layer|rms|group|instance)_norm", _norm),
    ("index_copy|s.*_scatter", _written_part),
    (".*split_with_sizes", _split),
    ("broadcast_in_dim", _broadcast_in_dim),
    ("embedding", lambda call: {"weight": call.tensor([4, 3], call.dtype), "sparse": False}),
    ("one_hot", lambda call: {"self": call.tensor(call.shape, torch.int64, 0, 2)}),
    (".*tion_pad", lambda call: {"padding": call.between(-1, 3, 2 * call.spatial)}),
    ("_reshape_alias", lambda call: {"size": [math.prod(call.shape)], "stride": [1]}),
    (
        "transpose$",
        lambda call: {"permutation": call.random.sample(range(len(call.shape)), len(call.shape))},
    ),
    ("prelu", lambda call: {"weight": call.tensor(call.pick([1], call.shape[1:2]))}),
    (
        "(_unsafe_)?index_put",
        lambda call: {"values": call.tensor(call.pick([], call.shape[-1:]), call.dtype)},
    ),
    (
        "_local_scalar_dense|item",
        lambda call: {"self": call.tensor([1] * len(call.shape), call.dtype)},
    ),
]
