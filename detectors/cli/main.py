"""Arguments, process-wide settings and exit statuses. Each command has a module of its own."""

import argparse
import importlib
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from detectors.cli.allocator import keep_freed_memory
from detectors.errors import UserError, suggest

_MODEL = "a work folder, or its checkpoints/best"
_DATA = "a folder of images with VOC XML files"


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = _parse(list(sys.argv[1:] if argv is None else argv))
        _set_up_process()
        # Imported late, so that --help and a mistyped option are answered at once.
        return int(importlib.import_module(f"detectors.cli.{arguments.command}").run(arguments))
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        return 128 + getattr(stop, "number", signal.SIGINT)


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Object detectors in JAX. With no command, it trains: see `train --help`.",
        epilog="example: %(prog)s --config experiments/finetune.py --data PATH",
    )
    commands = parser.add_subparsers(dest="command", required=True)

    train = commands.add_parser(
        "train",
        help="train a detector, or continue a run (the default)",
        epilog="--config.KEY=VALUE overrides any field, as in --config.train.steps=500",
        allow_abbrev=False,
    )
    train.add_argument(
        "--config", required=True, help="an experiment's file, or a shipped one's name"
    )
    train.add_argument("--data", metavar="PATH", help=_DATA)
    train.add_argument(
        "--workdir", type=_path, metavar="DIR", help="default: runs/EXPERIMENT-DATASET"
    )

    score = commands.add_parser("eval", help="score a model on a dataset")
    score.add_argument("--model", required=True, type=_path, help=_MODEL)
    score.add_argument("--data", required=True, type=_path, metavar="PATH", help=_DATA)
    score.add_argument(
        "--split", help="default: the one that training scored; else val, test or all"
    )
    score.add_argument(
        "--out", type=_path, default="runs/eval", metavar="DIR", help="default: %(default)s"
    )

    predict = commands.add_parser("predict", help="detect objects in pictures, and draw them")
    predict.add_argument("--model", required=True, type=_path, help=_MODEL)
    predict.add_argument(
        "sources", nargs="+", type=_path, metavar="SOURCE", help="images or folders"
    )
    predict.add_argument(
        "--out", type=_path, default="runs/predict", metavar="DIR", help="default: %(default)s"
    )
    predict.add_argument(
        "--score", type=_fraction, default=0.25, help="the lowest kept; default: %(default)s"
    )
    for command in (score, predict):
        command.add_argument("--nms", type=_fraction, help="IoU threshold; default: the model's")
        command.add_argument(
            "--resize", choices=("letterbox", "stretch"), help="default: the model's"
        )

    if argv and not argv[0].startswith("-") and argv[0] not in commands.choices:
        raise UserError(f"there is no command {argv[0]!r}. {suggest(argv[0], commands.choices)}")
    if argv and argv[0] not in (*commands.choices, "-h", "--help"):
        argv.insert(0, "train")
    overrides = _take_overrides(argv) if argv[:1] == ["train"] else {}
    return parser.parse_args(argv or ["--help"], argparse.Namespace(overrides=overrides))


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


def _fraction(text: str) -> float:
    try:
        if 0 <= float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a number from 0 to 1, not {text!r}")


def _set_up_process() -> None:
    keep_freed_memory()
    import cv2
    import jax

    cv2.setNumThreads(0)  # images are already decoded side by side
    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = platformdirs.user_cache_path("jax-detectors") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(cache))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
