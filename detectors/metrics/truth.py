"""The objects that one image is scored against. Axis m counts them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int


class Truth(NamedTuple):
    boxes: Float[np.ndarray, "m 4"]
    labels: Int[np.ndarray, " m"]
    ignored: Bool[np.ndarray, " m"]  # VOC's difficult objects and COCO's crowds
