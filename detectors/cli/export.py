"""`launch.py export`"""

from argparse import Namespace

from detectors.cli.model import open_model
from detectors.console import say
from detectors.errors import UserError
from detectors.files import replacing
from detectors.models.yolo.base import Yolo
from detectors.weights import darknet


def run(arguments: Namespace) -> int:
    weights = arguments.out
    if weights.suffix != ".weights":
        raise UserError(f"--out must end in .weights, not {weights.name}")
    cfg, names = weights.with_suffix(".cfg"), weights.with_suffix(".names")
    for path in (weights, cfg, names):
        if path.exists() and not arguments.overwrite:
            raise UserError(f"{path} exists. Choose another --out, or give --overwrite.")
    model = open_model(arguments)
    if not isinstance(model.detector, Yolo):
        raise UserError(f"{arguments.model}: only YOLO models have a Darknet form")
    texts = {
        cfg: model.detector.darknet_cfg(letterbox=model.resize == "letterbox"),
        names: "".join(f"{name}\n" for name in model.classes),
    }
    darknet.write(weights, model.detector, model.variables)
    for path, text in texts.items():
        with replacing(path) as draft:
            draft.write_text(text, encoding="utf-8")
    say(f"Wrote {weights}, {cfg.name} and {names.name}")
    return 0
