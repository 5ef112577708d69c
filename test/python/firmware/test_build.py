"""`Compiled.build`: Vela, its settings, and the check."""

import os
import signal

import numpy as np
import pytest

import tosa_rescale
from support import Graph, i8
from support.regions import while_loop
from tosa_rescale import InputError, RunError
from tosa_rescale.arm import vela
from tosa_rescale.options import ACCELERATORS, family_of

BOARD = """\
; A slow board.
[System_Config.Mine]
inherit=System_Config.Ethos_U55_High_End_Embedded
Sram_clock_scale=0.01
"""


@pytest.fixture(scope="module")
def u55(compile_filter):
    return compile_filter("ethos-u55")


@pytest.mark.parametrize("accelerator", ACCELERATORS)
def test_every_accelerator_gives_the_reference_models_values(accelerator, compile_filter):
    compiled = compile_filter(family_of(accelerator))
    firmware = compiled.build(accelerator)
    assert firmware.simulator.accelerator == accelerator
    assert min(firmware.cycles, firmware.flash_bytes, firmware.scratch_bytes) > 0
    values = [np.random.default_rng(2).normal(size=port.shape) for port in compiled.inputs]
    np.testing.assert_equal(firmware.run(*values), compiled.run(*values))


def test_a_stream_copies_the_codes_back(built, random_codes):
    compiled, firmware = built
    first, second = (random_codes(compiled.frame_inputs)[0] for _ in range(2))
    one, state = compiled.run_codes(first, compiled.state[0].initial)
    expected = [one, compiled.run_codes(second, state)[0]]
    assert not np.array_equal(expected[1], compiled.run_codes(second, compiled.state[0].initial)[0])
    for graph in (compiled, firmware):
        np.testing.assert_equal(list(graph.stream([first, second], codes=True)), expected)


def test_a_tensor_may_be_returned_twice(tmp_path):
    graph = Graph()
    codes = (graph.input(i8(0.1), (4,)) + graph.input(i8(0.2), (4,))).quantize(i8(0.3))
    graph.output(codes)
    graph.output(codes)
    (tmp_path / "twice.mlir").write_text(graph.text)
    firmware = tosa_rescale.compile(tmp_path / "twice.mlir", "ethos-u55").build("ethos-u55-128")
    np.testing.assert_equal(firmware.run_codes([1, 1, 1, 1], [4, 4, 4, 4]), [[3] * 4] * 2)


def test_a_run_without_the_state_points_to_stream(built):
    with pytest.raises(InputError, match=r"also takes its state \(in/1 gr e\).*`stream`"):
        built[1].run(np.zeros((1, 3, 5, 4)))


def test_a_wrong_command_stream_is_refused(u55, monkeypatch, filter_file, tmp_path):
    other = tmp_path / "other.mlir"
    other.write_text(filter_file.read_text(encoding="utf-8").replace("127, 3", "127, 4"), "utf-8")
    program = vela.run_vela(tosa_rescale.compile(other, "ethos-u55").flatbuffer, "ethos-u55-128")
    monkeypatch.setattr("tosa_rescale.firmware.building.run_vela", lambda *_, **__: program)
    with pytest.raises(RunError, match=r"differs from the reference model.*codes of '0' are off"):
        u55.build("ethos-u55-128")


def test_a_given_sample_is_the_test_vector(u55):
    frame = np.full((1, 3, 5, 4), 0.5)
    probe = u55.build("ethos-u55-32", samples=[frame]).probes[0]
    np.testing.assert_equal(probe.inputs, [u55.inputs[0].quantize(frame), u55.state[0].initial])


def test_a_loop_that_never_ends_on_made_up_inputs_needs_a_sample(tmp_path, monkeypatch):
    graph = Graph()
    start = [graph.input(i8(0.1), (1,))]
    [x] = while_loop("tosa.while_loop", start, lambda x: x > -12.0, lambda x: [x.q(i8(0.1))])
    graph.output(x, i8(0.1))
    (tmp_path / "loop.mlir").write_text(graph.text)
    compiled = tosa_rescale.compile(tmp_path / "loop.mlir", "ethos-u85")
    monkeypatch.setattr("tosa_rescale.firmware.probes._LOOP_TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr("tosa_rescale.firmware.probes._extreme", lambda port, _: [port.max])
    with pytest.raises(RunError, match="give a sample"):
        compiled.build("ethos-u85-256")
    assert len(compiled.build("ethos-u85-256", samples=[np.array([-12.5])]).probes) == 1


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (BOARD, "utf-8"),
        (BOARD.replace("Sram_clock", "axi0_port=SRAM # Fast\nSRAM_CLOCK"), "utf-8-sig"),
    ],
)
def test_the_users_system(u55, tmp_path, text, encoding):
    path = tmp_path / "my board.INI"
    path.write_text(text, encoding=encoding, newline="\r\n")
    firmware = u55.build("ethos-u55-128", config=path)
    assert (firmware.system_config, firmware.memory_mode) == ("Mine", "Shared_Sram")
    assert firmware.cycles > 5 * u55.build("ethos-u55-128").cycles


@pytest.mark.parametrize(
    ("ini", "message"),
    [
        (BOARD + BOARD.replace("Mine", "Other"), "choose a system_config: it has Mine, Other"),
        ("core_clock=1", "not a Vela configuration"),
        ("[tool]\n", "no section"),
        (
            BOARD + "axi0_port=Tape",
            r"board.ini: error: in \[System_Config.Mine\], axi0_port must be Sram or",
        ),
    ],
)
def test_a_bad_configuration(u55, tmp_path, ini, message):
    (tmp_path / "board.ini").write_text(ini)
    with pytest.raises(tosa_rescale.Error, match=f"(?s){message}"):
        u55.build("ethos-u55-128", config=tmp_path / "board.ini")


@pytest.mark.parametrize(
    ("accelerator", "options", "message"),
    [
        ("ethos-u85-256", {}, "does not suit ethos-u85-256.*for the target ethos-u85"),
        ("ethos-u55", {}, "unknown accelerator.*ethos-u55-32"),
        ("ethos-u55-128", {"memory_mode": "Tape"}, "unknown memory_mode 'Tape'.*Sram_Only"),
        ("ethos-u55-128", {"timeout": 0}, "positive number of seconds"),
    ],
)
def test_bad_options(u55, accelerator, options, message):
    with pytest.raises(InputError, match=message):
        u55.build(accelerator, **options)


def test_vela_may_hang_crash_or_die(u55):
    with pytest.raises(RunError, match=r"did not finish in 0\.0001 s"):
        vela.run_vela(u55.flatbuffer, "ethos-u55-128", timeout=1e-4)
    with pytest.raises(RunError, match=r"Vela (crashed|refused)"):
        vela.run_vela(u55.flatbuffer[:200], "ethos-u55-128")
    server = vela._idle_servers[-1]
    os.kill(server.pid, signal.SIGKILL)
    server.wait()
    assert vela.run_vela(u55.flatbuffer, "ethos-u55-128").cycles > 0
