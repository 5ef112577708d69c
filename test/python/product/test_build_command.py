"""`tosa-rescale build`, and `run` on what it and Vela write."""

import json
import sys

import numpy as np
import pytest

import tosa_rescale
from tosa_rescale.arm import vela, vela_settings

U55 = ("--accelerator", "ethos-u55-128")


def test_from_a_float_model_to_three_files(command, network, tmp_path):
    files = [tmp_path / f"model.{suffix}" for suffix in ("tflite", "pte", "h")]
    data = network.folder / "data.npz"
    outputs = [word for file in files for word in ("-o", file)]
    result = command("build", network.folder / "float.pt2", *U55, "--calibration", data, *outputs)
    assert result.status == 0, result.err
    assert all(word in result.out for word in ("cycles", "SRAM", "flash", "on 3 inputs"))
    assert all(file.stat().st_size > 1000 for file in files)

    assert command("run", files[0], "--inputs", data, "-o", tmp_path / "y.npy").status == 0
    expected = np.concatenate([network.model(x).detach() for x in network.samples])
    np.testing.assert_allclose(np.load(tmp_path / "y.npy")[:3], expected, atol=0.02)


def test_a_quantized_model_channels_last(command, network, tmp_path):
    options = ("--io-layout", "nhwc", "--calibration", network.folder / "data.npz", "--json")
    model = network.folder / "quantized.pt2"
    result = command("build", model, *U55, *options, "-o", tmp_path / "m.h")
    summary = json.loads(result.out)
    assert summary["inputs"][0]["shape"] == [1, 8, 8, 3]
    assert min(summary["cycles"], summary["sram_bytes"], summary["flash_bytes"]) > 0
    port = tosa_rescale.compile(model, io_layout="nhwc").inputs[0]
    codes = port.quantize(network.samples[0].permute(0, 2, 3, 1)).tobytes()
    assert "0x" + codes[:16].hex(",").replace(",", ",0x") in (tmp_path / "m.h").read_text()


def test_a_float_model_needs_data(command, network, tmp_path):
    result = command("build", network.folder / "float.pt2", *U55, "-o", tmp_path / "m.h")
    assert result.status == 1
    assert "float.pt2: error: the model is not quantized: give --calibration" in result.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--timeout", "0.001"], "did not finish"),
        (["--memory-mode", "Tape"], "unknown memory_mode"),
        (["--config", "none.ini"], "none.ini: error: cannot read it"),
    ],
)
def test_a_failure_keeps_the_old_output(command, add_file, options, message):
    old = add_file.with_name("old.tflite")
    old.write_text("old")
    result = command("build", add_file, *U55, *options, "-o", old)
    assert (result.status, old.read_text()) == (1, "old")
    assert message in result.err


def test_without_vela(command, add_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "ethosu", None)
    vela_settings._velas_sections.cache_clear()
    result = command("build", add_file, *U55, "-o", add_file.with_name("m.pte"))
    assert result.status == 1
    assert "[vela] extra" in result.err


@pytest.mark.parametrize(("output_format", "suffix"), [("tflite", ".tflite"), ("raw", ".npz")])
def test_run_takes_velas_own_files(command, add_file, output_format, suffix):
    compiled = tosa_rescale.compile(add_file, "ethos-u55")
    program, data, result = (add_file.with_name(x) for x in (f"v{suffix}", "x.npz", "y.npy"))
    program.write_bytes(
        vela.run_vela(compiled.flatbuffer, "ethos-u55-64", output_format=output_format).content
    )
    left = np.arange(-40, 40, 10, dtype=np.int8).reshape(2, 4)
    right = np.arange(0, 256, 32, dtype=np.uint8).reshape(2, 4)
    np.savez(data, left, right)
    assert command("run", program, "--inputs", data, "-o", result).status == 0
    expected = [compiled.run_codes(left[[i]], right[[i]])[0] for i in range(2)]
    np.testing.assert_array_equal(np.load(result).reshape(2, 4), expected)

    np.savez(data, left, right[:, :3])
    assert "not equally many samples" in command("run", program, "--inputs", data, "-o", result).err
    np.savez(data, left / 2, right)
    assert "holds no scales" in command("run", program, "--inputs", data, "-o", result).err
