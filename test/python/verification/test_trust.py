"""What `verify` blames, what it fails, and what it takes."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tosa_rescale
from frontend.programs import export, qdq
from models.harness import Lambda
from tosa_rescale.verification import entry, pieces
from tosa_rescale.verification.program import Program


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def quantized(model, samples, width="int8", **options):
    return tosa_rescale.quantize(model.eval(), samples, width, verbose=False, **options)


def lowest(result, figure):
    return min(x for layer in result.layers if (x := getattr(layer, figure)) is not None)


FOLDED = {
    "gain": lambda x, a, b, norm: b(a(x) * 0.125),
    "gain and offset": lambda x, a, b, norm: b((a(x) * -3 + 1).relu() * 0.5),
    "norm": lambda x, a, b, norm: b(norm(a(x)).tanh()),
    "one layer twice": lambda x, a, b, norm: b(a(a(x) * 4) * 0.125),
    "written softmax": lambda x, a, b, norm: b((e := (a(x) * 2).exp()) / e.sum(-1, keepdim=True)),
}


@pytest.mark.parametrize("name", FOLDED)
def test_a_tensor_is_compared_with_what_was_folded_into_it(name):
    norm = nn.BatchNorm1d(16)
    norm.running_mean.normal_(), norm.running_var.uniform_(0.1, 4)
    model = Lambda(FOLDED[name], a=nn.Linear(16, 16), b=nn.Linear(16, 16), norm=norm)
    samples = list(torch.randn(4, 8, 16))
    result = tosa_rescale.verify(quantized(model, samples, "int16"), samples, float_model=model)
    assert all(layer.quantization_sqnr is not None for layer in result.layers)
    assert min(lowest(result, "quantization_sqnr"), lowest(result, "own_sqnr")) > 40


def test_a_program_of_another_quantizer_is_paired():
    from torchao.quantization.pt2e import quantize_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True), nn.Conv2d(8, 8, 1)]
    model, x = (
        nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 4)).eval(),
        torch.randn(2, 3, 4, 4),
    )
    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config())
    prepared = quantize_pt2e.prepare_pt2e(torch.export.export(model, (x,)).module(), quantizer)
    prepared(x)
    program = torch.export.export(quantize_pt2e.convert_pt2e(prepared), (x,))
    result = tosa_rescale.verify(program, [x], float_model=model)
    assert result.passed
    assert sum(layer.quantization_sqnr is not None for layer in result.layers) >= 3
    assert lowest(result, "quantization_sqnr") > 25


def test_ruined_scores_beside_large_boxes_fail():
    def head(x):
        return torch.cat([x.sigmoid() * 640, (-x).sigmoid()], 1)

    samples = list(torch.randn(4, 1, 8))
    program = export(lambda x: qdq(head(x), 640 / 255, -128), samples[0])
    result = tosa_rescale.verify(program, samples, float_model=Lambda(head))
    assert all(layer.passed for layer in result.layers)
    assert result.outputs[0].total_sqnr == pytest.approx(0, abs=0.1)
    assert "output_0[:, 8:16] of input sample" in result.failures[0]
    assert result.worst_quantized_layer.own_sqnr < 1


def test_one_ruined_sample_fails_and_is_named():
    samples = list(torch.randn(8, 1, 16) / 2)
    samples[5] = samples[5] * 40
    result = tosa_rescale.verify(
        export(torch.neg, samples[0]), samples, float_model=Lambda(torch.neg)
    )
    assert "sample 5 is" in result.failures[0]


def test_the_verdict_says_what_was_judged():
    x = torch.randn(1, 16)
    program = export(torch.neg, x)
    assert "Accuracy was not judged" in str(tosa_rescale.verify(program, [x]))
    judged = tosa_rescale.verify(program, [x], float_model=Lambda(torch.neg), min_sqnr=20)
    assert "reaches the required 20 dB" in judged.verdict


def test_an_index_is_judged_by_the_floats_behind_it():
    model, samples = Lambda(lambda x, a: a(x).argmax(-1), a=nn.Linear(8, 8)), torch.randn(4, 8)
    result = tosa_rescale.verify(quantized(model, samples), samples, float_model=model, min_sqnr=25)
    assert result.passed
    assert result.outputs[0].agreement == 1
    assert 25 < result.outputs[0].total_sqnr < 60


def test_unsigned_and_boolean_inputs():
    def attend(image, mask, a):
        x = a(image.float() / 255)
        return F.scaled_dot_product_attention(x, x, x, mask)

    model = Lambda(attend, a=nn.Linear(8, 8))
    images = torch.randint(256, (4, 1, 2, 4, 8), dtype=torch.uint8)
    samples = [(image, torch.rand(4, 4) > 0.5) for image in images]
    result = tosa_rescale.verify(quantized(model, samples), samples, float_model=model, min_sqnr=25)
    assert result.passed, str(result)


def test_it_takes_what_quantize_takes(tmp_path):
    model, stacked = nn.Sequential(nn.Conv1d(3, 4, 1), nn.Softmax(1)), torch.randn(4, 3, 5)
    program = quantized(model, stacked)
    np.savez(tmp_path / "big_endian.npz", stacked.numpy().astype(">f4"))
    labelled = torch.utils.data.TensorDataset(stacked, torch.zeros(4))
    forms = [stacked, stacked[:, None].numpy(), [stacked], tmp_path / "big_endian.npz"]
    forms += [labelled, torch.utils.data.DataLoader(labelled, 2), (x for x in stacked.split(1))]
    results = [tosa_rescale.verify(program, form).to_json() for form in forms]
    assert results[0]["samples"] == 4
    assert all(result == results[0] for result in results)


def deep(depth):
    layers = [nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(depth)]
    for layer in layers:
        nn.init.orthogonal_(layer[0].weight, 1.2)
    return nn.Sequential(*layers)


def test_the_program_runs_as_often_at_any_depth(monkeypatch):
    execute, samples, counts = Program.execute, list(torch.randn(2, 1, 8)), []

    def counted(*args):
        counts[-1] += 1
        return execute(*args)

    monkeypatch.setattr(Program, "execute", counted)
    for depth in (8, 24):
        counts.append(0)
        assert tosa_rescale.verify(quantized(deep(depth), samples), samples).passed
    assert counts[0] == counts[1]


@pytest.mark.parametrize("width", ["int8", "int16"])
def test_a_graph_gives_the_same_in_pieces(width, monkeypatch):
    def model(x, first, second):
        y = torch.cond(x.sum() > 0, torch.relu, torch.tanh, (first(x),))
        return second(y) + x, x, y > 0

    samples = [torch.randn(1, 8) + sign for sign in (-1, 1)]
    layers = {"first": nn.Linear(8, 8), "second": nn.Linear(8, 8)}
    compiled = tosa_rescale.compile(quantized(Lambda(model, **layers), samples, width))
    monkeypatch.setattr(pieces, "OPS_PER_PIECE", 1)
    codes = compiled.inputs[0].quantize(samples[0])
    np.testing.assert_equal(pieces.Pieces(compiled).run([codes], 10), [*compiled.run_codes(codes)])


def test_a_layer_that_only_moves_codes_is_not_blamed():
    x = torch.randn(4, 4)
    result = tosa_rescale.verify(export(lambda x: qdq(x.T), x), [x], float_model=Lambda(torch.t))
    assert [layer.own_sqnr is None for layer in result.layers] == [False, True]


def test_the_worst_of_many_layers_is_found():
    model, samples = deep(16), list(torch.randn(4, 1, 8))
    program = quantized(model, samples, "int16", overrides={"9.1": "int8"})
    worst = tosa_rescale.verify(program, samples).worst_quantized_layer
    assert worst.dtype == "int8"


class Smoother(nn.Module):
    def __init__(self, keep):
        super().__init__()
        self.keep = keep
        self.register_buffer("level", torch.zeros(1, 8))

    def forward(self, x):
        self.level.copy_(self.keep * self.level + (1 - self.keep) * x)
        return self.level * 2


def test_state_runs_in_closed_loop_over_each_recording():
    """A step that is small beside the state's is lost at each frame, as one frame cannot show."""
    model = Smoother(0.999)
    recordings = [[torch.full([1, 8], level)] * 12 for level in (1.0, -1.0)]
    program = quantized(model, recordings, "int16")
    result = tosa_rescale.verify(program, recordings, float_model=model, min_sqnr=40)
    assert (result.passed, result.samples) == (True, 24)
    assert [output.name for output in result.outputs] == ["output_0", "level_next"]
    assert not model.level.any()

    class Coarse(Smoother):
        def forward(self, x):
            self.level.copy_(qdq(self.keep * qdq(self.level) + (1 - self.keep) * qdq(x)))
            return self.level * 2

    stuck = torch.export.export(Coarse(0.999), (recordings[0][0],))
    result = tosa_rescale.verify(stuck, recordings, float_model=model)
    assert all(layer.passed for layer in result.layers)
    assert "recording" in result.failures[0]


def test_tied_inputs_may_be_left_out():
    class Step(nn.Module):
        def forward(self, x, h):
            return (x + h).tanh(), h * 0.9 + x

    frames = list(torch.randn(10, 1, 8))
    program = quantized(Step(), [(x, torch.zeros(1, 8)) for x in frames], state={"h": 1})
    result = tosa_rescale.verify(program, frames, float_model=Step(), min_sqnr=20)
    assert result.passed, str(result)
    # Without feedback, h would be zero in each frame, and have no SQNR.
    assert 20 < next(x for x in result.layers if x.name == "h").quantization_sqnr < 60


MLIR = """
!a = !quant.uniform<u8:f32, 0.05:120>
!w = !quant.uniform<i8:f32:1, {0.01, 0.02}>
!b = !quant.uniform<i4:f32, 0.25:-1>
!c = !quant.uniform<i16:f32, 0.001>
func.func private @curve(%x: tensor<4x2xf32>) -> tensor<4x2xf32> {
  %y = tosa.tanh %x : (tensor<4x2xf32>) -> tensor<4x2xf32>
  return %y : tensor<4x2xf32>
}
func.func @main(%x: tensor<4x2xf32>, %flag: tensor<i1>) -> tensor<4x2xf32> {
  %qa = quant.qcast %x : tensor<4x2xf32> to tensor<4x2x!a>
  %a = quant.dcast %qa : tensor<4x2x!a> to tensor<4x2xf32>
  %k = "tosa.const"() <{values = dense<[[0.5, -1.0]]> : tensor<1x2xf32>}> : () -> tensor<1x2xf32>
  %qk = quant.qcast %k : tensor<1x2xf32> to tensor<1x2x!w>
  %w = quant.dcast %qk : tensor<1x2x!w> to tensor<1x2xf32>
  %s = tosa.add %a, %w : (tensor<4x2xf32>, tensor<1x2xf32>) -> tensor<4x2xf32>
  %qb = quant.qcast %s : tensor<4x2xf32> to tensor<4x2x!b>
  %b = quant.dcast %qb : tensor<4x2x!b> to tensor<4x2xf32>
  %taken = tensor.extract %flag[] : tensor<i1>
  %r = scf.if %taken -> tensor<4x2xf32> {
    %t = func.call @curve(%b) : (tensor<4x2xf32>) -> tensor<4x2xf32>
    %qt = quant.qcast %t : tensor<4x2xf32> to tensor<4x2x!c>
    %dt = quant.dcast %qt : tensor<4x2x!c> to tensor<4x2xf32>
    scf.yield %dt : tensor<4x2xf32>
  } else {
    scf.yield %b : tensor<4x2xf32>
  }
  %qc = quant.qcast %r : tensor<4x2xf32> to tensor<4x2x!c>
  %c = quant.dcast %qc : tensor<4x2x!c> to tensor<4x2xf32>
  return %c : tensor<4x2xf32>
}
"""


def test_mlir(tmp_path, monkeypatch):
    path = tmp_path / "model.mlir"
    path.write_text(MLIR)
    samples = [(torch.randn(4, 2), torch.tensor(taken)) for taken in (True, False)]
    result = tosa_rescale.verify(path, samples)
    assert result.passed, str(result)
    assert [layer.name for layer in result.layers[1:]] == ["add at line 17", "if at line 28"]
    assert 0.25 < result.layers[1].error_steps <= 0.51
    assert result.layers[1].saturation > 0

    lower = entry.lower

    def wrongly(module, *args, **kwargs):
        text = module.text(locations=True).replace("tosa.add", "tosa.sub")
        return lower(entry.parse(text.encode(), "wrong"), *args, **kwargs)

    monkeypatch.setattr(entry, "lower", wrongly)
    result = tosa_rescale.verify(path, samples)
    assert [layer.passed for layer in result.layers] == [True, False, True]


def test_imported_mlir_has_the_layers_of_its_program_and_takes_a_float_model(tmp_path):
    layers = nn.Conv2d(3, 4, 3), nn.GELU(), nn.Flatten(), nn.Linear(16, 4), nn.Softmax(-1)
    model, samples = nn.Sequential(*layers), torch.randn(2, 3, 4, 4)
    program = quantized(model, samples)
    (tmp_path / "model.mlirbc").write_bytes(tosa_rescale.frontend.import_program(program))
    ours, theirs = (
        tosa_rescale.verify(source, samples, float_model=model)
        for source in (tmp_path / "model.mlirbc", program)
    )
    assert ours.passed
    assert ours.outputs[0].total_sqnr == theirs.outputs[0].total_sqnr
    assert {layer.module for layer in ours.layers} >= {"0", "1", "3", "4"}
