"""The records that every dataset reader gives. Axis m counts the objects of one image."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, Int

from detectors.data.class_names import match_classes
from detectors.data.images import ImageFile

SMOKE_TEST_MARK = "SMOKE_TEST"  # a file in a generated dataset

Id = int | str


@dataclass(frozen=True, eq=False, slots=True)
class Example:
    image_id: Id  # as the dataset has it
    file_name: str
    image: ImageFile
    boxes: Float[np.ndarray, "m 4"]  # x1, y1, x2, y2 in continuous pixels, each with an area
    labels: Int[np.ndarray, " m"]  # indices into the dataset's classes
    difficult: Bool[np.ndarray, " m"]  # or a crowd: neither trained on nor counted in a score
    crowd: Bool[np.ndarray, " m"]  # nor is it background
    proposals: Float[np.ndarray, "p 4"] | None = None  # for the detectors that are given them

    def relabelled(self, translation: np.ndarray) -> Example:
        """Without the objects whose new label is -1."""
        labels = translation[self.labels]
        kept = labels >= 0
        objects = (x[kept] for x in (self.boxes, labels, self.difficult, self.crowd))
        return Example(self.image_id, self.file_name, self.image, *objects)


@dataclass(frozen=True)
class Dataset:
    path: Path
    classes: tuple[str, ...]
    category_ids: dict[str, tuple[Id, ...]]  # its numbers for them: in a split, or else in "all"
    splits: dict[str, list[Example]]  # always with "all"
    problems: list[str] = field(default_factory=list)  # each names its file
    errors: list[str] = field(default_factory=list)  # problems that no run can go on with
    own_ids: bool = False  # whether `category_ids` are the files', and no count of ours
    names_file: Path | None = None  # that the user gave

    @property
    def smoke_test(self) -> bool:
        return (self.path / SMOKE_TEST_MARK).exists()

    def ids_in(self, split: str) -> tuple[Id, ...]:
        return self.category_ids.get(split, self.category_ids["all"])

    def with_classes(self, classes: Sequence[str]) -> Dataset:
        """Objects of other classes become background. A class that is new here has the id 0."""
        translation = np.array(match_classes(self.classes, classes), np.int32)
        old_labels = match_classes(classes, self.classes)
        examples = {example for split in self.splits.values() for example in split}
        new = {example: example.relabelled(translation) for example in examples}
        return replace(
            self,
            classes=tuple(classes),
            category_ids={
                split: tuple(ids[label] if label >= 0 else 0 for label in old_labels)
                for split, ids in self.category_ids.items()
            },
            splits={name: [new[e] for e in split] for name, split in self.splits.items()},
        )


def is_labelled(examples: Sequence[Example]) -> bool:
    """Whether there is an object to learn or to score."""
    return not all(example.difficult.all() for example in examples)
