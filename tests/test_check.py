import json
import shutil
import tarfile
import zipfile

import pytest

from detectors import train
from tests.helpers import small_config, voc_object, write_voc
from tests.test_coco import write_coco


def scores(run, *arguments):
    status, output = run("eval", *arguments, "--out", "scored")
    assert status == 0, output
    with open("scored/metrics.json") as file:
        return json.load(file)


def test_check_names_every_problem_and_writes_nothing(run, tmp_path):
    data = tmp_path / "data"
    bodies = {
        "good": voc_object("&lt;b&gt;") * 2,
        "point": voc_object(box=(5, 5, 5, 5)),
        "bad": "<a>",
    }
    for name, body in (bodies | dict.fromkeys(("empty", "short", "copy"), voc_object())).items():
        write_voc(data, name, body)
    (data / "images" / "empty.jpg").write_bytes(b"")
    (data / "images" / "short.jpg").write_bytes((data / "images" / "short.jpg").read_bytes()[:-9])
    shutil.copy(data / "images" / "good.jpg", data / "images" / "copy.jpg")
    (data / "train.txt").write_text("good\npoint\nbad\nempty\nshort\nabsent")
    (data / "val.txt").write_text("copy")
    before = sorted(tmp_path.rglob("*"))

    status, output = run("check", "--data", data, "--json")
    report = json.loads(output)
    assert (status, report["classes"], sorted(tmp_path.rglob("*"))) == (2, ["<b>", "cat"], before)
    assert report["splits"] == {
        "train": {"images": 3, "boxes": 3},
        "val": {"images": 1, "boxes": 1},
    }
    expected = ["line 6", "bad.xml", "empty.jpg", "point.xml, object 1", "short.jpg"]
    expected += ["in train and val", "labelled twice"]
    for words, problem in zip(expected, report["problems"], strict=True):
        assert words in problem

    assert "<b>" in run("check", "--data", data)[1]
    assert (tmp_path / "runs" / "check" / "sheet.jpg").exists()
    assert "only read" in run("check", "--data", data, "--out", data / "out")[1]


def test_all_of_the_real_datasets_is_used(run, real_data):
    reports = {
        name: json.loads(run("check", "--data", real_data / name, "--json")[1])
        for name in ("kangaroo", "bccd")
    }
    assert sum(split["boxes"] for split in reports["kangaroo"]["splits"].values()) == 266
    assert any("00090.jpg" in problem for problem in reports["kangaroo"]["problems"])
    splits, problems = reports["bccd"]["splits"], reports["bccd"]["problems"]
    left_out = sum("left out" in problem for problem in problems)
    assert (splits["trainval"]["boxes"] + splits["test"]["boxes"], left_out) == (4886, 2)


def test_the_published_cases_as_files(run, real_data):
    coco, voc = real_data / "metrics" / "coco", real_data / "metrics" / "voc"
    results, truth = coco.glob("*results.json"), coco.glob("*100.json")
    figures = scores(run, "--detections", *results, "--data", *truth)
    expected = pytest.approx([0.5045807, 0.6969727, 0.5729817], abs=1e-6)
    assert [figures["ap"], figures["ap50"], figures["ap75"]] == expected

    files = "--detections", voc / "dets", "--data", voc / "gts"
    figures = scores(run, *files, "--box-format", "xywh", "--iou", 0.3)
    expected = pytest.approx([0.2683983, 0.2456867], abs=1e-6)
    assert [figures["voc07_map"], figures["voc_map"]] == expected
    assert "--box-format xywh" in run("eval", *files)[1]


@pytest.mark.parametrize("image_id", [0, "x 1"])
def test_perfect_detections_score_1_and_none_score_0(run, tmp_path, image_id):
    row = {"category_id": 0, "bbox": [1, 2, 30, 40]}
    data, results = write_coco(tmp_path, "val", {0: "a"}, [row], image_id), tmp_path / "r.json"
    for rows, expected in (([row | {"image_id": image_id, "score": 0.02}], 1), ([], 0)):
        results.write_text(json.dumps(rows))
        assert scores(run, "--detections", results, "--data", data)["ap"] == pytest.approx(expected)
    results.write_text(json.dumps([row | {"image_id": 9, "score": 1}]))
    assert "no single image" in run("eval", "--detections", results, "--data", data)[1]


@pytest.mark.parametrize("box_format", ["xyxy", "xywh"])
def test_what_eval_writes_scores_the_same(run, finished_run, shapes, tmp_path, box_format):
    options = "--iou", 0.05, "--box-format", box_format
    expected = scores(run, "--model", finished_run, "--data", shapes, *options)
    out = (tmp_path / "scored").rename(tmp_path / "first")
    assert expected["voc_map"] > 0
    for detections, data in (
        (out / "detections.json", shapes),
        (out / "text" / "detections", shapes),
        (out / "text" / "detections", out / "text" / "truth"),
    ):
        figures = scores(run, "--detections", detections, "--data", data, *options)
        assert figures["voc_map"] == pytest.approx(expected["voc_map"])


def test_the_test_servers_files_for_images_without_labels(run, finished_run, tmp_path):
    model = shutil.copytree(finished_run, tmp_path / "model")
    (model / "run.json").write_text((model / "run.json").read_text().replace("circle", "cat"))
    write_coco(tmp_path / "coco", "val", {17: "cat"}, [{"category_id": 17, "bbox": [1, 1, 5, 5]}])
    hidden = write_coco(tmp_path / "coco", "test", {17: "cat"}, [], image_id=42)
    hidden.rename(hidden.with_name("image_info_test-dev2017.json"))
    figures = scores(run, "--model", model, "--data", tmp_path / "coco", "--split", "test-dev")
    assert "ap" not in figures
    with zipfile.ZipFile("scored/coco-server.zip") as archive:
        rows = json.loads(archive.read("detections_test-dev2017_jaxdetectors_results.json"))
    assert {(row["image_id"], row["category_id"]) for row in rows} == {(42, 17)}
    with tarfile.open("scored/voc-server.tar.gz") as archive:
        lines = archive.extractfile("results/VOC2012/Main/comp4_det_test_cat.txt").readlines()
    name, score, x1, *_ = lines[0].split()
    expected = pytest.approx([rows[0]["score"], rows[0]["bbox"][0] + 1], abs=0.01)
    assert (name, len(lines), [float(score), float(x1)]) == (b"test", len(rows), expected)


def test_a_subset_of_classes_in_training_scoring_and_prediction(
    run, finished_run, shapes, tmp_path
):
    figures = train(small_config(shapes, data__classes="square", train__steps=1), tmp_path / "run")
    again = scores(run, "--model", tmp_path / "run", "--data", shapes)
    assert list(figures["per_class"]) == list(again["per_class"]) == ["square"]

    image = shapes / "images" / "val0000.jpg"
    run("predict", "--model", finished_run, image, "--score", 0.001, "--classes", "square")
    rows = json.loads((tmp_path / "runs" / "predict" / "detections.json").read_text())
    assert {row["category_name"] for row in rows} == {"square"}
