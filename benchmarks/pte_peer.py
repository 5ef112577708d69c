"""Holds a `.pte` against ExecuTorch. This module runs in the peer's own environment.

Usage: python -m benchmarks.pte_peer GRAPH.tosa PROGRAM.pte ACCELERATOR
"""

import contextlib
import json
import sys
from pathlib import Path

from executorch.backends.arm.arm_vela import vela_compile
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.exir._serialize._program import deserialize_pte_binary


def compare(graph: Path, pte: Path, accelerator: str) -> dict[str, object]:
    """ExecuTorch compiles the graph with its own defaults, and reads our program."""
    own = vela_compile(graph.read_bytes(), EthosUCompileSpec(accelerator).compiler_flags)
    program = deserialize_pte_binary(pte.read_bytes()).program
    [plan] = program.execution_plan
    [delegate] = plan.delegates
    blob = program.backend_delegate_data[delegate.processed.index].data
    return {
        "delegate": delegate.id,
        "same_bytes": blob == own.processed_bytes,
        "shapes": [plan.values[index].val.sizes for index in (*plan.inputs, *plan.outputs)],
    }


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        result = compare(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
    print(json.dumps(result))
