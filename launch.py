"""Trains, scores and predicts. `python launch.py --help` says how."""

from detectors.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
