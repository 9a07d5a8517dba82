"""Detectors: each is a `Detector` with its own head, targets, loss and decoding."""
