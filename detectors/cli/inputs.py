"""The files that `predict` is given, and names for their outputs that put no input at risk."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from detectors.data import images, video
from detectors.data.paths import find_files, output_stems, suffix_of
from detectors.errors import UserError

_SUFFIXES = images.SUFFIXES | video.SUFFIXES


class Input(NamedTuple):
    path: Path
    name: str  # from the folder that all inputs share
    stem: str  # of its outputs

    @property
    def is_video(self) -> bool:
        return suffix_of(self.name) in video.SUFFIXES


def find_inputs(sources: Sequence[Path], out: Path) -> list[Input]:
    paths = list(
        dict.fromkeys(os.path.abspath(p) for source in sources for p in _find(source, out))
    )
    common = os.path.commonpath([os.path.dirname(path) for path in paths])
    names = [Path(path).relative_to(common).as_posix() for path in paths]
    inputs = list(map(Input, map(Path, paths), names, output_stems(names), strict=True))

    # Both where a link is, and where it leads.
    held = {os.path.dirname(os.path.realpath(path)) for path in paths}
    held |= set(map(os.path.realpath, set(map(os.path.dirname, paths))))
    for folder in {(out / entry.stem).parent for entry in inputs}:
        if os.path.realpath(folder) in held:
            raise UserError(
                f"{folder} holds inputs, which could be overwritten. Choose another --out."
            )
    return inputs


def _find(source: Path, out: Path) -> list[Path]:
    if source.is_file():
        return [source]
    if source.is_dir():
        found, root = find_files(source, _SUFFIXES), source
    else:  # a pattern that the shell has not expanded
        matches = list(map(Path, sorted(glob.glob(str(source), recursive=True))))
        if not matches:
            raise UserError(f"{source}: no such file or folder")
        found = [path for path in matches if suffix_of(path.name) in _SUFFIXES and path.is_file()]
        found += [path for match in matches for path in find_files(match, _SUFFIXES)]
        root = Path(os.path.commonpath([match.absolute().parent for match in matches]))
    if root.resolve() in out.resolve().parents and (out / "detections.json").exists():
        # The pictures of an earlier call are not inputs.
        found = [path for path in found if out.resolve() not in path.resolve().parents]
    if not found:
        raise UserError(f"{source} holds no image or video ({', '.join(sorted(_SUFFIXES))})")
    return found
