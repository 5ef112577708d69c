"""Turns large constants into resource blobs, for the serializer.

It copies a blob in one piece but converts a dense constant element by element, which is seven
times as slow and takes twice the memory.
"""

from pathlib import Path

import numpy as np
from torch_mlir import ir

_LEAST_ELEMENTS = 4096


def write_with_blobs(bytecode: bytes, path: Path) -> None:
    def convert(op: ir.Operation) -> ir.WalkResult:
        values = op.attributes["values"] if op.name == "tosa.const" else None
        if (
            isinstance(values, ir.DenseElementsAttr)
            and len(values) >= _LEAST_ELEMENTS
            and not values.is_splat
            and str(values.type.element_type) in ("i8", "i16", "i32")
        ):
            view = np.asarray(values)
            blob = ir.DenseResourceElementsAttr.get_from_buffer(view, "weights", values.type)
            op.attributes["values"] = blob
        return ir.WalkResult.ADVANCE

    with ir.Context() as context, path.open("wb") as file:
        context.enable_multithreading(False)
        module = ir.Module.parse(bytecode)
        module.operation.walk(convert)
        module.operation.write_bytecode(file)
