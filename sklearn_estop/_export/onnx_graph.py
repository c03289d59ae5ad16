"""Builds the nodes that go before the graph which torch exports."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, compose, helper, numpy_helper
from torch import Tensor

_ML = "ai.onnx.ml"


class Graph:
    """Values go by name. `outputs` has those that feed the inputs of torch's graph."""

    def __init__(self, input_names: Iterable[str]) -> None:
        self.inputs: list[Any] = []
        self.nodes: list[Any] = []
        self.outputs: list[str] = []
        self._input_names, self._prefix = set(input_names), "_"
        while any(name.startswith(self._prefix) for name in self._input_names):
            self._prefix += "_"  # so that no name of ours is that of a column

    def input(self, name: str, dtype: Any, row_shape: Iterable[int]) -> str:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element, ["n_rows", *row_shape]))
        return name

    def add(self, operator: str, *inputs: Any, n_outputs: int = 1, **attributes: Any) -> str:
        """Add a node, and name its first output. An input that is no name is a constant."""
        names = [x if type(x) is str else self.constant(x) for x in inputs]
        outputs = [f"{self._prefix}{len(self.nodes)}_{at}" for at in range(n_outputs)]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs[0]

    def constant(self, value: Any) -> str:
        return self.add("Constant", value=_tensor(value))

    def look_up(self, keys: str, table: Mapping[Any, Any], default: Any) -> str:
        return self.add(
            "LabelEncoder",
            keys,
            domain=_ML,
            keys_tensor=_tensor(list(table)),
            values_tensor=_tensor(list(table.values())),
            default_tensor=_tensor([default]),
        )

    def before(self, core: ModelProto, output_name: str) -> ModelProto:
        """Return `core` with these nodes and inputs in place of its inputs."""
        model = compose.add_prefix(core, self._prefix + "model/", rename_functions=False)
        graph = model.graph
        while output_name in self._input_names:
            output_name += "_"
        joints = [
            helper.make_node("Identity", [ours], [theirs.name])
            for ours, theirs in zip(self.outputs, graph.input, strict=True)
        ]
        last = helper.make_node("Identity", [graph.output[0].name], [output_name])
        nodes = [*self.nodes, *joints, *graph.node, last]
        for field in ("input", "node", "value_info"):
            graph.ClearField(field)
        graph.input.extend(self.inputs)
        graph.node.extend(nodes)
        graph.output[0].name = output_name
        graph.output[0].type.tensor_type.shape.dim[0].dim_param = "n_rows"
        if any(node.domain == _ML for node in self.nodes):
            model.opset_import.append(helper.make_opsetid(_ML, 4))
        return model


def passing(examples: Mapping[str, Tensor]) -> Graph:
    """Return the graph that only names its inputs."""
    graph = Graph(examples)
    graph.outputs = [graph.input(k, x.numpy().dtype, x.shape[1:]) for k, x in examples.items()]
    return graph


def _tensor(value: Any) -> Any:
    is_text = isinstance(value[0] if isinstance(value, list) else value, str)
    return numpy_helper.from_array(np.asarray(value, object if is_text else None))
