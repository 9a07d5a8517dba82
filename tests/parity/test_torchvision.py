"""RoI ops and whole detectors, against torchvision with seeded weights."""

import os
import subprocess
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

import detectors
from detectors import ops
from detectors.structures import Batch, Canvas
from tests.helpers import ROOT, awkward_boxes

PYTHON = os.environ.get("TORCH_PYTHON", ROOT / ".venv-peers" / "bin" / "python")
RCNN_LOSSES = {
    **{"rpn_objectness": "loss_objectness", "rpn_box": "loss_rpn_box_reg"},
    **{"classes": "loss_classifier", "box": "loss_box_reg"},
}
SSD_LOSSES = {"box": "bbox_regression", "classes": "classification"}


@pytest.fixture
def theirs(tmp_path):
    def run(case, **inputs):
        np.savez(tmp_path / "in.npz", **inputs)
        script = Path(__file__).with_name("torchvision_side.py")
        subprocess.run([PYTHON, script, case, tmp_path], check=True)
        return dict(np.load(tmp_path / "out.npz"))

    return run


def test_roi_ops_and_their_gradients(theirs, assert_equal):
    rng = np.random.default_rng(0)
    features, boxes = rng.standard_normal((38, 50, 5), np.float32), awkward_boxes(rng, 400, 800)
    cotangent = rng.standard_normal((len(boxes), 7, 7, 5), np.float32)
    # RoIAlign jumps to 0 a cell outside the map, so a sample exactly there could go either way.
    nudged = boxes + np.float32(0.013)
    expected = theirs("roi_ops", features=features, boxes=boxes, nudged=nudged, cotangent=cotangent)
    for name, op in {
        "pool": partial(ops.roi_pool, boxes=boxes),
        "aligned": partial(ops.roi_align, boxes=nudged),
        "unaligned": partial(ops.roi_align, boxes=nudged, aligned=False),
    }.items():
        pooled, backward = jax.vjp(partial(op, stride=16), features)
        assert_equal(pooled, expected[name], 0 if name == "pool" else 2e-5)
        assert_equal(backward(cotangent)[0], expected[f"{name}_gradient"], 2e-5)


def priorities(key, shape):
    return np.float32(np.arange(shape[0]) * 2654435761 % 2**24 / 2**24)


@pytest.mark.parametrize(
    ("case", "canvas", "experiment", "losses"),
    [
        ("faster_rcnn", Canvas(288, 224), "faster_rcnn_r50_fpn_coco", RCNN_LOSSES),
        ("released_faster_rcnn", Canvas(288, 224), "faster_rcnn_r50_fpn_coco", RCNN_LOSSES),
        ("ssd", Canvas(300, 300), "ssd300_voc", SSD_LOSSES),
    ],
    ids=["faster_rcnn", "released_faster_rcnn", "ssd"],
)
def test_detections_and_losses(
    case, canvas, experiment, losses, theirs, assert_equal, tmp_path, monkeypatch
):
    # With some seeds an overlap falls within rounding of NMS's threshold, and one box differs.
    rng, batch = np.random.default_rng(1), Batch.blank(2, canvas, 4)
    blotches = rng.integers(0, 200, (2, 19, 19, 3), np.uint8).repeat(16, 1).repeat(16, 2)
    batch.images[:] = rng.integers(0, 56, batch.images.shape, np.uint8)
    batch.images[:] += blotches[:, : canvas.height, : canvas.width]
    batch.boxes[..., :2] = rng.uniform(0, 100, (2, 4, 2))
    batch.boxes[..., 2:] = batch.boxes[..., :2] + rng.uniform(12, 120, (2, 4, 2))
    batch.labels[:], batch.valid[:] = rng.integers(4, size=(2, 4)), [[1, 1, 1, 1], [1, 1, 0, 0]]
    expected = theirs(case, **{key: x for key, x in batch._asdict().items() if x is not None})
    weights = {key[8:]: x for key, x in expected.items() if key.startswith("weights/")}
    save_file(weights, tmp_path / "model.safetensors")
    model = detectors.load(tmp_path / "model.safetensors")

    limits = model.min_score, model.nms_iou, model.max_detections
    found = jax.jit(lambda v, x: model.detector.apply(v, x, *limits, method="detect"))(
        model.variables, batch.images
    )
    for row, (boxes, scores, labels, valid) in enumerate(zip(*found[:4], strict=True)):
        assert valid.sum() == len(expected[f"scores{row}"]) > 50
        assert_equal(scores[valid], expected[f"scores{row}"], 1e-4)
        # Scores that are all but equal may swap places.
        nearest = np.abs(boxes[valid][:, None] - expected[f"boxes{row}"]).sum(-1).argmin(0)
        assert_equal(boxes[nearest], expected[f"boxes{row}"], 1e-4)
        assert (labels[nearest] + 1).tolist() == expected[f"labels{row}"].tolist()

    def loss(variables, batch):
        hyper, rngs = detectors.load_config(experiment).loss.to_dict(), {"dropout": key}
        with monkeypatch.context() as patch:
            patch.setattr(jax.random, "uniform", priorities)
            return model.detector.apply(variables, batch, 0, hyper, method="loss", rngs=rngs)

    key = jax.random.key(0)
    terms = jax.jit(loss)(model.variables, batch).terms
    for ours, name in losses.items():
        assert_equal(terms[ours].value, expected[name], 1e-4)
