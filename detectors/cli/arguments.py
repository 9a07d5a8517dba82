"""The commands and their options."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from detectors.errors import UserError, suggest
from detectors.structures import MAX_SIDE, RESIZE_MODES

_MODEL = "a work folder, its checkpoints/best, a .safetensors, an .onnx or a Darknet .weights"
_DATA = "a folder, .json, .yaml, .data or list; or voc, coco, kangaroo or tfds:NAME"
_NAMES = "a class on each line, for weights or labels that only number them"
_OVERRIDABLE: dict[str, Any] = {
    "epilog": "--config.KEY=VALUE overrides any field, as in --config.train.steps=500",
    "allow_abbrev": False,
}
_CLASSES: dict[str, Any] = {
    "type": lambda text: tuple(name.strip() for name in text.split(",") if name.strip()),
    "default": (),
    "metavar": "A,B",
    "help": "keep only these classes",
}


def parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Object detectors in JAX. With no command, it trains: see `train --help`.",
        epilog="example: %(prog)s --config experiments/finetune.py --data PATH",
    )
    commands = parser.add_subparsers(dest="command", required=True)

    train = commands.add_parser(
        "train", help="train a detector, or continue a run (the default)", **_OVERRIDABLE
    )
    _add_experiment(train, "runs/EXPERIMENT-DATASET")
    hosts = train.add_argument_group("several hosts (under Slurm's srun, none of these is needed)")
    hosts.add_argument(
        "--distributed", action="store_true", help="find the cluster, as on a TPU pod"
    )
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    hosts.add_argument("--processes", type=_whole(1, 100_000), metavar="N")
    hosts.add_argument("--process-id", type=_whole(0, 100_000), metavar="I")

    sweep = commands.add_parser("sweep", help="try many settings, and rank them", **_OVERRIDABLE)
    _add_experiment(sweep, "runs/sweep-EXPERIMENT-DATASET")
    sweep.add_argument(
        "--space",
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY=VALUES",
        help="A,B,C or LOW:HIGH or LOW:HIGH:log; default: the experiment's get_sweep()",
    )
    sweep.add_argument(
        "--sampler", choices=("grid", "random", "tpe"), help="default: tpe for ranges, else grid"
    )
    sweep.add_argument("--trials", type=_whole(1, 100_000), help="in all; default: the grid, or 20")
    sweep.add_argument(
        "--prune",
        action=argparse.BooleanOptionalAction,
        help="stop trials that fall below the median; default: all but a grid's",
    )

    table = commands.add_parser("table", help="reproduce a paper's table", **_OVERRIDABLE)
    table.add_argument("name", nargs="?", help="a shipped table or a .toml; none lists them")
    _add_data(table, required=False)
    table.add_argument(
        "--workdir", type=_path, default="runs/tables", metavar="DIR", help="default: %(default)s"
    )
    table.add_argument("--rows", nargs="+", default=[], metavar="ROW", help="run only these")
    table.add_argument(
        "--dry-run", action="store_true", help="show the plan and its cost, and stop"
    )
    for command in (sweep, table):
        command.add_argument(
            "--seeds", type=_whole(1, 1000), default=1, help="runs of each; default: %(default)s"
        )

    report = commands.add_parser("report", help="write an HTML page on one run or several")
    report.add_argument(
        "folders", nargs="+", type=_path, metavar="DIR", help="training's or eval's"
    )
    report.add_argument("--data", type=_path, metavar="PATH", help="if the dataset has moved")
    report.add_argument(
        "--out", type=_path, metavar="FILE", help="default: report.html in the one DIR, or in runs/"
    )

    score = commands.add_parser("eval", help="score a model on a dataset")
    source = score.add_mutually_exclusive_group(required=True)
    source.add_argument("--model", type=_path, help=_MODEL)
    source.add_argument(
        "--detections", type=_path, help="another tool's: COCO results JSON, or a folder of .txt"
    )
    _add_data(score)
    _add_foreign_weights(score)
    score.add_argument(
        "--box-format", choices=("xyxy", "xywh"), default="xyxy", help="of text files, in and out"
    )
    score.add_argument(
        "--iou", type=_fraction, default=0.5, help="of the VOC scores; default: %(default)s"
    )
    score.add_argument(
        "--split", help="default: the one that training scored; else val, test or all"
    )
    score.add_argument(
        "--out", type=_path, default="runs/eval", metavar="DIR", help="default: %(default)s"
    )

    predict = commands.add_parser("predict", help="detect objects in pictures and videos")
    _add_model(predict)
    predict.add_argument(
        "sources", nargs="+", type=_path, metavar="SOURCE", help="images, videos, folders or globs"
    )
    predict.add_argument(
        "--out", type=_path, default="runs/predict", metavar="DIR", help="default: %(default)s"
    )
    predict.add_argument(
        "--score", type=_fraction, default=0.25, help="the lowest kept; default: %(default)s"
    )
    predict.add_argument("--classes", **_CLASSES)
    predict.add_argument(
        "--tile",
        type=_whole(32, 100_000),
        metavar="PIXELS",
        help="also look at squares of this side",
    )
    predict.add_argument("--labels", choices=("voc", "yolo"), help="write label files too")
    predict.add_argument("--overwrite", action="store_true", help="replace label files that exist")
    predict.add_argument(
        "--no-pictures", dest="pictures", action="store_false", help="draw nothing"
    )

    export = commands.add_parser(
        "export", help="write a model as safetensors, ONNX or Darknet files"
    )
    _add_model(export)
    export.add_argument(
        "--out", required=True, type=_path, metavar="FILE", help=".safetensors, .onnx or .weights"
    )
    export.add_argument(
        "--raw", action="store_true", help="ONNX without the final decoding and NMS"
    )
    export.add_argument("--score", type=_fraction, help="the lowest kept; default: the one for AP")
    export.add_argument("--overwrite", action="store_true", help="replace files that exist")

    for command in (score, predict, export):
        command.add_argument(
            "--max-detections",
            type=_whole(1, 100_000),
            help="per image or tile; default: the model's",
        )
        command.add_argument(
            "--nms", dest="nms_iou", type=_fraction, help="IoU threshold; default: the model's"
        )
        command.add_argument("--resize", choices=RESIZE_MODES, help="default: the model's")
        command.add_argument(
            "--size", type=_whole(1, MAX_SIDE), help="the canvas's width; default: the model's"
        )
        command.add_argument(
            "--proposals", type=_whole(1, 100_000), help="per image, for the R-CNN family"
        )
        command.add_argument(
            "--proposals-from",
            dest="proposal_source",
            metavar="SOURCE",
            help="selective_search or a Faster R-CNN, for a model that is given its proposals",
        )

    check = commands.add_parser("check", help="count a dataset's boxes, and name its problems")
    _add_data(check)
    check.add_argument("--json", action="store_true", help="print one JSON object")
    check.add_argument(
        "--out", type=_path, metavar="DIR", help="for the contact sheet; default: runs/check"
    )

    anchors = commands.add_parser("anchors", help="cluster a dataset's boxes into anchors")
    _add_data(anchors)
    anchors.add_argument("--split", help="default: train, else trainval, else all")
    for flag, options in {
        "-k": {"type": _whole(1, 100), "default": 9},
        "--size": {"type": _whole(1, MAX_SIDE), "default": 416},
        "--resize": {"choices": RESIZE_MODES, "default": "letterbox"},
        "--distance": {"choices": ("iou", "euclidean"), "default": "iou"},
        "--update": {"choices": ("median", "mean"), "default": "median"},
        "--restarts": {"type": _whole(1, 1000), "default": 5},
        "--seed": {"type": _whole(0, 2**32 - 1), "default": 0},
        "--out": {"type": _path, "default": "runs/anchors", "metavar": "DIR"},
    }.items():
        anchors.add_argument(flag, help="default: %(default)s", **options)  # type: ignore[arg-type]

    if argv and not argv[0].startswith("-") and argv[0] not in commands.choices:
        raise UserError(f"there is no command {argv[0]!r}. {suggest(argv[0], commands.choices)}")
    if argv and argv[0] not in (*commands.choices, "-h", "--help"):
        argv.insert(0, "train")
    overrides = _take_overrides(argv) if argv[:1] in (["train"], ["sweep"], ["table"]) else {}
    return parser.parse_args(argv or ["--help"], argparse.Namespace(overrides=overrides))


def _add_experiment(command: argparse.ArgumentParser, usual_workdir: str) -> None:
    command.add_argument(
        "--config", required=True, help="an experiment's file, or a shipped one's name"
    )
    _add_data(command, required=False)
    command.add_argument("--workdir", type=_path, metavar="DIR", help=f"default: {usual_workdir}")


def _add_model(command: argparse.ArgumentParser) -> None:
    command.add_argument("--model", required=True, type=_path, help=_MODEL)
    command.add_argument("--names", type=_path, help=_NAMES)
    _add_foreign_weights(command)


def _add_data(command: argparse.ArgumentParser, required: bool = True) -> None:
    command.add_argument("--data", required=required, metavar="PATH", help=_DATA)
    command.add_argument("--names", type=_path, help=_NAMES)
    command.add_argument("--classes", **_CLASSES)


def _add_foreign_weights(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="run this first: the module of an exported detector from outside the package",
    )
    darknet = command.add_argument_group("for Darknet's and torchvision's weights")
    darknet.add_argument(
        "--cfg", help="a file, or a name such as yolov3; default: the one beside it"
    )
    darknet.add_argument("--epsilon", type=_fraction, help="batch norm's; default: the usual one")


def _take_overrides(argv: list[str]) -> dict[str, str]:
    """Removes each `--config.KEY=VALUE` and `--config.KEY VALUE` from `argv`."""
    overrides = {}
    while words := [word for word in argv if word.startswith("--config.")]:
        position = argv.index(words[0])
        key, equals, value = argv.pop(position).removeprefix("--config.").partition("=")
        if not equals and (position == len(argv) or argv[position].startswith("--")):
            raise UserError(f"--config.{key} needs a value")
        overrides[key] = value if equals else argv.pop(position)
    return overrides


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _whole(low: int, high: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if text.isdecimal() and low <= int(text) <= high:
            return int(text)
        raise argparse.ArgumentTypeError(f"must be a whole number from {low} to {high}")

    return convert


def _fraction(text: str) -> float:
    try:
        if 0 <= float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a number from 0 to 1, not {text!r}")
