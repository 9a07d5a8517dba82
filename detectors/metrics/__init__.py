"""Scoring by the rules of PASCAL VOC and COCO. Nothing here knows a model."""

from detectors.metrics.summary import HEADLINE, score
from detectors.metrics.truth import Truth

__all__ = ["HEADLINE", "Truth", "score"]
