"""JAX's primitives as standard ONNX operators: those that detectors need, for one image.

What follows from the weights alone is worked out here, and stored as a constant.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from detectors.errors import UserError
from detectors.weights.onnx.graph import Graph, Value, integers

Rule = Callable[..., Value | Sequence[Value]]

_SAME = {
    **{"add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "neg": "Neg", "abs": "Abs"},
    **{"max": "Max", "min": "Min", "exp": "Exp", "log": "Log", "sqrt": "Sqrt", "pow": "Pow"},
    **{"tanh": "Tanh", "logistic": "Sigmoid", "floor": "Floor", "ceil": "Ceil", "erf": "Erf"},
    **{"sign": "Sign", "and": "And", "or": "Or", "not": "Not", "eq": "Equal", "lt": "Less"},
    **{"le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"},
}
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}
# Functions under `jit` that ONNX has whole, and that runtimes fuse with the convolution before.
_ACTIVATIONS: dict[str, tuple[str, dict[str, float]]] = {
    "relu": ("Relu", {}),
    "leaky": ("LeakyRelu", {"alpha": 0.1}),
    "softplus": ("Softplus", {}),
}
_MOST_COPIES = 2**16
_LITERAL: Any = core.Literal
_CHANNELS_FIRST, _CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def translate(graph: Graph, traced: Any, inputs: Sequence[Value]) -> list[Value]:
    """Adds the nodes of a closed jaxpr, and returns its outputs."""
    jaxpr = traced.jaxpr
    values: dict[Any, Value] = dict(zip(jaxpr.invars, inputs, strict=True))
    values |= zip(jaxpr.constvars, map(np.asarray, traced.consts), strict=True)

    def read(x: Any) -> Value:
        return np.asarray(x.val, x.aval.dtype) if type(x) is _LITERAL else values[x]

    for step in _needed(jaxpr):
        results = _translate_step(graph, step, [read(x) for x in step.invars])
        several = isinstance(results, list | tuple)
        values |= zip(step.outvars, results if several else [results], strict=True)
    return [read(x) for x in jaxpr.outvars]


def _needed(jaxpr: Any) -> list[Any]:
    wanted, steps = set(map(id, jaxpr.outvars)), []
    for step in reversed(jaxpr.eqns):
        if not wanted.isdisjoint(map(id, step.outvars)):
            wanted.update(map(id, step.invars))
            steps.append(step)
    return steps[::-1]


def _translate_step(graph: Graph, step: Any, inputs: list[Value]) -> Any:
    name, options = step.primitive.name, step.params
    if name == "jit" and options["name"] in _ACTIVATIONS:
        op, attributes = _ACTIVATIONS[options["name"]]
        return graph.add(op, *inputs, **attributes)
    if name in ("jit", "custom_jvp_call", "custom_vjp_call"):
        return translate(graph, options["jaxpr" if name == "jit" else "call_jaxpr"], inputs)
    if name == "onnx":
        return options["build"](graph, *inputs)
    if not any(isinstance(x, str) for x in inputs) and not _swells(step):
        return jax.tree.map(np.asarray, step.primitive.bind(*inputs, **options))
    if name in _SAME:
        return graph.add(_SAME[name], *inputs)
    if name in _REDUCTIONS:
        return graph.add(_REDUCTIONS[name], *inputs, integers(options["axes"]), keepdims=0)
    if name not in _RULES:
        raise UserError(f"this detector uses JAX's {name}, which the ONNX export does not know")
    return _RULES[name](graph, step, *inputs)


def _swells(step: Any) -> bool:
    """Whether the result, as a constant, would fill the file with copies."""
    if step.primitive.name != "broadcast_in_dim":
        return False
    return bool(step.outvars[0].aval.size - step.invars[0].aval.size > _MOST_COPIES)


def _reshaped(graph: Graph, step: Any, x: Value) -> Value:
    return graph.reshape(x, step.outvars[0].aval.shape)


def _broadcast(graph: Graph, step: Any, x: Value) -> Value:
    shape, sides = step.outvars[0].aval.shape, step.invars[0].aval.shape
    own = dict(zip(step.params["broadcast_dimensions"], sides, strict=True))
    x = graph.reshape(x, [own.get(axis, 1) for axis in range(len(shape))])
    return x if math.prod(shape) == math.prod(sides) else graph.add("Expand", x, integers(shape))


def _slice(graph: Graph, step: Any, x: Value) -> Value:
    starts, ends = step.params["start_indices"], step.params["limit_indices"]
    strides = step.params["strides"] or [1] * len(starts)
    return graph.add("Slice", x, *map(integers, (starts, ends, range(len(starts)), strides)))


def _split(graph: Graph, step: Any, x: Value) -> Sequence[Value]:
    axis, shapes = step.params["axis"], [part.aval.shape for part in step.outvars]
    sizes = integers(step.params.get("sizes", [1] * len(shapes)))
    parts = graph.add_several("Split", len(sizes), x, sizes, axis=axis)
    return [graph.reshape(part, shape) for part, shape in zip(parts, shapes, strict=True)]


def _stack(graph: Graph, step: Any, *parts: Value) -> Value:
    axis = step.params["axis"]
    return graph.add(
        "Concat", *(graph.add("Unsqueeze", x, integers([axis])) for x in parts), axis=axis
    )


def _pad(graph: Graph, step: Any, x: Value, fill: Value) -> Value:
    before, after, between = zip(*step.params["padding_config"], strict=True)
    if any(between):
        raise UserError("the ONNX export does not know padding between cells")
    return graph.add("Pad", x, integers(before + after), fill)


def _select(graph: Graph, step: Any, which: Value, if_false: Value, if_true: Value) -> Value:
    if step.outvars[0].aval.dtype != bool:
        return graph.add("Where", which, if_true, if_false)
    otherwise = graph.add("And", graph.add("Not", which), if_false)
    return graph.add("Or", graph.add("And", which, if_true), otherwise)


def _conv(graph: Graph, step: Any, x: Value, kernel: Value) -> Value:
    options, (source, weights, result) = step.params, step.params["dimension_numbers"]
    if set(options["lhs_dilation"]) != {1}:
        raise UserError("the ONNX export does not know transposed convolutions")
    y = graph.add(
        "Conv",
        graph.transpose(x, source),
        graph.transpose(kernel, weights),
        strides=options["window_strides"],
        pads=np.transpose(options["padding"]).ravel().tolist(),
        dilations=options["rhs_dilation"],
        group=options["feature_group_count"],
    )
    return graph.transpose(y, np.argsort(result).tolist())


def _max_pool(graph: Graph, step: Any, x: Value) -> Value:
    y = graph.add(
        "MaxPool",
        graph.transpose(x, _CHANNELS_FIRST),
        kernel_shape=step.params["window_dimensions"][1:3],
        strides=step.params["window_strides"][1:3],
        pads=np.transpose(step.params["padding"][1:3]).ravel().tolist(),
    )
    return graph.transpose(y, _CHANNELS_LAST)


def _dot(graph: Graph, step: Any, *pair: Value) -> Value:
    summed, batched = step.params["dimension_numbers"]
    matrices = []
    for side, x in enumerate(pair):
        shape = step.invars[side].aval.shape
        free = [a for a in range(len(shape)) if a not in (*summed[side], *batched[side])]
        groups = [batched[side], *((summed[side], free) if side else (free, summed[side]))]
        sizes = [math.prod(shape[axis] for axis in group) for group in groups]
        x = graph.transpose(x, [axis for group in groups for axis in group])
        sizes = sizes if batched[side] else sizes[1:]
        matrices.append(x.reshape(sizes) if isinstance(x, np.ndarray) else graph.reshape(x, sizes))
    return _reshaped(graph, step, graph.add("MatMul", *matrices))


def _top_k(graph: Graph, step: Any, x: Value) -> Sequence[Value]:
    axis = step.params.get("axis", -1)
    values, rows = graph.add_several("TopK", 2, x, integers([step.params["k"]]), axis=axis)
    return values, graph.cast(rows, np.int32)


def _gather(graph: Graph, step: Any, x: Value, indices: Value) -> Value:
    """Indexing by arrays: single places on some axes, and the whole of the others."""
    axes, sizes = step.params["dimension_numbers"], step.params["slice_sizes"]
    shape, out = step.invars[0].aval.shape, step.outvars[0].aval.shape
    indexed = list(axes.start_index_map)
    rest = [axis for axis in range(len(shape)) if axis not in indexed]
    if [sizes[axis] for axis in indexed + rest] != [1] * len(indexed) + [shape[a] for a in rest]:
        raise UserError("the ONNX export does not know this kind of indexing")
    picked = graph.add(
        "GatherND", graph.transpose(x, indexed + rest), graph.cast(indices, np.int64)
    )
    order = [*(a for a in range(len(out)) if a not in axes.offset_dims), *axes.offset_dims]
    picked = graph.reshape(picked, [out[axis] for axis in order])
    return graph.transpose(picked, np.argsort(order).tolist())


_RULES: dict[str, Rule] = {
    "reshape": _reshaped,
    "squeeze": _reshaped,
    "broadcast_in_dim": _broadcast,
    "slice": _slice,
    "split": _split,
    "unstack": _split,
    "stack": _stack,
    "pad": _pad,
    "select_n": _select,
    "gather": _gather,
    "top_k": _top_k,
    "conv_general_dilated": _conv,
    "reduce_window_max": _max_pool,
    "dot_general": _dot,
    "stop_gradient": lambda graph, step, x: x,
    "tile": lambda graph, step, x: graph.add("Tile", x, integers(step.params["reps"])),
    "copy": lambda graph, step, x: x,
    "transpose": lambda graph, step, x: graph.transpose(x, step.params["permutation"]),
    "concatenate": lambda graph, step, *xs: graph.add("Concat", *xs, axis=step.params["dimension"]),
    "convert_element_type": lambda graph, step, x: graph.cast(x, step.params["new_dtype"]),
    "ne": lambda graph, step, a, b: graph.add("Not", graph.add("Equal", a, b)),
    "rem": lambda graph, step, a, b: graph.add("Mod", a, b, fmod=1),
    "rsqrt": lambda graph, step, x: graph.add("Reciprocal", graph.add("Sqrt", x)),
    "log2": lambda graph, step, x: graph.add("Div", graph.add("Log", x), np.log(np.array(2, "f"))),
    "square": lambda graph, step, x: graph.add("Mul", x, x),
    "integer_pow": lambda graph, step, x: graph.add("Pow", x, np.array(step.params["y"], "f")),
}
