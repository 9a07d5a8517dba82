"""Predictions that know their picture, and so can draw themselves in a notebook."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image

from detectors import drawing
from detectors.data.images import Pixels
from detectors.structures import Prediction

_SHOWN_PICTURES, _SHEET_SIDE = 16, 1200


class Found(Prediction):
    _read: Callable[[], Pixels]

    @classmethod
    def in_picture(cls, prediction: Prediction, read: Callable[[], Pixels]) -> Found:
        found = cls(*prediction)
        found._read = read
        return found

    def select(self, mask: np.ndarray) -> Found:
        return self.in_picture(super().select(mask), self._read)

    def draw(self, longest_side: int | None = None) -> Image.Image:
        picture = Image.fromarray(self._read())
        width = picture.width
        picture.thumbnail((longest_side or max(picture.size),) * 2)
        boxes = self.boxes * picture.width / width
        return drawing.draw(np.asarray(picture), self._replace(boxes=boxes))

    def _repr_png_(self) -> bytes:
        return _png(self.draw(_SHEET_SIDE))


class FoundList(list[Found]):
    def _repr_png_(self) -> bytes | None:
        shown = self[:_SHOWN_PICTURES]
        side = int(_SHEET_SIDE / np.ceil(np.sqrt(len(shown) or 1)))
        return _png(drawing.contact_sheet([found.draw(side) for found in shown])) if shown else None


def _png(picture: Image.Image) -> bytes:
    picture.save(content := io.BytesIO(), "PNG", compress_level=1)
    return content.getvalue()
