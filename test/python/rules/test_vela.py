"""A sample of each kind of op runs on the smallest and the largest NPU of each family."""

import numpy as np
import pytest

from support import compile_source, samples
from support.npu import assert_same_on_npu, reference_codes
from tosa_rescale.arm.vela_settings import choose_settings
from tosa_rescale.errors import CompileError

ACCELERATORS = {
    "ethos-u55": ["ethos-u55-32", "ethos-u55-256"],
    "ethos-u65": ["ethos-u65-512"],
    "ethos-u85": ["ethos-u85-128", "ethos-u85-2048"],
}


@pytest.mark.parametrize("sample", samples.ALL)
@pytest.mark.parametrize("target", ACCELERATORS)
def test_every_op_runs_on_the_npu(target, sample):
    graph = samples.ALL[sample]()
    if target != "ethos-u85" and sample not in samples.ON_EVERY_TARGET:
        # What the NPU lacks is our own error, and not left for Vela to find.
        with pytest.raises(CompileError, match=rf"'(tosa|scf)\.\w+' cannot run on {target}"):
            compile_source(graph, target)
        return
    compiled = compile_source(graph, target)
    inputs = [np.asarray(x, p.dtype) for x, p in zip(graph.inputs, compiled.inputs, strict=True)]
    runs = [(inputs, reference_codes(compiled, inputs))]
    for accelerator in ACCELERATORS[target]:
        assert_same_on_npu(compiled, runs, choose_settings(accelerator))
