import pickle

import numpy as np
import pytest
from torch_mlir import ir

import tosa_rescale
from support import Graph, compile_source, i8, i16, u16
from tosa_rescale import CompileError, InputError, Port

LEFT = np.array([[1.0, -2.0, 0.35, 6.0]])
RIGHT = np.array([[0.4, 2.0, -2.1, 2.5]])
SUM = np.array([[1.4, 0.0, -1.75, 8.47]], np.float32)  # The multiples of 0.07 nearest to the sums.


def test_ports_describe_the_integer_interface(add_file):
    compiled = tosa_rescale.compile(add_file)
    left, right = compiled.inputs
    assert (left.name, left.shape, left.dtype, left.zero_point) == ("left", (1, 4), np.int8, -3)
    assert (right.dtype, right.scale, right.zero_point) == (np.uint8, 0.02, 128)
    assert [port.name for port in compiled.outputs] == ["sum"]
    assert "f32" not in compiled.mlir


def test_run_takes_arrays_lists_and_tensors(add_file):
    import torch

    compiled = tosa_rescale.compile(add_file)
    for left in (LEFT, LEFT.tolist(), torch.tensor(LEFT, requires_grad=True)):
        result = compiled.run(left, RIGHT)
        assert result.dtype == np.float32
        np.testing.assert_array_equal(result, SUM)


def test_inputs_may_be_named(add_file):
    compiled = tosa_rescale.compile(add_file)
    np.testing.assert_array_equal(compiled.run(right=RIGHT, left=LEFT), SUM)
    with pytest.raises(InputError, match="'right' is missing"):
        compiled.run(LEFT, left=LEFT)


def test_run_codes_takes_and_returns_codes(add_file):
    result = tosa_rescale.compile(add_file).run_codes([[17, -43, 4, 117]], [[148, 228, 23, 253]])
    assert (result.dtype, result.tolist()) == (np.int8, [[25, 5, -20, 126]])


def test_several_outputs_come_as_a_tuple_in_their_own_types():
    graph = Graph()
    x = graph.input(i8(0.5), (2,))
    graph.output(x, u16(0.25, 32768))
    graph.output(x > 0.0)
    compiled = compile_source(graph, "tosa")
    wide, positive = compiled.run_codes([-3, 100])
    assert (wide.dtype, wide.tolist()) == (np.uint16, [32762, 32968])
    assert (positive.dtype, positive.tolist()) == (np.bool_, [False, True])
    assert compiled.run([-1.5, np.inf])[0].tolist() == [-1.5, 63.5]


def test_rank_zero():
    graph = Graph()
    graph.output(graph.input(i8(0.5), ()), i16(0.25))
    result = compile_source(graph, "tosa").run(1.5)
    assert (result.shape, result) == ((), 1.5)


def test_a_port_with_a_scale_for_each_channel():
    port = Port("x", (2, 3), np.dtype("int8"), (0.5, 2.0), (0, 10), 0, -127, 127)
    codes = port.quantize([[1, -100, 0.2], [4, 1e300, -4]])
    assert codes.tolist() == [[2, -127, 0], [12, 127, 8]]
    assert port.dequantize(codes).tolist() == [[1, -63.5, 0], [4, 234, -4]]


@pytest.mark.parametrize(
    ("method", "inputs", "message"),
    [
        ("run", [LEFT], r"takes 2 input\(s\) \(left, right\), not 1"),
        ("run", [LEFT, RIGHT[0]], r"'right' must have shape \(1, 4\), not \(4,\)"),
        ("run", [LEFT, [[0, 1, np.nan, 0]]], r"'right' holds NaN at index \(0, 2\)"),
        ("run", [LEFT, "text"], "'right' must hold real numbers"),
        ("run", [LEFT, [[1], [2, 3]]], "'right' is not an array"),
        ("run_codes", [LEFT, RIGHT], "'left' must hold integers from -128 to 127, not 0.35"),
        ("run_codes", [[[0] * 4], [[-1] * 4]], "'right' must hold integers from 0 to 255, not -1"),
    ],
)
def test_bad_inputs_are_named(add_file, method, inputs, message):
    with pytest.raises(InputError, match=message):
        getattr(tosa_rescale.compile(add_file), method)(*inputs)


@pytest.mark.parametrize("name", ["out.tosa", "out.mlir", "out.mlirbc", "größe 模型.TOSA"])
def test_each_saved_form_runs(add_file, name):
    path = add_file.with_name(name)
    tosa_rescale.compile(add_file).save(path)
    [result] = tosa_rescale.run_tosa(path, [[17, -43, 4, 117]], np.uint8([[148, 228, 23, 253]]))
    assert result.tolist() == [[25, 5, -20, 126]]


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), CompileError("no")])
def test_a_failed_save_keeps_the_old_file(add_file, monkeypatch, failure):
    def fail(*_):
        raise failure

    path = add_file.with_name("out.tosa")
    path.write_bytes(b"old")
    monkeypatch.setattr("tosa_rescale.arm.flatbuffer.serialize", fail)
    with pytest.raises(type(failure)):
        tosa_rescale.compile(add_file).save(path)
    assert path.read_bytes() == b"old"
    assert sorted(path.parent.iterdir()) == [add_file, path]


def test_save_keeps_a_link_and_the_permissions(add_file):
    real, link = add_file.with_name("real.tosa"), add_file.with_name("link.tosa")
    real.touch(0o640)
    link.symlink_to(real)
    tosa_rescale.compile(add_file).save(link)
    assert link.is_symlink()
    assert (real.read_bytes()[4:8], real.stat().st_mode & 0o777) == (b"TOSA", 0o640)


def test_compiled_survives_pickling(add_file):
    copy = pickle.loads(pickle.dumps(tosa_rescale.compile(add_file)))
    np.testing.assert_array_equal(copy.run(LEFT, RIGHT), SUM)


def test_a_module_is_compiled_and_left_unchanged():
    graph = Graph()
    graph.output(graph.input(i8(0.1), (1,)), i8(0.05, -128))
    with ir.Context() as context:
        context.allow_unregistered_dialects = True
        module = ir.Module.parse(graph.text)
    before = str(module)
    assert tosa_rescale.compile(module).run_codes([100]).tolist() == [72]
    result = tosa_rescale.run_pipeline(module, "insert-rescales")
    assert isinstance(result, ir.Module)
    assert result.context is module.context
    assert "tosa.rescale" in str(result)
    assert str(module) == before


def test_run_pipeline_on_text(add_file):
    text = tosa_rescale.run_pipeline(add_file.read_text(), "insert-rescales")
    assert text.count("tosa.rescale") >= 3
    with pytest.raises(CompileError, match="no-such-pass"):
        tosa_rescale.run_pipeline(text, "no-such-pass")
    with pytest.raises(InputError, match=r":1:1: error"):
        tosa_rescale.run_pipeline("not MLIR", "insert-rescales")


@pytest.mark.parametrize("options", [{"target": "tosa},cse{"}, {"io_layout": "nhwc},cse{"}])
def test_an_option_cannot_add_passes(add_file, options):
    with pytest.raises(InputError, match="choose from"):
        tosa_rescale.compile(add_file, **options)


def test_a_float_module_is_pointed_to_quantize(network):
    with pytest.raises(InputError, match=r"not Sequential.*tosa_rescale\.quantize"):
        tosa_rescale.compile(network.model)


def test_channels_last_ports_give_the_same_result(network):
    image = network.samples[0]
    compiled = tosa_rescale.compile(network.quantized, io_layout="nhwc")
    assert compiled.inputs[0].shape == (1, 8, 8, 3)
    expected = tosa_rescale.compile(network.quantized).run(image)
    np.testing.assert_array_equal(compiled.run(image.permute(0, 2, 3, 1)), expected)
