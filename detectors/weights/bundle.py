"""A whole model in one safetensors file. docs/export.md describes the format."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict
from jax.typing import DTypeLike
from safetensors.numpy import save_file

from detectors.errors import UserError
from detectors.files import replacing
from detectors.models.detector import Arrays, Detector, build_detector
from detectors.structures import MAX_SIDE, RESIZE_MODES, Canvas
from detectors.weights.torch_names import Tensors

FORMAT_VERSION = 1
METADATA_KEY = "jax-detectors"
USAGE = (
    "classes",
    "resize",
    "long_side_ratio",
    "min_score",
    "nms_iou",
    "max_detections",
    "proposal_source",
)


@dataclass(frozen=True)
class Bundle:
    arrays: Arrays
    model: dict[str, Any]  # as a config's section
    classes: tuple[str, ...]
    canvas: tuple[int, int]
    resize: str
    long_side_ratio: float
    min_score: float
    nms_iou: float
    max_detections: int
    proposal_source: str = "selective_search"

    def usage(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in USAGE}

    def settings(self) -> dict[str, Any]:
        """All but the weights."""
        form = {"format_version": FORMAT_VERSION, "model": self.model, "canvas": self.canvas}
        return form | self.usage()

    def detector(self, dtype: DTypeLike, checked: bool = True) -> Detector:
        """`checked` against the weights."""
        detector = build_detector(self.model, len(self.classes), dtype, Canvas(*self.canvas))
        if not checked:
            return detector
        expected = {key: x.shape for key, x in flatten_dict(detector.variable_shapes()).items()}
        found = {key: x.shape for key, x in self.arrays.items()}
        for key in sorted(expected.keys() | found.keys()):
            if found.get(key) != expected.get(key):
                raise UserError(
                    f"its {'/'.join(key[1:])} is {found.get(key, 'missing')}, "
                    f"and should be {expected.get(key, 'absent')}"
                )
        return detector

    def write(self, path: Path) -> None:
        metadata = {METADATA_KEY: json.dumps(self.settings())}
        tensors = {"/".join(key): np.ascontiguousarray(x) for key, x in self.arrays.items()}
        with replacing(path) as draft:
            draft.touch()
            usual_mode = draft.stat().st_mode  # safetensors would leave it private
            save_file(tensors, draft, metadata)
            draft.chmod(usual_mode)

    @classmethod
    def of(cls, tensors: Tensors, metadata: dict[str, str]) -> Bundle:
        settings = json.loads(metadata[METADATA_KEY])
        if (version := settings.pop("format_version")) > FORMAT_VERSION:
            raise UserError(f"it has format {version}: upgrade jax-detectors")
        # Importing a module runs it, so a file may not choose one.
        module = settings["model"]["name"].partition(":")[0]
        if module.rpartition(".")[0] != "detectors.models" and module not in sys.modules:
            raise UserError(
                f"its detector is from {module}. If you trust that, give --import, or import it."
            )
        if settings["resize"] not in RESIZE_MODES or max(settings["canvas"]) > MAX_SIDE:
            raise UserError("its canvas or resize mode is none that we write")
        if not str(settings.get("proposal_source")).startswith("selective_search"):
            settings["proposal_source"] = ""  # nor may it choose another model
        arrays = {tuple(key.split("/")): x for key, x in tensors.items()}
        return cls(arrays, **settings | {"classes": tuple(map(str, settings["classes"]))})
