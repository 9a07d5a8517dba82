"""Experiment files, and overrides typed on the command line."""

import ast
import re
import runpy
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from detectors.errors import UserError, suggest

_SHIPPED = Path(__file__).parents[2] / "experiments"
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}


def load_config(experiment: str | Path) -> ConfigDict:
    """Runs an experiment's `get_config()`. Takes its file, or a shipped experiment's name."""
    shipped = {path.stem: path for path in sorted(_SHIPPED.glob("[!_]*.py"))}
    path = shipped.get(str(experiment), Path(experiment))
    if not path.is_file():
        raise UserError(f"{experiment}: no such experiment. {suggest(path.stem, shipped)}")
    try:
        config = runpy.run_path(str(path))["get_config"]()
    except Exception as error:
        raise UserError(f"{path}: {type(error).__name__}: {error}") from error
    if not isinstance(config, ConfigDict):
        raise UserError(f"{path}: get_config() must return a config")
    return config


def flatten(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """Values by dotted key."""
    return flatten_dict(config.to_dict() if isinstance(config, ConfigDict) else config, sep=".")


def override(config: ConfigDict, key: str, text: str) -> None:
    """Sets the field with this dotted key to what `text` spells in the field's type."""
    if key not in flatten(config):
        raise UserError(f"the config has no {key}. {suggest(key, flatten(config))}")
    *sections, field = key.split(".")
    section = reduce(lambda parent, name: parent[name], sections, config)
    kind = section.get_type(field)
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
