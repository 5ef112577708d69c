"""Vela puts every op that we emit for an Ethos-U target on that NPU."""

import re
import subprocess
import sys

import pytest

from support import compile_source, samples

ACCELERATORS = {"ethos-u55": "ethos-u55-128", "ethos-u85": "ethos-u85-256"}


@pytest.mark.parametrize(
    ("target", "sample"),
    [("ethos-u55", name) for name in samples.ON_EVERY_TARGET]
    + [("ethos-u85", name) for name in samples.ALL],
)
def test_every_op_lands_on_the_npu(target, sample, tmp_path):
    path = tmp_path / "graph.tosa"
    compile_source(samples.ALL[sample](), target).save(path)
    options = [f"--accelerator-config={ACCELERATORS[target]}", "--output-format=raw"]
    command = [sys.executable, "-m", "ethosu.vela", *options, f"--output-dir={tmp_path}", path]
    vela = subprocess.run(command, capture_output=True, text=True, check=False)
    assert vela.returncode == 0, vela.stdout + vela.stderr
    assert re.search(r"CPU operators = 0\b", vela.stdout), vela.stdout
