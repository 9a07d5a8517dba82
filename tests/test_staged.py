"""Proposals as data, SVMs, and training in stages."""

import json
import shutil

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import detectors
from detectors import ops
from detectors.boxes import overlaps
from detectors.config import override
from detectors.data.formats import read_dataset
from detectors.data.selective_search import SelectiveSearch
from detectors.models import fast_rcnn
from detectors.models.rcnn import linear
from detectors.models.rcnn.roi_head import BOX_WEIGHTS
from detectors.structures import Batch, Canvas
from tests.helpers import assert_trees_close, random_boxes, seeded_variables, small_config
from tests.test_contract import SMALL_GIVEN, SMALL_RCNN


def narrow(experiment, shapes, fields):
    config = detectors.load_config(experiment)
    config.model.update(fields)
    config.init.backbone = "none"
    config.data.update(path=str(shapes), image_size=64, resize="letterbox")
    config.train.update(steps=4, batch_size=2, micro_batch=2, evaluations=1)
    return config


def test_selective_search_finds_the_objects_and_is_cached_by_content(shapes, tmp_path, monkeypatch):
    examples, search = read_dataset(shapes).splits["val"], SelectiveSearch(100)
    found = [search(example.image) for example in examples]
    for example, boxes in zip(examples, found, strict=True):
        assert overlaps(example.boxes, boxes).max(axis=1).min() > 0.7
        np.testing.assert_array_equal(search(example.image.read()), boxes)

    monkeypatch.setattr(SelectiveSearch, "_search", lambda *_: np.zeros((0, 4)))
    [copy, *_] = read_dataset(shutil.copytree(shapes, tmp_path / "copy")).splits["val"]
    assert (len(search(copy.image)), len(SelectiveSearch(99)(copy.image))) == (len(found[0]), 0)


def test_a_crop_is_the_box_with_its_context():
    pixels = np.zeros((100, 120, 3), np.float32)
    pixels[30:80, 20:100] = 1
    crop = fast_rcnn.Rcnn(1, crop_side=227)._warped(pixels, np.float32([20, 30, 100, 80]))
    rows, columns = np.nonzero(crop[..., 0] > 0.5)
    assert (rows.min(), columns.min(), rows.max(), columns.max()) == (16, 16, 210, 210)


def test_crops_in_chunks_give_the_same_features(monkeypatch):
    detector = fast_rcnn.Rcnn(
        1, canvas=Canvas(48, 48), width=1 / 64, head_width=1 / 256, crop_side=32
    )
    rng, variables = np.random.default_rng(0), seeded_variables(detector)
    images, rois = rng.integers(0, 256, (2, 48, 48, 3), np.uint8), random_boxes(rng, 14, 48)
    inputs = images, np.float32([[0, 0, 48, 48]] * 2), rois.reshape(2, 7, 4)
    results = []
    for pixels in (2**20, 5000):
        monkeypatch.setattr(fast_rcnn, "_CHUNK_PIXELS", pixels)
        results.append(
            jax.jit(lambda *x: detector.apply(variables, *x, method="features"))(*inputs)
        )
    assert_trees_close(*results, 1e-5)


def test_the_pyramids_coarse_bins_are_roi_pools():
    rng = np.random.default_rng(0)
    features, boxes = rng.random((20, 24, 2), np.float32), random_boxes(rng, 40, 300)
    parts = fast_rcnn.Parts(None, None, lambda x: x, None)
    pooled = fast_rcnn.SppNet(1).described(parts, [features[None]], boxes[None])
    expected = [ops.roi_pool(features, boxes, side, 16).reshape(40, -1) for side in (1, 2, 3, 6)]
    # Caffe's rounding can move a bin's edge by a cell.
    assert np.mean(pooled[:, 0, 0] == np.hstack(expected)) > 0.97


class PlantedRegions:
    """Features from which a box's class and its offsets can be read linearly."""

    def __init__(self):
        rng, self.batches, self.calls = np.random.default_rng(0), [], 0
        for number in range(30):
            batch = Batch.blank(1, Canvas(1, 1), 2, 60)
            batch.images[:], batch.labels[0, 0], batch.valid[0, 0] = number, number % 2, True
            batch.boxes[0, 0] = np.tile(rng.uniform(0, 60, 2), 2) + np.array([0, 0, 40, 40])
            batch.proposals[0, :50] = random_boxes(rng, 50)
            batch.proposals[0, :10] = batch.boxes[0, 0] + rng.uniform(-4, 4, (10, 4))
            self.batches.append(batch)

    def __call__(self, images, windows, boxes):
        batch, self.calls = self.batches[images.flat[0]], self.calls + 1
        iou = overlaps(boxes[0], batch.boxes[0, :1])
        deltas = ops.encode_boxes(batch.boxes[0, :1], boxes[0], BOX_WEIGHTS) * (iou > 0.5)
        return np.hstack([iou * np.eye(2)[batch.labels[0, 0]], np.ones_like(iou), deltas])[None]


def test_svms_and_regressors_learn_and_resume(tmp_path, monkeypatch):
    monkeypatch.setattr(linear, "_REFIT_AFTER", 20)
    regions, hyper = PlantedRegions(), fast_rcnn.SVM_LOSS | {"svm_c": 0.1, "ridge": 0.01}
    heads = linear.fit_heads(regions, regions.batches, 3, hyper, tmp_path / "a.npz", np.inf)
    for batch in regions.batches[:2]:
        features, output = (
            regions(batch.images, None, batch.proposals[:, :50])[0],
            batch.labels[0, 0] + 1,
        )
        scores, deltas = (features @ x["kernel"][0, 0] + x["bias"] for x in heads.values())
        ious = features[:, output - 1]
        assert scores[ious > 0.8, output].min() > 0 > scores[ious < 0.3, output].max()
        assert np.delete(scores, output, axis=1).max() < 0
        np.testing.assert_allclose(
            deltas.reshape(50, 4, 4)[:10, output], features[:10, 3:], atol=0.01
        )

    def killed(*inputs):
        if regions.calls == 45:
            raise KeyboardInterrupt
        return regions(*inputs)

    regions.calls = 0
    with pytest.raises(KeyboardInterrupt):
        linear.fit_heads(killed, regions.batches, 3, hyper, tmp_path / "b.npz", 0)
    assert_trees_close(
        linear.fit_heads(regions, regions.batches, 3, hyper, tmp_path / "b.npz", 0), heads, 0
    )
    assert regions.calls == 60


def test_sppnet_trains_scores_predicts_and_exports(run, shapes, tmp_path, capsys):
    config = narrow("sppnet_finetune", shapes, SMALL_GIVEN | {"head_width": 1 / 256})
    config.data.proposals = "selective_search:64"
    figures = detectors.train(config, tmp_path / "run")
    assert figures["proposal_recall"]["24"] > 0.5
    first, last = (
        flatten_dict(detectors.load(tmp_path / x).variables)
        for x in ("run/stages/1-fine-tuning", "run")
    )
    assert {key[1] for key in first if not np.array_equal(first[key], last[key])} == {"classifier"}

    assert run("export", "--model", "run", "--out", "a.safetensors")[0] == 0
    images = sorted(shapes.glob("images/val*"))
    assert (
        run("predict", "--model", "a.safetensors", *images, "--score", 0.01, "--out", "out")[0] == 0
    )
    rows = [json.loads((tmp_path / x / "detections.json").read_text()) for x in ("out", "run")]
    assert rows[0] == rows[1] != []
    assert "needs proposals" in run("export", "--model", "run", "--out", "a.onnx")[1]


def test_alternating_training_shares_the_backbone_and_resumes_after_a_move(
    shapes, tmp_path, capsys
):
    fields = SMALL_RCNN | {"width": 1 / 64, "head_width": 1 / 256, "anchor_scales": (16, 32)}
    config = narrow("faster_rcnn_alternating_voc", shapes, fields)
    detectors.train(config, tmp_path / "run")
    folders = [*sorted((tmp_path / "run" / "stages").iterdir()), tmp_path / "run"]
    weights = [flatten_dict(detectors.load(folder).variables, sep="/") for folder in folders]

    def changes(layer):
        kernels = [own[f"params/{layer}/kernel"] for own in weights]
        return [not np.array_equal(*kernels[stage : stage + 2]) for stage in (1, 2)]

    assert changes("backbone/conv5_3") == [False, False]
    assert (changes("rpn/hidden"), changes("classifier/classes")) == ([True, False], [False, True])
    assert "Proposals come from " + str(folders[0]) in capsys.readouterr().out

    moved = (tmp_path / "run").rename(tmp_path / "moved")
    for path in ("checkpoints", "metrics.json"):
        (moved / path).rename(tmp_path / path)
    detectors.train(config, moved)
    assert capsys.readouterr().out.count("is finished") == 3
    assert_trees_close(flatten_dict(detectors.load(moved).variables, sep="/"), weights[-1], 1e-6)


def test_an_override_that_a_stage_would_undo_is_refused():
    with pytest.raises(ValueError, match="set by a stage"):
        override(detectors.load_config("faster_rcnn_alternating_voc"), "loss.box", "2")


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        (({"name": "a"}, {"name": "a"}), "a plain name of its own"),
        (({"name": "a", "init.weights": "@b"},), "none before a is @b"),
        (({"name": "a"}, {"name": "b", "train.step": 1}), "Did you mean train.steps"),
        (({"name": "a"}, {"name": "b", "init.frozen": ("neck",)}), "'neck' matches none"),
    ],
)
def test_bad_stages_are_refused_before_any_runs(shapes, tmp_path, stages, message):
    config = small_config(shapes)
    config.stages = stages
    with pytest.raises(ValueError, match=message):
        detectors.train(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()
    override(config, "stages", "none")
    assert config.stages == ()
