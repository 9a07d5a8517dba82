"""The manual's Python examples, on a narrow network."""

import re
import shutil
import sys

import numpy as np
import pytest

import detectors
from tests.helpers import ROOT, small_config


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_training_predicting_and_onnx(run, shapes, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(detectors, "load_config", lambda _: small_config(shapes), raising=False)
    (tmp_path / "PATH").symlink_to(shapes)
    shutil.copy(shapes / "images" / "val0000.jpg", tmp_path / "photo.jpg")
    exec(examples("predicting.md")[0], {})
    assert (tmp_path / "drawn.jpg").exists()
    assert run("export", "--model", "runs/mine", "--out", "mine.onnx")[0] == 0
    exec(examples("export.md")[0], {})
    assert capsys.readouterr().out.split()[0] in ("circle", "square", "triangle")


def test_ops():
    names = {"boxes": np.float32([[0, 0, 9, 9], [0, 0, 9, 8]]), "scores": np.float32([0.5, 0.9])}
    exec(examples("architecture.md")[0], names)
    assert names["indices"][names["kept"]].tolist() == [1]


def test_a_detector_from_outside_the_package(run, shapes, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "centres.py").write_text(examples("predicting.md")[1])
    small = {"init.backbone": "none", "model.width": 1 / 16, "data.image_size": 64}
    small |= {"train.steps": 60, "train.batch_size": 4, "optimizer.learning_rate": 0.01}
    overrides = [f"--config.{key}={value}" for key, value in small.items()]
    status, output = run("--config", "centres.py", "--data", shapes, "--workdir", "run", *overrides)
    losses = re.findall(r"  loss (\S+)", output)
    assert (status, float(losses[-1]) < 0.8 * float(losses[0])) == (0, True)
    assert run("export", "--model", "run", "--out", "centres.onnx")[0] == 0

    del sys.modules["centres"]
    arguments = "predict", "--model", "centres.onnx", shapes / "images" / "val0000.jpg"
    assert "--import" in run(*arguments)[1]
    assert run(*arguments, "--import", "centres")[0] == 0


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^):#]+)[#)]", page.read_text()):
        assert (page.parent / target).exists()
