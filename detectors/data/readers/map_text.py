"""The mAP tools' text files, one for each image: `class box [difficult]` or `class score box`.

Those tools count pixels as VOC does, both ends included, and take x + width for the last pixel.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from detectors.data.builder import Builder, is_names_file
from detectors.data.images import ImageFile
from detectors.data.paths import relative_names
from detectors.errors import UserError
from detectors.files import read_lines


class Line(NamedTuple):
    number: int
    name: str
    box: tuple[float, float, float, float]  # in continuous pixels
    score: float
    difficult: bool


def text_files(folder: Path) -> list[str]:
    return [name for name in relative_names(folder, {".txt"}) if not is_names_file(name)]


def read_truth(builder: Builder, box_format: str) -> None:
    """There are no images, so sizes stay unknown."""
    for file in text_files(builder.path):
        path, name = builder.path / file, file.rpartition(".")[0]
        row = builder.add_image(name, file, ImageFile(path, 0, 0), f"{path}, line")
        with builder.noting_errors():
            for line in parse(path, box_format, scored=False):
                label = builder.label(line.name)
                builder.add_object(row, line.number, label, line.box, line.difficult)


def parse(path: Path, box_format: str, scored: bool) -> Iterator[Line]:
    count = 5 if scored else 4
    for number, text in enumerate(read_lines(path), start=1):
        if not (words := text.split()):
            continue
        if difficult := words[-1].lower() == "difficult":
            words.pop()
        name = " ".join(words[:-count])
        try:
            values = [float(word) for word in words[-count:]]
        except ValueError:
            values = [math.nan]
        if not name or not math.isfinite(sum(values)):
            expected = f"class{' score' * scored} and four numbers"
            raise UserError(f"{path}, line {number}: expected {expected}, found {text[:80]!r}")
        x1, y1, x2, y2 = values[-4:]
        if box_format == "xywh":
            x2, y2 = x1 + x2, y1 + y2
        if x2 < x1 - 1 or y2 < y1 - 1:
            hint = "; if these are sizes, give --box-format xywh" * (box_format == "xyxy")
            raise UserError(f"{path}, line {number}: the box ends before it starts{hint}")
        if not scored and 0 < max(values) <= 1 and not all(x.is_integer() for x in values):
            raise UserError(f"{path}, line {number}: not in pixels. YOLO labels need their images.")
        yield Line(number, name, (x1 - 1, y1 - 1, x2, y2), values[0] if scored else 1, difficult)
