"""The Keras tutorials' list: a line for each image, `path x1,y1,x2,y2,class ...`."""

import re
from collections.abc import Sequence
from pathlib import Path

from detectors.data.builder import Builder
from detectors.data.images import SUFFIXES, ImageFile
from detectors.data.paths import split_named_in
from detectors.data.readers.folders import IMAGE_FOLDERS
from detectors.errors import UserError
from detectors.files import read_lines

# A path may hold spaces, so it ends where its suffix does.
_PATH_END = re.compile(rf'({"|".join(map(re.escape, SUFFIXES))})"?(?=\s|$)', re.IGNORECASE)


def has_boxes(lines: Sequence[str]) -> bool:
    return any("," in _split_line(line)[1] for line in lines)


def names_images(lines: Sequence[str]) -> bool:
    return any(map(_PATH_END.search, lines))


def read_lists(builder: Builder, files: Sequence[Path]) -> None:
    folder = files[0].parent
    builder.number_classes(None, [folder, folder / "model_data"])
    for file in files:
        near = (builder.finder.find(name, [file.parent]) for name in IMAGE_FOLDERS)
        bases = [*list(file.parents)[:3], *filter(None, near)]
        split = split_named_in(file.stem) or split_named_in(file.parent.name) or "all"
        rows: dict[Path, int] = {}  # some lists give each object a line of its own
        for number, line in enumerate(read_lines(file), start=1):
            if line:
                with builder.noting_errors():
                    _add_line(builder, line, f"{file}, line", number, bases, rows)
        builder.splits.setdefault(split, []).extend(rows.values())


def _add_line(
    builder: Builder, line: str, source: str, number: int, bases: list[Path], rows: dict[Path, int]
) -> None:
    where, (reference, rest) = f"{source} {number}", _split_line(line)
    if not (path := builder.finder.find(reference, bases)):
        raise UserError(f"{where}: there is no image {reference[:200]!r}")
    if path not in rows:
        root = builder.path if builder.path.is_dir() else builder.path.parent
        name = path.relative_to(root if path.is_relative_to(root) else path.anchor).as_posix()
        rows[path] = builder.add_image(name.rpartition(".")[0], name, ImageFile.probe(path), source)
    for count, text in enumerate(",".join(map(str.strip, rest.split(","))).split(), start=1):
        try:
            x1, y1, x2, y2, class_number = map(float, text.split(","))
        except ValueError as error:
            raise UserError(f"{where}: expected x1,y1,x2,y2,class, found {text[:80]!r}") from error
        label = builder.numbered_label(class_number, where)
        builder.add_object(rows[path], f"{number}, object {count}", label, (x1, y1, x2, y2))


def _split_line(line: str) -> tuple[str, str]:
    end = found.end() if (found := _PATH_END.search(line)) else len(line)
    return line[:end].strip('"'), line[end:]
