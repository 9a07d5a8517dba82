"""Line charts as the numbers of an SVG, which the report's template draws."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

WIDTH, HEIGHT = 300, 170  # of the plotted area
_MAX_POINTS = 300

Series = tuple[Sequence[float] | np.ndarray, Sequence[float] | np.ndarray]


class Chart(NamedTuple):
    title: str
    x_label: str
    x_ticks: list[tuple[float, str]]  # position and text
    y_ticks: list[tuple[float, str]]
    lines: dict[int, list[tuple[float, float]]]  # by the number of their colour


def chart(
    title: str, x_label: str, series: Mapping[int, Series], top: float | None = None
) -> Chart:
    """Both axes start at 0. Without a `top`, the first high values of a loss run off the chart."""
    thinned = {key: (_thinned(x), _thinned(y)) for key, (x, y) in series.items() if len(x)}
    xs, ys = (np.concatenate(values) for values in zip(*thinned.values(), strict=True))
    x_ticks, y_ticks = _ticks(xs.max()), _ticks(top or min(ys.max(), 3 * np.percentile(ys, 75)))
    across, up = WIDTH / x_ticks[-1], HEIGHT / y_ticks[-1]
    return Chart(
        title,
        x_label,
        [(round(x * across, 1), f"{x:g}") for x in x_ticks],
        [(round(HEIGHT - y * up, 1), f"{y:g}") for y in y_ticks],
        {
            key: np.column_stack([x * across, HEIGHT - y * up]).clip(-8).round(1).tolist()
            for key, (x, y) in thinned.items()
        },
    )


def _thinned(values: Sequence[float] | np.ndarray) -> np.ndarray:
    runs = np.array_split(np.asarray(values, float), min(len(values), _MAX_POINTS))
    return np.array([run.mean() for run in runs])


def _ticks(highest: float) -> list[float]:
    highest = highest if highest > 0 else 1
    unit = 10 ** math.floor(math.log10(highest / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if highest / (unit * factor) <= 5)
    return [step * count for count in range(math.ceil(round(highest / step, 6)) + 1)]
