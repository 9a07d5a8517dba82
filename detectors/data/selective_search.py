"""Selective search (Uijlings et al., 2013), in OpenCV's fast mode. Files' boxes are cached."""

import hashlib
import io
import re
import uuid
from dataclasses import dataclass

import cv2
import numpy as np

from detectors.data.images import ImageFile, Pixels
from detectors.data.placement import Boxes
from detectors.downloads import cache_folder
from detectors.errors import UserError

NAME = "selective_search"

_VERSION = 1  # of what the cache holds


@dataclass(frozen=True)
class SelectiveSearch:
    side: int = 500  # the longer one, at which an image is searched

    @classmethod
    def named(cls, source: str) -> SelectiveSearch | None:
        """`selective_search`, or `selective_search:300` for another side."""
        if not source.startswith(NAME):
            return None
        found = re.fullmatch(rf"{NAME}(?::(\d+))?", source)
        if not found or not 32 <= int(found[1] or cls.side) <= 2000:
            raise UserError(f"expected {NAME}, or {NAME}:SIDE from 32 to 2000, not {source!r}")
        return cls(int(found[1] or cls.side))

    def __call__(self, image: ImageFile | Pixels) -> Boxes:
        if not isinstance(image, ImageFile):
            return self._search(image)
        settings = f"{_VERSION} {self.side} {image.follow_exif} {cv2.__version__}".encode()
        key = hashlib.sha256(settings + image.fingerprint()).hexdigest()
        path = cache_folder() / "proposals" / key[:2] / f"{key}.npy"
        if not path.exists():
            np.save(content := io.BytesIO(), self._search(image.read()))
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(uuid.uuid4().hex)  # another worker may be at the same image
            draft.write_bytes(content.getvalue())
            draft.replace(path)
        return np.load(path)

    def _search(self, pixels: Pixels) -> Boxes:
        if not hasattr(cv2, "ximgproc"):
            raise UserError(
                "selective search needs OpenCV's contrib build: uninstall opencv-python and "
                "opencv-python-headless, and install opencv-contrib-python-headless again"
            )
        size = np.array(pixels.shape[1::-1])
        small = np.maximum(size * self.side // size.max(), 8)
        resized = cv2.resize(pixels, small.tolist(), interpolation=cv2.INTER_AREA)
        search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
        search.setBaseImage(cv2.cvtColor(resized, cv2.COLOR_RGB2BGR))
        search.switchToSelectiveSearchFast()
        # OpenCV ranks by merge order times C's rand(), which differs from call to call. Size
        # stands in for that order here, and the draw is seeded.
        x, y, width, height = np.unique(np.reshape(search.process(), (-1, 4)), axis=0).T
        by_size = np.argsort(-width * height, kind="stable")
        ranks = np.random.default_rng(0).random(len(by_size)) * np.arange(len(by_size))
        boxes = np.column_stack([x, y, x + width, y + height])[by_size[np.argsort(ranks)]]
        return (boxes * np.tile(size / small, 2)).astype(np.float32)
