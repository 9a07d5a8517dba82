"""Terminal output. Users' text is printed as it is, and never read as markup."""

from collections.abc import Sequence

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

console = Console(markup=False, highlight=False, emoji=False)

_PROBLEMS_SHOWN = 10


def say(text: str) -> None:
    console.print(text, soft_wrap=True)


def say_problems(problems: Sequence[str]) -> None:
    for problem in problems[:_PROBLEMS_SHOWN]:
        say(f"Warning: {problem}")
    if len(problems) > _PROBLEMS_SHOWN:
        say(f"Warning: and {len(problems) - _PROBLEMS_SHOWN} more")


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
