"""Boxes drawn on pictures."""

import colorsys
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from detectors.fonts import legible
from detectors.structures import Prediction

_GOLDEN_TURN = 0.618034  # successive classes get hues that are far apart
_GAP = 4


def draw(
    pixels: np.ndarray, found: Prediction, truth: np.ndarray | None = None, scores: bool = True
) -> Image.Image:
    """Labelled boxes in their class's colour, over `truth` boxes in white."""
    picture = Image.fromarray(pixels)
    pen = ImageDraw.Draw(picture)
    line = max(round(max(picture.size) / 320), 1)
    letter = max(round(max(picture.size) / 40), 10)
    for box in [] if truth is None else truth:
        pen.rectangle(box.tolist(), outline="black", width=line + 1)
        pen.rectangle(box.tolist(), outline="white", width=line)
    # The best comes last, and so on top.
    for box, score, label in reversed(
        list(zip(found.boxes, found.scores, found.labels, strict=True))
    ):
        colour = tuple(
            round(255 * c) for c in colorsys.hsv_to_rgb(label * _GOLDEN_TURN % 1 + 0.14, 0.75, 1)
        )
        pen.rectangle(box.tolist(), outline=colour, width=line + 1)
        name, font = legible(found.classes[label], letter)
        text = f"{name} {score:.2f}" if scores else name
        _, _, width, height = pen.textbbox((line, 0), text, font)
        left, top = max(min(box[0], picture.width - width), 0), max(box[1] - height - line, 0)
        pen.rectangle((left, top, left + width + line, top + height + line), fill=colour)
        pen.text((left + line, top), text, "black", font)
    return picture


def contact_sheet(pictures: Sequence[Image.Image]) -> Image.Image:
    columns = math.ceil(math.sqrt(len(pictures)))
    rows = math.ceil(len(pictures) / columns)
    width, height = np.max([picture.size for picture in pictures], axis=0) + _GAP
    sheet = Image.new("RGB", (columns * width - _GAP, rows * height - _GAP), "white")
    for number, picture in enumerate(pictures):
        row, column = divmod(number, columns)
        sheet.paste(picture, (column * width, row * height))
    return sheet
