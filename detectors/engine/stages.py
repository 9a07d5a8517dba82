"""Training in stages. Each is a run of its own, and the last is the work folder's."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from ml_collections import ConfigDict

from detectors.config import overridden, spelled
from detectors.engine.workdir import RELATIVE
from detectors.errors import UserError, suggest


class Stage(NamedTuple):
    name: str
    config: ConfigDict
    folder: Path


def stages_of(config: ConfigDict, workdir: Path) -> list[Stage]:
    """A stage is a name and overrides, in which `@NAME` is an earlier stage's model.

    It starts from the stage before, unless it sets `init.weights`.
    """
    stages: dict[str, Stage] = {}
    for number, entry in enumerate(config.stages, start=1):
        name = entry.get("name") if isinstance(entry, dict) else None
        if not isinstance(name, str) or not re.fullmatch(r"[\w-]+", name) or name in stages:
            raise UserError(f"stages: number {number} must be a dict with a plain name of its own")
        folder = (
            workdir if number == len(config.stages) else workdir / "stages" / f"{number}-{name}"
        )
        texts = {"init.weights": f"@{[*stages][-1]}"} if stages else {}
        texts |= {key: spelled(value) for key, value in entry.items() if key != "name"}
        for key, text in texts.items():
            if text.startswith("@"):
                if text[1:] not in stages:
                    raise UserError(
                        f"stages: none before {name} is {text}. {suggest(text, stages)}"
                    )
                texts[key] = RELATIVE + os.path.relpath(stages[text[1:]].folder, folder)
        stages[name] = Stage(name, overridden(config, {"stages": "none"} | texts), folder)
    return list(stages.values()) or [Stage("", config, workdir)]
