import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tosa_rescale.cli import main

ADD = """\
!a = !quant.uniform<i8:f32, 0.05:-3>
!b = !quant.uniform<u8:f32, 0.02:128>
!c = !quant.uniform<i8:f32, 0.07:5>
func.func @main(%a: tensor<1x4x!a> {tosa.name = "left"}, %b: tensor<1x4x!b> {tosa.name = "right"})
    -> (tensor<1x4x!c> {tosa.name = "sum"}) {
  %x = quant.dcast %a : tensor<1x4x!a> to tensor<1x4xf32>
  %y = quant.dcast %b : tensor<1x4x!b> to tensor<1x4xf32>
  %s = tosa.add %x, %y : (tensor<1x4xf32>, tensor<1x4xf32>) -> tensor<1x4xf32>
  %q = quant.qcast %s : tensor<1x4xf32> to tensor<1x4x!c>
  return %q : tensor<1x4x!c>
}
"""


@pytest.fixture
def add_file(tmp_path):
    path = tmp_path / "add.mlir"
    path.write_text(ADD)
    return path


@pytest.fixture
def command(capsys):
    """Runs `tosa-rescale` in this process, which saves importing torch each time."""

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit_:
            status = exit_.code
        out, err = capsys.readouterr()
        assert "TOSA_RESCALE_TRACEBACK" not in err  # The mark of an exception that we did not mean.
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def python():
    """Runs a new interpreter, for what depends on imports or on the process."""

    def run(*arguments, **environment):
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            capture_output=True,
            text=True,
            env={**os.environ, **environment},
            check=False,
        )

    return run


@pytest.fixture(scope="session")
def network(tmp_path_factory):
    """A small CNN, float and quantized, in memory and in files. One module's name is markup."""
    import torch
    from torch import nn

    import tosa_rescale

    torch.manual_seed(0)
    hostile = "<script>alert(1)</script>größe"
    model = nn.Sequential()
    model.add_module("stem", nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()))
    model.add_module("middle", nn.Sequential(nn.Conv2d(8, 8, 3), nn.ReLU()))
    model.add_module("late", nn.Sequential(nn.Conv2d(8, 8, 1), nn.ReLU(), nn.Flatten()))
    model.add_module(hostile, nn.Linear(8 * 4 * 4, 10))
    model.eval()
    samples = list(torch.randn(6, 1, 3, 8, 8))
    quantized = tosa_rescale.quantize(model, samples, activations="int8", verbose=False)
    folder = tmp_path_factory.mktemp("network")
    torch.export.save(torch.export.export(model, (samples[0],)), folder / "float.pt2")
    torch.export.save(quantized, folder / "quantized.pt2")
    np.savez(folder / "data.npz", torch.cat(samples).numpy())
    return SimpleNamespace(
        model=model, quantized=quantized, samples=samples[:3], folder=folder, hostile=hostile
    )
