"""What all readers share: boxes are clipped and checked here, and problems are collected."""

from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise, starmap
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detectors.data.class_names import read_names
from detectors.data.images import ImageFile
from detectors.data.paths import Finder, find_files
from detectors.data.records import Dataset, Example, Id
from detectors.errors import UserError

MAX_CLASSES = 100_000


class _Entry(NamedTuple):
    image_id: Id
    file_name: str
    image: ImageFile
    source: str  # what comes before an object's place in a message, as in "a.xml, object"


class Builder:
    """Images are known by their row. Objects wait in one table, to be checked all at once."""

    def __init__(self, path: Path, need_images: bool = True, names: Path | None = None) -> None:
        self.path, self.need_images, self.finder = path, need_images, Finder()
        self.problems: list[str] = []
        self.errors: list[str] = []
        self.splits: dict[str, list[int]] = {}
        self.classes: dict[str, int] = {}
        self.category_ids: dict[str, dict[str, Id]] = {}  # by split, where the files have them
        self._names_file = names.resolve() if names else None
        self._numbered: list[int] | None = None
        self._entries: list[_Entry] = []
        self._objects = array("d")
        self._places: list[object] = []

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        """Goes on to the next file, so that one check names them all."""
        try:
            yield
        except (UserError, OSError) as error:
            self.errors.append(str(error))

    def label(self, name: str) -> int:
        return self.classes.setdefault(name, len(self.classes))

    def number_classes(self, own: Sequence[str] | None, places: Sequence[Path]) -> None:
        """For formats that give classes by number: the dataset's `own` names, or a names file."""
        if own and self._names_file and read_names(self._names_file) != tuple(own):
            self.problems.append(f"{self._names_file}: not used, as the dataset names its classes")
        if not own and (file := self._names_file or _find_names_file(places)):
            own = read_names(file)
        if own:
            self._numbered = [self.label(name) for name in own]
        else:
            self.problems.append(f"{self.path}: no class names found. Give --names, or use numbers")

    def numbered_label(self, number: float, where: str) -> int:
        count = MAX_CLASSES if self._numbered is None else len(self._numbered)
        if not (number.is_integer() and 0 <= number < count):
            cause = "they may count from 1" if number == count else "the names may be another set's"
            raise UserError(
                f"{where}: class {number:g} is not from 0 to {count - 1}"
                + (f"; {cause}" if number >= count else "")
            )
        if self._numbered is not None:
            return self._numbered[int(number)]
        for missing in range(len(self.classes), int(number) + 1):
            self.label(str(missing))
        return int(number)

    def add_image(self, image_id: Id, file_name: str, image: ImageFile, source: str) -> int:
        self._entries.append(_Entry(image_id, file_name, image, source))
        return len(self._entries) - 1

    def add_object(
        self,
        row: int,
        place: object,
        label: int,
        box: Sequence[float],
        difficult: bool = False,
        crowd: bool = False,
    ) -> None:
        """`box` is in continuous pixels. `place` is its number, line or id, for messages."""
        self._objects.extend((row, label, difficult or crowd, crowd, *box))
        self._places.append(place)

    def finish(self, sort_classes: bool = False) -> Dataset:
        """`sort_classes` is for formats that have no class list."""
        table = self._usable_objects()
        rows, labels = table[:, 0], table[:, 1].astype(np.int32)
        classes = list(self.classes)
        if sort_classes:
            used = sorted(np.unique(labels).tolist(), key=classes.__getitem__)
            translation = np.zeros(len(classes), np.int32)
            translation[used] = range(len(used))
            classes, labels = [classes[label] for label in used], translation[labels]
        boxes, difficult, crowd = table[:, 4:].astype(np.float32), table[:, 2] > 0, table[:, 3] > 0
        ends = np.searchsorted(rows, range(len(self._entries) + 1)).tolist()
        examples = [
            Example(*entry[:3], boxes[own], labels[own], difficult[own], crowd[own])
            for entry, own in zip(self._entries, starmap(slice, pairwise(ends)), strict=True)
        ]
        splits = self._splits_of(examples)
        ids = self._ids(classes)
        notes = self.problems, self.errors, bool(self.category_ids), self._names_file
        return Dataset(self.path, tuple(classes), ids, splits, *notes)

    def _usable_objects(self) -> np.ndarray:
        """Clipped, and in the order of their images."""
        table = np.array(self._objects).reshape(-1, 8)
        rows, boxes = table[:, 0].astype(int), table[:, 4:]
        if len(boxes) and boxes.max() <= 1.01:
            source = self._entries[rows[0]].source
            self.errors.append(f"{source} {self._places[0]}: no box is in pixels; all end below 1")
        proper = np.all(boxes[:, 2:] > boxes[:, :2], axis=1)
        sizes = np.array([(e.image.width, e.image.height) * 2 for e in self._entries], float)
        sizes = sizes.reshape(-1, 4)[rows]
        boxes[:] = np.where(sizes > 0, boxes.clip(0, sizes), boxes).astype(np.float32)
        usable = np.all(boxes[:, 2:] > boxes[:, :2], axis=1)
        for index in np.flatnonzero(~usable):
            cause = "lies outside the image" if proper[index] else "has swapped corners or no area"
            where = f"{self._entries[rows[index]].source} {self._places[index]}"
            self.problems.append(f"{where}: the box {cause}, and is left out")
        return table[usable][np.argsort(rows[usable], kind="stable")]

    def _splits_of(self, examples: list[Example]) -> dict[str, list[Example]]:
        # An image that two files list is one example, so that it cannot be on both sides.
        paths = [str(example.image.path) for example in examples]
        by_path = dict(zip(paths, examples, strict=True))
        splits = {
            name: list(dict.fromkeys(by_path[paths[row]] for row in rows))
            for name, rows in self.splits.items()
            if rows or name == "train"  # one that is lost must not be replaced unnoticed
        }
        # A test set whose labels are withheld is no background.
        withheld = {
            example
            for name, split in splits.items()
            if name.startswith("test") and not any(len(e.boxes) for e in split)
            for example in split
        }
        return splits | {"all": [e for e in by_path.values() if e not in withheld]}

    def _ids(self, classes: list[str]) -> dict[str, tuple[Id, ...]]:
        usual: dict[str, Id] = {name: number for number, name in enumerate(classes, start=1)}
        for own in reversed(self.category_ids.values()):
            usual |= own
        return {
            split: tuple(own.get(name, usual[name]) for name in classes)
            for split, own in ({"all": usual} | self.category_ids).items()
        }


def is_names_file(name: str) -> bool:
    return name.lower().endswith(("classes.txt", ".names", ".labels"))


def _find_names_file(places: Sequence[Path]) -> Path | None:
    for place in places:
        files = find_files(place, {".txt", ".names", ".labels"}, recursive=False)
        lists = {read_names(file): file for file in files if is_names_file(file.name)}
        if len(lists) > 1:
            listed = " and ".join(file.name for file in lists.values())
            raise UserError(f"{place}: {listed} list different classes. Choose one with --names.")
        if lists:
            return next(iter(lists.values()))
    return None
