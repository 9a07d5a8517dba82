"""What a run reports as it goes: the terminal, `metrics.jsonl`, TensorBoard and pictures."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TextIO

import jax
import numpy as np
from rich.progress import Progress
from tensorboardX import SummaryWriter

from detectors import drawing
from detectors.console import console, progress_bar, say
from detectors.engine import hosts
from detectors.engine.evaluation import Evaluation
from detectors.engine.results import headline
from detectors.engine.step import StepLog
from detectors.engine.workdir import RunRecord, Workdir
from detectors.files import replacing
from detectors.metrics import HEADLINE
from detectors.models.detector import Detector
from detectors.structures import Batch, Prediction

_BATCH_PICTURES = 16


@contextmanager
def open_journal(workdir: Workdir, record: RunRecord, start: int) -> Iterator[Journal]:
    """Entries after step `start` are dropped: the run is about to take those steps again."""
    if not hosts.is_leader():
        yield Journal()
        return
    workdir.pictures.mkdir(exist_ok=True)
    path = workdir.path / "metrics.jsonl"
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    with replacing(path) as draft:
        # A kill may have cut the last line short.
        whole = (line for line in lines if line.endswith("\n"))
        draft.write_text("".join(line for line in whole if json.loads(line)["step"] <= start))
    with (
        path.open("a") as file,
        SummaryWriter(
            str(workdir.path / "tensorboard"), purge_step=start + 1, flush_secs=10
        ) as board,
        progress_bar() as bar,
    ):
        bar.add_task("compiling", total=record.steps, completed=start)
        yield _WrittenJournal(workdir, record, record.detector(), file, board, bar)


class Journal:
    """This one keeps nothing, as on every host but the leader."""

    def add_step(self, step: int, log: StepLog, write: bool) -> None:
        pass

    def add_evaluation(self, step: int, evaluation: Evaluation) -> None:
        pass

    def add_batch(self, step: int, batch: Batch, rows: Sequence[int]) -> None:
        pass


@dataclass
class _WrittenJournal(Journal):
    workdir: Workdir
    record: RunRecord
    detector: Detector
    file: TextIO
    board: SummaryWriter
    bar: Progress
    logs: list[StepLog] = field(default_factory=list)
    since: float = field(default_factory=time.perf_counter)
    concern: str | None = None

    def add_step(self, step: int, log: StepLog, write: bool) -> None:
        """An entry is the mean of the steps since the last one."""
        self.logs.append(log)
        self.bar.update(self.bar.task_ids[0], completed=step)
        if not write:
            return
        mean = jax.tree.map(lambda *values: float(np.mean(values)), *self.logs)
        steps_per_second = len(self.logs) / (time.perf_counter() - self.since)
        self.logs, self.since = [], time.perf_counter()
        loss, speed = (
            sum(mean.terms.values()),
            steps_per_second * self.record.config["train"]["batch_size"],
        )
        diagnostics = {name: sum_ / size for name, (sum_, size) in mean.diagnostics.items() if size}
        if step > 1:  # which shows only the initial weights
            before, self.concern = self.concern, self.detector.concern(diagnostics)
            if self.concern not in (None, before):
                say(f"Warning: at step {step}, {self.concern}")
        self._write(
            step,
            {"loss": loss}
            | {f"loss/{name}": value for name, value in mean.terms.items()}
            | diagnostics
            | {"learning_rate": float(log.learning_rate), "gradient_norm": mean.gradient_norm}
            | {"images_per_second": speed},
        )
        status = f"loss {loss:.3f}  {speed:.1f} images/s"
        self.bar.update(self.bar.task_ids[0], description=status)
        if not console.is_terminal:
            left = timedelta(seconds=round((self.record.steps - step) / steps_per_second))
            # The first step's time is nearly all compilation, and foretells nothing.
            status = f"{status}  {left} left" if step > 1 else f"loss {loss:.3f}"
            say(f"step {step}/{self.record.steps}  {status}")

    def add_evaluation(self, step: int, evaluation: Evaluation) -> None:
        self._write(step, {f"val/{key}": evaluation.metrics[key] for key in HEADLINE})
        evaluation.picture().save(self.workdir.pictures / f"val-{step:06}.jpg", quality=90)
        say(f"step {step}/{self.record.steps}  val {headline(evaluation.metrics)}")
        self.since = time.perf_counter()  # scoring is no part of the training speed

    def add_batch(self, step: int, batch: Batch, rows: Sequence[int]) -> None:
        pictures, classes = [], tuple(self.record.classes)
        for pixels, boxes, labels, valid in zip(
            *(np.asarray(x)[rows[:_BATCH_PICTURES]] for x in batch[:4]), strict=True
        ):
            truth = Prediction(boxes, np.ones(len(boxes)), labels, classes).select(valid)
            pictures.append(drawing.draw(pixels, truth, scores=False))
        drawing.contact_sheet(pictures).save(
            self.workdir.pictures / f"batch-{step:06}.jpg", quality=90
        )

    def _write(self, step: int, scalars: dict[str, Any]) -> None:
        print(json.dumps({"step": step} | scalars), file=self.file, flush=True)
        for name, value in scalars.items():
            self.board.add_scalar(name, value, step)
