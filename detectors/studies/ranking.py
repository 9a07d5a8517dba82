"""A sweep's results: a ranked table, a CSV file and plots."""

from collections.abc import Sequence
from statistics import fmean, stdev

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from detectors.files import replacing, write_text
from detectors.studies.listing import as_csv, as_markdown
from detectors.studies.space import Choice, Range
from detectors.studies.trials import Outcome, Trials


def write_ranking(trials: Trials) -> str:
    """Returns the table, as Markdown."""
    with trials.lock:
        outcomes, space = trials.outcomes(), trials.settings.space
        monitor = trials.settings.config["train.monitor"]
        rows = [["rank", "trial", *space, monitor, "sd", "seeds", "state"]]
        for rank, (number, values, state, scores) in enumerate(outcomes, start=1):
            mean = f"{fmean(scores):.4f}" if scores else ""
            spread = f"{stdev(scores):.4f}" if len(scores) > 1 else ""
            place = str(rank) if state == "finished" else ""
            rows.append(
                [place, str(number), *values.values(), mean, spread, str(len(scores)), state]
            )
        write_text(trials.folder / "results.csv", as_csv(rows))
        write_text(trials.folder / "results.md", as_markdown(rows))

        columns = min(len(space) + 1, 3)
        lines = len(space) // columns + 1
        figure = Figure((4.2 * columns, 3.4 * lines), layout="constrained")
        panels = {"trial": Range(0, len(outcomes), log=False, whole=True)} | space
        for position, (key, choices) in enumerate(panels.items(), start=1):
            axes = figure.add_subplot(lines, columns, position, xlabel=key, ylabel=f"val {monitor}")
            _plot(axes, outcomes, key, choices)
        figure.axes[0].legend()
        with replacing(trials.folder / "results.png") as draft:
            figure.savefig(draft, format="png", dpi=110)
    return as_markdown(rows)


def _plot(axes: Axes, outcomes: Sequence[Outcome], key: str, choices: Choice | Range) -> None:
    """A mark for each seed, and a cross at 0 for a trial that has no score."""
    for label, marker, states in (
        ("finished", "o", ("finished",)),
        ("pruned", "v", ("pruned",)),
        ("failed", "x", ("diverged", "out of memory", "failed")),
    ):
        xs, ys = list[float](), list[float]()
        for outcome in (outcome for outcome in outcomes if outcome.state in states):
            text, scores = outcome.values.get(key, str(outcome.number)), outcome.scores or [0]
            x = choices.values.index(text) if isinstance(choices, Choice) else float(text)
            xs, ys = xs + [x] * len(scores), ys + scores
        axes.plot(xs, ys, marker, alpha=0.7, label=label)
    if isinstance(choices, Choice):
        labels = [text[-24:] for text in choices.values]
        axes.set_xticks(range(len(labels)), labels, rotation=30, ha="right", parse_math=False)
    elif choices.log:
        axes.set(xlim=(choices.low / 1.2, choices.high * 1.2), xscale="log")
    axes.grid(alpha=0.3)
