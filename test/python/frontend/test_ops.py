"""Each op's import computes what PyTorch computes, before and after PyTorch's decompositions."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from frontend.programs import assert_faithful, check, export, randint, randn

aten = torch.ops.aten
X, Y = randn(2, 4, 6), randn(2, 4, 6, seed=1)
IMAGE = randn(2, 4, 9, 8)
VOLUME = randn(1, 4, 5, 6, 7)
INTEGERS = randint(9, 2, 4, 6, low=-9)


def weights(*shape):
    return randn(*shape, seed=2) / 4


def written_through_views(x, y):
    out = torch.zeros(2, 4, 6)
    out[:, 1] = x[:, 0]
    out[..., ::2] += y[..., :3]
    doubled = x * 2
    doubled[0].relu_()
    doubled[y > 0] = 1.5
    return out, doubled


def in_place(x, y):
    z = (x + 1).add_(y, alpha=2).mul_(y).sub_(0.5).div_(3).clamp_(-1, 1).pow_(2)
    mask = x > 0
    mask &= y > 0
    return (
        z.masked_fill_(mask, 2).sigmoid_().unsqueeze_(0),
        F.hardswish(x * 2, inplace=True),
        F.silu(x * 2, inplace=True),
        F.relu6(x * 4, inplace=True),
        F.leaky_relu(x * 2, 0.2, inplace=True),
        F.elu(x * 2, inplace=True),
        F.dropout(x * 2, 0.5, training=False, inplace=True),
        torch.ones(2, 4, 6).add_(x),
    )


UNARY = """abs neg exp expm1 exp2 erf erfc sigmoid tanh sin cos tan sinh cosh asinh atan relu square
    sign floor ceil round trunc frac"""
ACTIVATIONS = """relu6 hardtanh hardswish hardsigmoid silu gelu mish elu selu celu softplus softsign
    leaky_relu logsigmoid tanhshrink hardshrink softshrink glu"""
POSITIVE = "log log2 log10 log1p sqrt rsqrt reciprocal acosh"

CASES = {
    "unary": (lambda x: [getattr(torch, name)(x) for name in UNARY.split()], X),
    "activations": (lambda x: [getattr(F, name)(x * 2) for name in ACTIVATIONS.split()], X),
    "positive": (lambda x: [getattr(torch, name)(x.abs() + 1) for name in POSITIVE.split()], X),
    "parameters": (
        lambda x: [
            F.gelu(x, approximate="tanh"),
            F.prelu(x, weights(4)),
            F.prelu(x, weights(1)),
            F.threshold(x, 0.3, -2.0),
            F.softplus(x, 2.0, 1.0),
            torch.logit(x.sigmoid()),
            *(torch.atanh(x / 5), torch.asin(x / 5), torch.acos(x / 5)),
            *(x**power for power in (0, 1, 2, 3, 7)),
            *((x.abs() + 1) ** power for power in (-2, -0.5, 0.5, 1.7, x)),
            2**x,
        ],
        X,
    ),
    "arithmetic": (
        lambda x, y: [
            *(x + y, x - y[0], x * y[:, :1], x / (y.abs() + 1), x / 3, 1 - x, 2 / (x.abs() + 1)),
            *(torch.add(x, y, alpha=3), torch.sub(x, 2, alpha=2), torch.rsub(x, y, alpha=2)),
            *(x.maximum(y), torch.min(x, y), x.clamp(min=0.1), x.clamp(max=y), x.clamp(1, -1)),
            *(x // 0.25, x % 0.5, x.fmod(0.5), x.lerp(y, 0.3), x.addcmul(x, y, value=2)),
            x.sum() * y.sum() + 1,
            x.double() * 2,
        ],
        X,
        Y,
    ),
    "comparisons": (
        lambda x, y: [
            *(x > y, x >= y, x < y, x <= 0.25, x == y, x != 0, ~(x > 0), (x > 0) == (y > 0)),
            *((x > 0) & (y > 0), (x > 0) | (y > 0), (x > 0) ^ (y > 0), x.logical_and(y)),
            *(torch.where(x > 0, x, y), torch.where(x > 0, 1.0, y), torch.where(y[0] > 0, x, 0)),
            *(x.masked_fill(y > 0, -torch.inf), x * (y > 0), (x > 0).any(1), (x > -2).all()),
            *(x.tril(), x.triu(1), (x > 0).sum(-1), (x > 0) * (y > 0)),
        ],
        X,
        Y,
    ),
    "integers": (
        lambda x, n: [
            *(n + 1, n * n - n, -n, n.abs(), n // 4, n % -4, n.fmod(4), n.clamp(-2, 3), n & 5),
            *(n > 2, n.bool(), n.float(), n / 4, n * x, n.sum(1), n.cumsum(-1), n.amax(1)),
            *(x.int(), n.to(torch.uint8).float(), n.to(torch.uint8).long(), n.to(torch.int8) + 1),
            *(n.argmax(), n.bool().long(), n > 0.5, torch.cat([n, x])),
        ],
        X,
        INTEGERS,
    ),
    "in_place": (in_place, X, Y),
    "written_through_views": (written_through_views, X, Y),
    "shapes": (
        lambda x: [
            *(x.view(-1, 3), x.flatten(1), x.unflatten(2, (2, -1)), x[:1].squeeze(), x[..., None]),
            *(x.permute(2, 0, 1), x.mT.contiguous(), x[0].t(), x.movedim(0, 2), x.flip(0, 2)),
            *(x[:, :1].expand(3, 2, 5, -1), x.repeat(2, 1, 2, 1), x.tile(2), x.roll(2, 2)),
            *(x.repeat_interleave(2, 1), x.unfold(2, 3, 2), x.view_as(x), x.narrow(2, 1, 3)),
            *(torch.ones_like(x) + x.new_zeros(6), x.detach().clone(), x[:1].expand_as(x) + x),
        ],
        X,
    ),
    "slices": (
        lambda x: [
            *(x[..., a:b:c] for a, b, c in [(1, 4, 1), (0, 9, 2), (1, 6, 2), (1, 6, 4), (3, 6, 2)]),
            *(x[:, -1], x[1, 2:], *x.split(4, 2), *x.split([1, 3], 1), *x.chunk(4, -1)),
            *(*x.unbind(0), *x.tensor_split(4, 2), torch.stack([x, -x], -1)),
            torch.cat([x, x[:, :0], weights(2, 1, 6), x], 1),
        ],
        X,
    ),
    "copies": (
        lambda x: [
            *(aten.slice_copy(x, 2, 1, 5), aten.view_copy(x, [8, 6]), aten.select_copy(x, 1, 2)),
            *(aten.permute_copy(x, [1, 2, 0]), aten.unsqueeze_copy(x, 1), aten.alias_copy(x)),
            *(aten.expand_copy(x, [2, 2, 4, 6]), aten.transpose_copy(x, 0, 1)),
            *(*aten.split_copy(x, 3, 2), *aten.unbind_copy(x), aten.squeeze_copy(x[:1], 0)),
        ],
        X,
    ),
    "indexing": (
        lambda x, n: [
            *(F.embedding(n, x[0]), F.embedding(n, weights(4, 3)), x.index_select(1, n[0])),
            *(x.index_select(2, torch.tensor([5, 0, 1])), x[:, n - 4], x[n % 2, :, n], x[:, n, n]),
            *(x[:, [0, 3], [1, -1]], x[..., randint(6, 40)], (x > 0)[:, n], F.one_hot(n, 4)),
            *(x.gather(2, n[:, None]), x[0].gather(0, n)),
        ],
        X,
        randint(4, 2, 3),
    ),
    "rearrangements": (
        lambda x: [
            *(x.diagonal(1, 1, 2), x.mT.as_strided((2, 3), (6, 2), 1), x.nan_to_num()),
            *(x.index_copy(1, torch.tensor([3, 0]), x[:, :2]), *x.topk(1), *x.topk(1, 1, False)),
            x.index_fill(2, torch.tensor([1]), 2.0),
        ],
        X,
    ),
    "channels_last": (
        lambda x: F.adaptive_avg_pool2d(x, 1).flatten(1),
        IMAGE.contiguous(memory_format=torch.channels_last),
    ),
    "pads": (
        lambda x: [
            *(F.pad(x, (1, 2, 0, 3), mode) for mode in ("reflect", "replicate", "circular")),
            *(F.pad(x, (1, 2)), F.pad(x, (-1, 2, 1, -3, 1, 0), value=0.5)),
            *(F.pixel_shuffle(x, 2), F.pixel_unshuffle(x[:, :, 1:], 2), F.channel_shuffle(x, 2)),
        ],
        IMAGE,
    ),
    "reductions": (
        lambda x: [
            *(x.sum(), x.sum((0, -1), True), x.mean(), x.mean(1), x.amax((1, 2)), x.amin(0, True)),
            *(x.max(), *x.max(1), *x.min(-1, True), x.argmax(), x.argmax(1), x.argmin(2, True)),
            *(x.var(), x.var(1, correction=0), x.std(2, keepdim=True), *torch.var_mean(x, 1)),
            *(x.cumsum(2), x.logsumexp(1), x.norm(dim=1), x.norm(1, 2), F.normalize(x)),
            *(x.softmax(1), x.log_softmax(-1), F.softmin(x, 0), F.cosine_similarity(x, x + 1)),
        ],
        X,
    ),
    "norms": (
        lambda x: [
            F.layer_norm(x, (8,), weights(8), weights(8)),
            F.layer_norm(x, (9, 8)),
            F.rms_norm(x, (8,), weights(8)),
            F.group_norm(x, 2, weights(4), weights(4)),
            F.instance_norm(x),
            F.batch_norm(x, weights(4), weights(4).abs(), weights(4), weights(4)),
            F.batch_norm(x, None, None, training=True),
            F.local_response_norm(x, 3),
        ],
        IMAGE,
    ),
    "products": (
        lambda x, y: [
            *(F.linear(x, weights(5, 6), weights(5)), F.linear(x[0, 0], weights(5, 6))),
            *(x @ y.mT, x @ y[0].T, x[0] @ y.mT, x @ y[0, 0], y[0, 0] @ x.mT, x[0, 0] @ y[0, 0]),
            *(x[:, None] @ y.mT, torch.addmm(weights(4), x[0], y[0].T), x[0, 0].outer(y[0, 0])),
            torch.baddbmm(weights(4, 4), x, y.mT, beta=2, alpha=0.5),
            torch.einsum("bik,bjk->bij", x, y),
        ],
        X,
        Y,
    ),
    "attention": (
        lambda x: [
            F.scaled_dot_product_attention(x, x, x),
            F.scaled_dot_product_attention(x, x, x, is_causal=True, scale=0.5),
            F.scaled_dot_product_attention(x, x, x, x[:, :1, None, :, 0] > -0.5),
            F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], weights(9, 9), enable_gqa=True),
        ],
        IMAGE,
    ),
    "convolutions": (
        lambda x: [
            *(F.conv2d(x, weights(3, 4, k, k), None, s, p) for k, s, p in [(1, 2, 0), (3, 2, 1)]),
            F.conv2d(x, weights(3, 4, 3, 2), weights(3), (4, 3), (1, 0), (2, 1)),
            F.conv2d(x, weights(3, 4, 2, 3), padding="same", dilation=(3, 2)),
            F.conv2d(x, weights(8, 1, 3, 3), weights(8), 2, 1, groups=4),
            F.conv2d(x, weights(6, 2, 3, 3), weights(6), 2, groups=2),
            F.conv2d(x.reshape(1, 64, 3, 3), weights(32, 2, 3, 3), weights(32), groups=32),
            F.conv2d(x[0], weights(3, 4, 3, 3), padding="valid"),
            F.conv1d(x[..., 0], weights(4, 1, 3), weights(4), 2, 2, 2, 4),
        ],
        IMAGE,
    ),
    "transposed_convolutions": (
        lambda x: [
            F.conv_transpose2d(x, weights(4, 3, 2, 2), weights(3), 2),
            F.conv_transpose2d(x, weights(4, 3, 3, 4), None, (2, 3), 1, (1, 2)),
            F.conv_transpose2d(x, weights(4, 3, 3, 3), weights(6), 2, 1, 1, groups=2),
            F.conv_transpose2d(x, weights(4, 1, 4, 4), None, 2, 1, groups=4),
            F.conv_transpose2d(x, weights(4, 3, 3, 3), None, 2, 5, dilation=2),
            F.conv_transpose1d(x[..., 0], weights(4, 3, 4), weights(3), 2, 1),
        ],
        IMAGE,
    ),
    "volumes": (
        lambda x: [
            F.conv3d(x, weights(3, 4, 3, 3, 3), weights(3), 2, 1),
            F.conv3d(x, weights(4, 2, 1, 3, 3), groups=2),
            F.conv_transpose3d(x, weights(4, 2, 2, 2, 2), None, 2),
            *(F.max_pool3d(x, 2), F.avg_pool3d(x, 3, 2, 1), F.adaptive_avg_pool3d(x, (1, 3, 2))),
            F.interpolate(x, scale_factor=2, mode="trilinear"),
        ],
        VOLUME,
    ),
    "adaptive_pools": (
        lambda x: [
            *(F.adaptive_avg_pool2d(x, size) for size in (1, (3, 4), (4, 3), (None, 1), (12, 7))),
            *(F.adaptive_max_pool2d(x, size) for size in (1, (3, 4), (5, 5))),
            *(F.adaptive_avg_pool1d(x[0], 2), F.adaptive_max_pool1d(x[0], 3)),
            *(F.max_pool1d(x[0], 3, 2, 1), F.avg_pool1d(x[0], 3, 2, 1), F.max_pool2d(x[0], 2)),
            F.max_pool2d(x, 3, 2, 1, dilation=2, ceil_mode=True),
        ],
        IMAGE,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name):
    check(*CASES[name])


@pytest.mark.parametrize(
    "name", ["activations", "reductions", "norms", "attention", "shapes", "channels_last"]
)
def test_core_aten_form(name):
    function, *inputs = CASES[name]
    assert_faithful(export(function, *inputs).run_decompositions(), *inputs)


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_pool_windows(ceil_mode):
    windows = [w for w in itertools.product((1, 2, 3, 4), (1, 2, 3, 5), (0, 1)) if w[0] >= 2 * w[2]]

    def pools(x):
        for window in windows:
            yield F.max_pool2d(x, *window, ceil_mode=ceil_mode)
            for counted, divisor in ((True, None), (False, None), (False, 3)):
                yield F.avg_pool2d(x, *window, ceil_mode, counted, divisor)

    check(lambda x: list(pools(x)), IMAGE)


@pytest.mark.parametrize(
    ("mode", "corners"),
    [("nearest", None), ("nearest-exact", None), ("bilinear", False), ("bilinear", True)],
)
def test_resize(mode, corners):
    targets = [{"size": size} for size in ((18, 16), (5, 13), (1, 1), (9, 2100))]
    targets += [{"scale_factor": factor} for factor in (2, 3, 0.5, 1.7, (1, 1.01))]
    check(
        lambda x: [F.interpolate(x, mode=mode, align_corners=corners, **t) for t in targets],
        IMAGE[:1, :2],
    )


def test_other_resizes():
    check(
        lambda x: [
            F.interpolate(x[0], scale_factor=2),
            F.interpolate(x[0], 11, mode="linear"),
            F.interpolate(x, (3, 4), mode="area"),
            F.interpolate(x, scale_factor=2, mode="bicubic"),
        ],
        IMAGE,
    )


LAYERS = {
    "lstm": lambda: nn.LSTM(6, 5, 2, batch_first=True, bidirectional=True),
    "gru": lambda: nn.GRU(6, 5),
    "rnn": lambda: nn.RNN(6, 5),
    "lstm_cell": lambda: nn.LSTMCell(6, 5),
    "gru_cell": lambda: nn.GRUCell(6, 5),
    "rnn_cell": lambda: nn.RNNCell(6, 5),
    "encoder": lambda: nn.TransformerEncoderLayer(6, 2, 8, batch_first=True, activation="gelu"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    torch.manual_seed(0)
    check(LAYERS[name](), X[0] if name.endswith("cell") else X)


def test_multihead_attention_with_padding_mask():
    torch.manual_seed(0)
    check(nn.MultiheadAttention(6, 2, batch_first=True), X, Y, Y, randint(4, 2, 4) == 0)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_bert_with_attention_mask(attention):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8, "vocab_size": 9}
    config = transformers.BertConfig(
        num_hidden_layers=1, initializer_range=0.5, attn_implementation=attention, **sizes
    )
    bert = transformers.BertModel(config).eval()
    mask = torch.tensor([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
    check(lambda x, m: bert(inputs_embeds=x, attention_mask=m).to_tuple(), randn(2, 5, 8), mask)
