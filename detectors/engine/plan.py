"""From a config and its data to the record of a run, new or continued."""

import copy
import hashlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from detectors.config import validate
from detectors.console import say
from detectors.data.class_names import VOC
from detectors.data.formats import locate_dataset, read_dataset
from detectors.data.records import Dataset, is_labelled
from detectors.data.splits import HELD_OUT, Split, training_splits
from detectors.engine.devices import compute_dtype
from detectors.engine.predictor import framing_for
from detectors.engine.stages import stages_of
from detectors.engine.step import frozen_paths
from detectors.engine.workdir import Progress, RunRecord
from detectors.errors import UserError
from detectors.models.detector import Detector, build_detector
from detectors.structures import Canvas


@dataclass(frozen=True)
class Plan:
    config: ConfigDict
    record: RunRecord
    dataset: Dataset
    train: Split
    val: Split

    @property
    def digest(self) -> str:
        return data_digest(self.train, self.val)


def check_config(config: ConfigDict) -> Detector:
    """All that can be checked without the data. Returns a stand-in for the run's detector."""
    for number, (_, own, _) in enumerate(stages_of(config, Path())):
        validate(own)
        detector = _detector(own, len(VOC), compute_dtype(own.train.precision))
        framing_for(detector, own.data.resize, own.data.long_side_ratio)
        detector = detector.fitted_to(np.ones((1, 2)), 0)
        if number > 0 and own.init.frozen:
            frozen_paths(list(flatten_dict(detector.variable_shapes())), own.init.frozen)
    return detector


def open_data(config: ConfigDict) -> Dataset:
    data = config.data
    if not data.path:
        raise UserError("this experiment needs a dataset: give --data PATH")
    names = Path(data.names).expanduser().resolve() if data.names else None
    return read_dataset(locate_dataset(data.path), names=names, classes=data.classes)


def plan_run(config: ConfigDict, dataset: Dataset, progress: Progress) -> Plan:
    config, record = copy.deepcopy(config), progress.record
    config.data.path = str(dataset.path)
    if Path(config.data.proposals).expanduser().exists():
        config.data.proposals = str(Path(config.data.proposals).expanduser().resolve())
    if config.data.names:
        config.data.names = str(Path(config.data.names).expanduser().resolve())
    dataset = as_recorded(dataset, record) if record else dataset
    train, val = chosen_splits(dataset, config.data.to_dict(), record.held_out if record else None)
    for split in (train, val):
        if not is_labelled(split.examples):
            raise UserError(f"{dataset.path}: {split.name} has no labelled object")
    if record is None:
        return Plan(config, _new_record(config, dataset, train, val), dataset, train, val)

    differences = record.differences(config)
    same_data = record.data_digest == data_digest(train, val)
    if same_data:
        for key in ("data.path", "data.names"):  # the dataset has only moved
            differences.pop(key, None)
    if tuple(record.classes) != dataset.classes:
        differences["classes"] = f"classes: {record.classes} there, {list(dataset.classes)} now"
    if not same_data and progress.finished:
        differences["data"] = "the images or labels have changed since it finished"
    if differences:
        raise UserError(
            "\n  ".join(
                [f"{progress.path} holds a run with another config:", *differences.values()]
            )
            + "\nChoose another --workdir, or delete that one."
        )
    if not same_data:
        say(
            "Warning: the images or labels have changed since this run began. "
            "It goes on with the new ones."
        )
    return Plan(config, record, dataset, train, val)


def as_recorded(dataset: Dataset, record: RunRecord, keep_subset: bool = False) -> Dataset:
    """With the classes that a run saw in it."""
    if record.config["data"].get("classes"):
        is_subset = keep_subset and set(record.classes) <= set(dataset.classes)
        return dataset.with_classes(record.classes) if is_subset else dataset
    # A run of release 0.1 has Roboflow's unused category 0 as its first class.
    has_extra = dataset.own_ids and tuple(record.classes[1:]) == dataset.classes
    return dataset.with_classes(record.classes) if has_extra else dataset


def recorded_val_split(record: RunRecord, dataset: Dataset) -> Split | None:
    """The split that a run was scored on, if this is the run's dataset, wherever it lies now."""
    try:
        train, val = chosen_splits(dataset, record.config["data"], record.held_out)
    except UserError:
        return None
    same_place = record.config["data"]["path"] == str(dataset.path)
    return val if same_place or record.data_digest == data_digest(train, val) else None


def chosen_splits(
    dataset: Dataset, data: dict[str, Any], held_out: list[str] | None = None
) -> tuple[Split, Split]:
    train, val = (
        None if data[key] == "auto" else data[key] for key in ("train_split", "val_split")
    )
    return training_splits(dataset, train, val, data["use_test_split"], data["seed"], held_out)


def _detector(config: ConfigDict, num_classes: int, dtype: DTypeLike) -> Detector:
    data = config.data
    canvas = data.image_size and Canvas(data.image_size, data.image_height or data.image_size)
    detector = build_detector(config.model.to_dict(), num_classes, dtype, canvas)
    if detector.canvas_multiple is None and data.multi_scale:
        raise UserError("data.multi_scale must be false: this model's layers fit only one canvas")
    return detector


def _new_record(config: ConfigDict, dataset: Dataset, train: Split, val: Split) -> RunRecord:
    fields, data = config.model.to_dict(), config.data
    detector = _detector(config, len(dataset.classes), np.float32)
    framing = framing_for(detector, data.resize, data.long_side_ratio)
    fitted = detector.fitted_to(framing.box_sizes(train.examples), data.seed)
    most_objects = max(len(example.boxes) for example in train.examples)
    return RunRecord(
        config=config.to_dict(),
        classes=list(dataset.classes),
        model=fields | {key: getattr(fitted, key) for key in fields if key != "name"},
        canvas=detector.canvas,
        steps=_steps(config.train, len(train.examples)),
        max_detections=config.detect.max_detections or max(100, 2 * most_objects),
        splits={"train": train.name, "val": val.name},
        held_out=[e.file_name for e in val.examples] if val.name == HELD_OUT else None,
        data_digest=data_digest(train, val),
    )


def _steps(train: ConfigDict, images: int) -> int:
    if train.method == "refit":
        return 1
    # Small datasets need more passes than large ones.
    usual = max(train.usual_epochs * images, train.fewest_images) / train.batch_size
    steps = train.epochs * images / train.batch_size if train.epochs else train.steps or usual
    return math.ceil(round(steps * train.share, 6))


def data_digest(*splits: Split) -> str:
    digest = hashlib.sha256()
    for split in splits:
        digest.update(b"%d" % len(split.examples))
        for example in split.examples:
            digest.update(
                ascii((example.file_name, example.image.width, example.image.height)).encode()
            )
            for array in (example.boxes, example.labels, example.difficult):
                digest.update(array.tobytes())
    return digest.hexdigest()
