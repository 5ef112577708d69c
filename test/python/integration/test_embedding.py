"""The passes run inside other tools."""

import json
from pathlib import Path

import pytest

from .toolchain import BUILD, LLVM, output_of

HERE = Path(__file__).parent

pytestmark = pytest.mark.skipif(
    not (BUILD / "CMakeCache.txt").exists(), reason="needs the build tree of `make build`"
)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    output_of("cmake", "--install", BUILD, "--component", "development", "--prefix", prefix)
    return prefix


@pytest.mark.parametrize("source", ["Rules/convolution.mlir", "Transforms/control-flow.mlir"])
@pytest.mark.parametrize("step", ["insert-rescales", "lower-to-integer-tosa{target=ethos-u85}"])
def test_a_stock_mlir_opt_loads_the_plugin(prefix, step, source):
    arguments = [f"--pass-pipeline=builtin.module({step})", HERE.parents[1] / source]
    plugin = f"--load-pass-plugin={prefix}/lib/TosaRescalePlugin.so"
    lowered = output_of(LLVM / "bin/mlir-opt", plugin, *arguments)
    assert "tosa.rescale" in lowered
    assert lowered.strip() == output_of(BUILD / "bin/tosa-rescale-opt", *arguments).strip()


def test_another_project_links_the_installed_library(prefix, tmp_path):
    output_of("cmake", "-S", HERE / "consumer", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", tmp_path)
    proof = json.loads(output_of(tmp_path / "lower", HERE / "add.mlir"))
    assert proof["proven"]
    assert [rescale["output_type"] for rescale in proof["rescales"]] == ["i32", "i32", "i8"]


def test_configuring_without_mlir_gives_the_install_command(tmp_path):
    options = ["-B", tmp_path, "-DCMAKE_DISABLE_FIND_PACKAGE_MLIR=ON"]
    with pytest.raises(AssertionError, match="apt-get install libmlir-22-dev"):
        output_of("cmake", "-S", BUILD.parent, *options)
