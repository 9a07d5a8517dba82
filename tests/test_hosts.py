"""One result on one device, on four, and on two processes with two each."""

import json
import socket

import numpy as np

import detectors
from tests.helpers import SMALL, assert_trees_close, journal, launch, small_config, stored_state

# SGD, since Adam blows rounding errors in near-zero gradients up to whole steps.
SETTINGS = {"optimizer.name": "sgd", "train.batch_size": 8, "train.micro_batch": 4}
SETTINGS |= {"data.resize": "stretch", "detect.min_score": 0, "detect.max_detections": 3}


def start(shapes, workdir, devices, *more):
    overrides = [f"--config.{key}={value}" for key, value in SETTINGS.items()]
    flags = f"--xla_force_host_platform_device_count={devices}"
    arguments = "--config", SMALL, "--data", shapes, "--workdir", workdir, *overrides, *more
    return launch(*arguments, XLA_FLAGS=flags, JAX_PLATFORMS="cpu")


def two_hosts(shapes, workdirs, *more):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = "--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", 2
    hosts = [
        start(shapes, x, 2, *cluster, "--process-id", i, *more) for i, x in enumerate(workdirs)
    ]
    try:
        return [(*host.communicate(timeout=400), host.returncode) for host in hosts]
    finally:
        for host in hosts:
            host.kill()


def test_devices_and_hosts_do_not_change_the_result(shapes, tmp_path):
    with start(shapes, tmp_path / "four", 4) as process:
        detectors.train(small_config(shapes, **SETTINGS), tmp_path / "one")
        output, errors = process.communicate()
    assert "4 x cpu" in output, errors
    workdirs = tmp_path / "hosts", tmp_path / "never written"
    leader, other = two_hosts(shapes, workdirs)
    assert (leader[2], other[2], "4 x cpu" in leader[0]) == (0, 0, True), leader[1] + other[1]
    assert ("step" in other[0], workdirs[1].exists()) == (False, False)

    expected = json.loads((tmp_path / "one" / "detections.json").read_text())
    for folder in (tmp_path / "four", tmp_path / "hosts"):
        assert_trees_close(stored_state(folder), stored_state(tmp_path / "one"), 1e-3)
        assert [step for step, _ in journal(folder)] == [1, 2, 3, 4, 5, 6]
        # Five images on four devices: each is scored once.
        rows = json.loads((folder / "detections.json").read_text())
        assert [row["image_id"] for row in rows] == [f"val000{i // 3}" for i in range(15)]
        [found] = detectors.load(folder).predict(shapes / "images" / "val0000.jpg", score=0)
        for scores in ([row["score"] for row in rows], found.scores):
            np.testing.assert_allclose(
                scores, [x["score"] for x in expected][: len(scores)], atol=1e-5
            )

    # What only the leader can see stops both.
    for _, errors, status in two_hosts(shapes, workdirs, "--config.seed=1"):
        assert (status, "seed: 0 there, 1 now" in errors) == (2, True)
