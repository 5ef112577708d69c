"""Runs the .mlir tests on the opt tool that `make build` puts in the package: `lit test`."""

import os
from pathlib import Path

import lit.formats

config = globals()["config"]  # lit supplies it.
root = Path(__file__).parents[1]
llvm = Path(os.environ.get("LLVM_PREFIX", "/usr/lib/llvm-22"))

config.name = "tosa-rescale"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["python"]
config.test_exec_root = str(root / "build/test")
config.environment["PATH"] = os.pathsep.join(
    [str(root / "python/tosa_rescale/bin"), str(llvm / "bin"), config.environment["PATH"]]
)
