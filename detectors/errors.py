"""The error that is the user's to fix."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

_ERRORS_SHOWN = 5


class UserError(ValueError):
    """Names a file or key and the cause. The command line prints it without a traceback."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown `word`: the nearest choice, or else all of them."""
    choices = list(choices)
    nearest = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(choices)}."


@contextmanager
def needing_extra(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise UserError(
            f'this needs {error.name}, from the {name} extra: pip install ".[{name}]" in a clone'
        ) from error


def summarised(errors: Sequence[str]) -> str:
    """One message for any number of errors in a dataset."""
    more = len(errors) - _ERRORS_SHOWN
    rest = [f"and {more} more, which the check command lists"] if more > 0 else []
    return "\n".join([*errors[:_ERRORS_SHOWN], *rest])
