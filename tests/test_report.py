import json
import shutil

import numpy as np
import pytest
from lxml import html

from detectors import metrics
from detectors.metrics import analysis, coco
from detectors.structures import Prediction
from tests.helpers import random_boxes

CLASSES = ("a", "b", "c")


def noisy_case(seed, images=12):
    rng, truths, predictions = np.random.default_rng(seed), [], []
    for _ in range(images):
        boxes, labels = random_boxes(rng, 4).round(2), rng.integers(3, size=4)
        truths.append(metrics.Truth(boxes, labels, rng.random(4) < 0.2))
        rows = rng.integers(4, size=rng.integers(8))
        found = boxes[rows] + np.float32(rng.uniform(0, 4, (len(rows), 4)) * (-1, -1, 1, 1))
        guesses = np.where(rng.random(len(rows)) < 0.8, labels[rows], 0)
        predictions.append(Prediction(found, -np.sort(-rng.random(len(rows))), guesses, CLASSES))
    return truths, predictions


@pytest.mark.parametrize("seed", range(3))
def test_a_resampling_scores_as_the_drawn_images_would(seed):
    truths, found = noisy_case(seed)
    draws = np.random.default_rng(seed).multinomial(12, np.full(12, 1 / 12), 4)
    samples = analysis.resampled_aps(coco.matched(truths, found, 3).eval_imgs, draws)
    for counts, aps in zip(draws, samples, strict=True):
        rows = np.repeat(range(12), counts)
        expected = metrics.score([truths[i] for i in rows], [found[i] for i in rows], CLASSES)
        assert [aps.mean(), aps[0]] == pytest.approx([expected["ap"], expected["ap50"]])


def test_the_best_threshold_is_the_best_of_all():
    truths, found = noisy_case(0)
    result = analysis.analyse(truths, found, 3)
    scores = np.concatenate([prediction.scores for prediction in found])
    counts = {x: metrics.score(truths, found, CLASSES, count_from=x) for x in scores}
    f1 = {x: 2 * c["tp"] / (2 * c["tp"] + c["fp"] + c["fn"]) for x, c in counts.items()}
    assert result.threshold[:2] == pytest.approx((max(f1, key=f1.get), max(f1.values())))
    best = counts[result.threshold.score]
    assert sum(result.mistakes) == best["fp"] + best["fn"]
    assert result.intervals["ap"][0] < best["ap"] < result.intervals["ap"][1]


def test_a_wrong_class_shows_in_the_matrix_and_in_the_costs():
    boxes = np.float32([[0, 0, 9, 9], [20, 20, 29, 29]])
    truth = metrics.Truth(boxes, np.array([0, 1]), np.zeros(2, bool))
    found = Prediction(boxes[::-1], np.float32([0.9, 0.7]), np.array([0, 0]), CLASSES[:2])
    result = analysis.analyse([truth], [found], 2)
    assert result.confusion.tolist() == [[1, 0, 0], [1, 0, 0], [0, 0, 0]]
    assert [kind for kind, (_, cost) in result.errors.items() if cost > 0] == ["wrong class"]


def test_the_page_stands_alone_and_keeps_names_as_text(run, finished_run, shapes, tmp_path):
    assert "Confusion matrix" in (finished_run / "report.html").read_text()
    data, model = (shutil.copytree(x, tmp_path / x.name) for x in (shapes, finished_run))
    for xml in data.glob("annots/*.xml"):
        xml.write_text(xml.read_text().replace("circle", "&lt;b&gt;").replace("square", "袋鼠"))
    record = json.loads((model / "run.json").read_text())
    (model / "run.json").write_text(json.dumps(record | {"classes": ["<b>", "袋鼠", "triangle"]}))
    run("eval", "--model", model, "--data", data, "--out", "<i>")

    assert run("report", finished_run, "<i>", "--out", "both.html")[0] == 0
    page = html.fromstring((tmp_path / "both.html").read_text())
    assert (page.xpath("//b | //script | //link"), len(page.xpath("//h2"))) == ([], 3)
    assert {"<b>", "袋鼠"} <= set(page.xpath("//text/text()")) & set(
        page.xpath("//figcaption/text()")
    )
    assert all(link.startswith("data:") for link in page.xpath("//@href | //@src"))
    assert len(page.xpath("//figure[figcaption='training loss']//polyline")) == 1

    data.rename(tmp_path / "moved")
    assert "only scores" in run("report", "<i>")[1]
    assert "Warning" not in run("report", "<i>", "--data", "moved")[1]
