"""Other tools' detections: COCO's results list, or a folder of the mAP tools' text files."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import msgspec
import numpy as np

from detectors.data.class_names import match_classes
from detectors.data.readers import map_text
from detectors.data.records import Dataset, Example, Id
from detectors.data.splits import Split
from detectors.errors import UserError
from detectors.files import read_json
from detectors.structures import Prediction


class _Result(msgspec.Struct, gc=False):
    bbox: tuple[float, float, float, float]
    score: float
    image_id: Id | None = None
    category_id: Id | None = None
    file_name: str | None = None
    category_name: str | None = None


class _Row(NamedTuple):
    image: tuple[str | None, Id | None]  # its file name and its id
    class_name: str
    values: tuple[float, ...]  # corners and score


class Imported(NamedTuple):
    source: Path
    box_format: str
    predictions: list[Prediction]  # for each image of the split
    unknown_classes: list[str]
    remarks: list[str]


def read_detections(path: Path, dataset: Dataset, split: Split, box_format: str) -> Imported:
    if not path.exists():
        raise UserError(f"{path}: no such file or folder")
    remarks: list[str] = []
    rows = list(
        _text_rows(path, box_format) if path.is_dir() else _json_rows(path, dataset, split, remarks)
    )
    if rows and max(max(row.values[:4]) for row in rows) <= 2:
        raise UserError(f"{path}: its boxes must be in pixels, and all are below 2")
    if rows and all(0 <= row.values[3] - row.values[1] - 1 <= 1 < row.values[4] for row in rows):
        raise UserError(f"{path}: the score seems to come last, and must follow the class")
    names = sorted({row.class_name for row in rows})
    labels = dict(zip(names, _match_spaced(names, dataset.classes), strict=True))
    unknown = [name for name, label in labels.items() if label < 0]
    if names and unknown == names:
        raise UserError(
            f"no class of {path} ({', '.join(names[:20])}) "
            f"is in {dataset.path} ({', '.join(dataset.classes[:20])})"
        )

    indexes = _ImageIndex(split.examples), _ImageIndex(dataset.splits["all"])
    examples = {}
    for image in {row.image for row in rows}:
        examples[image] = indexes[0].find(*image) or indexes[1].find(*image)
        if examples[image] is None:
            raise UserError(
                f"{path}: no single image of {dataset.path} is {image[0] or image[1]!r}"
            )
    found = defaultdict(list)
    for row in rows:
        if labels[row.class_name] >= 0:
            found[examples[row.image]].append((*row.values, labels[row.class_name]))
    if outside := len(found.keys() - set(split.examples)):
        if outside == len(found):
            raise UserError(f"{path}: none of its images is in {split.name}. Give --split.")
        remarks.append(f"{path}: {outside} of its images are not in {split.name}, and not scored")
    predictions = [_prediction(found[example], dataset.classes) for example in split.examples]
    return Imported(path, box_format, predictions, unknown, remarks)


def _prediction(rows: list[tuple[float, ...]], classes: tuple[str, ...]) -> Prediction:
    table = np.array(rows, float).reshape(-1, 6)
    table = table[np.argsort(-table[:, 4], kind="stable")]
    return Prediction(table[:, :4], table[:, 4], table[:, 5].astype(np.int32), classes)


def _json_rows(path: Path, dataset: Dataset, split: Split, remarks: list[str]) -> Iterator[_Row]:
    results = read_json(path, list[_Result], "COCO's results list")
    names = dict(zip(map(str, dataset.ids_in(split.name)), dataset.classes, strict=True))
    if not dataset.own_ids and any(result.category_name is None for result in results):
        listed = ", ".join(f"{number} {name}" for number, name in list(names.items())[:5])
        remarks.append(f"{path} names no classes, so its ids are read as {listed}, and so on")
    for index, result in enumerate(results):
        name = result.category_name or names.get(str(result.category_id))
        if name is None and not dataset.own_ids and str(result.category_id) in ("0", "None"):
            raise UserError(
                f"{path}, entry {index}: category_id must count the sorted classes from 1, "
                f"and is {result.category_id}. Add a category_name to each entry."
            )
        x, y, width, height = result.bbox
        if min(width, height) < 0 or not math.isfinite(sum(result.bbox) + result.score):
            raise UserError(f"{path}, entry {index}: expected a score and x, y, width, height")
        values = x, y, x + width, y + height, result.score
        yield _Row((result.file_name, result.image_id), name or f"id {result.category_id}", values)


def _text_rows(folder: Path, box_format: str) -> Iterator[_Row]:
    if not (files := map_text.text_files(folder)):
        raise UserError(f"{folder} holds no .txt file")
    for file in files:
        for line in map_text.parse(folder / file, box_format, scored=True):
            yield _Row((file, None), line.name, (*line.box, line.score))


def _match_spaced(names: Sequence[str], classes: Sequence[str]) -> list[int]:
    """Text files have underscores for the spaces in a name."""
    spaced = {"_".join(name.split()): name for name in classes} | {name: name for name in classes}
    return match_classes([spaced.get(name, name) for name in names], classes)


class _ImageIndex:
    """By file name, else by id, else by the name without its folder, suffix and leading zeros."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self._examples: dict[tuple[str, str], list[Example]] = defaultdict(list)
        for example in examples:
            for key in self._keys(example.file_name, example.image_id):
                self._examples[key].append(example)

    def find(self, file_name: str | None, image_id: Id | None) -> Example | None:
        # Beside a file name, an id may be the other tool's own count.
        keys = self._keys(file_name, None if file_name else image_id)
        matches = (self._examples.get(key, []) for key in keys)
        return next((found[0] for found in matches if len(found) == 1), None)

    @staticmethod
    def _keys(file_name: str | None, image_id: Id | None) -> list[tuple[str, str]]:
        path = PureWindowsPath(file_name or f"{image_id}.jpg")
        keys = [("path", path.as_posix().removesuffix(path.suffix))] if file_name else []
        keys += [] if image_id is None else [("id", str(image_id))]
        return [*keys, ("stem", path.stem.lstrip("0"))]
