"""Builds and runs small ONNX models."""

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import numpy_helper
from torch.utils import _pytree as pytree


def parse_model(text, opset=17, **weights):
    """From a graph in ONNX's text syntax. Each node is named after its op and its position."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>\n'
    model = onnx.parser.parse_model(header + text)
    for index, node in enumerate(model.graph.node):
        node.name = node.name or f"/block/{node.op_type}_{index}"
    for name, values in weights.items():
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def run_program(program, *inputs):
    """In PyTorch, with every float in float32."""
    arrays = (np.array(x, x.dtype if x.dtype.kind in "biu" else np.float32) for x in inputs)
    arguments = [*program.state_dict.values(), *map(torch.from_numpy, arrays)]
    return [x.numpy() for x in pytree.tree_leaves(program.graph_module(*arguments))]


def run_onnx_runtime(model, *inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {x.name: y for x, y in zip(session.get_inputs(), inputs, strict=True)})
