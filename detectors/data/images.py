"""Image files as upright 8-bit RGB. Pillow reads their headers and OpenCV their pixels."""

import hashlib
import io
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import UInt8
from PIL import ExifTags, Image, UnidentifiedImageError

from detectors.errors import UserError
from detectors.files import replacing

Pixels = UInt8[np.ndarray, "h w 3"]

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff"}

MAX_PIXELS = 178_956_970  # Pillow's own limit
MAX_IMAGE_BYTES = 2**30

_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF")
_JPEG_SCAN, _JPEG_END = b"\xff\xda", b"\xff\xd9"
# The "grayscale" flags only ask for no BGR, and so combine with the one for RGB.
_REDUCED_DECODING = {
    1: cv2.IMREAD_COLOR_RGB,
    2: cv2.IMREAD_COLOR_RGB | cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_COLOR_RGB | cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_COLOR_RGB | cv2.IMREAD_REDUCED_GRAYSCALE_8,
}


@dataclass(frozen=True, slots=True)
class ImageFile:
    path: Path
    width: int  # of the image as it is used, so after any turn
    height: int
    turned: bool = False  # whether an EXIF orientation swaps the stored width and height
    follow_exif: bool = True
    jpeg: bool = False
    length: int = 0  # in bytes
    fetch: Callable[[], bytes] | None = None  # for an image inside another file

    @classmethod
    def probe(cls, path: Path, fetch: Callable[[], bytes] | None = None) -> ImageFile:
        """Reads the header alone."""
        try:
            with io.BytesIO(fetch()) if fetch else open(path, "rb") as file:
                if (length := file.seek(0, os.SEEK_END)) > MAX_IMAGE_BYTES:
                    raise ValueError(f"larger than the limit of {MAX_IMAGE_BYTES >> 20:,} MiB")
                image = Image.open(file)
                jpeg, tiff = image.format in ("JPEG", "MPO"), image.format == "TIFF"
                # The base method, since PNG's own decodes the whole file in search of a late tag.
                tags = Image.Image.getexif(image) if tiff or "exif" in image.info else {}
                turned = tags.get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        except UnidentifiedImageError as error:
            cause = f"not {', '.join(_FORMATS)}" if length else "it is empty"
            raise UserError(f"{path}: not a readable image ({cause})") from error
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise UserError(f"{path}: not a readable image ({error})") from error
        if math.prod(image.size) > MAX_PIXELS:
            raise UserError(f"{path}: larger than the limit of {MAX_PIXELS:,} pixels")
        # Pillow reports a TIFF's size with the turn applied already.
        width, height = image.size[::-1] if turned and not tiff else image.size
        return cls(path, width, height, turned, True, jpeg, length, fetch)

    def encoded(self) -> bytes:
        return self.fetch() if self.fetch else self.path.read_bytes()

    def fingerprint(self) -> bytes:
        return hashlib.sha256(self.encoded()).digest()

    @property
    def cut_short(self) -> bool:
        data = self.encoded() if self.jpeg else b""
        # An end marker before the last scan is a thumbnail's.
        return data.rfind(_JPEG_END) < data.rfind(_JPEG_SCAN)

    def as_stored(self) -> ImageFile:
        """With any EXIF orientation ignored."""
        width, height = (self.height, self.width) if self.turned else (self.width, self.height)
        return replace(self, width=width, height=height, turned=False, follow_exif=False)

    def as_labelled(
        self, stated: tuple[float, float], labels: Path, problems: list[str]
    ) -> ImageFile:
        """The image as its labeller saw it, going by the width and height that `labels` states."""
        if stated == (self.width, self.height):
            return self
        if self.turned and stated == (self.height, self.width):  # that tool ignored the orientation
            return self.as_stored()
        if all(side > 0 for side in stated):
            problems.append(
                f"{labels}: states a size of {stated[0]:g}x{stated[1]:g} for {self.path.name}; "
                f"its own {self.width}x{self.height} is used"
            )
        return self

    def read(self, scale: float = 1.0, rough: bool = False) -> Pixels:
        """The whole image, halved as often as drawing it at `scale` allows.

        With `rough`, a JPEG's decoder does the halving: much faster, but a few grey levels off.
        """
        shrink = _halvings(scale)
        # Only a fraction that divides the image leaves its edges where they are.
        fraction = math.gcd(shrink, 8, self.width, self.height) if rough and self.jpeg else 1
        flags = _REDUCED_DECODING[fraction] | (
            0 if self.follow_exif else cv2.IMREAD_IGNORE_ORIENTATION
        )
        # With an end marker, a JPEG that lacks its last bytes still decodes.
        encoded = self.encoded() + _JPEG_END
        pixels = cv2.imdecode(np.frombuffer(encoded, np.uint8), flags)
        if pixels is None:
            raise UserError(f"{self.path}: the image is damaged and cannot be decoded")
        if pixels.shape[:2] != (self.height // fraction, self.width // fraction):
            raise UserError(
                f"{self.path}: its header and its pixels disagree on size or orientation"
            )
        return reduce_for(pixels, scale * fraction)


def write_jpeg(path: Path, pixels: Pixels) -> None:
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    done, encoded = cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, 90))
    if not done:
        raise UserError(f"{path}: too large for a JPEG")
    with replacing(path) as draft:  # which also never writes through a link
        draft.write_bytes(encoded.tobytes())


def default_workers() -> int:
    """Threads that decode images."""
    return min(os.process_cpu_count() or 1, 16)


def reduce_for(pixels: Pixels, scale: float) -> Pixels:
    """Averages pixels down, so that bilinear sampling at `scale` then skips none."""
    shrink = _halvings(scale)
    if shrink == 1:
        return pixels
    size = (max(pixels.shape[1] // shrink, 1), max(pixels.shape[0] // shrink, 1))
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def _halvings(scale: float) -> int:
    """The power of two that brings `scale` to a half or more."""
    return 1 << max(math.ceil(-math.log2(scale)) - 1, 0)
