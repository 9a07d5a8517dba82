"""An ONNX graph under construction."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 18, 8

Value = str | np.ndarray  # the name of a node's output, or a constant


class Graph:
    def __init__(self, outer: Graph | None = None) -> None:
        """A branch of an `outer` graph shares its constants."""
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[Any, onnx.TensorProto] = outer.constants if outer else {}
        self._numbers: itertools.count[int] = outer._numbers if outer else itertools.count()

    def add(self, op: str, *inputs: Value, **attributes: Any) -> str:
        return self.add_several(op, 1, *inputs, **attributes)[0]

    def add_several(self, op: str, count: int, *inputs: Value, **attributes: Any) -> list[str]:
        outputs = [f"{op}_{next(self._numbers)}" for _ in range(count)]
        self.nodes.append(helper.make_node(op, [*map(self.name, inputs)], outputs, **attributes))
        return outputs

    def cast(self, x: Value, dtype: Any) -> str:
        return self.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, x: Value, shape: Sequence[int]) -> str:
        return self.add("Reshape", x, integers(shape))

    def transpose(self, x: Value, axes: Sequence[int]) -> Value:
        if isinstance(x, np.ndarray):
            return x.transpose(axes)
        return x if list(axes) == sorted(axes) else self.add("Transpose", x, perm=axes)

    def name(self, x: Value) -> str:
        if isinstance(x, str):
            return x
        key = x.dtype, x.shape, hashlib.sha256(np.ascontiguousarray(x).data).digest()
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(x, f"constant_{next(self._numbers)}")
        return self.constants[key].name


def integers(values: Any) -> np.ndarray:
    return np.asarray(values, np.int64)


def described(shapes: Mapping[str, tuple[Any, Sequence[int | str]]]) -> list[onnx.ValueInfoProto]:
    """From the dtype and shape of each name."""
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, (dtype, shape) in shapes.items()
    ]
