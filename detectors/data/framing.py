"""Which canvas an image goes on, and at what scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from detectors.data.placement import Placement
from detectors.data.records import Example
from detectors.errors import UserError
from detectors.structures import Canvas

_STEP = 32  # between canvas sides, at the least: each canvas costs a compilation


@dataclass(frozen=True)
class Framing:
    """`letterbox` and `stretch` fit every image to `canvas`.

    `short_side` scales an image's short side to the canvas's width, or less where its long side
    would pass `long_side_ratio` times that. It then lies in the corner of one of four canvases.
    """

    canvas: Canvas
    resize: str = "letterbox"
    long_side_ratio: float = 1000 / 600
    multiple: int = _STEP

    def __str__(self) -> str:
        if self.resize != "short_side":
            return str(self.canvas)
        return f"{self.canvas.width}, at most {self.canvas.width * self.long_side_ratio:.0f} long"

    def scales(self, width: float, height: float) -> tuple[float, float]:
        """Across and down."""
        if self.resize == "short_side":
            longest = max(width, height) / self.long_side_ratio
            return (self.canvas.width / max(min(width, height), longest),) * 2
        scales = self.canvas.width / width, self.canvas.height / height
        return scales if self.resize == "stretch" else (min(scales),) * 2

    def canvas_for(self, width: int, height: int) -> Canvas:
        """It depends on the image alone, so that its batch-mates cannot change a result."""
        if self.resize != "short_side":
            return self.canvas
        is_long = 3 * max(width, height) > 4 * min(width, height)
        ratio = self.long_side_ratio if is_long else min(4 / 3, self.long_side_ratio)
        short, long = (
            math.ceil(round(self.canvas.width * factor) / self._step) * self._step
            for factor in (1, ratio)
        )
        return Canvas(long, short) if width >= height else Canvas(short, long)

    @property
    def largest(self) -> Canvas:
        return self.canvas_for(2, 1)

    @property
    def canvases(self) -> list[Canvas]:
        return list(dict.fromkeys(self.canvas_for(*s) for s in ((4, 3), (2, 1), (3, 4), (1, 2))))

    def place(self, width: int, height: int) -> Placement:
        canvas, (across, down) = self.canvas_for(width, height), self.scales(width, height)
        size = (max(round(width * across), 1), max(round(height * down), 1))
        corner = (canvas.width - size[0]) // 2, (canvas.height - size[1]) // 2
        return Placement(
            canvas, (width, height), size, (0, 0) if self.resize == "short_side" else corner
        )

    def rescaled(self, ratios: Sequence[float]) -> list[Framing]:
        """On canvases of this shape, a step apart in width, from the first ratio to the second."""
        (width, height), step = self.canvas, self._step
        low, high = (max(round(width * ratio / step), 1) for ratio in ratios)
        return [
            replace(self, canvas=Canvas(n * step, max(round(n * height / width), 1) * step))
            for n in range(low, high + 1)
        ]

    def box_sizes(self, examples: Sequence[Example]) -> Float[np.ndarray, "m 2"]:
        """Widths and heights of the boxes that are trained on, in canvas pixels."""
        for example in examples:
            if min(example.image.width, example.image.height) <= 0:
                raise UserError(f"{example.image.path}: no width or height is given for it")
        scales = [self.scales(example.image.width, example.image.height) for example in examples]
        boxes = [example.boxes[~example.difficult] for example in examples]
        corners = np.concatenate(boxes)
        return (corners[:, 2:] - corners[:, :2]) * np.repeat(scales, list(map(len, boxes)), axis=0)

    @property
    def _step(self) -> int:
        return math.ceil(_STEP / self.multiple) * self.multiple
