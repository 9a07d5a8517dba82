"""A paper's table, with our values beside its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from detectors.config import flatten, load_config
from detectors.config.loading import field_type
from detectors.console import say
from detectors.data.formats import is_at_hand, locate_dataset, read_dataset
from detectors.data.records import Dataset
from detectors.engine.plan import check_config
from detectors.engine.predictor import Predictor
from detectors.engine.workdir import FREE_KEYS
from detectors.errors import UserError
from detectors.files import write_text
from detectors.studies import listing
from detectors.studies.cost import training_seconds
from detectors.studies.table_files import Row, Table
from detectors.studies.table_runs import Run, priors_score
from detectors.studies.training import train

_TITLES = {"voc07_map": "mAP", "voc_map": "area mAP", "mean_iou": "mean IoU"}


@dataclass
class Result:
    scores: list[dict[str, Any]] = field(default_factory=list)  # for each seed that was run
    speed: dict[str, Any] | None = None
    start: str = ""  # where its first weights came from
    failure: str = ""


@dataclass(frozen=True)
class Study:
    name: str
    table: Table
    rows: Sequence[Row]  # those that are to be run
    overrides: Mapping[str, str]
    seeds: int
    folder: Path

    def runs(self, row: Row) -> list[Run]:
        trains = not (row.priors or row.unavailable)
        return [Run.of(row, self.overrides, n, self.folder) for n in range(self.seeds * trains)]

    def say_plan(self) -> None:
        """Checks every row first, so that none fails hours in. Nothing is fetched or written."""
        runs: dict[Path, tuple[Row, Run]] = {}
        for row in self.rows:
            for run in (needed for own in self.runs(row) for needed in own.needed):
                runs.setdefault(run.folder, (row, run))
                if run.test:
                    run.as_tested(Predictor(check_config(run.config), {}, (), "stretch"))
        configs = [run.config for _, run in runs.values()] or [load_config("finetune")]
        for key in self.overrides:
            field_type(next((c for c in configs if key in flatten(c)), configs[0]), key)
        lines, total = [["row", "seed", "steps", "batch", "time"]], 0.0
        for row, run in runs.values():
            detector, train = check_config(run.config), run.config.train
            plans = run.plans() if is_at_hand(run.config.data.path) else []
            steps = sum(plan.record.steps for plan in plans) or train.steps
            seconds = training_seconds(detector, (steps or 0) * train.batch_size)
            total += 0 if run.is_finished else seconds
            cost = "finished" if run.is_finished else _duration(seconds) if steps else "by the data"
            lines.append(
                [row.name, *map(str, (run.config.seed, steps or "", train.batch_size)), cost]
            )
        if runs:
            waiting = sum(not run.is_finished for _, run in runs.values())
            say(listing.as_markdown(lines))
            say(f"{waiting} of {len(runs)} runs are left: very roughly {_duration(total)}.\n")

    def results(self, compute: bool) -> list[Result]:
        """For every row of the table. Without `compute`, what earlier calls left."""
        results = [Result() for _ in self.table.rows]
        for row, result in zip(self.table.rows, results, strict=True):
            try:
                self._fill(result, row, compute and row in self.rows)
            except UserError as error:
                result.failure = str(error)
                say(f"Error: {row.name}: {error}")
        return results

    def write(self, results: Sequence[Result]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        caption = " ".join(self._notes(results))
        recalls = {
            row.name: result.scores[0]["proposal_recall"]
            for row, result in zip(self.table.rows, results, strict=True)
            if result.scores and "proposal_recall" in result.scores[0]
        }
        if recalls:
            _plot_recalls(recalls, self.folder / f"{self.name}-recall.png")
        write_text(self.folder / f"{self.name}.md", self.markdown(results))
        write_text(
            self.folder / f"{self.name}.tex", listing.as_latex(self._cells(results), caption)
        )
        write_text(self.folder / f"{self.name}.csv", listing.as_csv(self._cells(results, True)))

    def markdown(self, results: Sequence[Result]) -> str:
        return listing.as_markdown(self._cells(results), self._notes(results))

    @cached_property
    def _boxes(self) -> Dataset:
        settings = flatten(self.table.set) | dict(self.overrides)
        if "data.path" not in settings:
            raise UserError("priors need a dataset: give --data PATH")
        names = Path(settings["data.names"]) if "data.names" in settings else None
        classes = [name for name in settings.get("data.classes", "").split(",") if name]
        return read_dataset(locate_dataset(settings["data.path"]), False, names, classes)

    def _fill(self, result: Result, row: Row, compute: bool) -> None:
        if row.priors and compute:
            result.scores = [priors_score(row.priors, self._boxes, n) for n in range(self.seeds)]
        for run in self.runs(row):
            for needed in run.needed:
                if compute and not needed.is_finished:
                    say(f"Training for {row.name}, seed {run.config.seed}, in {needed.folder}")
                    train(needed.config, needed.folder)
            if run.is_finished and (compute or is_at_hand(run.config.data.path)):
                run.plans()
            if run.is_finished and (scores := run.scores(compute)):
                result.scores.append(scores)
                result.speed = result.speed or (run.speed(compute) if row.paper_speed else None)
                init = run.config.init
                given = [x for x in (init.weights, init.backbone) if x.lower() not in ("", "none")]
                result.start = given[0] if given else "from scratch"

    def _cells(self, results: Sequence[Result], split_spread: bool = False) -> list[list[str]]:
        """`split_spread` keeps each number in a column of its own, for programs."""
        lines, firsts = [], dict[str, str]()
        for row, result in zip(self.table.rows, results, strict=True):
            cells = {"row": row.name}
            for index, metric in enumerate(self.table.metrics):
                title = _TITLES.get(metric, metric.upper())
                paper = row.paper_values[index] if index < len(row.paper_values) else None
                values = [100 * scores[metric] for scores in result.scores]
                mean = f"{fmean(values):.1f}" if values else "not run"
                spread = f"{stdev(values):.1f}" if len(values) > 1 else ""
                cells[f"paper {title}"] = "" if paper is None else f"{paper:.1f}"
                cells[f"our {title}"] = (
                    f"{mean} ± {spread}" if spread and not split_spread else mean
                )
                cells[f"{title} sd"] = spread if split_spread else ""
                gap = f"{fmean(values) - paper:+.1f}" if values and paper is not None else ""
                cells[f"{title} difference"] = gap
            cells["seeds"] = str(len(result.scores) or "")
            cells["paper speed"] = row.paper_speed
            cells["our speed"] = f"{1 / result.speed['seconds']:.3g} fps" if result.speed else ""
            cells["backbone weights"] = result.start
            runs = [(own.folder, own.test) for run in self.runs(row) for own in run.needed]
            first = firsts.setdefault(str(runs or row.name), row.name)
            twin = f"the overrides make it the same as {first}" * (first != row.name)
            remarks = twin, row.unavailable, result.failure.partition("\n")[0], row.note
            cells["note"] = "; ".join(filter(None, remarks))
            cells["protocol"] = self._protocol() if split_spread else ""
            lines.append(cells)
        used = [key for key in lines[0] if any(cells[key] for cells in lines)]
        return [used, *([cells[key] for key in used] for cells in lines)]

    def _protocol(self) -> str:
        changes = [f"{key}={text}" for key, text in self.overrides.items() if key not in FREE_KEYS]
        return f"Not the paper's protocol: {', '.join(changes)}." if changes else ""

    def _notes(self, results: Sequence[Result]) -> list[str]:
        devices = sorted({result.speed["device"] for result in results if result.speed})
        notes = [f"{self.table.title}. The paper's values are from {self.table.source}."]
        notes += [self._protocol(), self.table.note]
        notes += ["± is the standard deviation over seeds."] * (self.seeds > 1)
        notes += [f"Our speed is at batch 1 on {' or '.join(devices)}."] * bool(devices)
        return [note for note in notes if note]


def _plot_recalls(recalls: Mapping[str, Mapping[str, float]], path: Path) -> None:
    figure = Figure((8, 4.5), layout="constrained")
    axes = figure.add_subplot(
        xlabel="proposals per image", ylabel="recall at IoU 0.5", xscale="log"
    )
    for number, (name, recall) in enumerate(recalls.items()):
        style = "o-" if number < 10 else "s--"
        axes.plot([*map(int, recall)], [*recall.values()], style, label=name.replace("$", r"\$"))
    axes.set_ylim(0, 1.02)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", fontsize="small")
    figure.savefig(path, dpi=120)


def _duration(seconds: float) -> str:
    units = {"days": 86_400, "hours": 3_600, "minutes": 60}
    unit = next((unit for unit, length in units.items() if seconds >= 2 * length), "minutes")
    return f"{np.ceil(seconds / units[unit]):,.0f} {unit}"
