"""Datasets that TensorFlow Datasets has prepared, with the features of its `voc` and `coco`."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from detectors.data import class_names
from detectors.data.builder import Builder
from detectors.data.images import ImageFile
from detectors.data.readers.tf_records import Records
from detectors.data.readers.voc import from_voc_corners
from detectors.errors import UserError, needing_extra
from detectors.files import read_json

_VERSION = "[0-9]*.[0-9]*.[0-9]"
_FLAGS = ("difficult", "crowd")


class _Split(msgspec.Struct, rename="camel"):
    name: str
    shard_lengths: list[int] = []


class _Info(msgspec.Struct, rename="camel"):
    name: str
    splits: list[_Split]
    config_name: str = ""


def find_builds(folder: Path) -> list[Path]:
    """A version's folder; or the newest version in a folder, or in each of its configs."""
    for pattern in ("", f"{_VERSION}/", f"*/{_VERSION}/"):
        builds = [info.parent for info in folder.glob(f"{pattern}dataset_info.json")]
        builds = [build for build in builds if (build / "features.json").exists()]
        if builds:
            builds.sort(key=lambda build: [part.zfill(9) for part in build.name.split(".")])
            return sorted({build.parent: build for build in builds}.values())
    return []


def prepared(name: str) -> Path:
    """The folder of a dataset such as `voc/2007`. TFDS prepares it if it is not there."""
    home = Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()
    if find_builds(home / name):
        return home / name
    with needing_extra("tfds"):
        import tensorflow_datasets
    try:
        builder = tensorflow_datasets.builder(name, data_dir=home, file_format="array_record")
        builder.download_and_prepare()
    except Exception as error:  # TFDS passes on whatever its downloads raise
        raise UserError(f"TFDS could not prepare {name}: {error}") from error
    return Path(builder.data_dir)


def read_builds(builder: Builder, builds: Sequence[Path]) -> None:
    infos = [
        read_json(build / "dataset_info.json", _Info, "TFDS's description") for build in builds
    ]
    if len(builds) > 1 and any(info.name != "voc" for info in infos):
        listed = ", ".join(build.parent.name for build in builds)
        raise UserError(f"{builder.path} holds several datasets ({listed}). Give --data one.")
    for build, info in zip(builds, infos, strict=True):
        names = build / "objects-label.labels.txt"
        classes = class_names.read_names(names) if names.exists() else None
        builder.number_classes(classes, [])
        if classes == class_names.COCO:  # TFDS does not keep the ids
            builder.category_ids["all"] = dict(zip(classes, class_names.COCO_IDS, strict=True))
        for split in info.splits:
            shards = sorted(build.glob(f"{info.name}-{split.name}.*-of-*"))
            rows = [row for shard in shards for row in _read_shard(builder, shard, info.name)]
            if len(shards) != len(split.shard_lengths):
                expected = len(split.shard_lengths)
                builder.errors.append(
                    f"{build}: {split.name} has {len(shards)} of {expected} files"
                )
            # As in a VOCdevkit, `test` is 2007's.
            later = info.name == "voc" and split.name == "test" and info.config_name != "2007"
            builder.splits.setdefault(split.name + info.config_name * later, []).extend(rows)
            if info.name == "voc" and split.name in ("train", "validation"):
                builder.splits.setdefault("trainval", []).extend(rows)


def _read_shard(builder: Builder, shard: Path, dataset: str) -> list[int]:
    records, rows = Records(shard), []
    for index in range(len(records)):
        features = records.features(index)
        if not {"image", "objects/bbox", "objects/label"} <= features.keys():
            raise UserError(
                f"{shard}: expected the features image, objects/bbox and objects/label; "
                f"found {', '.join(sorted(features))}"
            )
        [file_name] = features.get("image/filename", [f"{shard.name}-{index}.jpg".encode()])
        name = file_name.decode(errors="replace")
        [image_id] = features.get("image/id", [os.path.splitext(name)[0]])
        image_id = image_id.decode(errors="replace") if isinstance(image_id, bytes) else image_id
        path = shard / str(index) / name.lstrip("/")
        with builder.noting_errors():
            image = ImageFile.probe(path, partial(_encoded_image, records, index)).as_stored()
            rows.append(builder.add_image(image_id, name, image, f"{path}, object"))
            boxes = np.reshape(features["objects/bbox"], (-1, 4))[:, [1, 0, 3, 2]]
            # Rounding undoes float32's error on what were whole pixels or hundredths.
            boxes = np.round(boxes * ((image.width, image.height) * 2), 3).tolist()
            flags = [features.get(f"objects/is_{key}") or [0] * len(boxes) for key in _FLAGS]
            objects = zip(boxes, features["objects/label"], *flags, strict=True)
            for number, (box, label, difficult, crowd) in enumerate(objects, start=1):
                label = builder.numbered_label(float(label), f"{path}, object {number}")
                box = from_voc_corners(*box) if dataset == "voc" else box
                builder.add_object(rows[-1], number, label, box, bool(difficult), bool(crowd))
    return rows


def _encoded_image(records: Records, index: int) -> bytes:
    return bytes(records.features(index)["image"][0])
