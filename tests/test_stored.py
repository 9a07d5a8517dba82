"""A work folder of each format version, as an earlier release left it in the middle of a run.

These folders are never written again. A new format adds its own.
"""

import json
import shutil

import numpy as np
import pytest

import detectors
from detectors.engine.workdir import FORMAT_VERSION
from tests.helpers import ROOT, candidates, small_config

STORED = ROOT / "tests" / "stored"
versions = pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))


@versions
def test_it_gives_the_outputs_that_it_gave(version):
    model = detectors.load(STORED / f"v{version}")
    expected = json.loads((STORED / f"v{version}.json").read_text())
    boxes, scores = candidates(model)
    assert list(model.classes) == expected["classes"]
    np.testing.assert_allclose(boxes[::5], expected["boxes"], atol=1e-3)
    np.testing.assert_allclose(scores[::5], expected["scores"], rtol=1e-4)


@versions
def test_it_resumes(version, shapes, tmp_path, capsys):
    workdir = shutil.copytree(STORED / f"v{version}", tmp_path / "run")
    record = json.loads((workdir / "run.json").read_text())
    record["config"]["data"]["path"] = str(shapes)
    (workdir / "run.json").write_text(json.dumps(record))
    assert detectors.train(small_config(shapes), workdir)["protocol"]["step"] == 6
    assert "Continuing from step 3" in capsys.readouterr().out


def test_a_key_that_is_newer_than_a_run_counts_as_a_difference(shapes, tmp_path):
    workdir = shutil.copytree(STORED / "v1", tmp_path / "run")
    with pytest.raises(ValueError, match=r"mosaic: 0\.0 there"):
        detectors.train(small_config(shapes, data__augment__mosaic=1), workdir)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(ValueError, match="upgrade"):
        detectors.load(tmp_path)
