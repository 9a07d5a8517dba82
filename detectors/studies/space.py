"""What a sweep varies. Values are kept as the text of an override, so a trial can be retyped."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

import msgspec
import optuna
from ml_collections import ConfigDict

from detectors.config import flatten, overridden, spelled
from detectors.config.loading import field_type
from detectors.errors import UserError

MAX_GRID = 100_000

# These decide what is scored and by which rule, so their trials could not be compared.
_FIXED = (
    *("data.path", "data.shapes", "data.names", "data.classes", "data.seed"),
    *("data.train_split", "data.val_split", "data.use_test_split", "train.monitor", "stages"),
)
_RANGE = re.compile(r"([-+.\de]+)\s*:\s*([-+.\de]+)\s*(:\s*log)?", re.IGNORECASE)


class Choice(msgspec.Struct, frozen=True, tag=True):
    values: tuple[str, ...]

    def draw(self, trial: optuna.Trial, key: str) -> str:
        return trial.suggest_categorical(key, self.values)


class Range(msgspec.Struct, frozen=True, tag=True):
    low: float
    high: float
    log: bool
    whole: bool

    @property
    def values(self) -> tuple[str, ...]:
        """Its ends."""
        return self._spelled(self.low), self._spelled(self.high)

    def draw(self, trial: optuna.Trial, key: str) -> str:
        if self.whole:
            return str(trial.suggest_int(key, int(self.low), int(self.high), log=self.log))
        return self._spelled(trial.suggest_float(key, self.low, self.high, log=self.log))

    def _spelled(self, value: float) -> str:
        return str(int(value)) if self.whole else f"{value:.4g}"


Space = dict[str, Choice | Range]


def parse_space(given: Mapping[str, Any], config: ConfigDict) -> Space:
    """Values are a list, or text: `a,b,c`, `LOW:HIGH`, `LOW:HIGH:log`, or `1,2;3,4` for lists."""
    if not given:
        raise UserError(
            "nothing to sweep: give --space KEY=VALUES, or the experiment a get_sweep()"
        )
    space: Space = {}
    for key, values in given.items():
        if key in _FIXED:
            raise UserError(f"{key} cannot be swept: its trials' scores could not be compared")
        kind = field_type(config, key)
        if not isinstance(values, str):
            texts = [spelled(x) for x in (values if isinstance(values, list | tuple) else [values])]
        elif kind in (int, float) and (ends := _RANGE.fullmatch(values.strip())):
            space[key] = _range(key, ends, config, kind is int)
            continue
        else:
            is_list = isinstance(flatten(config)[key], tuple | list) or ";" in values
            texts = [text.strip() for text in values.split(";" if is_list else ",") if text.strip()]
        if not texts:
            raise UserError(f"{key} needs values to try, as in --space {key}=A,B")
        space[key] = Choice(tuple(dict.fromkeys(texts)))
    return space


def grid_of(space: Space) -> list[dict[str, str]]:
    for key, values in space.items():
        if isinstance(values, Range):
            raise UserError(f"a grid needs listed values, and {key} is a range")
    points = list(
        itertools.islice(itertools.product(*(x.values for x in space.values())), MAX_GRID + 1)
    )
    if len(points) > MAX_GRID:
        raise UserError(f"the grid is larger than the limit of {MAX_GRID:,} trials")
    return [dict(zip(space, point, strict=True)) for point in points]


def _range(key: str, ends: re.Match[str], config: ConfigDict, whole: bool) -> Range:
    low, high = (flatten(overridden(config, {key: ends[group]}))[key] for group in (1, 2))
    if low >= high or (ends[3] and low <= 0):
        raise UserError(f"{key}: a range needs LOW below HIGH, and above 0 if it is log")
    return Range(float(low), float(high), bool(ends[3]), whole)
