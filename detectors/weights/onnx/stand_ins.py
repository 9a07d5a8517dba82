"""NMS and the RoI ops through ONNX's own nodes. The work around each node is written in JAX."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import batching
from jaxtyping import Array, Bool, Float

from detectors.ops.portable import StandIns
from detectors.weights.onnx.graph import Graph, Value, integers

# `build(graph, *inputs)` adds the nodes for a float32 result of `shape`.
_node = core.Primitive("onnx")
_node.def_abstract_eval(lambda *_, build, shape: jax.core.ShapedArray(shape, np.float32))


def _on_one_image(inputs: Sequence[Array], axes: Sequence[int | None], **options: Any) -> Any:
    alone = (x if axis is None else x.squeeze(axis) for x, axis in zip(inputs, axes, strict=True))
    return _node.bind(*alone, **options)[None], 0


batching.primitive_batchers[_node] = _on_one_image


def _survivors(
    boxes: Float[Array, "sets n 4"],
    scores: Float[Array, "sets classes n"],
    count: int,
    threshold: float,
) -> Bool[Array, "sets classes n"]:
    """Scores of -inf are out of the running."""

    def build(graph: Graph, boxes: Value, ranks: Value, threshold: Value) -> Value:
        limits = integers([count]), threshold, np.array([np.finfo("f").min])
        kept = graph.add("NonMaxSuppression", boxes, ranks, *limits)
        ones = graph.add("Expand", np.array(1, "f"), graph.add("Shape", kept, end=1))
        return graph.add(
            "ScatterND", graph.add("ConstantOfShape", integers(scores.shape)), kept, ones
        )

    limit = jnp.float32(threshold).reshape(1)
    return _node.bind(boxes, scores, limit, build=build, shape=scores.shape) > 0


def _best(scores: Array, kept: Array, count: int) -> tuple[Array, Array]:
    ranks, rows = jax.lax.top_k(jnp.where(kept, scores, -jnp.inf).ravel(), min(count, scores.size))
    spare = (0, count - len(rows))
    return jnp.pad(rows, spare), jnp.pad(ranks, spare, constant_values=-jnp.inf) > -jnp.inf


def _nms(
    boxes: Array, scores: Array, count: int, threshold: float, classes: Any, valid: Array | None
) -> tuple[Array, Array]:
    """`classes` must be known before the network runs, as an RPN's levels are."""
    groups = np.zeros(len(scores)) if classes is None else np.asarray(classes)
    members = (np.unique(groups)[:, None] == groups) & (True if valid is None else valid)
    kept = _survivors(boxes[None], jnp.where(members, scores, -jnp.inf)[None], count, threshold)
    return _best(scores, kept[0].astype(jnp.float32).max(axis=0) > 0, count)


def _multiclass_nms(
    boxes: Array, scores: Array, count: int, threshold: float, valid: Array | None
) -> tuple[Array, Array, Array]:
    ranks = (scores if valid is None else jnp.where(valid, scores, -jnp.inf)).T
    sets = (boxes[None], ranks[None]) if boxes.ndim == 2 else (boxes.swapaxes(0, 1), ranks[:, None])
    pairs, kept = _best(scores, _survivors(*sets, count, threshold).reshape(ranks.shape).T, count)
    return jax.lax.div(pairs, len(ranks)), jax.lax.rem(pairs, len(ranks)), kept


def _pooled(build: Callable[..., Value], features: Array, boxes: Array, size: int) -> Array:
    shape = (len(boxes), features.shape[-1], size, size)
    planes = features.transpose(2, 0, 1)[None]
    return _node.bind(planes, boxes, build=build, shape=shape).transpose(0, 2, 3, 1)


def _roi_pool(features: Array, boxes: Array, size: int, stride: float) -> Array:
    def build(graph: Graph, *inputs: Value) -> Value:
        return graph.add("MaxRoiPool", *inputs, pooled_shape=[size] * 2, spatial_scale=1 / stride)

    return _pooled(build, features, jnp.pad(boxes, ((0, 0), (1, 0))), size)


def _pyramid_roi_align(
    maps: Sequence[Array],
    boxes: Array,
    levels: Array,
    size: int,
    strides: Sequence[float],
    samples: int,
    aligned: bool,
) -> Array:
    def build(graph: Graph, *inputs: Value) -> Value:
        return graph.add(
            "RoiAlign",
            *inputs,
            integers([0] * len(boxes)),
            output_height=size,
            output_width=size,
            sampling_ratio=samples,
            coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        )

    # Every box reads every level, since the number on each is not known beforehand.
    each = [_pooled(build, x, boxes / s, size) for x, s in zip(maps, strides, strict=True)]
    pooled = each[0]
    for level, other in enumerate(each[1:], start=1):
        pooled = jnp.where(levels[:, None, None, None] == level, other, pooled)
    return pooled


STAND_INS: StandIns = {
    "nms": _nms,
    "multiclass_nms": _multiclass_nms,
    "roi_pool": _roi_pool,
    "pyramid_roi_align": _pyramid_roi_align,
}
