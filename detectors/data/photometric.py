"""Random changes to pixel values, which leave boxes where they are."""

from dataclasses import dataclass

import cv2
import numpy as np

from detectors.data.images import Pixels

_LEVELS = np.arange(256)
_HUES = 180  # steps of OpenCV's 8-bit hue in a turn
_CHANCE = 0.5  # of each change other than Darknet's hue, saturation and value


@dataclass(frozen=True)
class Photometric:
    """The most that each change may be. The defaults change nothing."""

    hue: float = 0.0
    saturation: float = 1.0
    value: float = 1.0
    brightness: float = 0.0
    contrast: float = 1.0
    blur: float = 0.0
    sharpen: float = 0.0
    noise: float = 0.0
    pixel_dropout: float = 0.0

    def distort(self, pixels: Pixels, rng: np.random.Generator) -> Pixels:
        if pixels.size == 0:
            return pixels

        def amount(most: float, signed: bool = False) -> float:
            return rng.uniform(-most * signed, most) if most and rng.random() < _CHANCE else 0.0

        if (self.hue, self.saturation, self.value) != (0, 1, 1):
            pixels = self._recolour(pixels, rng)
        shift, log_gain = amount(self.brightness, True), amount(np.log(self.contrast), True)
        if shift or log_gain:
            pixels = cv2.LUT(
                pixels, _levels((_LEVELS - 128) * np.exp(log_gain) + 128 + 255 * shift)
            )
        if sigma := amount(self.blur):
            pixels = cv2.GaussianBlur(pixels, (0, 0), sigma)
        if strength := amount(self.sharpen):
            pixels = cv2.addWeighted(pixels, 1 + strength, cv2.blur(pixels, (3, 3)), -strength, 0)
        if spread := amount(self.noise):
            pixels = _levels(pixels + 255 * spread * rng.standard_normal(pixels.shape, np.float32))
        if share := amount(self.pixel_dropout):
            pixels = pixels * (rng.random((*pixels.shape[:2], 1), np.float32) >= share)
        return pixels

    def _recolour(self, pixels: Pixels, rng: np.random.Generator) -> Pixels:
        turn = round(_HUES * rng.uniform(-self.hue, self.hue)) % _HUES
        gains = [rng.uniform(1, most) for most in (self.saturation, self.value)]
        gains = [gain if rng.random() < 0.5 else 1 / gain for gain in gains]
        # Arithmetic takes a third of the time of a table for three channels.
        hsv = cv2.transform(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), np.diag([1, *gains]))
        if turn:
            back = np.frombuffer(bytes((_HUES - turn, 0, 0)) * hsv.shape[1], np.uint8)
            # Modulo: where subtracting underflows, the sum is the smaller of the two.
            hsv = np.minimum(hsv - back.reshape(-1, 3), cv2.add(hsv, np.array([turn, 0.0, 0, 0])))
        return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB, hsv)


def _levels(values: np.ndarray) -> np.ndarray:
    return values.clip(0, 255).round().astype(np.uint8)
