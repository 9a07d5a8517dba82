import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax.traverse_util import flatten_dict, unflatten_dict
from PIL import Image

from detectors.config import load_config, override

ROOT = Path(__file__).parents[1]
SMALL = str(ROOT / "tests" / "small_experiment.py")


def small_config(data, **overrides):
    """Keys are dotted with two underscores."""
    config = load_config(SMALL)
    config.data.path = str(data)
    for key, value in overrides.items():
        override(config, key.replace("__", "."), str(value))
    return config


def launch(*arguments, **environment):
    command = [sys.executable, str(ROOT / "launch.py"), *map(str, arguments)]
    pipe = subprocess.PIPE
    return subprocess.Popen(
        command, stdout=pipe, stderr=pipe, text=True, env=os.environ | environment
    )


def stored_state(workdir):
    [step] = (workdir / "checkpoints" / "latest").glob("[0-9]*")
    return ocp.PyTreeCheckpointer().restore(step / "training")


def journal(workdir, key="loss"):
    entries = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return [(entry["step"], entry[key]) for entry in entries if key in entry]


def random_boxes(rng, count, side=100):
    corners = np.sort(rng.uniform(0, side, (count, 2, 2)), axis=1)
    return corners.reshape(count, 4).astype(np.float32)


def awkward_boxes(rng, count, side):
    """Ordinary, tiny, huge and partly outside. Some corners lie where rounding ties."""
    centres = rng.uniform(-0.1, 1.1, (count, 2)) * side
    sizes = side * 10 ** rng.uniform(-3, 0.6, (count, 2))
    boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
    boxes[::5] = np.round(boxes[::5] / 8) * 8
    return boxes.astype(np.float32)


def naive_iou(a, b):
    width = max(min(a[2], b[2]) - max(a[0], b[0]), 0)
    height = max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - width * height
    return width * height / union if union > 0 else 0.0


def seeded_variables(detector, seed=0):
    """Weights that keep activations in range, with batch norms that do something."""
    rng = np.random.default_rng(seed)

    def draw(name, shape):
        if name in ("scale", "variance"):
            return rng.uniform(0.6, 1.2, shape)
        inputs = shape[1] if len(shape) == 3 else np.prod(shape[:-1])
        spread = np.float32((2 / inputs) ** 0.5 if name == "kernel" else 0.1)
        return spread * rng.standard_normal(shape, np.float32)

    shapes = flatten_dict(detector.variable_shapes())
    return unflatten_dict({path: np.float32(draw(path[-1], x.shape)) for path, x in shapes.items()})


def assert_trees_close(actual, expected, tolerance):
    """Relative to the largest value of each array."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for (path, a), b in zip(
        jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
    ):
        scale = max(float(np.abs(np.asarray(b, float)).max(initial=0)), 1e-3)
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * scale, err_msg=str(path))


def voc_object(name="cat", box=(11, 21, 30, 40), extra=""):
    tags = ("xmin", "ymin", "xmax", "ymax")
    corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, box, strict=True))
    return f"<object><name>{name}</name>{extra}<bndbox>{corners}</bndbox></object>"


def write_voc(folder, name, body, size=(80, 60), suffix=".jpg", parts=("images", "annots"), **save):
    """An image that no other name shares, and its XML unless `body` is None."""
    image, xml = folder / parts[0] / (name + suffix), folder / parts[1] / f"{name}.xml"
    for path in (image, xml):
        path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(list(name.encode())).integers(0, 256, (*size[::-1], 3), np.uint8)
    Image.fromarray(pixels).save(image, **save)
    if body is not None:
        xml.write_text(f"<annotation>{body}</annotation>", encoding="utf-8")
    return xml


def candidates(model):
    """Every box and score on a fixed picture. Unlike NMS's choice, these do not hang on ties."""
    detector = model.detector.clone(dtype=np.float32)
    image = np.uint8(np.indices((*detector.canvas[::-1], 3)).prod(axis=0) % 256)

    def run(variables):
        maps = [x[0] for x in detector.apply(variables, image[None])]
        return detector.output_layer.candidates(maps, detector.canvas)

    return jax.device_get(jax.jit(run)(model.variables))
