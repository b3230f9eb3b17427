import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

TEN_LINES = {
    "name": '"acme"',
    "file": '"acme.onnx"',
    "licence": '"MIT"',
    "size": "112",
    "channels": '"rgb"',
    "mean": "127.5",
    "std": "127.5",
    "alignment": '"five-point"',
    "metric": '"cosine"',
    "detector": '"none"',
}


@pytest.fixture
def network(tmp_path):
    """Write a model that averages squares of ``cell`` pixels, after steps such as ("Sub", 1).

    ``like`` declares what a published file does: "sface" lists its weights as inputs, and "arcface"
    gives its output a batch of one, whatever it takes.
    """

    def to_file(
        name="acme.onnx", steps=(), shape=("n", 3, 112, 112), cell=112, keep=None, like=None, **save
    ):
        nodes, constants = [], []

        def add(operator, *values, **attributes):
            at = len(nodes)
            names = [f"c{at}_{n}" for n in range(len(values))]
            constants.extend(map(numpy_helper.from_array, map(np.asarray, values), names))
            inputs, output = [f"x{at}", *names], [f"x{at + 1}"]
            nodes.append(
                helper.make_node(operator, inputs, output, f"{operator}_{at}", **attributes)
            )

        if shape[3] == 3:
            add("Transpose", perm=[0, 3, 1, 2])
        for operator, *values in steps:
            add(operator, *map(np.float32, values))
        add("AveragePool", kernel_shape=[cell, cell], strides=[cell, cell])
        add("Flatten")
        if keep is not None:
            add("Slice", [0], [keep], [1])
        faces = helper.make_tensor_value_info("x0", TensorProto.FLOAT, shape)
        rows = [1, 3 * (112 // cell) ** 2] if like == "arcface" else [shape[0], "d"]
        out = helper.make_tensor_value_info(f"x{len(nodes)}", TensorProto.FLOAT, rows)
        inputs = [faces]
        if like == "sface":
            constants.append(numpy_helper.from_array(np.float32([1]), "unused"))
            inputs += [
                helper.make_tensor_value_info(c.name, c.data_type, c.dims) for c in constants
            ]
        graph = helper.make_graph(nodes, "test", inputs, [out], constants)
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        onnx.save(model, tmp_path / name, **save)
        return tmp_path / name

    return to_file


@pytest.fixture
def describe(write):
    """Write the ten lines, with some changed or, for None, left out."""

    def to_file(**changes):
        lines = (f"{k} = {v}\n" for k, v in (TEN_LINES | changes).items() if v is not None)
        return write("acme.toml", "".join(lines))

    return to_file
