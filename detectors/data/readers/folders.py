"""Folders in which an image and its label file have the same name, with their splits."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from detectors.data.builder import Builder, is_names_file
from detectors.data.images import SUFFIXES
from detectors.data.paths import SPLIT_NAMES, find_files, folded, relative_names, subfolders
from detectors.files import read_lines

IMAGE_FOLDERS = ("jpegimages", "images", "imgs", "img", "obj_train_data", "obj")
_LABEL_FOLDERS = ("annotations", "annots", "xml", "xmls", "labels", "obj_train_data", "obj")
_SPLIT_FOLDER = re.compile(rf"({'|'.join(SPLIT_NAMES)})(20\d\d)?")

# Adds an image with its id, file name and label file, and returns its row.
AddImage = Callable[[Builder, str, str, Path, Path | None], int]


type Parts = list[tuple[Pairs, str | None]]  # each with the split that all of it belongs to


@dataclass(frozen=True)
class Pairs:
    root: Path
    image_folder: Path
    label_folder: Path
    images: dict[str, str]  # file names within their folder, by name without suffix
    labels: dict[str, str]  # likewise, under the name of their image
    clashes: list[str]

    @classmethod
    def find(cls, root: Path, label_suffix: str, anywhere: bool = False) -> Pairs:
        """In the usual folders, or `anywhere` below `root`."""
        clashes: list[str] = []
        image_folder, images = _index(root, IMAGE_FOLDERS, SUFFIXES, anywhere, {}, clashes)
        # Some tools write their files beside the images, wherever those are.
        places = (*_LABEL_FOLDERS, *IMAGE_FOLDERS)
        label_folder, labels = _index(root, places, {label_suffix}, anywhere, images, clashes)
        if strays := labels.keys() - images.keys():
            # Names may differ in letter case or in their folders, or be such as a.jpg.xml.
            loose = defaultdict(set)
            for name in images.keys() - labels.keys():
                for key in (name, images[name], os.path.basename(name)):
                    loose[folded(key)].add(name)
            alike = Counter(folded(os.path.basename(stray)) for stray in strays)
            for stray in strays:
                short = folded(os.path.basename(stray))
                fitting = loose[folded(stray)] or (loose[short] if alike[short] == 1 else set())
                if len(fitting) == 1 and fitting.isdisjoint(labels):
                    labels[min(fitting)] = labels.pop(stray)
        return cls(root, image_folder, label_folder, images, labels, clashes)

    def __len__(self) -> int:
        return len(self.images.keys() & self.labels.keys())

    def read(self, builder: Builder, add: AddImage, split: str | None = None) -> None:
        """Everything belongs to `split`, if there is one."""
        builder.errors += self.clashes
        lists = {split: list(self.images)} if split else self._split_lists(builder)
        # Without a list to train on, the images that no list names are the ones to train on.
        listed = {name for names in lists.values() for name in names}
        used = listed if lists.keys() & {"train", "trainval"} else set(self.images)
        tested = {name for key, names in lists.items() if key.startswith("test") for name in names}
        withheld = tested if tested.isdisjoint(self.labels) else set()
        images, labels = (self.image_folder, self.images), (self.label_folder, self.labels)
        for names, (folder, files), remark in (
            (self.images.keys() - used, images, "images in no split list, not used"),
            (used - withheld - set(self.labels), images, "images with no label file: background"),
            (self.labels.keys() - set(self.images), labels, "label files with no image, not used"),
        ):
            if names:
                first = folder / files[min(names)]
                builder.problems.append(f"{first}: the first of {len(names)} {remark}")

        rows, prefix = {}, f"{self.root.name}/" if split else ""
        for name in sorted(used):
            file, label = self.images[name], self.labels.get(name)
            paths = self.image_folder / file, self.label_folder / label if label else None
            with builder.noting_errors():
                rows[name] = add(builder, prefix + name, prefix + file, *paths)
        for key, members in lists.items():
            builder.splits.setdefault(key, []).extend(rows[n] for n in members if n in rows)

    def _split_lists(self, builder: Builder) -> dict[str, list[str]]:
        files = {
            path.stem.lower(): path
            for folder in (self.image_folder, self.root, self.root / "ImageSets" / "Main")
            for path in find_files(folder, {".txt"}, recursive=False)
            if path.stem.lower() in SPLIT_NAMES and self.labels.get(path.stem) != path.name
        }
        # Only 2007's test labels are public, and later years' test images come apart.
        later_test = self.root.match("VOC20[01][0-9]") and self.root.name > "VOC2007"
        lists = {}
        for split, path in files.items():
            if split == "test" and later_test:
                lists[f"test{self.root.name[3:]}"] = self._read_list(path, [])
            else:
                lists[split] = self._read_list(path, builder.errors)
        lists = {split: names for split, names in lists.items() if names}
        if not lists:  # subfolders such as images/train/ then stand for them
            for name in self.images:
                folders = name.lower().split("/")[:-1]
                if self.image_folder != self.root:
                    folders = folders[:1]
                if found := next(filter(None, map(_SPLIT_FOLDER.fullmatch, folders)), None):
                    lists.setdefault(found[1], []).append(name)
        return lists

    def _read_list(self, path: Path, errors: list[str]) -> list[str]:
        """A line names an image, with or without its suffix and the folders that lead to it."""
        names, known = [], {folded(name): name for name in self.images}
        for number, line in enumerate(read_lines(path), start=1):
            if line in self.images:
                names.append(line)
            elif line:
                written = PureWindowsPath(line)  # takes both kinds of slash
                tails = ["/".join(written.parts[start:]) for start in range(len(written.parts))]
                if written.suffix.lower() in SUFFIXES | {".xml"}:
                    tails += [tail.rpartition(".")[0] for tail in tails]
                found = [tail for tail in tails if tail in self.images]
                found += [known[tail] for tail in map(folded, tails) if tail in known]
                if not found:
                    errors.append(f"{path}, line {number}: there is no image {line!r}")
                names += found[:1]
        return names


def find_pairs(path: Path, label_suffix: str) -> Parts:
    """A VOCdevkit's years; or the folder itself or one for each split, whichever pairs more."""
    if years := sorted(path.glob("VOC20[01][0-9]/Annotations")):
        return [(Pairs.find(year.parent, label_suffix), None) for year in years]
    splits = {name: folder for name, folder in subfolders(path).items() if name in SPLIT_NAMES}
    whole: Parts = [(Pairs.find(path, label_suffix), None)]
    apart: Parts = [(Pairs.find(folder, label_suffix), name) for name, folder in splits.items()]
    return max(whole, apart, key=count_pairs)


def count_pairs(parts: Parts) -> int:
    return sum(len(pairs) for pairs, _ in parts)


def read_parts(builder: Builder, parts: Parts, add: AddImage, label_suffix: str) -> None:
    for pairs, split in parts:
        pairs.read(builder, add, split)
    if parts[0][1]:
        folder, used = parts[0][0].root.parent, {pairs.root for pairs, _ in parts}
        for other in (folder, *(x for x in subfolders(folder).values() if x not in used)):
            if count := len(Pairs.find(other, label_suffix)):
                builder.problems.append(f"{other}: {count} labelled images in no split, not used")


def is_list(name: str) -> bool:
    stem, suffix = os.path.splitext(name.lower())
    return suffix == ".txt" and (stem in SPLIT_NAMES or is_names_file(name))


def _index(
    root: Path,
    folders: tuple[str, ...],
    suffixes: Collection[str],
    anywhere: bool,
    images: Collection[str],
    clashes: list[str],
) -> tuple[Path, dict[str, str]]:
    """The first usual folder that has such files, and those files by name without suffix."""
    children = {} if anywhere else subfolders(root)
    for folder in (*(children[name] for name in folders if name in children), root):
        files = relative_names(folder, suffixes, recursive=anywhere or folder != root)
        if files := [x for x in files if x[:-4] in images or not is_list(os.path.basename(x))]:
            break
    index: dict[str, str] = {}
    for file in files:
        if (first := index.setdefault(file.rpartition(".")[0], file)) != file:
            clashes.append(
                f"{folder / first} and {folder / file} have the same name, so labels are ambiguous"
            )
    return folder, index
