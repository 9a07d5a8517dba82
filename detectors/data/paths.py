"""Finding the files that a dataset names, however and wherever their names were typed."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from detectors.errors import UserError

MAX_FOLDER_DEPTH = 32

SPLIT_NAMES = ("train", "trainval", "val", "valid", "validation", "test")
_SPLIT_WORD = re.compile(rf"(?<![a-z])(test-dev|{'|'.join(SPLIT_NAMES)})(?![a-z])")


def split_named_in(text: str) -> str | None:
    """`val` for `instances_val2017`."""
    found = _SPLIT_WORD.search(text.lower())
    return found[0] if found else None


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def folded(name: str) -> str:
    """The same for names that Windows or macOS take for one."""
    return unicodedata.normalize("NFC", name).lower()


def subfolders(folder: Path) -> dict[str, Path]:
    """By name in lower case."""
    return {entry.name.lower(): Path(entry) for entry in _visible_entries(folder) if entry.is_dir()}


def relative_names(folder: Path, suffixes: Collection[str], recursive: bool = True) -> list[str]:
    """Files in order of name, with a suffix in any letter case. Links are followed."""

    def walk(place: str, prefix: str, above: tuple[str, ...]) -> Iterator[str]:
        if len(above) > MAX_FOLDER_DEPTH:
            raise UserError(f"{place}: deeper than the limit of {MAX_FOLDER_DEPTH} folders")
        for entry in _visible_entries(place):
            if not entry.is_dir():
                if suffix_of(entry.name) in suffixes:
                    yield prefix + entry.name
            elif recursive and (real := os.path.realpath(entry)) not in above:
                yield from walk(entry.path, f"{prefix}{entry.name}/", (*above, real))

    return list(walk(str(folder), "", (os.path.realpath(folder),))) if folder.is_dir() else []


def find_files(folder: Path, suffixes: Collection[str], recursive: bool = True) -> list[Path]:
    return [folder / name for name in relative_names(folder, suffixes, recursive)]


def output_stems(file_names: Sequence[str]) -> list[str]:
    """A name of its own for each file, without suffix, from the folder that they share."""
    paths = [PureWindowsPath(name) for name in file_names]
    parts = [[part for part in path.parts if part not in (path.anchor, "..")] for path in paths]
    shared = len(Path(os.path.commonpath(["/".join(own[:-1]) for own in parts] or [""])).parts)
    stems: dict[str, str] = {}
    for own in parts:
        stem = os.path.splitext("/".join(own[shared:]))[0]
        while folded(stem) in stems:  # a.png beside a.jpg
            stem += "_"
        stems[folded(stem)] = stem
    return list(stems.values())


def _visible_entries(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        visible = [e for e in entries if not e.name.startswith((".", "__MACOSX"))]
    return sorted(visible, key=lambda entry: entry.name)


class Finder:
    """Lists each folder once, which is quicker than asking for each of its files."""

    def __init__(self) -> None:
        self._listings: dict[str, dict[str, list[str]]] = {}

    def find(self, reference: str, bases: Sequence[Path]) -> Path | None:
        """A path as written, or else the longest end of it that lies in one of `bases`.

        Its start is often a folder on another machine. Neither a folder that exists nor one such
        as `val` is cut off, since the rest could name another image.
        """
        parts = [part for part in reference.replace("\\", "/").split("/") if part not in ("", ".")]
        if os.path.isabs(reference) and os.path.exists(reference):
            return Path(reference)
        if reference and not parts:
            return bases[0]
        splits = [place for place, part in enumerate(parts) if part.lower() in SPLIT_NAMES]
        for start in range(splits[-1] + 1 if splits else len(parts)):
            for base in bases:
                if found := self.follow(base, parts[start:]):
                    return found
            folders = parts[start:-1]
            if set(folders) - {".."} and any(self.follow(base, folders) for base in bases):
                break
        return None

    def follow(self, base: Path, parts: Sequence[str]) -> Path | None:
        """A name in another letter case will do, if only one fits."""
        place = str(base)
        for part in parts:
            if part == "..":
                place = os.path.dirname(place)
                continue
            names = self._listing(place).get(folded(part), [])
            if part not in names and len(names) != 1:
                return None
            place = f"{place.rstrip('/')}/{part if part in names else names[0]}"
        return Path(place)

    def _listing(self, place: str) -> dict[str, list[str]]:
        if place not in self._listings:
            listing = self._listings[place] = {}
            with suppress(OSError):  # a file, or a folder above the dataset that is not ours
                for name in os.listdir(place):
                    listing.setdefault(folded(name), []).append(name)
        return self._listings[place]
