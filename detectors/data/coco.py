"""COCO JSON, with one file for each split."""

import json
import re
from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from detectors.data.images import ImageFile, find_files
from detectors.data.records import Dataset, Example
from detectors.errors import UserError

MAX_JSON_BYTES = 4 * 2**30

_OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "panoptic_", "stuff_")
_SPLIT = re.compile(r"(?<![a-z])(trainval|train|validation|valid|val|test)(?![a-z])")


class _NoImagesError(UserError):
    pass


def find_coco_files(folder: Path) -> list[Path]:
    """In `annotations/`, in a folder for each split, or else in the folder itself."""
    children = sorted(child for child in folder.iterdir() if child.is_dir())
    for places in (
        [child for child in children if child.name.lower() == "annotations"],
        [child for child in children if _SPLIT.fullmatch(child.name.lower())],
        [folder],
    ):
        files = [path for place in places for path in find_files(place, {".json"}, recursive=False)]
        if files := [path for path in files if not path.name.startswith(_OTHER_TASKS)]:
            return files
    return []


def read_coco(path: Path, files: list[Path], need_images: bool) -> Dataset:
    """Classes are matched by name across files, and keep the order of the first."""
    ids: dict[str, int] = {}
    own_ids: dict[str, dict[str, int]] = {}
    splits: dict[str, list[Example]] = {}
    problems: list[str] = []
    for file in files:
        named = _SPLIT.search(file.stem.lower()) or _SPLIT.fullmatch(file.parent.name.lower())
        split = named[0] if named else "all"
        if split in splits or (split == "all" and len(files) > 1):
            names = ", ".join(file.name for file in files)
            raise UserError(
                f"{path}: cannot tell the splits of {names} apart. Give --data one file."
            )
        try:
            splits[split], own_ids[split] = _read_file(file, ids, need_images, problems)
        except _NoImagesError as error:
            # People often fetch all of COCO's annotations, and only its val images.
            if file == files[-1] and not splits:
                raise
            problems.append(f"{error}; this split is left out")
        except UserError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise UserError(
                f"{file}: not COCO's images, annotations and categories: {cause}"
            ) from error
    # An image that two files list is one example, so that it cannot be on both sides of a split.
    by_path = {example.image.path: example for split in splits.values() for example in split}
    splits = {name: [by_path[e.image.path] for e in split] for name, split in splits.items()}
    numbers = {
        split: tuple((ids | own).values()) for split, own in ({"all": ids} | own_ids).items()
    }
    return Dataset(path, tuple(ids), numbers, splits | {"all": [*by_path.values()]}, problems)


def _read_file(
    file: Path, ids: dict[str, int], need_images: bool, problems: list[str]
) -> tuple[list[Example], dict[str, int]]:
    if file.stat().st_size > MAX_JSON_BYTES:
        raise UserError(f"{file}: larger than the limit of {MAX_JSON_BYTES >> 30} GiB")
    content = json.loads(file.read_bytes())
    names = {
        c["id"]: c["name"].strip() for c in sorted(content["categories"], key=lambda c: c["id"])
    }
    for category_id, name in names.items():
        ids.setdefault(name, category_id)
    order = {name: label for label, name in enumerate(ids)}
    label_of = {category_id: order[name] for category_id, name in names.items()}

    objects, known = defaultdict(list), {image["id"] for image in content["images"]}
    for row in content["annotations"]:
        for key, choices in (("image_id", known), ("category_id", label_of)):
            if row[key] not in choices:
                raise UserError(f"{file}, annotation {row.get('id')}: unknown {key} {row[key]!r}")
        objects[row["image_id"]].append(row)

    file_names = [PureWindowsPath(image["file_name"]).as_posix() for image in content["images"]]
    folder = _image_folder(file, file_names[0]) if need_images and file_names else file
    examples = []
    for entry, name in zip(content["images"], file_names, strict=True):
        if need_images:
            stated = float(entry.get("width") or 0), float(entry.get("height") or 0)
            image = ImageFile.probe(folder / name).as_labelled(stated, file, problems)
        else:
            image = ImageFile(folder / name, int(entry["width"]), int(entry["height"]))
            if min(image.width, image.height) <= 0:
                raise UserError(f"{file}: image {entry['id']!r} has no width or height")
        arrays = _objects(objects[entry["id"]], image, label_of, file, problems)
        examples.append(Example(entry["id"], entry["file_name"], image, *arrays, arrays[-1]))
    return examples, {name: category_id for category_id, name in names.items()}


def _objects(
    rows: list[dict[str, Any]],
    image: ImageFile,
    label_of: dict[Any, int],
    file: Path,
    problems: list[str],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    boxes, labels, crowds = [], [], []
    for row in rows:
        try:
            x, y, width, height = map(float, row["bbox"])
        except (ValueError, TypeError) as error:
            raise UserError(
                f"{file}, annotation {row.get('id')}: bbox is not four numbers"
            ) from error
        box = max(x, 0), max(y, 0), min(x + width, image.width), min(y + height, image.height)
        if box[0] < box[2] and box[1] < box[3]:
            boxes.append(box)
            labels.append(label_of[row["category_id"]])
            crowds.append(int(row.get("iscrowd") or 0))
        else:
            where = f"{file}, annotation {row.get('id')}"
            problems.append(f"{where}: the box has no area inside the image, and is left out")
    return (
        np.array(boxes, np.float32).reshape(-1, 4),
        np.array(labels, np.int32),
        np.array(crowds, bool),
    )


def _image_folder(file: Path, first_image: str) -> Path:
    subset = file.stem.removeprefix("instances_")
    places = [
        root / part
        for root in (file.parent, file.parent.parent)
        for part in (subset, f"images/{subset}", ".", "images", "JPEGImages")
    ]
    for place in places:
        if (place / first_image).is_file():
            return place
    raise _NoImagesError(
        f"{file}: cannot find its image {first_image} beside it, in {subset}/ or in images/"
    )
