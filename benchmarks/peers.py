"""The peers, each in its best form and on tensorkit's number of threads."""

from collections.abc import Sequence
from typing import Any

import numexpr
import onnx
import onnxruntime
import threadpoolctl
import torch
from harness import Array, Call

import tensorkit as tk

ORT = "ONNX Runtime"


def use_threads(count: int) -> None:
    threadpoolctl.threadpool_limits(count)
    torch.set_num_threads(count)
    torch.set_grad_enabled(False)
    numexpr.set_num_threads(count)
    tk.set_num_threads(count)


def ort_session(model: bytes | str) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = tk.get_num_threads()
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def ort_chain(x: Array, *steps: str | tuple[str, Sequence[Array]]) -> Call:
    """Operators applied to x in turn. Their other operands are constants, so they get prepacked."""
    nodes, constants = [], []
    for i, step in enumerate(steps):
        operator, operands = (step, ()) if isinstance(step, str) else step
        names = [f"constant{i}_{j}" for j in range(len(operands))]
        constants += list(map(onnx.numpy_helper.from_array, operands, names))
        nodes.append(onnx.helper.make_node(operator, [f"value{i}", *names], [f"value{i + 1}"]))
    return ort_graph(x, nodes, constants)


def ort_operator(
    name: str, x: Array, *operands: Array, outputs: int = 1, **attributes: Any
) -> Call:
    """The first output of one operator, whose other operands are constants."""
    names = [f"constant{i}" for i in range(len(operands))]
    results = [f"result{i}" for i in range(outputs)]
    node = onnx.helper.make_node(name, ["value0", *names], results, **attributes)
    return ort_graph(x, [node], list(map(onnx.numpy_helper.from_array, operands, names)), 23)


def ort_graph(x: Array, nodes: Sequence[Any], constants: Sequence[Any], opset: int = 20) -> Call:
    """The nodes, which lead from `value0` to the last one's output, run on x."""
    source = onnx.helper.make_tensor_value_info("value0", onnx.TensorProto.FLOAT, x.shape)
    result = onnx.helper.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, None)
    graph = onnx.helper.make_graph(nodes, "chain", [source], [result], constants)
    opsets = [onnx.helper.make_opsetid("", opset), onnx.helper.make_opsetid("com.microsoft", 1)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
    session, feed = ort_session(model.SerializeToString()), {"value0": x}
    return lambda: session.run(None, feed)[0]


TORCH_ACTIVATIONS: dict[str | None, Any] = {
    None: lambda x: x,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "gelu": torch.nn.functional.gelu,
    "elu": torch.nn.functional.elu,
}
