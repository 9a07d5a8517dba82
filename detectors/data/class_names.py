"""The class lists of VOC and COCO, names files, and which names mean the same."""

from collections.abc import Sequence
from pathlib import Path

from detectors.errors import UserError, suggest
from detectors.files import read_lines


def _listed(text: str) -> tuple[str, ...]:
    return tuple(text.split(", "))


VOC = _listed(
    "aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow, diningtable, dog, horse, "
    "motorbike, person, pottedplant, sheep, sofa, train, tvmonitor"
)
COCO = _listed(
    "person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, "
    "fire hydrant, stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, "
    "bear, zebra, giraffe, backpack, umbrella, handbag, tie, suitcase, frisbee, skis, snowboard, "
    "sports ball, kite, baseball bat, baseball glove, skateboard, surfboard, tennis racket, "
    "bottle, wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange, broccoli, "
    "carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed, dining table, toilet, "
    "tv, laptop, mouse, remote, keyboard, cell phone, microwave, oven, toaster, sink, "
    "refrigerator, book, clock, vase, scissors, teddy bear, hair drier, toothbrush"
)
_UNUSED_COCO_IDS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
COCO_IDS = tuple(number for number in range(1, 91) if number not in _UNUSED_COCO_IDS)
COCO_BY_ID = tuple(
    COCO[COCO_IDS.index(number)] if number in COCO_IDS else f"unused {number}"
    for number in range(1, 91)
)

# Darknet's coco.names spells these six as VOC does.
_VOC_TO_COCO = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}
_SYNONYMS = _VOC_TO_COCO | {coco: voc for voc, coco in _VOC_TO_COCO.items()}


def match_classes(names: Sequence[str], targets: Sequence[str]) -> list[int]:
    """Each name's index in `targets`, or -1."""
    index = {name: label for label, name in enumerate(targets)}
    synonyms = {
        _SYNONYMS[name]: index[name] for name in index.keys() & _SYNONYMS.keys() - set(names)
    }
    return [index.get(name, synonyms.get(name, -1)) for name in names]


def chosen_classes(wanted: Sequence[object], classes: Sequence[str], owner: str) -> list[str]:
    """The `wanted` ones, as `classes` spells them."""
    names = list(dict.fromkeys(map(str, wanted)))
    labels = match_classes(names, classes)
    for name, label in zip(names, labels, strict=True):
        if label < 0:
            raise UserError(f"{owner} has no class {name!r}. {suggest(name, classes)}")
    return [classes[label] for label in labels]


def read_names(path: Path) -> tuple[str, ...]:
    """One class on each line."""
    return tuple(line for line in read_lines(path) if line)
