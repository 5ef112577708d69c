"""Runs integer TOSA on Arm's reference model."""

import json
import math
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import RunError
from ..files import StrPath, read_input
from ..options import DEFAULT_TIMEOUT_SECONDS, require_timeout
from ..ports import Array, checked_array, checked_integers, in_order
from . import flatbuffer
from .tools import ToolFailure, run_tool


def run_tosa(
    graph: bytes | StrPath, *inputs: object, timeout: float = DEFAULT_TIMEOUT_SECONDS
) -> list[Array]:
    """Runs any integer TOSA on integer arrays, and returns a list of its outputs.

    `graph` is the path or the content of a `.tosa`, MLIR text or MLIR bytecode. TOSA has no
    unsigned types: an unsigned array passes its bits, and outputs are signed (int64 for int48).
    """
    name = "<graph>" if isinstance(graph, bytes) else str(graph)
    content = graph if isinstance(graph, bytes) else read_input(graph)
    if not flatbuffer.is_flatbuffer(content):
        from ..native import parse

        content = flatbuffer.serialize(parse(content, name).bytecode(), name)
    return Runner(content, name).run(*inputs, timeout=timeout)


class Runner:
    """A flatbuffer that is ready to run many times."""

    def __init__(self, content: bytes, name: str) -> None:
        self._name = name
        self.inputs, self.outputs = flatbuffer.signature(content, name)
        self.has_loop = flatbuffer.has_loop(content, name)
        if self.has_loop:
            from .long_loops import without_trip_limit

            content = without_trip_limit(content, name)
            self.inputs, self.outputs = flatbuffer.signature(content, name)
        self.content = content

    def stored(self, inputs: Sequence[object]) -> list[Array]:
        """The inputs, checked and in the graph's own types."""
        in_order(inputs, {}, [tensor.name for tensor in self.inputs])
        return list(map(_stored, inputs, self.inputs))

    def run(self, *inputs: object, timeout: float) -> list[Array]:
        require_timeout(timeout)
        arrays = self.stored(inputs)
        input_files = [f"input_{index}.npy" for index in range(len(self.inputs))]
        output_files = [f"output_{index}.npy" for index in range(len(self.outputs))]
        description = {
            "tosa_file": "graph.tosa",
            "ifm_name": [tensor.name for tensor in self.inputs],
            "ifm_file": input_files,
            "ofm_name": [tensor.name for tensor in self.outputs],
            "ofm_file": output_files,
        }
        with tempfile.TemporaryDirectory(prefix="tosa-rescale-") as temporary:
            directory = Path(temporary)
            for file, array in zip(input_files, arrays, strict=True):
                np.save(directory / file, array)
            (directory / "graph.tosa").write_bytes(self.content)
            (directory / "desc.json").write_text(json.dumps(description))
            _run_model(directory, self._name, timeout)
            return [
                np.load(directory / file).astype(tensor.dtype).reshape(tensor.shape)
                for file, tensor in zip(output_files, self.outputs, strict=True)
            ]


def _stored(values: object, tensor: flatbuffer.Tensor) -> Array:
    array = checked_array(values, tensor.name, tensor.shape)
    if tensor.dtype.kind == "b":
        checked_integers(array, tensor.name, 0, 1)
    elif not (array.dtype.kind in "iu" and array.itemsize == tensor.dtype.itemsize):
        limits = np.iinfo(tensor.dtype)
        checked_integers(array, tensor.name, limits.min, limits.max)
    return array.astype(tensor.dtype, order="C")


def _run_model(directory: Path, name: str, timeout: float) -> None:
    try:
        run_tool(
            "tosa_reference_model",
            ["--test_desc=desc.json", "--terminate_early", "--tosa_level=EIGHTK"],
            directory=directory,
            timeout=None if math.isinf(timeout) else timeout,
        )
    except subprocess.TimeoutExpired:
        raise RunError(
            f"{name}: error: the reference model did not finish in {timeout:g} s. If no loop in"
            " the graph is endless, allow more time with `timeout`"
        ) from None
    except ToolFailure as failure:
        unpredictable = "UNPREDICTABLE" in str(failure) or "REQUIRE()" in str(failure)
        verdict = "found the result unpredictable" if unpredictable else "failed"
        raise RunError(f"{name}: error: the reference model {verdict}:\n{failure}") from None
