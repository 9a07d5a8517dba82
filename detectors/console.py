"""Terminal output. Users' text is printed as it is, and never read as markup."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

console = Console(markup=False, highlight=False, emoji=False)

_PROBLEMS_SHOWN = 10


def say(text: str) -> None:
    console.print(text, soft_wrap=True)


@contextmanager
def quiet() -> Iterator[None]:
    before, console.quiet = console.quiet, True
    try:
        yield
    finally:
        console.quiet = before


def plain_table(first: str, *numbers: str) -> Table:
    """A column of names, then columns of numbers."""
    table = Table(first, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
    for title in numbers:
        table.add_column(title, justify="right", no_wrap=True)
    return table


def say_problems(problems: Sequence[str]) -> None:
    for problem in problems[:_PROBLEMS_SHOWN]:
        say(f"Warning: {problem}")
    if len(problems) > _PROBLEMS_SHOWN:
        say(f"Warning: and {len(problems) - _PROBLEMS_SHOWN} more, which the check command lists")


def progress_bar() -> Progress:
    """Shown on a terminal only."""
    return Progress(
        BarColumn(20),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        refresh_per_second=2,
        speed_estimate_period=120,
        disable=not console.is_terminal,
    )
