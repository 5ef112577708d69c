"""Vela puts every op that we emit for an Ethos-U target on that NPU."""

import re
import subprocess
import sys

import pytest

from support import compile_source, samples
from tosa_rescale.errors import CompileError

ACCELERATORS = {"ethos-u55": "ethos-u55-128", "ethos-u85": "ethos-u85-256"}


@pytest.mark.parametrize("sample", samples.ALL)
@pytest.mark.parametrize("target", ACCELERATORS)
def test_every_op_lands_on_the_npu(target, sample, tmp_path):
    path = tmp_path / "graph.tosa"
    try:
        compile_source(samples.ALL[sample](), target).save(path)
    except CompileError as error:
        # What the NPU lacks is our own error, and not left for Vela to find.
        assert sample not in samples.ON_EVERY_TARGET, error
        assert re.search(r"'(tosa|scf)\.\w+'.* ethos-u55", str(error)), error
        return
    options = [f"--accelerator-config={ACCELERATORS[target]}", "--output-format=raw"]
    command = [sys.executable, "-m", "ethosu.vela", *options, f"--output-dir={tmp_path}", path]
    vela = subprocess.run(command, capture_output=True, text=True, check=False)
    assert vela.returncode == 0, vela.stdout + vela.stderr
    assert re.search(r"CPU operators = 0\b", vela.stdout), vela.stdout
