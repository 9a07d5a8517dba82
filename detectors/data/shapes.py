"""Generated pictures of shapes, written as a VOC folder. A smoke test, and no benchmark."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw

from detectors.data.records import SMOKE_TEST_MARK
from detectors.files import replacing

CLASSES = ("circle", "square", "triangle")

_WIDTH, _HEIGHT = 192, 144
_OBJECT = (
    "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin>"
    "<xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
)


def write_shapes(folder: Path, seed: int, train: int = 800, val: int = 100) -> Path:
    """Writes the dataset, unless it is there already."""
    if folder.exists():
        return folder
    rng = np.random.default_rng(seed)
    with replacing(folder) as draft:
        for part in ("images", "annots"):
            (draft / part).mkdir(parents=True, exist_ok=True)
        for split, count in (("train", train), ("val", val)):
            names = [f"{split}{number:04}" for number in range(count)]
            for name in names:
                image, objects = _draw(rng)
                image.save(draft / "images" / f"{name}.jpg", quality=92)
                (draft / "annots" / f"{name}.xml").write_text(f"<annotation>{objects}</annotation>")
            (draft / f"{split}.txt").write_text("\n".join(names))
        (draft / SMOKE_TEST_MARK).write_text("Generated shapes, to test an installation.\n")
    return folder


def _draw(rng: np.random.Generator) -> tuple[Image.Image, str]:
    blotches = rng.integers(20, 110, (4, 5, 3), np.uint8)
    image = Image.fromarray(cv2.resize(blotches, (_WIDTH, _HEIGHT), interpolation=cv2.INTER_CUBIC))
    pen, objects = ImageDraw.Draw(image), ""
    taken = np.zeros((_HEIGHT, _WIDTH), bool)
    for _ in range(rng.integers(1, 6)):
        side = int(rng.integers(24, 72))
        left, top = rng.integers((_WIDTH - side, _HEIGHT - side)).tolist()
        right, bottom = left + side - 1, top + side - 1  # the last pixels, as Pillow takes them
        region = taken[top : bottom + 1, left : right + 1]
        if region.any():
            continue
        region[:] = True
        name, colour = CLASSES[rng.integers(3)], tuple(rng.integers(120, 256, 3).tolist())
        if name == "circle":
            pen.ellipse((left, top, right, bottom), colour)
        elif name == "square":
            pen.rectangle((left, top, right, bottom), colour)
        else:
            pen.polygon([(left, bottom), (right, bottom), ((left + right) / 2, top)], colour)
        objects += _OBJECT.format(name, left + 1, top + 1, right + 1, bottom + 1)
    return image, objects
