import re

import numpy as np
import pytest
from PIL import Image

from detectors import load
from detectors.config import load_config, override
from detectors.data.formats import read_dataset
from detectors.data.framing import Framing
from detectors.models.detector import build_detector
from detectors.models.priors import cluster_sizes, mean_iou
from detectors.structures import Canvas
from tests.helpers import naive_iou

PLANTED = np.array([[10.0, 12], [60, 20], [90, 200]])


@pytest.mark.parametrize("update", ["median", "mean"])
@pytest.mark.parametrize("distance", ["iou", "euclidean"])
def test_planted_sizes_are_found(distance, update):
    sizes = PLANTED.repeat(200, axis=0) * np.random.default_rng(0).lognormal(0, 0.05, (600, 2))
    np.testing.assert_allclose(cluster_sizes(sizes, 3, 0, distance, update), PLANTED, rtol=0.03)


@pytest.mark.parametrize("distance", ["iou", "euclidean"])
def test_fewer_distinct_boxes_than_clusters(distance):
    centres = cluster_sizes(PLANTED[[0, 1, 1]], 9, 0, distance)
    assert (len(centres), set(map(tuple, centres))) == (9, {(10, 12), (60, 20)})


def test_mean_iou_equals_a_loop():
    sizes = np.random.default_rng(0).uniform(1, 200, (50, 2))
    best = [max(naive_iou([0, 0, *size], [0, 0, *centre]) for centre in PLANTED) for size in sizes]
    assert mean_iou(sizes, PLANTED) == pytest.approx(np.mean(best))


@pytest.mark.parametrize(
    ("distance", "update", "k", "expected"),
    [("euclidean", "mean", 5, 0.576), ("iou", "median", 5, 0.606), ("iou", "median", 9, 0.676)],
)
def test_voc2007_priors(real_data, distance, update, k, expected):
    examples = read_dataset(real_data / "voc2007-boxes", need_images=False).splits["all"]
    sizes = Framing(Canvas(416, 416), "stretch").box_sizes(examples)
    assert len(sizes) == 15_662
    assert mean_iou(sizes, cluster_sizes(sizes, k, 0, distance, update)) == pytest.approx(
        expected, abs=0.01
    )


def test_the_command_prints_what_training_uses_and_configs_accept(
    run, shapes, finished_run, tmp_path
):
    status, output = run("anchors", "--data", shapes, "-k", 6, "--size", 64, "--out", tmp_path)
    config = load_config("quickstart")
    override(config, "model.anchors", re.search("^anchors: (.*)", output, re.MULTILINE)[1])
    detector = build_detector(config.model.to_dict(), 3, np.float32)
    assert (status, detector.anchors) == (0, load(finished_run).detector.anchors)
    assert Image.open(tmp_path / "anchors.png").width > 500
