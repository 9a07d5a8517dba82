"""Runs the trials of a sweep that no other worker holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
from ml_collections import ConfigDict

from detectors.config import flatten, overridden
from detectors.console import say
from detectors.engine.plan import check_config, chosen_splits, data_digest, open_data
from detectors.engine.trainer import DivergedError, run_training
from detectors.engine.workdir import FREE_KEYS, defaults_for
from detectors.errors import UserError
from detectors.studies.space import Range, parse_space
from detectors.studies.trials import Claim, Settings, Trials

_USUAL_TRIALS = 20


@dataclass(frozen=True)
class Sweep:
    config: ConfigDict
    trials: Trials
    count: int
    split_overrides: dict[str, str]  # what was changed to keep the test split out of it

    @classmethod
    def open(
        cls,
        config: ConfigDict,
        folder: Path,
        space: Mapping[str, Any],
        sampler: str | None = None,
        count: int | None = None,
        seeds: int = 1,
        prune: bool | None = None,
    ) -> Sweep:
        """Listed values make a grid and ranges call for TPE. All but a grid are pruned."""
        parsed = parse_space(space, config)
        if "seed" in parsed and seeds > 1:
            raise UserError("give either --seeds or --space seed=...")
        for key, choices in parsed.items():
            for text in choices.values:
                check_config(overridden(config, {key: text}))
        split_overrides, digest = _away_from_test(config)
        config = overridden(config, split_overrides)
        sampler = sampler or ("tpe" if Range in map(type, parsed.values()) else "grid")
        fixed = {key: x for key, x in flatten(config).items() if key not in FREE_KEYS}
        prune = sampler != "grid" if prune is None else prune
        settings = Settings(fixed, parsed, sampler, seeds, prune, digest)
        trials = Trials(folder, settings, defaults_for(check_config(config)))
        usual = len(trials.grid) if trials.grid else _USUAL_TRIALS
        count = min(count or usual, usual) if trials.grid else count or usual
        return cls(config, trials, count, split_overrides)

    def work(self) -> None:
        while True:
            with self.trials.next_claim(self.count) as claim:
                if claim is None:
                    return
                listed = ", ".join(f"{key}={text}" for key, text in claim.values.items())
                say(f"Trial {claim.trial.number}, of {self.count}: {listed}")
                self.trials.finish(claim.trial, *self._run(claim))

    def _run(self, claim: Claim) -> tuple[str, list[float]]:
        config, scores = overridden(self.config, claim.values), list[float]()

        def on_score(progress: float, score: float) -> None:
            if self.trials.settings.prune and not scores and progress < 1:
                if (percent := round(100 * progress)) not in _reported(claim.trial):
                    claim.trial.report(score, percent)
                if claim.trial.should_prune():
                    raise optuna.TrialPruned(score)

        try:
            for seed in range(config.seed, config.seed + self.trials.settings.seeds):
                config.seed = seed
                evaluation = run_training(config, claim.folder / f"seed-{seed}", on_score)
                scores.append(evaluation.metrics[config.train.monitor])
        except optuna.TrialPruned as stop:
            return "pruned", [stop.args[0]]
        except DivergedError as error:
            say(f"Trial {claim.trial.number} diverged: {error}")
            return "diverged", []
        except UserError as error:
            say(f"Error: trial {claim.trial.number} failed: {error}")
            return "failed", []
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" not in str(error):
                raise
            return "out of memory", []
        return "finished", scores


def _reported(trial: optuna.Trial) -> Mapping[int, float]:
    return trial.study.get_trials(deepcopy=False)[trial.number].intermediate_values


def _away_from_test(config: ConfigDict) -> tuple[dict[str, str], str]:
    """Scores that choose between trials must not come from the test split.

    Returns the overrides that see to it, and the digest of the data.
    """
    if config.data.shapes and not config.data.path:
        return {}, ""
    dataset, data = open_data(config), config.data.to_dict()
    config.data.path = str(dataset.path)
    tested = {e for name, split in dataset.splits.items() if name.startswith("test") for e in split}
    for overrides in (
        {},
        {"use_test_split": False},
        {"use_test_split": False, "val_split": "held-out"},
    ):
        train, val = chosen_splits(dataset, data | overrides)
        if tested.isdisjoint(val.examples):
            if overrides:
                say(f"Trials are scored on {val.name}, since the test split must not choose them.")
            texts = {f"data.{key}": str(value) for key, value in overrides.items()}
            return texts, data_digest(train, val)
        if config.data.val_split != "auto":
            break
    raise UserError(f"{val.name} holds test images, by which a sweep must not choose")
