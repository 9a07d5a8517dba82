"""`launch.py anchors`"""

from argparse import Namespace
from collections.abc import Mapping
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from detectors.cli.dataset import open_dataset
from detectors.console import say, say_problems
from detectors.data.framing import Framing
from detectors.data.records import is_labelled
from detectors.data.splits import named_split, usual_training_split
from detectors.errors import UserError
from detectors.models.priors import Sizes, cluster_sizes, mean_iou, nearest
from detectors.structures import Canvas

_PLOTTED_BOXES = 5000
_PLOTTED_COUNTS = range(1, 13)


def run(arguments: Namespace) -> int:
    dataset = open_dataset(arguments, need_images=False)
    say_problems(dataset.problems)
    split = (
        named_split(dataset, arguments.split) if arguments.split else usual_training_split(dataset)
    )
    if not is_labelled(split.examples):
        raise UserError(f"{dataset.path}: {split.name} has no labelled object")
    canvas = Canvas(arguments.size, arguments.size)
    sizes = Framing(canvas, arguments.resize).box_sizes(split.examples)
    cluster = partial(
        cluster_sizes, seed=arguments.seed, distance=arguments.distance, update=arguments.update
    )
    centres = cluster(sizes, arguments.k, restarts=arguments.restarts)
    quality = mean_iou(sizes, centres)
    say(f"{len(sizes)} boxes of {split.name}, in pixels after a {arguments.resize} to {canvas}")
    say("anchors: " + ", ".join(f"{width:g},{height:g}" for width, height in centres.tolist()))
    say(f"mean IoU: {quality:.4f}")

    shown = np.random.default_rng(arguments.seed).permutation(sizes)[:_PLOTTED_BOXES]
    curve = {k: mean_iou(shown, cluster(shown, k, restarts=2)) for k in _PLOTTED_COUNTS}
    arguments.out.mkdir(parents=True, exist_ok=True)
    plot = arguments.out / "anchors.png"
    _plot(shown, centres, curve | {arguments.k: quality}, arguments.distance).savefig(plot, dpi=120)
    say(f"The plot is in {plot}")
    return 0


def _plot(sizes: Sizes, centres: Sizes, curve: Mapping[int, float], distance: str) -> Figure:
    figure = Figure((10, 4.5), layout="constrained")
    boxes, quality = figure.subplots(1, 2)
    boxes.scatter(
        sizes[:, 0], sizes[:, 1], 6, nearest(sizes, centres, distance) % 10, cmap="tab10", alpha=0.5
    )
    boxes.scatter(centres[:, 0], centres[:, 1], 70, "black", marker="X", edgecolors="white")
    boxes.set(title="Boxes and anchors", xlabel="width", ylabel="height", aspect="equal")
    quality.plot(*zip(*sorted(curve.items()), strict=True), marker="o")
    quality.plot(len(centres), curve[len(centres)], "X", color="black", markersize=10)
    quality.set(title="Mean IoU with the best anchor", xlabel="k", ylim=(0, 1))
    quality.grid(alpha=0.3)
    return figure
