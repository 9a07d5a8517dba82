"""The records that every dataset reader gives. Axis m counts the objects of one image."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, Int

from detectors.data.images import ImageFile

SMOKE_TEST_MARK = "SMOKE_TEST"  # a file in a generated dataset


@dataclass(frozen=True, eq=False, slots=True)
class Example:
    image_id: int | str  # as the dataset has it
    file_name: str
    image: ImageFile
    boxes: Float[np.ndarray, "m 4"]  # x1, y1, x2, y2 in continuous pixels, each with an area
    labels: Int[np.ndarray, " m"]  # indices into the dataset's classes
    difficult: Bool[np.ndarray, " m"]  # or a crowd: neither trained on nor counted in a score
    crowd: Bool[np.ndarray, " m"]  # nor is it background


@dataclass(frozen=True)
class Dataset:
    path: Path
    classes: tuple[str, ...]
    category_ids: dict[str, tuple[int, ...]]  # its numbers for them: in a split, or else in "all"
    splits: dict[str, list[Example]]  # always with "all"
    problems: list[str] = field(default_factory=list)  # each names its file

    @property
    def smoke_test(self) -> bool:
        return (self.path / SMOKE_TEST_MARK).exists()
