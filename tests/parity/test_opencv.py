"""What later forks added to Darknet, against OpenCV 4's reader."""

import os
import subprocess
from pathlib import Path

import jax
import numpy as np

from detectors import ops
from detectors.models.darknet import DarknetModel
from detectors.weights import darknet
from tests.helpers import ROOT, seeded_variables
from tests.parity.conftest import planar

PYTHON = os.environ.get("OPENCV4_PYTHON", ROOT / ".venv-opencv4" / "bin" / "python")


def test_fork_layers_through_an_exported_cfg(assert_equal, tmp_path):
    # OpenCV reads no dilation.
    text = (ROOT / "tests" / "small.cfg").read_text().replace("dilation=2\n", "")
    detector = DarknetModel(2, cfg=text, epsilon=1e-2)
    variables = seeded_variables(detector)
    image = np.random.default_rng(0).integers(0, 256, (1, 64, 96, 3), np.uint8)
    files = [tmp_path / name for name in ("a.cfg", "a.weights", "image.npy", "result.npy")]
    files[0].write_text(detector.darknet_cfg())
    darknet.write(files[1], detector, variables)
    np.save(files[2], planar(image / 255))
    subprocess.run([PYTHON, Path(__file__).with_name("opencv_side.py"), *files], check=True)
    expected = np.load(files[3])

    maps = [x[0] for x in jax.jit(detector.apply)(variables, image)]
    boxes, scores = detector.output_layer.candidates(maps, detector.canvas)
    centres, sizes = ops.centres_and_sizes(boxes)
    assert_equal(centres / np.array(detector.canvas), expected[:, :2], 1e-4)
    assert_equal(sizes / np.array(detector.canvas), expected[:, 2:4], 1e-4)
    assert_equal(np.where(scores > 0.2, scores, 0), expected[:, 5:], 1e-4)  # its own threshold
