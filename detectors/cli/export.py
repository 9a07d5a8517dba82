"""`launch.py export`"""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from detectors.cli.model import open_model
from detectors.console import say
from detectors.engine.predictor import Predictor
from detectors.errors import UserError, needing_extra
from detectors.files import write_text
from detectors.models.yolo.base import Yolo
from detectors.weights import darknet

_SUFFIXES = (".safetensors", ".onnx", ".weights")


def run(arguments: Namespace) -> int:
    out: Path = arguments.out
    if out.suffix not in _SUFFIXES:
        raise UserError(f"--out must end in {', '.join(_SUFFIXES)}, not {out.name}")
    if arguments.raw and out.suffix != ".onnx":
        raise UserError("--raw is for an .onnx")
    companions = (".cfg", ".names") if out.suffix == ".weights" else ()
    paths = [out, *map(out.with_suffix, companions)]
    for path in paths:
        if path.exists() and not arguments.overwrite:
            raise UserError(f"{path} exists. Choose another --out, or give --overwrite.")
    model = open_model(arguments)
    bundle = model.bundled()
    if arguments.score is not None:
        bundle = replace(bundle, min_score=arguments.score)

    if out.suffix == ".safetensors":
        bundle.write(out)
    elif out.suffix == ".onnx":
        with needing_extra("onnx"):
            from detectors.weights.onnx.model import write
        write(bundle, model.framing.canvases, out, arguments.raw)
    else:
        _write_darknet(model, *paths)
    say(f"Wrote {', '.join(map(str, paths))}")
    return 0


def _write_darknet(model: Predictor, weights: Path, cfg: Path, names: Path) -> None:
    if not isinstance(model.detector, Yolo):
        raise UserError("only YOLO models have a Darknet form")
    text = model.detector.darknet_cfg(letterbox=model.resize == "letterbox")
    darknet.write(weights, model.detector, model.variables)
    write_text(cfg, text)
    write_text(names, "".join(f"{name}\n" for name in model.classes))
