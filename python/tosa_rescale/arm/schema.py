"""Python bindings for the `.tosa` format.

`tosa-tools` ships the schema and its compiler, so the bindings are generated from the very schema
that its serializer follows. That takes about 40 ms.
"""

import runpy
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from .tools import run_tool, tool_path


@cache
def bindings() -> SimpleNamespace:
    """A class for each table and enum of tosa.fbs."""
    with TemporaryDirectory(prefix="tosa-rescale-") as directory:
        arguments = ["--python", "--gen-onefile", "-o", directory, str(tool_path("tosa.fbs"))]
        run_tool("flatc", arguments, Path(directory))
        return SimpleNamespace(**runpy.run_path(str(Path(directory, "tosa_generated.py"))))
