"""What the trainer and the predictor ask of a detector."""

import dataclasses
import pkgutil
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Bool, Float, Int, UInt8

from detectors import ops
from detectors.errors import UserError, suggest
from detectors.structures import Batch, Canvas, Detections

Images = UInt8[Array, "n h w 3"]
Windows = Float[Array, "n 4"]  # the part of the canvas that each image fills
Variables = dict[str, Any]
Arrays = dict[tuple[str, ...], np.ndarray]  # variables by path, the collection first


_CROWD_COVERAGE = 0.5


class Objects(NamedTuple):
    """A batch's objects with zeros in the padding. Under `vmap`, one image's."""

    boxes: Float[Array, "*n m 4"]
    labels: Int[Array, "*n m"]
    valid: Bool[Array, "*n m"]
    crowds: Float[Array, "*n m 4"]

    @classmethod
    def of(cls, batch: Batch) -> Objects:
        boxes, crowds = (
            jnp.where(mask[..., None], batch.boxes, 0) for mask in (batch.valid, batch.crowd)
        )
        return cls(boxes, jnp.where(batch.valid, batch.labels, 0), batch.valid, crowds)

    def in_crowd(self, boxes: Float[Array, "a 4"]) -> Bool[Array, " a"]:
        """Which boxes lie mostly in a crowd, and so must not be trained as background."""
        shares = ops.coverage(boxes, self.crowds[:, None])
        return shares.max(axis=0, initial=0) > _CROWD_COVERAGE


class Mean(NamedTuple):
    """A sum with its count, so that means over several batches come out right."""

    total: ArrayLike
    size: ArrayLike

    @property
    def value(self) -> Array:
        return jnp.divide(self.total, jnp.maximum(self.size, 1))


class Losses(NamedTuple):
    terms: dict[str, Mean]  # weighted already: the trainer minimises the sum of their values
    diagnostics: dict[str, Mean]  # only logged


class Detector(nn.Module):
    """A Flax module whose `__call__(images)` runs the whole network, with `loss` and `detect`.

    Its fields are the config's `model` section. A submodule named `backbone` receives
    `init.backbone`.
    """

    num_classes: int
    dtype: DTypeLike = jnp.float32
    canvas: Canvas = Canvas(416, 416)

    # Fields that change what trained weights mean, even where their shapes still fit.
    CONVENTIONS: ClassVar[tuple[str, ...]] = ()
    # Fields that limit the candidates of `detect`. They are recorded with every score.
    CAPS: ClassVar[tuple[str, ...]] = ()

    @property
    def canvas_multiple(self) -> int | None:
        """What the sides of any canvas must be a multiple of, or None if only `canvas` fits."""
        return 32

    @property
    def proposal_counts(self) -> tuple[int, int]:
        """How many proposals an image must bring, in training and to `detect_among`."""
        return 0, 0

    @classmethod
    def config_section(cls) -> dict[str, Any]:
        """A config's `model` section: this class, and the defaults of the fields that it adds."""
        given = {field.name for field in dataclasses.fields(Detector)}
        own = {f.name: f.default for f in dataclasses.fields(cls) if f.name not in given}
        return {"name": f"{cls.__module__}:{cls.__qualname__}", **own}

    def loss(self, batch: Batch, step: Array, hyper: Mapping[str, Array]) -> Losses:
        """`hyper` is the config's `loss` section and the step's `batch_size`.

        They are traced, so changing one compiles nothing. There is a `dropout` random stream.
        """
        raise NotImplementedError

    def detect(
        self, images: Images, min_score: ArrayLike, nms_iou: ArrayLike, max_detections: int
    ) -> Detections:
        raise NotImplementedError

    def detect_in(
        self,
        images: Images,
        windows: Windows,
        min_score: ArrayLike,
        nms_iou: ArrayLike,
        max_detections: int,
    ) -> Detections:
        """`detect`, for a detector that wants to know which part of the canvas is padding."""
        return self.detect(images, min_score, nms_iou, max_detections)

    def detect_among(
        self,
        images: Images,
        windows: Windows,
        given: Float[Array, "n p 4"] | None,
        min_score: ArrayLike,
        nms_iou: ArrayLike,
        max_detections: int,
    ) -> Detections:
        """`detect_in`, for a detector that is `given` proposals."""
        return self.detect_in(images, windows, min_score, nms_iou, max_detections)

    @nn.nowrap
    def refitted(
        self,
        variables: Variables,
        images: Sequence[Batch],
        hyper: Mapping[str, float],
        progress: Path,
        save_seconds: float,
    ) -> Variables:
        """Training by other means than gradients, from batches of one image.

        It may keep its state at `progress`, to go on from there after a kill.
        """
        raise UserError(f"train.method: a {type(self).__name__} has no refit")

    @nn.nowrap
    def concern(self, diagnostics: Mapping[str, float]) -> str | None:
        """A warning for the user, if the means of recent steps call for one."""
        return None

    @nn.nowrap
    def check_choice(self, field: str, choices: Collection[Any]) -> None:
        if (value := getattr(self, field)) not in choices:
            hint = suggest(str(value), map(str, choices))
            raise UserError(f"model.{field}: there is no {value!r}. {hint}")

    @nn.nowrap
    def check_positive(self, *fields: str) -> None:
        """Each is a number or a list of numbers."""
        for field in fields:
            values = np.asarray(getattr(self, field))
            if values.dtype.kind not in "iuf" or not np.all((values > 0) & np.isfinite(values)):
                raise UserError(f"model.{field} must be above 0, not {getattr(self, field)!r}")

    @nn.nowrap
    def fitted_to(self, box_sizes: Float[np.ndarray, "m 2"], seed: int) -> Self:
        """This detector with the fields filled in that come from the training boxes, if any."""
        return self

    @nn.nowrap
    def initial_variables(self, seed: int) -> Variables:
        return _initial_variables(self, jax.random.key(seed))

    @nn.nowrap
    def variable_shapes(self) -> Variables:
        return jax.eval_shape(self.init, jax.random.key(0), self.sample_input())

    @nn.nowrap
    def sample_input(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((1, self.canvas.height, self.canvas.width, 3), jnp.uint8)


@partial(jax.jit, static_argnums=0)
def _initial_variables(detector: Detector, key: Array) -> Variables:
    """One program, from which the compiler drops all but the initialisers."""
    return dict(detector.init(key, jnp.zeros_like(detector.sample_input())))


def whole(images: Images) -> Windows:
    """The windows of images that fill their canvas."""
    n, height, width, _ = images.shape
    return jnp.tile(jnp.asarray([0, 0, width, height], jnp.float32), (n, 1))


def build_detector(
    fields: Mapping[str, Any], num_classes: int, dtype: DTypeLike, canvas: Canvas | None = None
) -> Detector:
    """`fields["name"]` is the class, as `package.module:Class`; the rest are its fields."""
    name, fields = fields["name"], {key: fields[key] for key in fields if key != "name"}
    try:
        detector_class = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"model.name: cannot import {name}: {error}") from error
    if not (isinstance(detector_class, type) and issubclass(detector_class, Detector)):
        raise UserError(f"model.name: {name} is not a Detector")
    # JSON has no tuples, and a module must be hashable.
    fields = {key: tuple(x) if isinstance(x, list) else x for key, x in fields.items()}
    fields |= {"canvas": canvas} if canvas else {}
    return detector_class(num_classes=num_classes, dtype=dtype, **fields)
