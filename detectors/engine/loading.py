"""Opens a trained model: a work folder, a safetensors file, or Darknet's files."""

import os
from dataclasses import replace
from pathlib import Path

from flax.traverse_util import unflatten_dict

from detectors.console import say
from detectors.data import class_names
from detectors.data.paths import find_files
from detectors.engine.devices import compute_dtype
from detectors.engine.predictor import Predictor
from detectors.errors import UserError, needing_extra
from detectors.models.darknet import OPENCV_EPSILON, DarknetModel, blueprint, read_cfg
from detectors.models.official import OFFICIAL
from detectors.weights import darknet, torchvision
from detectors.weights.bundle import METADATA_KEY, Bundle
from detectors.weights.torch_names import read_safetensors

AnyPath = str | os.PathLike[str]


def load(
    model: AnyPath,
    cfg: AnyPath | None = None,
    names: AnyPath | None = None,
    epsilon: float | None = None,
) -> Predictor:
    """Takes a work folder, its `checkpoints/best`, a `.safetensors`, an `.onnx` or a `.weights`.

    The other arguments are for other programs' weights: Darknet's cfg file or a shipped name such
    as `yolov3`, a file of class names, and batch norm's epsilon. Both files are looked for beside
    the weights.
    """
    path = Path(model).expanduser()
    if not path.exists():
        raise UserError(f"{path}: no such file or folder")
    refuse_pickle(path)
    if path.is_file() and path.suffix == ".safetensors" and cfg is None:
        return _load_safetensors(path, names, epsilon)
    if path.is_file() and path.suffix == ".onnx":
        with needing_extra("onnx"):
            from detectors.engine.onnx_predictor import OnnxPredictor
        return OnnxPredictor.open(path)
    if path.is_file():
        if path.suffix != ".weights" and cfg is None:
            raise UserError(
                f"{path}: expected a work folder, a .safetensors, an .onnx or a .weights"
            )
        return _load_darknet(
            path, str(cfg or path), names, OPENCV_EPSILON if epsilon is None else epsilon
        )
    if (cfg, names, epsilon) != (None, None, None):
        raise UserError(f"{path} is a folder; cfg, names and epsilon are for a Darknet .weights")
    return _load_run(path)


def names_its_classes(path: Path) -> bool:
    is_bundle = path.is_file() and path.suffix == ".safetensors"
    return METADATA_KEY in read_safetensors(path)[1] if is_bundle else path.is_dir()


def refuse_pickle(path: Path) -> None:
    if path.suffix in (".pth", ".pt", ".bin") and not path.is_dir():
        raise UserError(
            f"{path} is a pickle, which can run code. Use a .safetensors file: "
            "docs/detectors.md has the line that converts one."
        )


def _load_safetensors(path: Path, names: AnyPath | None, epsilon: float | None) -> Predictor:
    tensors, metadata = read_safetensors(path)
    try:
        if METADATA_KEY not in metadata:
            bundle = torchvision.as_bundle(tensors, epsilon)
            bundle = replace(bundle, classes=_torchvision_names(path, names, bundle.classes))
        elif (names, epsilon) == (None, None):
            bundle = Bundle.of(tensors, metadata)
        else:
            raise UserError("it brings its own names and epsilon")
        return Predictor.unbundled(bundle)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(f"{path} is damaged or incomplete: {error!r}") from error


def _torchvision_names(
    path: Path, names: AnyPath | None, numbers: tuple[str, ...]
) -> tuple[str, ...]:
    file = Path(names).expanduser() if names else path.with_suffix(".names")
    if names or file.exists():
        classes = class_names.read_names(file)
        if len(classes) - len(numbers) not in (0, 1):  # torchvision's lists name the background
            raise UserError(f"it has {len(numbers)} classes, and {file} {len(classes)} names")
        return classes[-len(numbers) :]
    if len(numbers) == torchvision.COCO_OUTPUTS:
        return class_names.COCO_BY_ID
    say(f"Warning: {path} names no classes. Give --names, or they are numbered.")
    return numbers


def _load_run(path: Path) -> Predictor:
    from detectors.engine.workdir import Workdir  # Orbax is slow to import

    chosen = path.match("checkpoints/best") or path.match("checkpoints/latest")
    workdir = Workdir(path.parents[1] if chosen else path)
    record = workdir.read_record()
    if record is None:
        raise UserError(f"{path} is not the work folder of a run: it has no run.json")
    checkpoints = getattr(workdir, path.name) if chosen else workdir.final(record)
    if checkpoints.step is None:
        raise UserError(f"{path} has no checkpoint yet")
    variables = checkpoints.restore("weights", record.detector().variable_shapes())
    return Predictor.of(record, workdir, variables, checkpoints.step)


def _load_darknet(weights: Path, cfg: str, names: AnyPath | None, epsilon: float) -> Predictor:
    text = read_cfg(cfg)
    plan = blueprint(text)
    detector = DarknetModel(plan.num_classes, compute_dtype("auto"), cfg=text, epsilon=epsilon)
    variables = unflatten_dict(darknet.read_whole(weights, detector))
    if names is None:
        classes = _usual_names(weights, Path(cfg).stem, plan.num_classes)
    elif len(classes := class_names.read_names(Path(names).expanduser())) != plan.num_classes:
        raise UserError(
            f"{names} has {len(classes)} names, and the cfg has {plan.num_classes} classes"
        )
    return Predictor(detector, variables, classes, "letterbox" if plan.letterbox else "stretch")


def _usual_names(weights: Path, cfg_name: str, count: int) -> tuple[str, ...]:
    """From the weights' own names file, the official list, or the one file beside it that fits."""
    own = weights.with_suffix(".names")
    if not own.exists() and cfg_name in OFFICIAL and OFFICIAL[cfg_name].num_classes == count:
        return class_names.VOC if count == len(class_names.VOC) else class_names.COCO
    files = [own] if own.exists() else find_files(weights.parent, {".names"}, recursive=False)
    fitting = {names: file for file in files if len(names := class_names.read_names(file)) == count}
    if len(fitting) == 1:
        [(names, file)] = fitting.items()
        if file != own:
            say(f"Class names are from {file}")
        return names
    say(
        f"Warning: no single .names file beside {weights} has {count} lines. "
        "Give --names, or classes are numbered."
    )
    return tuple(map(str, range(count)))
