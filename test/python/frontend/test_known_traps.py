"""Where a plain translation gives other values than PyTorch. Each runs as integer TOSA."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tosa_rescale
from frontend.programs import assert_faithful, export, qdq, randn, text_of
from models.harness import Lambda
from tosa_rescale.frontend import import_program

TARGETS = ["tosa", "ethos-u55", "ethos-u85"]


def whole(x):
    return qdq(x, 1.0, 0) if x.is_floating_point() else x


def run(function, *inputs, target="tosa", port=whole):
    """The compiled result, which must be PyTorch's."""
    program = export(lambda *xs: port(function(*map(port, xs))), *inputs, quantize=False)
    found = tosa_rescale.compile(program, target).run(*inputs)
    np.testing.assert_array_equal(found, program.module()(*inputs).numpy(), strict=False)
    return found.tolist()


@pytest.mark.parametrize("divisor", [3.0, 25.0, -49.0])
@pytest.mark.parametrize(
    ("function", "at_the_divisor"),
    [
        (lambda x, d: x // d, 1),
        (lambda x, d: x % d, 0),
        (lambda x, d: x.fmod(d), 0),
        (lambda x, d: (x / d).ceil(), 1),
        (lambda x, d: (x / d - 1).floor(), 0),
        (lambda x, d: (x / torch.full([255], d)).trunc(), 1),
        (lambda x, d: x / d <= 1, True),
        (lambda x, d: x / d == 1, True),
        (lambda x, d: torch.where(x / d >= 1, x.abs().sqrt() * 0 + 1, 0), 1),
    ],
)
def test_a_quotient_that_is_whole_is_exact(function, divisor, at_the_divisor):
    found = run(lambda x: function(x, divisor), torch.arange(-127.0, 128.0))
    assert found[127 + int(divisor)] == at_the_divisor


def test_a_mean_of_equal_values_is_that_value():
    assert run(lambda x: x.mean(-1) <= 1, torch.ones(1, 10)) == [True]


def attend(x, mask):
    return F.scaled_dot_product_attention(x, x, x, mask)


def added(padding):
    causal = torch.full([4, 4], -torch.inf).triu(1)
    return causal + torch.zeros(1, 4).masked_fill(padding, -torch.inf)


MASKS = {
    "boolean": lambda kept: kept * torch.ones(4, 4).tril() > 0.5,
    "added": lambda kept: added(kept < 0.5),
    "constant": lambda _: added(torch.tensor([[True, True, False, False]])),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("mask", MASKS)
def test_a_query_that_sees_no_key_gets_zeros(mask, target):
    model = Lambda(lambda x, kept: attend(x, MASKS[mask](kept)))
    left_padded = torch.tensor([[0.0, 0, 1, 1]])
    samples = [(randn(1, 1, 4, 8, seed=seed) + 1, left_padded) for seed in range(8)]
    program = tosa_rescale.quantize(model, samples, "int8", target=target, verbose=False)
    found = tosa_rescale.compile(program, target).run(*samples[0])
    assert not found[..., :2, :].any()
    np.testing.assert_allclose(found, model(*samples[0]), atol=0.15)


@pytest.mark.parametrize("is_decomposed", [False, True])
@pytest.mark.parametrize("mask", MASKS)
def test_it_does_in_a_program_of_another_quantizer(mask, is_decomposed):
    inputs = randn(1, 1, 4, 8) / 2 + 1, torch.tensor([[0, 0, 1, 1]])
    program = export(lambda x, kept: attend(x, MASKS[mask](kept)), *inputs)
    assert_faithful(program.run_decompositions() if is_decomposed else program, *inputs)


def test_attention_that_hides_no_row_costs_nothing_more():
    causal = torch.full([4, 4], -torch.inf).triu(1)
    model = Lambda(lambda x, mask: attend(x, mask), mask=causal)
    program = tosa_rescale.quantize(model, [randn(1, 1, 4, 8)], "int8", verbose=False)
    assert "masked_fill" not in str(program.graph)
    assert "tosa.select" not in text_of(export(model, randn(1, 1, 4, 8)))


def test_cat_takes_the_wider_type():
    narrow, wide = torch.tensor([1, 2], dtype=torch.int8), torch.tensor([1000, -300]).int()
    found = run(
        lambda a, b, x: torch.cat([a, b, (x > 0).to(torch.int8)]), narrow, wide, torch.ones(1)
    )
    assert found == [1, 2, 1000, -300, 1]


def test_unsigned_floor_division():
    codes = torch.tensor([0, 2, 3, 255], dtype=torch.uint8)
    assert run(lambda a, x: torch.where(x > 0, a // 3, a), codes, torch.ones(4)) == [0, 0, 1, 85]


@pytest.mark.parametrize(
    ("shape", "factor", "mode"),
    [
        ((6, 7), 2.1, "nearest"),
        ((7,), 1.1, "nearest"),
        ((6, 7), 1.1, "nearest-exact"),
        ((9, 130), 2.004, "nearest"),
        ((2, 6, 7), 2.1, "nearest"),
    ],
)
def test_nearest_resize_reads_pytorchs_pixels(shape, factor, mode):
    image = (torch.arange(np.prod(shape)) % 101).float().view(1, 1, *shape)
    run(lambda x: F.interpolate(x, scale_factor=factor, mode=mode), image)


def test_any_over_no_axis_keeps_the_shape():
    assert run(lambda x: (x > 0).any(dim=()), torch.tensor([[1.0, 0]])) == [[True, False]]


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
def test_rotary_angles_of_integer_positions(dtype):
    frequencies = 100.0 ** -torch.linspace(0, 1, 4)
    model = Lambda(lambda pos, f: (pos[..., None].float() * f).cos(), f=frequencies)
    positions = torch.arange(32, dtype=dtype)[None]
    program = tosa_rescale.quantize(model, [positions], "int16", verbose=False)
    found = tosa_rescale.compile(program).run(positions)
    np.testing.assert_allclose(found, model(positions), atol=0.01)
    by_hand = export(
        lambda pos: qdq(qdq(pos[..., None].float() * frequencies, 1 / 4).cos()), positions
    )
    found = tosa_rescale.compile(by_hand).run(positions)
    np.testing.assert_allclose(found, by_hand.module()(positions), atol=1 / 32)


def test_uninitialized_memory_is_read_as_zeros():
    program = export(lambda x: qdq(x + torch.empty(4096) + torch.empty_like(x)), randn(4096))
    assert import_program(program) == import_program(program)


def test_a_counter_that_nothing_reads_is_no_state():
    """Quantization-aware training leaves a batch norm's count of batches in the graph."""
    from torchao.quantization import pt2e
    from torchao.quantization.pt2e import quantize_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 2)), randn(16, 4)
    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config(is_qat=True))
    trained = quantize_pt2e.prepare_qat_pt2e(torch.export.export(model, (x,)).module(), quantizer)
    trained(x)
    converted = pt2e.move_exported_model_to_eval(quantize_pt2e.convert_pt2e(trained))
    program = torch.export.export(converted, (x,))
    assert "num_batches_tracked" in str(program.graph_signature)
    compiled = tosa_rescale.compile(program)
    assert (len(compiled.inputs), len(compiled.outputs), compiled.state) == (1, 1, ())
    np.testing.assert_allclose(compiled.run(x), converted(x).detach(), atol=0.03)
