import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

import detectors
from detectors.errors import UserError
from detectors.models.darknet import DarknetModel
from detectors.models.official import OFFICIAL
from detectors.models.yolov1 import YoloV1
from detectors.models.yolov3 import YoloV3
from detectors.structures import Canvas
from detectors.weights import darknet
from tests.helpers import ROOT, assert_trees_close, candidates, seeded_variables

CFG = (ROOT / "tests" / "small.cfg").read_text()


@pytest.fixture
def weights(tmp_path):
    detector = DarknetModel(2, cfg=CFG)
    darknet.write(tmp_path / "small.weights", detector, seeded_variables(detector))
    (tmp_path / "small.cfg").write_text(CFG)
    (tmp_path / "small.names").write_text("cat\ncircle\n")
    return tmp_path / "small.weights"


def heads(model, images):
    return jax.jit(model.detector.clone(dtype=np.float32).apply)(model.variables, images)


@pytest.mark.parametrize("name", ["yolo-fastest-1.1", "yolo-fastest-xl-voc"])
def test_trained_models_give_opencvs_heads(real_data, name):
    folder = real_data / "darknet"
    actual = heads(
        detectors.load(folder / f"{name}.weights"),
        np.array(Image.open(folder / "dog320.png"))[None],
    )
    expected = np.load(folder / f"{name}.dog320.npz")
    for ours, key in zip(actual, ("stride32", "stride16"), strict=True):
        np.testing.assert_allclose(ours, expected[key], rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("yolo-fastest-1.1", "coco50", {"ap": 0.152, "ap50": 0.318}),
        ("yolo-fastest-xl-voc", "voc100", {"voc07_map": 0.868, "voc_map": 0.879}),
    ],
)
def test_trained_models_give_opencvs_scores(run, real_data, tmp_path, name, data, expected):
    model = real_data / "darknet" / f"{name}.weights"
    _, output = run("eval", "--model", model, "--data", real_data / data, "--out", tmp_path)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=0.003)
    assert ("trained on much of val2017" in output) == (data == "coco50")


def test_a_cfg_as_people_save_it_is_the_same_model():
    rough = CFG.replace("=", " = ").replace("\n", "  # 注释\r\n").replace("52,60", "52,60,")
    rough = rough.replace(
        "[yolo]", "; note\r\n[yolo]\r\njitter=.3\r\niou_loss=ciou\r\nnew_coords=0"
    )
    assert DarknetModel(2, cfg=rough).darknet_cfg() == DarknetModel(2, cfg=CFG).darknet_cfg()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[avgpool]", "[sam]", "not implemented"),
        ("activation=mish", "activation=selu", "activation=selu is not implemented"),
        ("dilation=2", "antialiasing=1", "antialiasing=1 is not implemented"),
        ("scale_x_y=1.1", "new_coords=1", "new_coords=1 is not implemented"),
        ("stride=2", "stride=two", "not a number"),
        ("stride=2", "stride=0", "from 1 to 32"),
        ("from=2", "from=40", "earlier layers"),
        ("mask=2,3", "mask=2,4", "pick from the 4 anchors"),
        ("anchors=12,16,", "anchors=12,", "needs 8 anchor sides"),
        ("[dropout]", "dropout", "expected a"),
        (
            "[route]\nlayers=-1,10",
            "[route]\nlayers=-1,0",
            "does not fit inputs of 4x6x32 and 32x48x8",
        ),
    ],
)
def test_errors_in_a_cfg_name_their_line(weights, old, new, cause):
    weights.with_suffix(".cfg").write_text(CFG.replace(old, new, 1))
    line = CFG[: CFG.index(old)].count("\n") + 1
    with pytest.raises(UserError, match=rf"cfg, line {line}\b.*{cause}"):
        detectors.load(weights)


def test_classes_that_disagree_with_filters_or_names(weights):
    weights.with_suffix(".names").write_text("cat\n")
    with pytest.raises(UserError, match="has 1 names, and the cfg has 2"):
        detectors.load(weights, names=weights.with_suffix(".names"))
    weights.with_suffix(".cfg").write_text(CFG.replace("classes=2", "classes=3"))
    with pytest.raises(UserError, match="filters=16"):
        detectors.load(weights)


def test_a_darknet_model_exports_to_the_same_bytes(run, weights, tmp_path):
    out = tmp_path / "out" / "again.weights"
    assert run("export", "--model", weights, "--out", out)[0] == 0
    assert out.read_bytes() == weights.read_bytes()
    images = np.random.default_rng(0).integers(0, 256, (1, 64, 96, 3), np.uint8)
    before, after = detectors.load(weights), detectors.load(out)
    assert (after.classes, after.detector.output_layer) == (
        before.classes,
        before.detector.output_layer,
    )
    assert_trees_close(heads(after, images), heads(before, images), 0)
    status, output = run("export", "--model", weights, "--out", weights)
    assert (status, "--overwrite" in output) == (2, True)


def test_a_trained_run_exports_with_its_outputs(run, finished_run, tmp_path):
    run("export", "--model", finished_run, "--out", tmp_path / "a.weights")
    before, after = map(detectors.load, (finished_run, tmp_path / "a.weights"))
    assert (after.classes, after.resize) == (before.classes, before.resize)
    assert_trees_close(candidates(after), candidates(before), 1e-5)


def test_fine_tuning_on_other_classes_needs_the_cfg_no_longer(run, weights, shapes, tmp_path):
    options = (
        f"--config.init.weights={weights}",
        "--config.train.steps=2",
        "--config.train.evaluations=1",
    )
    status, output = run(
        "--config", "darknet_finetune", "--data", shapes, "--workdir", "run", *options
    )
    assert (status, "Untrained: layer13, layer19" in output) == (0, True)
    weights.with_suffix(".cfg").unlink()
    run("export", "--model", "run", "--out", "tuned.weights")
    model = detectors.load(tmp_path / "tuned.weights")
    assert (model.classes, model.detector.canvas) == (("circle", "square", "triangle"), (96, 64))


def test_official_weights_need_no_cfg_file(tmp_path):
    with (tmp_path / "yolov3-tiny.weights").open("wb") as file:
        file.write(np.int32([0, 2, 0, 0, 0]).tobytes())
        file.truncate(20 + 4 * (8_852_366 + 6_368))
    shutil.copy(tmp_path / "yolov3-tiny.weights", tmp_path / "other.weights")
    for model in (
        detectors.load(tmp_path / "yolov3-tiny.weights"),
        detectors.load(tmp_path / "other.weights", cfg="yolov3-tiny"),
    ):
        assert (len(model.classes), model.classes[16], model.resize) == (80, "dog", "letterbox")
        assert model.detector.output_layer == OFFICIAL["yolov3-tiny"].output_layer
    with pytest.raises(UserError, match=r"Did you mean yolov3-tiny\?"):
        detectors.load(tmp_path / "other.weights", cfg="yolov3-tiyn")


@pytest.mark.parametrize(
    ("detector", "cause"),
    [
        (YoloV3(1, backbone="resnet18"), "ResNet"),
        (YoloV1(1, canvas=Canvas(64, 64), anchors=(1, 2, 3, 4)), "anchor-relative"),
    ],
)
def test_models_without_a_darknet_form_say_so(detector, cause):
    with pytest.raises(UserError, match=cause):
        detector.darknet_cfg()
