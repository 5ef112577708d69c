"""The simulator guesses nothing: what it cannot run is an error that says why."""

import io
import struct

import numpy as np
import pytest

from support import Graph, compile_source, i8
from support.layers import linear
from support.regions import while_loop
from support.tflite import Model
from tosa_rescale import InputError, RunError, run_npu
from tosa_rescale.arm.vela import run_vela
from tosa_rescale.npu import registers

CODES = np.arange(16).reshape(1, 16)


@pytest.fixture(scope="module")
def flatbuffer():
    g = Graph()
    g.output(linear(g.input(i8(0.1), CODES), g.weight(i8(0.01), (16, 16))), "i8")
    return compile_source(g, "ethos-u55").flatbuffer


@pytest.fixture(scope="module")
def raw(flatbuffer):
    return run_vela(flatbuffer, "ethos-u55-128", output_format="raw").content


def bytes_of(raw, name):
    return np.frombuffer(np.load(io.BytesIO(raw))[name].tobytes(), np.uint8)


def edited(raw, **fields):
    kept, result = np.load(io.BytesIO(raw), allow_pickle=True), io.BytesIO()
    np.savez(result, **dict(kept) | fields)
    return result.getvalue()


def with_last_command(raw, opcode, operand=0):
    """The last one is the stop."""
    commands = bytes_of(raw, "cmd_data").tobytes()[:-4] + struct.pack("<HH", opcode, operand)
    return edited(raw, cmd_data=np.frombuffer(commands, np.uint8))


def opcode_of(name):
    [opcode] = [key for key, (_, operation) in registers.U55.items() if operation == name]
    return opcode


def test_an_unknown_opcode(raw):
    with pytest.raises(InputError, match=r"command at byte \d+: unknown opcode 0x03fe"):
        run_npu(with_last_command(raw, 0x3FE), CODES)


def test_an_unknown_mode(raw):
    with pytest.raises(InputError, match=r"command at byte \d+: .*mode"):
        run_npu(with_last_command(raw, opcode_of("elementwise"), 63), CODES)


def test_a_stream_without_a_stop(raw):
    with pytest.raises(RunError, match="ends without a stop"):
        run_npu(with_last_command(raw, opcode_of("conv")), CODES)


def test_a_read_outside_the_weights(raw):
    with pytest.raises(RunError, match="outside the 16 bytes of region 0"):
        run_npu(edited(raw, weight_data=bytes_of(raw, "weight_data")[:16]), CODES)


def test_damaged_weights(raw):
    with pytest.raises(RunError, match="weight"):
        run_npu(edited(raw, weight_data=np.full_like(bytes_of(raw, "weight_data"), 255)), CODES)


def test_a_port_outside_its_region(raw):
    with pytest.raises(InputError, match="'input_0' lies outside its memory region"):
        run_npu(edited(raw, input_offset=np.array([10**6])), CODES)


class Explosive:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


def test_nothing_is_unpickled(raw):
    objects = np.array([Explosive()], object)
    [expected] = run_npu(raw, CODES)
    assert np.array_equal(run_npu(edited(raw, input_quantization=objects), CODES)[0], expected)
    with pytest.raises(InputError, match="cut off or damaged"):
        run_npu(edited(raw, input_shape=objects), CODES)


@pytest.mark.parametrize("output_format", ["tflite", "raw"])
def test_a_file_that_is_cut_off(flatbuffer, output_format, tmp_path):
    content = run_vela(flatbuffer, "ethos-u55-128", output_format=output_format).content
    for size in (12, 100, len(content) // 2):
        (tmp_path / "short").write_bytes(content[:size])
        with pytest.raises(InputError, match=r"short: error: .*cut off"):
            run_npu(tmp_path / "short", CODES)


def test_other_files(flatbuffer):
    with pytest.raises(InputError, match=r"neither a \.tflite nor"):
        run_npu(flatbuffer, CODES)


def test_ops_on_the_cpu():
    model = Model(np.int8)
    x = model.input((1, 16))
    doubled = model.op("ADD", [x, x], model.spanning((1, 16), 2), "Add")
    content = model.finish(model.op("L2_NORMALIZATION", [doubled], model.like(x)))
    with pytest.raises(InputError, match="compile it with Vela first"):
        run_npu(content, CODES)
    with pytest.raises(InputError, match="Vela left L2_NORMALIZATION on the CPU"):
        run_npu(run_vela(content, "ethos-u55-128").content, CODES)


def test_inputs_that_do_not_fit(raw):
    with pytest.raises(InputError, match="must have 16 elements"):
        run_npu(raw, CODES[:, :3])
    with pytest.raises(InputError, match="127"):
        run_npu(raw, CODES * 100)


def test_an_endless_loop():
    g = Graph()
    first = [g.argument("i32", [1])]
    g.output(*while_loop("tosa.while_loop", first, lambda n: n > 0, lambda n: [n.op("maximum", 1)]))
    program = run_vela(compile_source(g, "ethos-u85").flatbuffer, "ethos-u85-256")
    with pytest.raises(RunError, match=r"did not finish in 0\.2 s"):
        run_npu(program.content, [1], timeout=0.2)
