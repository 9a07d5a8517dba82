"""Random changes to pixel values, which leave boxes where they are."""

from dataclasses import dataclass

import cv2
import numpy as np

from detectors.data.images import Pixels

_LEVELS = np.arange(256)
_HUES = 180  # steps of OpenCV's 8-bit hue in a turn
_SIXTH = _HUES // 6
_VIA_HSV = cv2.COLOR_RGB2HSV, cv2.COLOR_HSV2RGB
_VIA_MIRRORED_HSV = cv2.COLOR_BGR2HSV, cv2.COLOR_HSV2BGR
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

    def recolour(self, pixels: Pixels, rng: np.random.Generator) -> Pixels:
        """Darknet's changes of hue, saturation and value."""
        if pixels.size == 0 or (self.hue, self.saturation, self.value) == (0, 1, 1):
            return pixels
        thirds, turn = divmod(round(_HUES * rng.uniform(-self.hue, self.hue)) + _SIXTH, 2 * _SIXTH)
        turn -= _SIXTH
        gains = [rng.uniform(1, most) for most in (self.saturation, self.value)]
        gains = [gain if rng.random() < 0.5 else 1 / gain for gain in gains]
        # A byte's hue can rise a little past a whole turn, but cannot fall below zero. So each
        # third of a turn rotates the channels, and their reverse order turns the other way.
        there, back = _VIA_HSV if turn >= 0 else _VIA_MIRRORED_HSV
        change = np.array([[1, 0, 0, abs(turn)], [0, gains[0], 0, 0], [0, 0, gains[1], 0]])
        hsv = cv2.cvtColor(pixels.reshape(1, -1, 3), there)  # the end of each row is slow
        pixels = cv2.cvtColor(cv2.transform(hsv, change), back, hsv).reshape(pixels.shape)
        return np.roll(pixels, thirds, axis=2) if thirds else pixels

    def distort(self, pixels: Pixels, rng: np.random.Generator) -> Pixels:
        """The other changes."""
        if pixels.size == 0:
            return pixels

        def amount(most: float, signed: bool = False) -> float:
            return rng.uniform(-most * signed, most) if most and rng.random() < _CHANCE else 0.0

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


def _levels(values: np.ndarray) -> np.ndarray:
    return values.clip(0, 255).round().astype(np.uint8)
