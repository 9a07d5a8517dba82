"""What can be predicted on, as pixels."""

import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from detectors.data.images import ImageFile, Pixels
from detectors.errors import UserError

Source = str | os.PathLike[str] | ImageFile | Image.Image | np.ndarray


def opened(source: Source) -> ImageFile | Pixels:
    """A file is not decoded yet, since it may be wanted at a fraction of its size."""
    if isinstance(source, ImageFile):
        return source
    if isinstance(source, str | os.PathLike):
        return ImageFile.probe(Path(source).expanduser())
    if isinstance(source, Image.Image):
        upright = ImageOps.exif_transpose(source)
        if upright.mode.startswith("I;16"):  # Pillow's own conversion would saturate
            upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
        source = np.asarray(upright.convert("RGB"))
    pixels = np.asarray(source)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or pixels.size == 0:
        raise UserError(
            f"expected uint8 RGB of shape (height, width, 3), not {pixels.dtype} {pixels.shape}"
        )
    return pixels


def pixels_of(source: Source) -> Pixels:
    image = opened(source)
    return image.read() if isinstance(image, ImageFile) else image
