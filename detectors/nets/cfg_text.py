"""The text of Darknet cfg files: `[sections]` of `key=value` lines."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from detectors.errors import UserError

MAX_SECTIONS = 2000

Options = Mapping[str, object]
Entry = tuple[str, Options]  # a section to be written

_ALIASES = {
    "network": "net",
    "conv": "convolutional",
    "conn": "connected",
    "max": "maxpool",
    "avg": "avgpool",
}


@dataclass
class Section:
    """Remembers which options were read, so that the rest can be refused."""

    kind: str
    source: str
    line: int
    options: dict[str, tuple[str, int]] = field(default_factory=dict)  # text and line, by key
    _read: set[str] = field(default_factory=set)

    def error(self, cause: str, key: str = "") -> UserError:
        line = self.options[key][1] if key in self.options else self.line
        return UserError(f"{self.source}, line {line}, [{self.kind}]: {cause}")

    def text(self, key: str, default: str | None = None) -> str:
        self._read.add(key)
        if key in self.options:
            return self.options[key][0]
        if default is None:
            raise self.error(f"{key} is missing")
        return default

    def numbers(self, key: str, default: str | None = None) -> list[float]:
        text = self.text(key, default)
        try:
            values = [float(part) for part in text.rstrip(",").split(",")]
        except ValueError:
            values = [math.nan]
        if not all(map(math.isfinite, values)):
            raise self.error(f"{key}={text} is not a number", key)
        return values

    def number(self, key: str, default: float | None, low: float = 0, high: float = 1e6) -> float:
        value, *more = self.numbers(key, None if default is None else str(default))
        if more or not low <= value <= high:
            raise self.error(f"{key} must be one number from {low:g} to {high:g}", key)
        return value

    def whole(self, key: str, default: int | None, low: int = 1, high: int = 10**6) -> int:
        return int(self.number(key, default, low, high))

    def flag(self, key: str) -> bool:
        return bool(self.whole(key, 0, low=0, high=1))

    def refuse_the_rest(self, harmless: Collection[str], neutral: Mapping[str, float]) -> None:
        """`neutral` gives the value at which an option that is not implemented does nothing."""
        for key, (text, _) in self.options.items():
            if key in self._read or key in harmless:
                continue
            if key not in neutral or self.numbers(key) != [neutral[key]]:
                raise self.error(f"{key}={text} is not implemented, and may change the output", key)


def parse(text: str, source: str) -> list[Section]:
    """As in Darknet, white space counts for nothing, and the first of two equal keys wins."""
    sections: list[Section] = []
    for number, line in enumerate(text.splitlines(), start=1):
        line = "".join(line.partition("#")[0].partition(";")[0].split())
        key, equals, value = line.partition("=")
        if line.startswith("[") and line.endswith("]"):
            sections.append(Section(_ALIASES.get(line[1:-1], line[1:-1]), source, number))
        elif equals and sections:
            sections[-1].options.setdefault(key, (value, number))
        elif line:
            raise UserError(
                f"{source}, line {number}: expected a [section] or key=value, not {line[:40]!r}"
            )
    if not sections or sections[0].kind != "net":
        raise UserError(f"{source}: a Darknet cfg starts with [net]")
    if len(sections) > MAX_SECTIONS:
        raise UserError(f"{source}: more than the limit of {MAX_SECTIONS} sections")
    return sections


def write(entries: Sequence[Entry]) -> str:
    return "\n".join(
        f"[{kind}]\n" + "".join(f"{key}={_spell(value)}\n" for key, value in options.items())
        for kind, options in entries
    )


def _spell(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_spell, value))
    return f"{value:.9g}" if isinstance(value, int | float) else str(value)
