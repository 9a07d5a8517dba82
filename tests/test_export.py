"""safetensors and ONNX. Darknet's files are in test_darknet_models.py."""

import json
import os
import shutil
from pathlib import Path

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from flax.traverse_util import flatten_dict
from safetensors import safe_open
from safetensors.numpy import save_file

import detectors
from detectors.data.sources import pixels_of
from detectors.engine.predictor import Predictor
from detectors.models.detector import build_detector
from detectors.structures import Canvas
from detectors.weights.bundle import FORMAT_VERSION, METADATA_KEY
from tests.helpers import ROOT, assert_trees_close, candidates, seeded_variables, small_config
from tests.test_contract import SMALL_FORMS, SMALL_RCNN

FORMS = {
    name: form
    for name, form in SMALL_FORMS.items()
    if "test_candidates" in form[1] or "test_proposals" not in form[1]
} | {
    "faster-rcnn-c4": ("faster_rcnn_r50_c4_voc", SMALL_RCNN | {"backbone": "resnet18"}),
    "yolov1-local": ("yolov1_voc", {"network": "local", "width": 1 / 32, "head_width": 1 / 32}),
}
PICTURES = [*Path(os.environ.get("DETECTORS_TEST_DATA", ROOT)).resolve().glob("darknet/dog320.png")]


def seeded_model(experiment, fields):
    config = detectors.load_config(experiment)
    config.model.update(fields)
    detector = build_detector(config.model.to_dict(), 3, np.float32, Canvas(128, 128))
    detector = detector.fitted_to(np.random.default_rng(0).uniform(10, 90, (50, 2)), 0)
    variables = seeded_variables(detector)
    # Outputs are damped, or scores would all round to 0 or 1, and tie.
    for path, kernel in flatten_dict(variables).items():
        if path[-1] == "kernel" and path[-2].startswith(
            ("predict", "classes", "boxes", "object", "head")
        ):
            kernel *= 0.05
    return Predictor(detector, variables, ("a", "b", "袋鼠"), config.data.resize, 0.001, 0.45, 10)


def assert_same_detections(ours, theirs, tolerance):
    """In any order, since nearly equal scores may swap."""
    assert len(ours.scores) == len(theirs.scores) > 0
    gaps = np.abs(ours.boxes[:, None] - theirs.boxes).max(axis=-1)
    gaps = np.maximum(gaps, np.abs(ours.scores[:, None] - theirs.scores))
    assert np.where(ours.labels[:, None] == theirs.labels, gaps, 1).min(axis=1).max() < tolerance


@pytest.mark.parametrize("form", FORMS)
def test_onnx_gives_jaxs_detections(run, shapes, tmp_path, form):
    model = seeded_model(*FORMS[form])
    model.bundled().write(tmp_path / "a.safetensors")
    assert run("export", "--model", "a.safetensors", "--out", "a.onnx") == (0, "Wrote a.onnx\n")
    exported = onnx.load(tmp_path / "a.onnx")
    onnx.checker.check_model(exported, full_check=True)
    assert [entry.domain for entry in exported.opset_import] == [""]
    names = {entry.key: entry.value for entry in exported.metadata_props}["names"]
    assert json.loads(names) == ["a", "b", "袋鼠"]

    pixels = pixels_of(PICTURES[0] if PICTURES else shapes / "images" / "val0000.jpg")
    pictures = [pixels, pixels[:, : len(pixels) // 2]]
    found = detectors.load(tmp_path / "a.onnx").predict(pictures, 0.001)
    for ours, theirs in zip(model.predict(pictures, 0.001), found, strict=True):
        # The tolerance is for the canvas, and the picture is this many times larger.
        assert_same_detections(ours, theirs, 1e-3 * max(pixels.shape) / 128)


def test_voting_stores_nothing_for_each_pair_of_boxes(run, tmp_path):
    seeded_model(*FORMS["yolov3-spp-resnet"]).bundled().write(tmp_path / "a.safetensors")
    for most in (10, 1000):
        run("export", "--model", "a.safetensors", "--out", f"{most}.onnx", "--max-detections", most)
    assert (tmp_path / "1000.onnx").stat().st_size < (tmp_path / "10.onnx").stat().st_size + 10**5


@pytest.mark.parametrize("blocks", [0, 1])
def test_a_shallow_neck_has_a_darknet_form(run, tmp_path, blocks):
    fields = {"width": 1 / 16, "head_width": 1 / 16, "spp": True, "neck_blocks": blocks}
    model = seeded_model("yolov3_voc", fields)
    assert set(model.variables["params"]["head"]["neck0"]) == {"squeeze0", "spp"} | (
        {"expand1", "squeeze1"} if blocks else set()
    )
    model.bundled().write(tmp_path / "a.safetensors")
    assert run("export", "--model", "a.safetensors", "--out", "a.weights")[0] == 0
    theirs = candidates(detectors.load(tmp_path / "a.weights"))
    assert_trees_close(theirs, candidates(model), 1e-4)


def test_weights_with_another_neck_name_the_override(run, shapes, tmp_path):
    seeded_model("finetune", {"width": 1 / 8, "neck_blocks": 2}).bundled().write(
        tmp_path / "a.safetensors"
    )
    start = "--config.init.weights=a.safetensors"
    status, output = run("--config", "finetune", "--data", shapes, start)
    assert (status, "--config.model.neck_blocks=2" in output) == (2, True)


def test_raw_onnx_outputs(run, finished_run, tmp_path):
    assert run("export", "--model", finished_run, "--out", "a.onnx", "--raw", "--size", 96)[0] == 0
    images = np.random.default_rng(0).integers(0, 256, (1, 96, 96, 3), np.uint8)
    model = detectors.load(finished_run)
    outputs = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"images": images})
    for ours, theirs in zip(
        jax.jit(model.detector.apply)(model.variables, images), outputs, strict=True
    ):
        np.testing.assert_allclose(theirs, ours, atol=1e-4)
    assert "decoding and NMS" in run("predict", "--model", "a.onnx", finished_run / "pictures")[1]


def test_a_trained_darknet_model_keeps_its_score_as_onnx(run, real_data, tmp_path):
    weights = real_data / "darknet" / "yolo-fastest-xl-voc.weights"
    assert run("export", "--model", weights, "--out", "a.onnx")[0] == 0
    assert run("eval", "--model", "a.onnx", "--data", real_data / "voc100", "--out", ".")[0] == 0
    figures = json.loads((tmp_path / "metrics.json").read_text())
    assert [figures["voc07_map"], figures["voc_map"]] == pytest.approx([0.868, 0.879], abs=0.005)
    dog = real_data / "darknet" / "dog320.png"
    found = (detectors.load(path).predict(dog)[0] for path in (weights, tmp_path / "a.onnx"))
    assert_same_detections(*found, 1e-3)


def test_safetensors_is_the_whole_model_and_a_start_for_other_classes(
    run, finished_run, shapes, tmp_path, capsys
):
    assert run("export", "--model", finished_run, "--out", "a.safetensors")[0] == 0
    assert "--overwrite" in run("export", "--model", finished_run, "--out", "a.safetensors")[1]
    assert run("eval", "--model", "a.safetensors", "--data", shapes, "--out", ".")[0] == 0
    assert (tmp_path / "detections.json").read_text() == (
        finished_run / "detections.json"
    ).read_text()

    start = {"init.weights": tmp_path / "a.safetensors", "data.classes": "square", "train.steps": 1}
    detectors.train(small_config(shapes, **start), tmp_path / "run")
    assert "Untrained: head/output0/predict, head/output1/predict" in capsys.readouterr().out


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_safetensors_gives_the_outputs_that_it_gave(version):
    expected = json.loads((ROOT / "tests" / "stored" / "v1.json").read_text())
    boxes, scores = candidates(
        detectors.load(ROOT / "tests" / "stored" / f"v{version}.safetensors")
    )
    np.testing.assert_allclose(boxes[::5], expected["boxes"], atol=1e-3)
    np.testing.assert_allclose(scores[::5], expected["scores"], rtol=1e-4)


def test_a_file_cannot_have_a_module_imported(run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "planted.py").write_text("open('ran', 'w').close()")
    with safe_open(shutil.copy(ROOT / "tests/stored/v1.safetensors", tmp_path), "numpy") as file:
        settings = json.loads(file.metadata()[METADATA_KEY])
    settings["model"]["name"] = "planted:Detector"
    save_file({}, tmp_path / "a.safetensors", {METADATA_KEY: json.dumps(settings)})
    status, output = run("export", "--model", "a.safetensors", "--out", "a.onnx")
    assert (status, "--import" in output, (tmp_path / "ran").exists()) == (2, True, False)
