"""A whole detector as an ONNX model. docs/export.md describes its inputs and outputs."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnx
from flax.traverse_util import unflatten_dict
from onnx import helper

from detectors.errors import UserError
from detectors.files import replacing
from detectors.models.detector import Detector, whole
from detectors.ops.portable import standing_in
from detectors.structures import Canvas
from detectors.version import VERSION
from detectors.weights.bundle import METADATA_KEY, Bundle
from detectors.weights.onnx.graph import IR_VERSION, OPSET, Graph, Value, described, integers
from detectors.weights.onnx.stand_ins import STAND_INS
from detectors.weights.onnx.translation import translate

_MAX_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the nodes
_DETECTIONS = ("boxes", "scores", "labels", "valid")


def write(bundle: Bundle, canvases: Sequence[Canvas], path: Path, raw: bool = False) -> None:
    """With several canvases, the model has a branch for each, and they share the weights."""
    if sum(array.nbytes for array in bundle.arrays.values()) > _MAX_BYTES:
        raise UserError("the weights are larger than an ONNX file's limit of 2 GiB")
    detector, graph = bundle.detector(np.float32), Graph()
    if any(detector.proposal_counts):
        raise UserError(f"a {type(detector).__name__} needs proposals, which no ONNX model holds")
    uses_window = not raw and type(detector).detect_in is not Detector.detect_in
    results: dict[str, tuple[Any, Sequence[int | str]]] = {}

    def on_canvas(graph: Graph, canvas: Canvas) -> list[Value]:
        traced, shapes = _trace(detector, bundle, canvas, uses_window, raw)
        for name, x in shapes.items():
            sides = [f"{name}_{axis}" for axis in range(x.ndim)]
            results[name] = x.dtype, sides if raw and len(canvases) > 1 else list(x.shape)
        return translate(graph, traced, ["images", "window"])

    def by_canvas(graph: Graph, canvases: Sequence[Canvas]) -> Sequence[Value]:
        if len(canvases) == 1:
            return on_canvas(graph, canvases[0])
        branches: dict[str, Any] = {}
        for name, own in (("then_branch", canvases[:1]), ("else_branch", canvases[1:])):
            branch = Graph(graph)
            names = [branch.add("Identity", x) for x in by_canvas(branch, own)]
            outputs = described(dict(zip(names, results.values(), strict=True)))
            branches[name] = helper.make_graph(branch.nodes, name, [], outputs)
        sides = graph.add("Shape", "images", start=1, end=3)
        gap = graph.add("ReduceL1", graph.add("Sub", sides, integers(canvases[0][::-1])))
        return graph.add_several(
            "If", len(results), graph.add("Equal", gap, integers(0)), **branches
        )

    for value, name in zip(by_canvas(graph, canvases), results, strict=True):
        graph.nodes.append(helper.make_node("Identity", [graph.name(value)], [name]))
    sides = canvases[0][::-1] if len(canvases) == 1 else ("height", "width")
    inputs: dict[str, Any] = {"images": (np.uint8, (1, *sides, 3))}
    inputs |= {"window": (np.float32, (1, 4))} if uses_window else {}
    constants = list(graph.constants.values())
    model = helper.make_model(
        helper.make_graph(
            graph.nodes, "detector", described(inputs), described(results), constants
        ),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="jax-detectors",
        producer_version=VERSION,
    )
    settings = json.dumps(bundle.settings() | {"canvases": canvases, "raw": raw})
    helper.set_model_props(model, {"names": json.dumps(bundle.classes), METADATA_KEY: settings})
    with replacing(path) as draft:
        onnx.save_model(model, draft, "protobuf")


def _trace(
    detector: Detector, bundle: Bundle, canvas: Canvas, uses_window: bool, raw: bool
) -> tuple[Any, dict[str, Any]]:
    """A jaxpr with the weights as constants, and its outputs' shapes by name."""
    variables, limits = unflatten_dict(bundle.arrays), (bundle.min_score, bundle.nms_iou)

    def run(images: jax.Array, window: jax.Array) -> list[jax.Array]:
        if raw:
            return jax.tree.leaves(detector.apply(variables, images))
        inputs = images, window if uses_window else whole(images), *limits, bundle.max_detections
        found: Any = detector.apply(variables, *inputs, method="detect_in")
        return list(found[: len(_DETECTIONS)])

    images = jax.ShapeDtypeStruct((1, canvas.height, canvas.width, 3), np.uint8)
    with standing_in(STAND_INS):
        traced = jax.make_jaxpr(run)(images, jax.ShapeDtypeStruct((1, 4), np.float32))
    names = [f"output{n}" for n in range(len(traced.out_avals))] if raw else _DETECTIONS
    return traced, dict(zip(names, traced.out_avals, strict=True))
