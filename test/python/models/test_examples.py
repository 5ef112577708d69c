"""The examples that need no download."""

import re

from examples import control_flow, digits


def test_digits(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(digits, "EPOCHS", 2)
    digits.main(tmp_path / "digits.tflite")
    in_float, in_integers = map(float, re.findall(r"([\d.]+)%", capsys.readouterr().out))
    assert in_float > 90
    assert in_integers > in_float - 1
    assert (tmp_path / "digits.tflite").read_bytes()[4:8] == b"TFL3"


def test_control_flow(tmp_path, capsys):
    control_flow.main(tmp_path / "graph.tosa")
    errors = re.findall(r"off by ([\d.]+)%", capsys.readouterr().out)
    assert len(errors) == 3
    assert max(map(float, errors)) < 5
