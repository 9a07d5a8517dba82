"""An exported `.onnx` in onnxruntime, so that `eval` and `predict` can check it."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from detectors.console import say
from detectors.data.sources import Source
from detectors.engine.predictor import Predictor, Prepared
from detectors.errors import UserError
from detectors.structures import DISPLAY_SCORE, Detections, Prediction
from detectors.weights.bundle import METADATA_KEY, Bundle


@dataclass(frozen=True, eq=False, repr=False)
class OnnxPredictor(Predictor):
    session: Any = None

    @classmethod
    def open(cls, path: Path) -> OnnxPredictor:
        try:
            session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no other base
            raise UserError(f"{path}: not a readable ONNX model ({error})") from error
        settings = json.loads(session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, "{}"))
        if settings.pop("raw", True):
            raise UserError(f"{path} was not exported by jax-detectors with its decoding and NMS")
        del settings["canvases"]
        bundle = Bundle.of({}, {METADATA_KEY: json.dumps(settings)})
        return cls(
            bundle.detector(np.float32, checked=False), {}, **bundle.usage(), session=session
        )

    def adjusted(
        self, size: int | None = None, proposals: int | None = None, **settings: Any
    ) -> Predictor:
        if any(value is not None for value in (size, proposals, *settings.values())):
            raise UserError("an ONNX model's size, resizing and limits are set when it is exported")
        return self

    def stream(
        self, images: Iterable[Source], score: float = DISPLAY_SCORE, tile: int | None = None
    ) -> Iterator[Prediction]:
        if score < self.min_score:
            say(f"Warning: this model was exported to keep only scores above {self.min_score}")
        return super().stream(images, max(score, self.min_score), tile)

    def bundled(self) -> Bundle:
        raise UserError("an ONNX model cannot be exported again: start from its work folder")

    def _queue(self, images: Sequence[Prepared], score: float) -> Callable[[], Detections]:
        names, outputs = [entry.name for entry in self.session.get_inputs()], []
        for image in images:
            inputs = image.pixels[None], image.placement.window[None]
            outputs.append(self.session.run(None, dict(zip(names, inputs, strict=False))))
        found = Detections(*map(np.concatenate, zip(*outputs, strict=True)))  # type: ignore[arg-type]
        return lambda: found._replace(valid=found.valid & (found.scores > score))
