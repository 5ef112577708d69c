"""A model comes out good, or the user is told that it is not, and why."""

import warnings

import pytest
import torch
from torch import nn

import tosa_rescale
from benchmarks.accuracy import sqnr
from models.harness import Lambda, normal
from quantizer.reading import quantizations, quantized, widths
from tosa_rescale import CompileError, InputError

IMAGE = (1, 3, 8, 8)


def convolutions():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 4, 3))


def detector(box_size):
    def head(x, boxes, scores):
        return torch.cat([boxes(x).sigmoid() * box_size, scores(x).sigmoid()], 1)

    return Lambda(head, boxes=nn.Conv2d(3, 4, 1), scores=nn.Conv2d(3, 2, 1))


def compiled_sqnr(model, program, inputs, part=...):
    return sqnr(model(*inputs)[part], tosa_rescale.compile(program).run(*inputs)[part])


def test_scores_survive_beside_boxes():
    model, [unseen, *samples] = detector(640), normal(IMAGE)
    program = quantized(model, samples, "auto")
    assert compiled_sqnr(model, program, unseen, (0, slice(4, None))) >= 25


def test_lost_scores_are_a_warning_in_int8_and_an_error_in_auto():
    with pytest.warns(UserWarning, match=r"only 0.0 dB .*\[:, 4:6, :, :\].* 'cat'.* in int8"):
        program = quantized(detector(640), normal(IMAGE))
    assert program.graph_module.meta["quantization"].sqnr < 1
    with pytest.raises(InputError, match=r"min_sqnr of 6 dB.* 'cat'.* keep them apart") as error:
        quantized(detector(1e6), normal(IMAGE), "auto")
    assert (error.value.op, error.value.kind) == ("cat", "accuracy")
    with pytest.warns(UserWarning, match="target_sqnr of 25 dB"):
        quantized(detector(1e6), normal(IMAGE), "auto", min_sqnr=-10)


def test_a_reached_target_is_no_warning():
    with warnings.catch_warnings(action="error", category=UserWarning):
        quantized(convolutions(), normal(IMAGE), "auto")


def test_a_tensor_is_pinned_by_the_name_that_messages_give_it():
    program = quantized(detector(640), normal(IMAGE), overrides={"cat": "int16"})
    assert widths(program)[0] == 8
    assert program.graph_module.meta["quantization"].sqnr >= 25


@pytest.mark.parametrize("activations", ["auto", "int8"])
@pytest.mark.parametrize(
    "spoil", [lambda x: x[0, 1, 2, 3].fill_(-9999), lambda x: x.uniform_(0, 255)]
)
def test_one_outlier_sets_no_range(spoil, activations):
    model, [unseen, *samples] = convolutions(), normal(IMAGE, count=33)
    spoil(samples[7][0])
    with pytest.warns(UserWarning, match="calibration sample 7 is an outlier"):
        program = quantized(model, samples, activations)
    assert compiled_sqnr(model, program, unseen) >= 25


def test_data_that_is_often_loud_keeps_its_range():
    samples = [x * (20 if index % 4 else 1) for index, (x,) in enumerate(normal(IMAGE, count=16))]
    model = convolutions()
    program = quantized(model, samples, "auto").module()
    assert min(sqnr(model(x), program(x)) for x in samples) >= 25


def tabular(sizes):
    sizes = torch.tensor(sizes)
    model = Lambda(lambda x, sizes, net: net(x / sizes - 3), sizes=sizes, net=nn.Linear(4, 16))
    return model, [((x + 3) * sizes,) for (x,) in normal((1, 4), count=33)]


def test_columns_of_different_size_get_int16():
    model, [unseen, *samples] = tabular([100, 10, 1, 1])
    assert compiled_sqnr(model, quantized(model, samples, "auto"), unseen) >= 25


@pytest.mark.parametrize("largest", [3e3, 1e6])
def test_columns_that_no_scale_serves_are_an_error_that_names_the_input(largest):
    with pytest.raises(InputError, match=r"input 'inputs_0'.* standardize them"):
        quantized(*tabular([largest, 10, 1, 1]), "auto")


def test_an_input_that_is_always_zero_is_an_error_unless_it_is_unused():
    samples = [(x, torch.zeros(4)) for (x,) in normal((4,))]
    with pytest.raises(InputError, match="input 'inputs_1' is zero in every calibration sample"):
        quantized(Lambda(torch.add), samples)
    assert widths(quantized(Lambda(lambda x, _: x.tanh()), samples)) == [8, 8, 8]


def test_a_tensor_that_is_not_finite_names_its_sample():
    with pytest.raises(InputError, match=r"'log'.* NaN or infinity on calibration sample 2"):
        quantized(Lambda(torch.log), [torch.rand(4) + 1, torch.rand(4) + 1, -torch.ones(4)])


def test_circular_padding_is_accurate_and_the_same_each_time():
    model, samples = nn.Conv2d(3, 4, 3, padding=1, padding_mode="circular"), normal(IMAGE)
    first, second = (quantized(model, samples, "auto") for _ in range(2))
    assert quantizations(first) == quantizations(second)
    assert compiled_sqnr(model, first, samples[0]) >= 36


def test_the_search_sees_through_an_assignment_to_a_slice():
    def head(x, layer):
        y = layer(x) * 100
        y[:, :2] = y[:, :2].sigmoid()
        y[:, 3] = 0.5
        return y

    model, samples = Lambda(head, layer=nn.Conv2d(3, 4, 1)), normal(IMAGE)
    program = quantized(model, samples, "auto")
    assert compiled_sqnr(model, program, samples[0], (0, slice(2))) >= 25


def test_a_masked_output_does_not_drown_the_rest():
    model = Lambda(lambda x, hidden: x.masked_fill(hidden, -1e9).argmax(-1))
    samples = [(x, torch.arange(8) > 4) for (x,) in normal((4, 8))]
    assert 30 < quantized(model, samples, "auto").graph_module.meta["quantization"].sqnr < 60


def test_every_op_that_cannot_compile_is_reported_before_calibration():
    def model(ids, table, layer):
        return layer(layer(table(ids)).relu()).sort().values

    parts = {"table": nn.Embedding(4, 8), "layer": nn.Linear(8, 8)}
    samples = [torch.tensor([1, 2]), torch.tensor([3, 99])]  # Running the second would fail.
    with pytest.raises(CompileError) as error:
        quantized(Lambda(model, **parts), samples, target="ethos-u55")
    assert {x.op for x in error.value.diagnostics} == {"sort", "table/embedding"}
    with pytest.raises(CompileError, match=r"return 'linear_1'.* run the rest on the host"):
        quantized(Lambda(model, **parts), samples)


def test_an_op_at_the_start_is_cut_off_before_the_model():
    model = nn.Sequential(nn.Embedding(4, 8), nn.Linear(8, 8))
    with pytest.raises(CompileError, match=r"compute 'embedding'.* on the host, and pass"):
        quantized(model, [torch.tensor([1, 2])], target="ethos-u55")
