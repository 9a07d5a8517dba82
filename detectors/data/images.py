"""Image files as upright 8-bit RGB. Pillow reads their headers and OpenCV their pixels."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import UInt8
from PIL import ExifTags, Image

from detectors.errors import UserError

Pixels = UInt8[np.ndarray, "h w 3"]

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff"}

_JPEG_END = b"\xff\xd9"
_REDUCED_DECODING = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}


@dataclass(frozen=True, slots=True)
class ImageFile:
    path: Path
    width: int  # of the image as it is used, so after any turn
    height: int
    turned: bool = False  # whether an EXIF orientation swaps the stored width and height
    follow_exif: bool = True
    jpeg: bool = False

    @classmethod
    def probe(cls, path: Path) -> "ImageFile":
        """Reads the header alone."""
        try:
            with Image.open(path) as image:
                # The base method, since PNG's own decodes the whole file in search of a late tag.
                turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
                # Pillow reports a TIFF's size with the turn applied already.
                swap = turned and image.format != "TIFF"
                width, height = image.size[::-1] if swap else image.size
                return cls(path, width, height, turned, jpeg=image.format in ("JPEG", "MPO"))
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise UserError(f"{path}: not a readable image ({error})") from error

    def as_labelled(
        self, stated: tuple[float, float], labels: Path, problems: list[str]
    ) -> "ImageFile":
        """The image as its labeller saw it, going by the width and height that `labels` states."""
        if stated == (self.width, self.height):
            return self
        if self.turned and stated == (self.height, self.width):  # that tool ignored the orientation
            return replace(
                self, width=self.height, height=self.width, turned=False, follow_exif=False
            )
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
        encoded = self.path.read_bytes() + _JPEG_END
        pixels = cv2.imdecode(np.frombuffer(encoded, np.uint8), flags)
        if pixels is None:
            raise UserError(f"{self.path}: the image is damaged and cannot be decoded")
        if pixels.shape[:2] != (self.height // fraction, self.width // fraction):
            raise UserError(
                f"{self.path}: its header and its pixels disagree on size or orientation"
            )
        return cv2.cvtColor(reduce_for(pixels, scale * fraction), cv2.COLOR_BGR2RGB)


def check_decodable(images: Sequence[ImageFile], workers: int) -> None:
    """Raises now what would otherwise stop a run hours in."""
    with ThreadPoolExecutor(workers) as pool:
        for _ in pool.map(lambda image: image.read(1 / 16, rough=True).size, images):
            pass


def reduce_for(pixels: Pixels, scale: float) -> Pixels:
    """Averages pixels down, so that bilinear sampling at `scale` then skips none."""
    shrink = _halvings(scale)
    if shrink == 1:
        return pixels
    size = (max(pixels.shape[1] // shrink, 1), max(pixels.shape[0] // shrink, 1))
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def find_files(folder: Path, suffixes: set[str], recursive: bool = True) -> list[Path]:
    """In order of name, in any letter case, leaving out hidden files and folders."""
    return sorted(
        path
        for path in folder.glob("**/*" if recursive else "*")
        if path.suffix.lower() in suffixes
        and not any(part.startswith(".") for part in path.parts[len(folder.parts) :])
        and not path.is_dir()
    )


def _halvings(scale: float) -> int:
    """The power of two that brings `scale` to a half or more."""
    return 1 << max(math.ceil(-math.log2(scale)) - 1, 0)
