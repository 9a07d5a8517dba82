"""The parts of the two-stage detectors: the proposal network and the RoI head."""
