"""The error that is the user's to fix."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Names a file or key and the cause. The command line prints it without a traceback."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown `word`: the nearest choice, or else all of them."""
    choices = list(choices)
    nearest = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(choices)}."
