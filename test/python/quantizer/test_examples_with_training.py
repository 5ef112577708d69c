"""The examples of streaming and of quantization-aware training."""

import re

from examples import qat, streaming


def test_streaming(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(streaming, "STEPS", 50)
    streaming.main(tmp_path / "streaming.tflite")
    printed = capsys.readouterr().out
    before, after, against_float = map(float, re.findall(r"([\d.]+) dB", printed))
    assert "state: history, hidden" in printed
    assert after > before + 6
    assert against_float >= 25


def test_quantization_aware_training(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(qat, "EPOCHS", 2)
    qat.main(tmp_path / "qat.tosa")
    in_float, in_integers = map(float, re.findall(r"([\d.]+)%", capsys.readouterr().out))
    assert in_float > 90
    assert in_integers > in_float - 2
