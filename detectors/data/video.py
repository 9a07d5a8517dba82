"""Video files, a frame at a time, through OpenCV's FFmpeg."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2

from detectors.data.images import Pixels
from detectors.errors import UserError
from detectors.files import replacing

SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv"}

_USUAL_RATE = 25.0  # for a file that states none
_LEAST_SHARE = 0.9  # of the frames that a file states, which for some formats is an estimate


@dataclass(frozen=True)
class VideoFile:
    path: Path
    rate: float
    length: int  # in frames; 0 if it is not stated

    @classmethod
    def probe(cls, path: Path) -> VideoFile:
        with _capture(path) as capture:
            rate, length = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
        return cls(path, rate if 0 < rate < math.inf else _USUAL_RATE, max(int(length), 0))

    def frames(self) -> Iterator[Pixels]:
        count = 0
        with _capture(self.path) as capture:
            while (frame := capture.read())[0]:
                count += 1
                yield cv2.cvtColor(frame[1], cv2.COLOR_BGR2RGB)
        if count < max(_LEAST_SHARE * self.length - 1, 1):
            raise UserError(f"{self.path}: only {count} of its {self.length} frames can be read")


@contextmanager
def video_writer(
    path: Path, rate: float, width: int, height: int
) -> Iterator[Callable[[Pixels], None]]:
    """MPEG-4, without sound. An odd side gains a pixel, since that format has none."""
    size = width + width % 2, height + height % 2
    with replacing(path, keep_suffix=True) as draft:
        writer = cv2.VideoWriter(str(draft.absolute()), cv2.VideoWriter.fourcc(*"mp4v"), rate, size)
        if not writer.isOpened():
            raise UserError(f"{path} could not be written")

        def write(pixels: Pixels) -> None:
            even = cv2.copyMakeBorder(pixels, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
            writer.write(cv2.cvtColor(even, cv2.COLOR_RGB2BGR))

        try:
            yield write
        finally:
            writer.release()


@contextmanager
def _capture(path: Path) -> Iterator[cv2.VideoCapture]:
    capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    try:
        if not capture.isOpened():
            raise UserError(f"{path}: not a readable video")
        yield capture
    finally:
        capture.release()
