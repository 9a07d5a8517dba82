import json
import os
import shutil
import signal
import time

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from PIL import Image

import detectors
from detectors.data import pipeline
from detectors.engine.checkpoints import Checkpoints
from detectors.engine.devices import Layout
from detectors.engine.initial_weights import initial_variables
from detectors.engine.optimizer import Hyper, Optimizer
from detectors.engine.signals import Stopped
from detectors.engine.step import TrainState, compiled_step
from detectors.engine.workdir import Workdir
from detectors.errors import UserError
from detectors.structures import Batch, Canvas
from tests.helpers import SMALL, assert_trees_close, journal, launch, small_config, stored_state

exact = pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU repeats bit for bit")


def before_step(monkeypatch, step, action):
    """Calls `action(batch)` as the trainer takes the batch of that step, counted from 1."""
    stream = pipeline.TrainingBatches.stream

    def watched(self, start, *arguments):
        for number, batch in enumerate(stream(self, start, *arguments), start + 1):
            if number == step:
                action(batch)
            yield batch

    monkeypatch.setattr(pipeline.TrainingBatches, "stream", watched)


def test_the_work_folder(finished_run):
    record = json.loads((finished_run / "run.json").read_text())
    assert (record["format_version"], record["classes"]) == (1, ["circle", "square", "triangle"])
    assert record["versions"]["jax"] == jax.__version__
    assert np.shape(record["model"]["anchors"]) == (6, 2)
    metrics = json.loads((finished_run / "metrics.json").read_text())
    assert list(metrics)[:5] == ["ap", "ap50", "ap75", "voc07_map", "voc_map"]
    assert metrics["protocol"].items() >= {"split": "val", "images": 5, "smoke_test": True}.items()
    assert [step for step, _ in journal(finished_run)] == [1, 2, 3, 4, 5, 6]
    assert [step for step, _ in journal(finished_run, "val/ap")] == [3, 6]
    assert {"batch-000001.jpg", "val-000006.jpg"} <= set(os.listdir(finished_run / "pictures"))
    assert b"loss/box" in next((finished_run / "tensorboard").iterdir()).read_bytes()


@exact
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_the_run_resumes_exactly(shapes, tmp_path, monkeypatch, number):
    monkeypatch.setattr(pipeline, "STEPS_PER_CANVAS", 1)
    config = small_config(shapes, data__multi_scale=True, data__multi_scale_range="0.5,1")
    detectors.train(config, tmp_path / "whole")
    before_step(monkeypatch, 2, lambda _: signal.raise_signal(number))
    with pytest.raises(Stopped):
        detectors.train(config, tmp_path / "parts")
    assert Workdir(tmp_path / "parts").latest.step == 2
    detectors.train(config, tmp_path / "parts")
    assert_trees_close(stored_state(tmp_path / "parts"), stored_state(tmp_path / "whole"), 0)


@exact
def test_a_killed_process_resumes_exactly(shapes, finished_run, tmp_path):
    arguments = "--config", SMALL, "--data", shapes, "--workdir", tmp_path
    # It saves at every step, so the kill is likely to land inside a save.
    with launch(*arguments, "--config.train.checkpoint_minutes=0") as process:
        while process.poll() is None and not (tmp_path / "checkpoints" / "latest" / "2").exists():
            time.sleep(0.005)
        time.sleep(0.02)
        process.kill()
    assert 2 <= Workdir(tmp_path).latest.step < 6
    detectors.train(small_config(shapes), tmp_path)
    assert_trees_close(stored_state(tmp_path), stored_state(finished_run), 0)
    assert journal(tmp_path) == journal(finished_run)


def test_side_by_side_micro_batches_equal_accumulated_ones(shapes, tmp_path):
    for images in (2, 4):
        config = small_config(
            shapes, optimizer__name="sgd", train__images_per_pass=images, train__steps=2
        )
        assert Layout.plan(4, 2, images).passes == 4 // images
        detectors.train(config, tmp_path / str(images))
    assert_trees_close(stored_state(tmp_path / "4"), stored_state(tmp_path / "2"), 1e-3)


def test_frozen_layers_stay_as_loaded(shapes, finished_run, tmp_path):
    detectors.train(
        small_config(shapes, init__weights=finished_run, init__frozen="backbone"), tmp_path
    )
    before, after = (detectors.load(folder).variables for folder in (finished_run, tmp_path))
    for collection in ("params", "batch_stats"):
        assert_trees_close(after[collection]["backbone"], before[collection]["backbone"], 0)
        heads = (jax.tree.leaves(variables[collection]["head"]) for variables in (before, after))
        assert not any(map(np.array_equal, *heads, strict=True))


def test_frozen_layers_get_no_backward_pass(shapes, finished_run):
    detector = Workdir(finished_run).read_record().detector().clone(dtype=jax.numpy.bfloat16)
    optimizer, layout = Optimizer("sgd", "step"), Layout.plan(1, 1, 1)
    batch = layout.shard(Batch.blank(1, Canvas(32, 32), 1))

    def flops(frozen):
        state = jax.eval_shape(
            lambda v: TrainState.create(v, frozen, optimizer, False), detector.variable_shapes()
        )
        lowered = compiled_step(detector, optimizer, layout).lower(
            state, batch, Hyper.of(small_config(shapes), 1)
        )
        return lowered.cost_analysis()["flops"]

    assert flops(["backbone"]) < 0.7 * flops([])


def test_early_stopping_keeps_the_best(shapes, tmp_path):
    config = small_config(shapes, train__patience=2, train__evaluations=6, detect__min_score=0.99)
    metrics = detectors.train(config, tmp_path)
    assert Workdir(tmp_path).latest.step == 3
    assert metrics["protocol"]["step"] == detectors.load(tmp_path).step == 1
    assert detectors.load(tmp_path / "checkpoints" / "latest").step == 3
    assert detectors.train(config, tmp_path) == metrics


def test_bfloat16_follows_float32(shapes, finished_run, tmp_path):
    detectors.train(small_config(shapes, train__precision="bfloat16"), tmp_path)
    np.testing.assert_allclose(journal(tmp_path), journal(finished_run), rtol=0.02)
    assert {x.dtype.name for x in jax.tree.leaves(detectors.load(tmp_path).variables)} == {
        "float32"
    }


def test_length_in_epochs(shapes, tmp_path):
    assert (
        detectors.train(small_config(shapes, train__epochs=0.5), tmp_path)["protocol"]["step"] == 2
    )


@pytest.mark.parametrize("ahead", [0, 2])
def test_a_loss_that_is_not_finite_stops_the_run(shapes, tmp_path, monkeypatch, ahead):
    monkeypatch.setattr("detectors.engine.devices.steps_ahead", lambda: ahead)
    before_step(monkeypatch, 5, lambda batch: batch.boxes.fill(np.nan))
    with pytest.raises(UserError, match=r"box loss is nan at step 5, on train\d+\.jpg, "):
        detectors.train(small_config(shapes), tmp_path)
    assert detectors.load(tmp_path).step == 3


def test_another_config_or_a_second_run_is_refused(shapes, finished_run):
    before = {path: path.read_bytes() for path in finished_run.rglob("*") if path.is_file()}
    with pytest.raises(UserError, match=r"optimizer\.learning_rate: 0\.001 there, 0\.5 now"):
        detectors.train(small_config(shapes, optimizer__learning_rate=0.5), finished_run)
    with Workdir(finished_run).held(), pytest.raises(UserError, match="in use"):
        detectors.train(small_config(shapes), finished_run)
    assert before == {path: path.read_bytes() for path in finished_run.rglob("*") if path.is_file()}


def test_a_moved_dataset_is_still_the_same(shapes, finished_run, tmp_path):
    config = small_config(shutil.copytree(shapes, tmp_path / "moved"), data__workers=1)
    assert (
        detectors.train(config, shutil.copytree(finished_run, tmp_path / "run"))["protocol"]["step"]
        == 6
    )


def test_a_finished_run_does_not_pass_for_one_on_changed_labels(shapes, finished_run, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    (data / "annots" / "train0000.xml").write_text("<annotation/>")
    with pytest.raises(UserError, match="changed since it finished"):
        detectors.train(small_config(data), finished_run)


def test_a_damaged_image_is_named_before_training(shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    path = data / "images" / "val0001.jpg"
    Image.open(shapes / "images" / path.name).save(path, "PNG")
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(UserError, match=r"val0001\.jpg"):
        detectors.train(small_config(data), tmp_path / "run")
    assert not (tmp_path / "run" / "metrics.jsonl").exists()


def test_outputs_for_other_class_names_start_afresh(shapes, finished_run, capsys):
    config = small_config(shapes, init__weights=finished_run)
    initial_variables(detectors.load(finished_run).detector, "abc", config.init, 0)
    assert "Untrained: head/output0/predict" in capsys.readouterr().out


def test_a_folder_of_other_results_is_left_alone(shapes, tmp_path):
    (tmp_path / "metrics.json").write_text("mine")
    with pytest.raises(UserError, match="would be overwritten"):
        detectors.train(small_config(shapes), tmp_path)


def test_a_failed_save_keeps_the_last_checkpoint(tmp_path, monkeypatch):
    async def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    checkpoints = Checkpoints(tmp_path)
    checkpoints.save(1, weights={"a": np.ones(3)})
    with monkeypatch.context() as patch:
        patch.setattr(ocp.PyTreeCheckpointHandler, "async_save", full_disk)
        with pytest.raises(UserError, match="No space left"):
            checkpoints.save(2, weights={"a": np.zeros(3)})
    assert (checkpoints.step, checkpoints.restore("weights", {"a": 0})["a"].sum()) == (1, 3)
    checkpoints.save(2, weights={"a": np.zeros(3)})
    assert os.listdir(tmp_path) == ["2"]
