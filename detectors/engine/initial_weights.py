"""The weights that a run starts from: seeded ones, overlaid with what the config's `init` names."""

import re
from collections.abc import Sequence
from pathlib import Path

from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from detectors import downloads
from detectors.console import say
from detectors.data.class_names import match_classes, read_names
from detectors.engine.loading import load, refuse_pickle
from detectors.errors import UserError
from detectors.models.detector import Arrays, Detector, Variables
from detectors.weights import darknet, timm

_DARKNET_FILES = "https://pjreddie.com/media/files"
_DARKNET_BACKBONES = {
    remote.name: remote
    for remote in (
        downloads.Remote(
            f"{_DARKNET_FILES}/darknet53.conv.74",
            "2495c2690283e4e0bc2050cbd4660b77a8074e14e9c11150c6412fd63db496a7",
        ),
        downloads.Remote(f"{_DARKNET_FILES}/darknet19_448.conv.23", length=79_327_120),
    )
}


def frozen_layers(init: ConfigDict) -> tuple[str, ...]:
    """Only loaded weights are worth keeping as they are."""
    return tuple(init.frozen) if _given(init.weights) or _given(init.backbone) else ()


def initial_variables(
    detector: Detector, classes: Sequence[str], init: ConfigDict, seed: int
) -> Variables:
    expected = flatten_dict(detector.variable_shapes())
    source, loaded = "nothing", {}
    if _given(init.weights):
        source, loaded = (
            init.weights,
            _read_detector(Path(init.weights).expanduser(), detector, classes),
        )
    elif _given(init.backbone):
        source, loaded = init.backbone, _read_backbone(init.backbone, detector)

    for path, array in loaded.items():
        if path not in expected or array.shape != expected[path].shape:
            raise UserError(
                f"{source} does not fit this model, "
                f"which has no {'/'.join(path[1:])} of shape {array.shape}"
            )
    if loaded:
        untrained = ", ".join(_untrained(set(expected), set(loaded)))
        say(f"Loaded {source}. Untrained: {untrained or 'nothing'}")
    if len(loaded) == len(expected):
        return unflatten_dict(loaded)
    return unflatten_dict(flatten_dict(detector.initial_variables(seed)) | loaded)


def _given(source: str) -> bool:
    return source.lower() not in ("", "none")


def _read_detector(path: Path, detector: Detector, classes: Sequence[str]) -> Arrays:
    """Without the layers that are sized by the classes, if those are others."""
    if not path.exists():
        raise UserError(f"init.weights: there is no file or work folder {path}")
    refuse_pickle(path)
    if path.is_dir() or path.suffix == ".safetensors":
        model = load(path)
        for field in detector.CONVENTIONS:
            ours = getattr(detector, field)
            if (theirs := getattr(model.detector, field, ours)) != ours:
                raise UserError(f"init.weights: {path} needs --config.model.{field}={theirs}")
        arrays, same_classes = flatten_dict(model.variables), model.classes == tuple(classes)
    else:
        trained = darknet.with_classes_of(path, detector)
        arrays, same_classes = (
            darknet.read_whole(path, trained),
            trained.num_classes == len(classes),
        )
        if (names := path.with_suffix(".names")).exists():
            same_classes &= match_classes(read_names(names), classes) == [*range(len(classes))]
    if same_classes:
        return arrays
    one_more = detector.clone(num_classes=len(classes) + 1)
    ours, larger = (flatten_dict(form.variable_shapes()) for form in (detector, one_more))
    return {
        key: x
        for key, x in arrays.items()
        if key not in ours or ours[key].shape == larger[key].shape
    }


def _read_backbone(source: str, detector: Detector) -> Arrays:
    path = Path(source).expanduser()
    is_darknet = re.search(r"\.(weights|conv\.\d+)$", source)
    refuse_pickle(path)
    if not path.exists() and source in _DARKNET_BACKBONES:
        advice = "Or give --config.init.backbone its path, or none to train from scratch."
        with downloads.exclusively(source):
            [path] = downloads.fetch([_DARKNET_BACKBONES[source]], advice)
    if path.is_file():
        read = timm.read_backbone if path.suffix == ".safetensors" else darknet.read_first_layers
        return read(path, detector)
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) and not (
        is_darknet or path.suffix == ".safetensors"
    ):
        return timm.read_backbone(timm.download(source), detector)
    origin = " (Darknet's are at https://pjreddie.com/darknet/yolo/)" if is_darknet else ""
    raise UserError(
        f"init.backbone: there is no file {path}. Give --config.init.backbone the path of one"
        f"{origin}, a hub name such as timm/resnet18.a1_in1k, or none to train from scratch."
    )


def _untrained(expected: set[tuple[str, ...]], loaded: set[tuple[str, ...]]) -> list[str]:
    """The largest parts of the network that got nothing."""
    touched = {path[1:end] for path in loaded for end in range(2, len(path))}
    return sorted(
        {
            "/".join(
                next(path[1:end] for end in range(2, len(path) + 1) if path[1:end] not in touched)
            )
            for path in expected - loaded
        }
    )
