"""The one trainer. It never asks which detector it has."""

import copy
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from detectors.console import say, say_problems
from detectors.data.augment import Augmentation
from detectors.data.check import checked
from detectors.data.images import default_workers
from detectors.data.pipeline import TrainingBatches
from detectors.data.records import Dataset
from detectors.data.shapes import write_shapes
from detectors.engine import devices, hosts
from detectors.engine.evaluation import Evaluation, evaluate
from detectors.engine.initial_weights import frozen_layers, initial_variables
from detectors.engine.journal import Journal, open_journal
from detectors.engine.optimizer import Hyper, Optimizer
from detectors.engine.plan import Plan, check_config, open_data, plan_run
from detectors.engine.predictor import Predictor, framing_for
from detectors.engine.proposals import with_proposals
from detectors.engine.signals import Stopped, deferred_signals
from detectors.engine.stages import Stage, stages_of
from detectors.engine.step import StepLog, TrainState, compiled_step
from detectors.engine.workdir import Workdir
from detectors.errors import UserError, summarised

_BATCHES_DRAWN = 3

OnScore = Callable[[float, float], None]  # takes the share of the run done, and the monitored score


class DivergedError(UserError):
    pass


def run_training(config: ConfigDict, path: Path, on_score: OnScore | None = None) -> Evaluation:
    """Trains, or continues the run in the work folder at `path`."""
    check_config(config)
    config = copy.deepcopy(config)
    with ExitStack() as stack:
        hosts.led(lambda: stack.enter_context(Workdir(path).held()))
        if config.data.shapes and not config.data.path:
            config.data.path = str(
                hosts.led(lambda: write_shapes(path / "shapes", config.data.seed))
            )
        # All are planned first, so that none is refused hours in.
        datasets: dict[str, Dataset] = {}
        stages = [(stage, *_planned(stage, datasets)) for stage in stages_of(config, path)]
        for stage, plan, finished in stages:
            is_last = stage.folder == path
            if stage.name:
                say(f"Stage {stage.name}{' is finished' * finished}")
            if is_last or not finished:
                evaluation = _Run(
                    plan, Workdir(stage.folder), on_score if is_last else None
                ).finish()
                hosts.led(partial(evaluation.write, stage.folder))
    return evaluation


def _planned(stage: Stage, datasets: dict[str, Dataset]) -> tuple[Plan, bool]:
    """With whether it has finished. Stages on the same data share one reading in `datasets`."""
    progress, plans = hosts.led(Workdir(stage.folder).progress), []

    def plan_here() -> str:
        data = stage.config.data
        if (key := repr((data.path, data.names, data.classes))) not in datasets:
            datasets[key] = open_data(stage.config)
        plans.append(plan_run(stage.config, datasets[key], progress))
        return plans[0].digest

    if len(set(hosts.gathered(plan_here))) > 1:
        raise UserError(f"the hosts see different images or labels in {stage.config.data.path}")
    return plans[0], progress.finished


class _Best(NamedTuple):
    score: float = -math.inf
    evaluations_since: int = 0


class _Run:
    def __init__(self, plan: Plan, workdir: Workdir, on_score: OnScore | None) -> None:
        self.config, self.plan, self.workdir, self.on_score = plan.config, plan, workdir, on_score
        self.steps = plan.record.steps
        self.detector = plan.record.detector()
        self.optimizer = Optimizer(self.config.optimizer.name, self.config.optimizer.schedule)

        data, train = self.config.data, self.config.train
        framing = framing_for(self.detector, data.resize, data.long_side_ratio)
        framings = framing.rescaled(data.multi_scale_range) if data.multi_scale else [framing]
        fitting = train.images_per_pass or devices.images_that_fit(
            framings[-1].largest, self.detector.dtype
        )
        self.layout = devices.Layout.plan(train.batch_size, train.micro_batch, fitting)
        self.workers = data.workers or default_workers()

        hosts.led(self._check_data)
        self._say_summary()
        examples, (proposals, _) = plan.train.examples, self.detector.proposal_counts
        if proposals:
            source = workdir.resolved(data.proposals)
            examples = hosts.led(partial(with_proposals, examples, source, proposals, self.workers))
        if train.method == "refit":
            self.batches = TrainingBatches(
                examples, 1, [framing], Augmentation(), 0, proposals=proposals
            )
        else:
            self.batches = TrainingBatches(
                examples,
                train.batch_size,
                framings,
                Augmentation(**data.augment),
                self.config.seed,
                self.layout.own_rows,
                proposals,
                self.steps,
            )
        state, self.best = hosts.led(self._starting_point)
        self.step = int(state.step)
        self.state: TrainState = hosts.place(state, self.layout.replicated)
        self.unread: deque[tuple[int, StepLog]] = deque()
        self.evaluation: Evaluation | None = None
        self.saved_at = time.monotonic()
        hosts.led(lambda: workdir.write_record(plan.record))

    def finish(self) -> Evaluation:
        """Trains to the end, and scores the weights that `load` gives for the work folder."""
        if not self._finished:
            with open_journal(self.workdir, self.plan.record, self.step) as journal:
                (self._refit if self.config.train.method == "refit" else self._descend)(journal)
        final = self.workdir.final(self.plan.record)
        step = hosts.led(lambda: final.step or 0)
        if self.step < self.steps:
            say(f"Stopped early: the best score was at step {step}")
        if self.evaluation and step == self.step:
            return self.evaluation
        weights = hosts.led(lambda: final.restore("weights", self.detector.variable_shapes()))
        return self._evaluate(weights, step)

    def _refit(self, journal: Journal) -> None:
        self._save()  # from here on, another config is refused
        progress = self.workdir.path / "checkpoints" / "refit.npz"
        images = self.batches.as_sequence(len(self.plan.train.examples))
        settings = self.config.loss.to_dict(), progress, 60 * self.config.train.checkpoint_minutes
        weights = hosts.local(self.state).weights()
        weights = hosts.led(lambda: self.detector.refitted(weights, images, *settings))
        self.step = self.steps
        state = self._new_state(weights)._replace(step=jnp.int32(self.step))
        self.state = hosts.place(state, self.layout.replicated)
        self._score(journal)
        self._save()
        hosts.led(lambda: progress.unlink(missing_ok=True))

    def _descend(self, journal: Journal) -> None:
        train_step = compiled_step(self.detector, self.optimizer, self.layout)
        hyper = hosts.place(Hyper.of(self.config, self.steps), self.layout.replicated)
        batches = self.batches.stream(self.step, self.steps, self.workers)
        with closing(batches), deferred_signals() as signals:
            for batch in batches:
                self.state, log = train_step(self.state, self.layout.shard(batch), hyper)
                self.step += 1
                self.unread.append((self.step, jax.copy_to_host_async(hosts.local(log))))
                if self.step <= _BATCHES_DRAWN:
                    journal.add_batch(self.step, batch, self.layout.own_rows)
                self._read_logs(journal, leave=devices.steps_ahead())

                overdue, signal = self._agreed_pause(signals)
                if self._is_scored(self.step) or overdue or signal:
                    self._read_logs(journal, leave=0)  # so that only finite states are saved
                    if self._is_scored(self.step):
                        self._score(journal)
                    self._save()
                    if self._finished:
                        return
                    if signal:
                        say(f"Saved step {self.step}. The same command continues the run.")
                        raise Stopped(signal)

    def _agreed_pause(self, signals: list[int]) -> tuple[bool, int]:
        """Whether a checkpoint is due, and any signal. Several hosts confer only at log lines."""
        train = self.config.train
        if jax.process_count() > 1 and self.step % train.log_every:
            return False, 0
        overdue = time.monotonic() - self.saved_at >= 60 * train.checkpoint_minutes
        reason = hosts.highest(signals[0] if signals else int(overdue))  # signals are above 1
        return reason > 0, reason if reason > 1 else 0

    @property
    def _finished(self) -> bool:
        patience = self.config.train.patience or math.inf
        return self.step >= self.steps or self.best.evaluations_since >= patience

    def _is_scored(self, step: int) -> bool:
        """Evaluations are spread evenly, with the last at the end."""
        count = self.config.train.evaluations or min(math.ceil(self.steps / 100), 10)
        return step * count // self.steps > (step - 1) * count // self.steps

    def _read_logs(self, journal: Journal, leave: int) -> None:
        while len(self.unread) > leave:
            step, log = jax.device_get(self.unread.popleft())
            figures = {f"{name} loss": value for name, value in log.terms.items()}
            for name, value in (figures | {"gradient": log.gradient_norm}).items():
                if not math.isfinite(value):
                    files = ", ".join(e.image.path.name for e in self.batches.examples(step - 1))
                    raise DivergedError(
                        f"the {name} is {value} at step {step}, on {files}. The last good "
                        "checkpoint stays. Check those labels, or lower optimizer.learning_rate."
                    )
            due = step == 1 or step % self.config.train.log_every == 0 or self._is_scored(step)
            journal.add_step(step, log, write=due)

    def _score(self, journal: Journal) -> None:
        weights = hosts.local(self.state).weights()
        self.evaluation = self._evaluate(weights, self.step)
        journal.add_evaluation(self.step, self.evaluation)
        score = self.evaluation.metrics[self.config.train.monitor]
        if self.on_score:
            self.on_score(self.step / self.steps, score)
        if score > self.best.score:
            self.best = _Best(score)
            hosts.led(lambda: self.workdir.best.save(self.step, weights=weights))
        else:
            self.best = _Best(self.best.score, self.best.evaluations_since + 1)

    def _evaluate(self, weights: Any, step: int) -> Evaluation:
        model = Predictor.of(self.plan.record, self.workdir, weights, step)
        return evaluate(model, self.plan.dataset, self.plan.val)

    def _save(self) -> None:
        state = hosts.local(self.state)
        items = {"weights": state.weights(), "training": (state, self.best)}
        hosts.led(lambda: self.workdir.latest.save(self.step, **items))
        self.saved_at = time.monotonic()

    def _new_state(self, variables: Any) -> TrainState:
        frozen, ema = frozen_layers(self.config.init), self.config.train.ema > 0
        return TrainState.create(variables, frozen, self.optimizer, ema)

    def _starting_point(self) -> tuple[TrainState, _Best]:
        if self.workdir.latest.step is None:
            init = copy.deepcopy(self.config.init)
            init.weights = self.workdir.resolved(init.weights)
            classes, seed = self.plan.record.classes, self.config.seed
            return self._new_state(initial_variables(self.detector, classes, init, seed)), _Best()
        say(f"Continuing from step {self.workdir.latest.step}")
        shapes = jax.eval_shape(self._new_state, self.detector.variable_shapes())
        state, best = self.workdir.latest.restore("training", (shapes, _Best()))
        return state, _Best(float(best.score), int(best.evaluations_since))

    def _check_data(self) -> None:
        plan = self.plan
        findings = checked(plan.dataset, plan.train.examples + plan.val.examples, self.workers)
        if findings.errors:
            raise UserError(summarised(findings.errors))
        say_problems(findings.problems)

    def _say_summary(self) -> None:
        plan, layout, batch_size = self.plan, self.layout, self.config.train.batch_size
        train, val = plan.train, plan.val
        epochs = self.steps * batch_size / len(train.examples)
        boxes = [sum(len(example.boxes) for example in split.examples) for split in (train, val)]
        say(f"Classes: {', '.join(plan.dataset.classes)}")
        say(
            f"Training on {len(train.examples)} images with {boxes[0]} boxes ({train.name}), "
            f"scoring on {len(val.examples)} with {boxes[1]} ({val.name})"
        )
        if self.config.train.method == "refit":
            return
        say(
            f"{self.steps} steps of {batch_size} images ({epochs:.1f} epochs), "
            f"batch norm over {layout.micro_batch}, "
            f"on {devices.describe_devices()} in {self.detector.dtype}"
        )
