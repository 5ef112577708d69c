import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import tosa_rescale
from support import Graph, compile_source, i8
from support.regions import while_loop
from tosa_rescale import native, options

LEFT = np.array([[1.0, -2.0, 0.35, 6.0], [0, 0, 0, 0]])
RIGHT = np.array([[0.4, 2.0, -2.1, 2.5], [0, 0, 0, 0.7]])
SUM = np.array([[1.4, 0.0, -1.75, 8.47], [0, 0, 0, 0.7]], np.float32)
OVERFLOW = """func.func @main(%a: tensor<4xi32>) -> tensor<4xi32> {
  %s = tosa.add %a, %a : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32> loc("é/sum"("net.py":7:0))
  return %s : tensor<4xi32>
}"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def imported(process):
    return {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}


def test_help_loads_nothing_heavy(python):
    process = python("-X", "importtime", "-m", "tosa_rescale", "--help")
    assert (process.returncode, "verify" in process.stdout) == (0, True)
    assert "tosa_rescale.cli" in imported(process)
    assert not {"numpy", "torch", "tosa_rescale._native"} & imported(process)


def test_the_help_offers_the_compilers_targets():
    assert tuple(native.TARGETS) == options.TARGETS


def test_mlir_input_never_imports_torch(python, add_file):
    process = python("-X", "importtime", "-m", "tosa_rescale", "compile", add_file, "-o", "a.tosa")
    assert process.returncode == 0
    assert not {"torch", "torch_mlir"} & imported(process)


def test_a_pytorch_model_compiles_with_nothing_on_stderr(python, network):
    source = network.folder / "quantized.pt2"
    process = python("-m", "tosa_rescale", "compile", source, "-o", "größe.tosa", LC_ALL="C")
    assert (process.returncode, process.stderr) == (0, "")


def test_a_missing_extra_is_named(python, network):
    script = "import sys; sys.modules['torch'] = None; import tosa_rescale.__main__"
    process = python("-c", script, "compile", network.folder / "quantized.pt2", "-o", "a.tosa")
    assert process.returncode == 1
    assert "[torch] extra" in process.stderr
    assert "Traceback" not in process.stderr


def test_the_opt_script_runs_the_tool(python, add_file):
    process = python(
        "-c", "from tosa_rescale.opt import main; main()", "--insert-rescales", add_file
    )
    assert (process.returncode, "tosa.rescale" in process.stdout) == (0, True)


def test_compile_prints_the_ports(command, add_file):
    result = command("compile", add_file, "-o", "a.tosa")
    assert (result.status, result.err) == (0, "")
    assert result.out.splitlines()[3].split() == [
        "input",
        "1",
        "right",
        "1x4",
        "uint8",
        "0.02",
        "128",
    ]
    facts = json.loads(command("compile", add_file, "-o", "a.tosa", "--json").out)
    [output] = facts["outputs"]
    assert (output["dtype"], output["scale"], output["zero_point"]) == ("int8", 0.07, 5)


def test_a_file_saved_on_windows_compiles_like_a_clean_one(command, add_file):
    odd = add_file.with_name("Größe 模型.MLIR")
    odd.write_bytes(b"\xef\xbb\xbf" + add_file.read_bytes().replace(b"\n", b"\r\n"))
    assert command("compile", odd, "-o", "odd.MLIRBC").status == 0
    assert tosa_rescale.compile("odd.MLIRBC").mlir == tosa_rescale.compile(add_file).mlir


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["compile", "a.mlir"],
        ["compile", "a.mlir", "-o", "a.onnx"],
        ["compile", "a.mlir", "-o", "a.tosa", "--target", "gpu"],
        ["verify", "a.pt2", "--inputs", "a.npz", "--tolerance", "nan"],
        ["verify", "a.pt2", "--inputs", "a.npz", "--min-sqnr", "20"],
        ["quantize", "a.pt2", "--calibration", "a.npz", "-o", "b.pt2", "--override", "head"],
    ],
)
def test_bad_usage_exits_2(command, arguments):
    result = command(*arguments)
    assert (result.status, "usage:" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("absent.mlir", None, "No such file"),
        ("empty.mlir", b"", "empty"),
        ("empty.pt2", b"", "empty"),
        ("cut.mlir", b"func.func @main(%a: tensor<", "cut.mlir:1:"),
        ("picture.mlirbc", b"\x89PNG\r\n\x1a\n\0\0", "error"),
        ("picture.pt2", b"\x89PNG\r\n\x1a\n\0\0", "not a .pt2"),
        ("model.keras", b"\x08\x07", "ends in .pt2"),
    ],
)
def test_bad_input_exits_1_and_keeps_the_old_output(command, tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    (tmp_path / "out.tosa").write_bytes(b"old")
    result = command("compile", name, "-o", "out.tosa")
    assert (result.status, result.out) == (1, "")
    assert name in result.err
    assert cause in result.err
    assert (tmp_path / "out.tosa").read_bytes() == b"old"


def test_a_file_past_the_limit_is_refused(command, tmp_path):
    with (tmp_path / "huge.mlir").open("wb") as file:
        file.truncate(2**31 + 1)
    result = command("compile", "huge.mlir", "-o", "out.tosa")
    assert (result.status, "the limit is 2,147,483,648" in result.err) == (1, True)


def test_an_output_that_cannot_be_written_is_refused(command, add_file):
    before = add_file.read_text()
    assert "would replace an input" in command("compile", add_file, "-o", "add.mlir").err
    assert "no folder" in command("compile", add_file, "-o", "absent/a.tosa").err
    assert add_file.read_text() == before


def test_a_float_model_is_pointed_to_quantize(command, network):
    result = command("compile", network.folder / "float.pt2", "-o", "a.tosa")
    assert result.status == 1
    assert "float.pt2" in result.err
    assert "quantize" in result.err


@pytest.mark.parametrize("name", ["a.tosa", "a.mlir", "a.mlirbc"])
def test_check_proves_our_output(command, add_file, name):
    command("compile", add_file, "-o", name)
    result = command("check", name)
    assert result.status == 0
    assert "least headroom" in result.out
    assert "add.mlir:" in result.out
    assert json.loads(command("check", name, "--json").out)["proven"]


@pytest.mark.parametrize("name", ["other.mlir", "other.tosa"])
def test_check_shows_an_overflow_in_any_graph(command, tmp_path, name):
    content = OVERFLOW.encode()
    if name.endswith(".tosa"):
        from tosa_rescale import native
        from tosa_rescale.arm import flatbuffer

        content = flatbuffer.serialize(native.parse(content, name).bytecode(), name)
    (tmp_path / name).write_bytes(content)
    result = command("check", name)
    assert result.status == 1
    assert result.out.startswith("net.py:7: error: tosa.add 'é/sum'")
    assert "2147483647" in result.out


def test_check_names_an_op_that_has_no_location(command, tmp_path):
    import tosa_tools.tosa_serializer as arm

    writer, attribute = arm.TosaSerializer(""), arm.TosaSerializerAttribute()
    block = writer.currRegion.currBasicBlock
    for name in ("x", "y"):
        block.addTensor(name, [4], arm.DType.INT32)
    block.addInput("x")
    block.addOutput("y")
    attribute.AddAttribute()
    writer.addOperator(arm.Op.ADD, ["x", "x"], ["y"], attribute)
    (tmp_path / "other.tosa").write_bytes(writer.serialize())
    assert command("check", "other.tosa").out.startswith("other.tosa: error: tosa.add '%0'")


def test_check_does_not_prove_what_it_cannot_read(command, add_file, tmp_path):
    command("compile", add_file, "-o", "a.tosa")
    (tmp_path / "cut.tosa").write_bytes((tmp_path / "a.tosa").read_bytes()[:300])
    (tmp_path / "text.tosa").write_text("plain text")
    for name in ("add.mlir", "cut.tosa", "text.tosa"):
        result = command("check", name)
        assert (result.status, result.out, result.err.startswith(name)) == (1, "", True)


def test_run_reads_each_layout_of_samples(command, add_file):
    np.savez("named.npz", right=RIGHT, left=LEFT, labels=[1, 2])
    np.savez_compressed("unnamed.npz", LEFT[:, None], RIGHT[:, None])
    np.save("left.npy", np.asfortranarray(LEFT[:1]).astype(">f8"))
    np.save("right.npy", RIGHT[:1])
    for files, expected in [
        (["named.npz"], SUM),
        (["unnamed.npz"], SUM[:, None]),
        (["left.npy", "right.npy"], SUM[:1]),
    ]:
        assert command("run", add_file, "--inputs", *files, "-o", "out.npz").status == 0
        np.testing.assert_array_equal(np.load("out.npz")["sum"], expected, strict=True)


def test_run_on_codes(command, add_file):
    np.savez("codes.npz", np.int8([[17, -43, 4, 117]]), np.uint8([[148, 228, 23, 253]]))
    command("compile", add_file, "-o", "a.tosa")
    for model in (["a.tosa"], [add_file, "--codes"]):
        assert command("run", *model, "--inputs", "codes.npz", "-o", "out.npy").err == ""
        assert np.load("out.npy").tolist() == [[25, 5, -20, 126]]
    np.savez("real.npz", LEFT, RIGHT)
    assert "holds no scales" in command("run", "a.tosa", "--inputs", "real.npz", "-o", "o.npy").err
    assert "pass --codes" in command("run", add_file, "--inputs", "codes.npz", "-o", "out.npy").err


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"a": LEFT, "b": RIGHT}, "each input (left, right)"),
        ({"left": LEFT, "right": RIGHT[:1]}, "2 of 'left', 1 of 'right'"),
        ({"left": LEFT, "right": RIGHT.T}, "must have shape (1, 4)"),
        ({"left": LEFT[:0], "right": RIGHT[:0]}, "not (0, 4)"),
        ({"left": LEFT, "right": RIGHT * np.nan}, "NaN"),
        ({"left": LEFT, "right": np.array([{}])}, "Object arrays cannot be loaded"),
    ],
)
def test_bad_samples_are_refused(command, add_file, arrays, cause):
    np.savez("data.npz", **arrays)
    result = command("run", add_file, "--inputs", "data.npz", "-o", "out.npz")
    assert (result.status, result.err.startswith("data.npz: error")) == (1, True)
    assert cause in result.err


@pytest.mark.parametrize("length", [1, 40, -10])
def test_cut_off_samples_are_refused(command, add_file, tmp_path, length):
    np.savez("data.npz", LEFT, RIGHT)
    (tmp_path / "data.npz").write_bytes((tmp_path / "data.npz").read_bytes()[:length])
    result = command("run", add_file, "--inputs", "data.npz", "-o", "out.npz")
    assert (result.status, result.err.startswith("data.npz: error")) == (1, True)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_nothing_behind(tmp_path, stop):
    graph = Graph()
    start = [graph.argument(i8(0.5), [1])]
    endless = while_loop(
        "tosa.while_loop",
        start,
        lambda x: x.dequantize() > 0.0,
        lambda x: [x.dequantize().op("abs").quantize(i8(0.5))],
    )
    graph.output(*endless)
    compile_source(graph, "tosa").save("loop.tosa")
    np.save("one.npy", np.int8([1]))
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    arguments = ["-m", "tosa_rescale", "run", "loop.tosa", "--inputs", "one.npy", "-o", "out.npy"]
    with subprocess.Popen(
        [sys.executable, *arguments],
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, "TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # A background job's is off.
    ) as process:
        while process.poll() is None and not list(scratch.glob("*/desc.json")):
            time.sleep(0.05)
        time.sleep(0.2)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 128 + stop
    assert not list(scratch.iterdir())
    assert not (tmp_path / "out.npy").exists()


def test_quantize_writes_a_program_that_compiles(command, network):
    result = command(
        *("quantize", network.folder / "float.pt2", "--calibration", network.folder / "data.npz"),
        *("-o", "q.pt2", "--activations", "int8", "--override", "stem=int16"),
    )
    assert result.status == 0
    assert "dB SQNR" in result.err
    compiled = tosa_rescale.compile("q.pt2")
    assert "i16" in compiled.mlir
    expected = network.model(network.samples[0]).detach().numpy()
    assert np.abs(compiled.run(network.samples[0]) - expected).max() < 0.05 * np.abs(expected).max()
