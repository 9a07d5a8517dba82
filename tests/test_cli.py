import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import detectors
from tests.helpers import ROOT, SMALL, launch


def read(path):
    return json.loads(path.read_text())


def test_eval_repeats_the_score_of_training(run, finished_run, shapes, tmp_path):
    status, output = run("eval", "--model", finished_run, "--data", shapes, "--out", tmp_path)
    assert (status, "smoke test" in output, "Protocol: letterbox to 64" in output) == (
        0,
        True,
        True,
    )
    for name in ("metrics.json", "detections.json"):
        assert read(tmp_path / name) == read(finished_run / name)


def test_eval_matches_classes_by_name(run, finished_run, shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    for xml in data.glob("annots/*.xml"):
        xml.write_text(xml.read_text().replace("circle", "[/zz]"))  # now last, and not markup
    _, output = run("eval", "--model", finished_run, "--data", data, "--out", tmp_path / "out")
    assert "Unknown to the model, and scored 0: [/zz]" in output
    assert "Not in the data, and not scored: circle" in output
    before, after = (
        read(folder / "detections.json") for folder in (finished_run, tmp_path / "out")
    )
    named = [[(row["category_name"], row["bbox"]) for row in rows] for rows in (before, after)]
    assert named[1] == [row for row in named[0] if row[0] != "circle"]


def test_predict_gives_evals_detections_and_draws_them(run, finished_run, shapes, tmp_path):
    images = sorted(shapes.glob("images/val*"))
    assert run("predict", "--model", finished_run, *images, "--score", 0.005)[0] == 0
    out = tmp_path / "runs" / "predict"
    assert read(out / "detections.json") == read(finished_run / "detections.json") != []
    assert Image.open(out / "val0000.jpg").size == Image.open(images[0]).size


def test_predict_finishes_past_a_bad_file_and_keeps_equal_names_apart(run, finished_run, tmp_path):
    for name in ("a/x.jpg", "a/x.png", "b/x.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (50, 40), "red").save(tmp_path / name)
    (tmp_path / "a" / "broken.jpg").write_bytes(b"")
    for _ in range(2):  # the second call does not take the first one's pictures for inputs
        status, output = run("predict", "--model", finished_run, ".", "--out", "out")
        assert (status, "broken.jpg" in output) == (2, True)
        assert len(list((tmp_path / "out").rglob("*.jpg"))) == 3
    status, output = run("predict", "--model", finished_run, "b", "--out", "b")
    assert (status, "could be overwritten" in output) == (2, True)


def test_python_takes_paths_arrays_and_pil_images(finished_run, shapes):
    model, path = detectors.load(finished_run), shapes / "images" / "val0000.jpg"
    large = np.zeros((900, 1500, 3), np.uint8)
    [alone] = model.predict(str(path), score=0.005)
    _, *same = model.predict(
        [large, path, Image.open(path), np.asarray(Image.open(path))], score=0.005
    )
    assert set(alone.names) <= set(model.classes)
    assert len(alone.boxes) > 0
    for found in same:
        np.testing.assert_allclose(found.boxes, alone.boxes, atol=1e-3)
    with pytest.raises(ValueError, match="uint8"):
        model.predict(large / 255)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config", "yolov3_vco"], "Did you mean yolov3_voc?"),
        (["--config", SMALL], "--data PATH"),
        (["--config", SMALL, "--data", "nowhere"], "nowhere: no such file or folder"),
        (["--config", SMALL, "--config.seed"], "needs a value"),
        (
            ["--config", SMALL, "--data", "{data}", "--config.data.image_size", "100"],
            "multiple of 32",
        ),
        (
            ["--config", SMALL, "--data", "{data}", "--config.model.backbone=resnet"],
            "Did you mean resnet",
        ),
        (["--config", "yolov3_voc", "--data", "{data}"], "/darknet53.conv.74 could not be fetched"),
        (["evl"], "Did you mean eval?"),
        (["eval", "--model", "{data}", "--data", "{data}"], "no run.json"),
        (["eval", "--model", "{run}", "--data", "{data}", "--split", "vall"], "Did you mean val?"),
        (["predict", "--model", "{run}", "nothing.jpg"], "nothing.jpg: no such file"),
    ],
)
def test_mistakes_get_one_message(run, shapes, finished_run, arguments, message):
    status, output = run(*(word.format(data=shapes, run=finished_run) for word in arguments))
    assert status == 2
    assert message in output


def test_a_mistake_in_a_real_process_has_no_traceback():
    with launch("--config", "finetune", "--config.train.step=5") as process:
        _, errors = process.communicate()
    assert (process.returncode, errors.splitlines()[-1:]) == (
        2,
        ["Error: the config has no train.step. Did you mean train.steps?"],
    )
    assert "Traceback" not in errors


def test_ops_stand_alone_and_help_loads_no_jax():
    program = (
        "import sys, detectors.cli.main; assert 'jax' not in sys.modules; "
        "detectors.ops.nms; assert not {'flax', 'cv2'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == 0
