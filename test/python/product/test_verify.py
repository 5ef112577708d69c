import copy
import json

import numpy as np
import pytest
import torch
from torch import nn

import tosa_rescale
from tosa_rescale import InputError
from tosa_rescale.verification import entry


def fake(x, scale):
    arguments = (scale, 0, -128, 127, torch.int8)
    codes = torch.ops.quantized_decomposed.quantize_per_tensor(x, *arguments)
    return torch.ops.quantized_decomposed.dequantize_per_tensor(codes, *arguments)


def module_nodes(program, module):
    def is_inside(node):
        return any(path == module for path, _ in node.meta.get("nn_module_stack", {}).values())

    return [node for node in program.graph.nodes if is_inside(node)]


def with_weights_negated(network, module):
    program = copy.deepcopy(network.quantized)
    [conv] = [node for node in module_nodes(program, module) if "conv" in str(node.target)]
    name = program.graph_signature.inputs_to_buffers[conv.args[1].args[0].name]
    program.state_dict[name][:2].neg_()
    return program


def test_a_right_graph_passes(network):
    result = tosa_rescale.verify(network.quantized, network.samples, float_model=network.model)
    assert result.passed
    modules = [layer.module for layer in result.layers if "conv2d" in layer.ops]
    assert modules == ["stem.0", "middle.0", "late.0"]
    for layer in result.layers:
        assert layer.error_steps <= 0.51
        assert 25 < layer.quantization_sqnr < 60
    assert result.worst_lowered_layer.error_steps > 0.49
    assert result.outputs[0].total_sqnr > 25
    assert "Passed on 3 sample(s)" in str(result)


def test_a_layer_that_is_lowered_wrongly_is_named_alone(network, monkeypatch):
    wrong = entry.read_qdq(with_weights_negated(network, "middle"))
    monkeypatch.setattr(entry, "read_qdq", lambda _: wrong)
    result = tosa_rescale.verify(network.quantized, network.samples)
    assert not result.passed
    assert result.first_failing_layer.module == result.worst_lowered_layer.module == "middle.0"
    # The error reaches every later layer, and none of them is blamed for it.
    assert [layer.module for layer in result.layers if not layer.passed] == ["middle.0"]
    assert result.layers[-1].lowering_sqnr < 25


def test_a_fault_in_the_shipped_build_alone_is_found(network, monkeypatch):
    wrong = tosa_rescale.compile(with_weights_negated(network, "middle"))
    builds, real_lower = iter([wrong]), entry.lower
    monkeypatch.setattr(entry, "lower", lambda *x, **k: next(builds, None) or real_lower(*x, **k))
    result = tosa_rescale.verify(network.quantized, network.samples)
    assert all(layer.passed for layer in result.layers)
    assert "more than its layers explain" in result.failures[0]


def test_wrong_weights_are_blamed_on_quantization(network):
    program = with_weights_negated(network, "middle")
    result = tosa_rescale.verify(program, network.samples, float_model=network.model, min_sqnr=25)
    assert result.first_failing_layer is None
    assert result.worst_quantized_layer.module == result.first_lossy_layer.module == "middle.0"
    assert "under the required 25" in result.failures[0]


def test_a_range_that_is_too_narrow_is_found_without_the_float_model(network):
    program = copy.deepcopy(network.quantized)
    [relu] = [node for node in module_nodes(program, "middle") if "relu" in str(node.target)]
    [quantize] = relu.users
    for node in (quantize, *quantize.users):
        node.update_arg(1, node.args[1] / 8)
    program.graph_module.recompile()
    result = tosa_rescale.verify(program, network.samples)
    assert result.passed
    assert result.worst_quantized_layer.module == "middle.0"
    assert result.worst_quantized_layer.saturation > 0.1


def test_ties_that_grow_are_not_blamed():
    class Amplifier(nn.Module):
        def forward(self, x, y):
            x, y = fake(x, 1.0), fake(y, 1.0)
            total = fake(x + y, 2.0)  # Each odd sum is a tie: PyTorch rounds to even, TOSA up.
            return fake(fake(total - x, 1.0) - y, 1 / 64)

    inputs = (torch.arange(-20.0, 20.0), torch.ones(40))
    result = tosa_rescale.verify(torch.export.export(Amplifier(), inputs), [inputs])
    assert result.layers[-1].lowering_sqnr < 3
    assert result.passed


def test_an_input_that_is_also_read_unquantized_is_judged_by_its_codes():
    class Bypass(nn.Module):
        def forward(self, x):
            return fake(fake(x, 0.01) + x, 0.04)

    x = torch.linspace(-2, 2, 50)  # The port saturates at 1.27.
    result = tosa_rescale.verify(torch.export.export(Bypass(), (x,)), [x])
    assert result.layers[-1].lowering_sqnr < 20
    assert result.passed


def test_a_program_that_takes_and_returns_codes():
    class Codes(nn.Module):
        def forward(self, codes):
            ops, limits = torch.ops.quantized_decomposed, (-128, 127, torch.int8)
            x = ops.dequantize_per_tensor(codes, 0.1, 3, *limits)
            return ops.quantize_per_tensor(x.sigmoid(), 1 / 256, -128, *limits)

    codes = torch.arange(-100, 100, dtype=torch.int8)
    result = tosa_rescale.verify(torch.export.export(Codes(), (codes,)), [codes])
    assert result.passed
    assert result.outputs[0].lowering_sqnr > 60


def test_branches_loops_and_plain_outputs():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = nn.Linear(6, 6)

        def forward(self, x):
            _, state = torch.while_loop(
                lambda i, _: i < 4,
                lambda i, h: (i + 1, torch.tanh(self.cell(h) + x)),
                (torch.tensor(0), x * 0.5),
            )
            y = torch.cond(x.sum() > 0, lambda h: h * 2, lambda h: h.abs(), (state,))
            return y, y.argmax(-1)

    torch.manual_seed(0)
    model, samples = Recurrent().eval(), list(torch.randn(8, 1, 6))
    quantized = tosa_rescale.quantize(model, samples, activations="int8", verbose=False)
    result = tosa_rescale.verify(quantized, samples, float_model=model)
    assert result.passed, str(result)
    assert result.outputs[0].total_sqnr > 25
    assert "argmax" in result.layers[-1].ops


def test_keyword_inputs_and_dict_outputs():
    class Gated(nn.Module):
        def forward(self, x, unused=None, gate=None):
            return {"gated": x * gate.sigmoid()}

    torch.manual_seed(0)
    samples = [{"gate": torch.randn(1, 32), "x": torch.randn(1, 32)} for _ in range(3)]
    quantized = tosa_rescale.quantize(Gated(), samples, activations="int16", verbose=False)
    result = tosa_rescale.verify(quantized, samples, float_model=Gated(), min_sqnr=50)
    assert result.passed, str(result)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"inputs": []}, "no inputs"),
        ({"inputs": [np.zeros((2, 3))]}, "must have shape"),
        ({"float_model": nn.Linear(3, 3)}, "does not run on these inputs"),
        ({"float_model": nn.ReLU()}, "outputs have shapes"),
        ({"min_sqnr": 20}, "float model"),
    ],
)
def test_bad_arguments(network, options, cause):
    with pytest.raises(InputError, match=cause):
        tosa_rescale.verify(network.quantized, **{"inputs": network.samples, **options})


def test_the_command_exits_1_past_a_tolerance(command, network, monkeypatch):
    monkeypatch.chdir(network.folder)
    arguments = ["verify", "quantized.pt2", "--inputs", "data.npz", "--samples", "2"]
    result = command(*arguments, "--float", "float.pt2", "--json")
    facts = json.loads(result.out)
    assert (result.status, result.err, facts["passed"], facts["samples"]) == (0, "", True, 2)
    assert facts["quantization"]["worst"] in [layer["name"] for layer in facts["layers"]]
    result = command(*arguments, "--tolerance", "0.25")
    assert (result.status, "FAILED: lowering" in result.out) == (1, True)
