"""Experiment files, and overrides typed on the command line."""

import ast
import copy
import re
import runpy
import sys
from collections.abc import Mapping
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from detectors.errors import UserError, suggest

_PACKAGE = Path(__file__).parents[1]
# In the package once it is installed, and beside it in a clone.
SHIPPED = next(filter(Path.is_dir, (_PACKAGE / "experiments", _PACKAGE.parent / "experiments")))
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}


def load_config(experiment: str | Path) -> ConfigDict:
    """Runs an experiment's `get_config()`. Takes its file, or a shipped experiment's name."""
    config = _call(experiment, "get_config")
    if not isinstance(config, ConfigDict):
        raise UserError(f"{experiment}: get_config() must return a config")
    return config


def load_space(experiment: str | Path) -> dict[str, Any]:
    """What an experiment's `get_sweep()` returns, if it has one."""
    space = _call(experiment, "get_sweep") or {}
    if not isinstance(space, dict):
        raise UserError(f"{experiment}: get_sweep() must return a dict of keys and their values")
    return space


def _call(experiment: str | Path, function: str) -> Any:
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("[!_]*.py"))}
    path = shipped.get(str(experiment), Path(experiment))
    if not path.is_file():
        raise UserError(f"{experiment}: no such experiment. {suggest(path.stem, shipped)}")
    # Under its own name, so that a detector which it defines can be imported again.
    name = "<experiment>" if path.stem in sys.modules else path.stem
    try:
        return runpy.run_path(str(path), run_name=name).get(function, lambda: None)()
    except Exception as error:
        raise UserError(f"{path}: {type(error).__name__}: {error}") from error


def flatten(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """Values by dotted key."""
    return flatten_dict(config.to_dict() if isinstance(config, ConfigDict) else config, sep=".")


def field_type(config: ConfigDict, key: str) -> type:
    if key not in flatten(config):
        raise UserError(f"the config has no {key}. {suggest(key, flatten(config))}")
    *sections, field = key.split(".")
    return reduce(getitem, sections, config).get_type(field)


def spelled(value: Any) -> str:
    """The text of the override that sets `value`."""
    if isinstance(value, list | tuple):
        return ",".join(map(spelled, value)) or "none"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def overridden(config: ConfigDict, overrides: Mapping[str, str]) -> ConfigDict:
    config = copy.deepcopy(config)
    for key, text in overrides.items():
        override(config, key, text)
    return config


def override(config: ConfigDict, key: str, text: str) -> None:
    """Sets the field with this dotted key to what `text` spells in the field's type."""
    kind, (*sections, field) = field_type(config, key), key.split(".")
    section = reduce(getitem, sections, config)
    if key != "init.weights" and any(isinstance(x, dict) and key in x for x in config.stages):
        raise UserError(f"{key} is set by a stage: change it in a copy of the experiment")
    try:
        section[field] = _parse(text, kind, sections == ["model"])
    except (ValueError, TypeError, KeyError, SyntaxError) as error:
        expected = {bool: "true or false", int: "a whole number", float: "a number"}
        raise UserError(f"{key} takes {expected.get(kind, 'a list')}, not {text!r}") from error
    if key == "train.steps":
        config.train.epochs = None  # which would otherwise win


def _parse(text: str, kind: type, in_model: bool) -> Any:
    cleared = text.lower() == "none"
    if kind is bool:
        return _BOOLEANS[text.lower()]
    if kind in (int, float):
        return None if cleared and not in_model else kind(text)
    # A model's field may be a word or numbers, as anchors are.
    numbers = re.fullmatch(r"[-+.,\d\s()\[\]e]*\d[,.\s)\]]*", text)
    if (kind is str and not in_model) or (in_model and not numbers):
        return text
    if cleared or not text:
        return ()
    if not numbers:
        return tuple(word.strip(" '\"") for word in text.strip("()[], ").split(","))
    value = ast.literal_eval(text.strip())
    return tuple(value) if isinstance(value, list | tuple) else (value,)
