"""Times each case on every side and prints ratios.

Each side has a process of its own. They take turns, one timing each, so that a machine whose speed
drifts slows all sides alike.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from statistics import median
from typing import Any

from benchmarks.cases import CASES, Case, LoaderCase, NetworkCase, PredictCase, ScoringCase


class Side:
    def __init__(self, stack: ExitStack, python: str, *arguments: str) -> None:
        # JAX would otherwise reserve most of a GPU that it shares with the peer.
        environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        pipe = subprocess.PIPE
        command = [python, "-m", *arguments]
        self.process = stack.enter_context(
            subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)
        )
        self.report = self._read()
        self.timings: list[float] = []

    def time_once(self) -> None:
        time.sleep(0.3)  # until the threads of the side before have stopped spinning
        print(file=self.process.stdin, flush=True)
        self.report |= self._read()
        self.timings.append(self.report["seconds"])

    def _read(self) -> dict[str, Any]:
        assert self.process.stdout
        return json.loads(
            self.process.stdout.readline() or sys.exit(f"{self.process.args!r} failed")
        )


def peers_of(case: Case, modes: list[str]) -> dict[str, tuple[str, str]]:
    """Each one's module and mode."""
    names = {LoaderCase: "Ultralytics", PredictCase: "OpenCV", ScoringCase: "pycocotools"}
    if type(case) in names:
        return {names[type(case)]: ("benchmarks.others", "")}
    modes = modes if isinstance(case, NetworkCase) else ["eager"]
    peers = {f"PyTorch {mode}": ("benchmarks.pytorch", mode) for mode in modes}
    if isinstance(case, NetworkCase) and case.is_darknet and not case.train:
        engines = ["onnxruntime", "OpenCV"][: 1 if case.model == "yolov1" else 2]
        peers |= {engine: ("benchmarks.others", engine) for engine in engines}
    return peers


def compare(case: str, peer_python: str, modes: list[str], rounds: int, only_torch: bool) -> None:
    with ExitStack() as stack:
        os.environ["BENCHMARK_FOLDER"] = stack.enter_context(tempfile.TemporaryDirectory())
        subprocess.run([sys.executable, "-m", "benchmarks.files", case], check=True)
        ours = Side(stack, sys.executable, "benchmarks.ours", case)
        sides = {"jax-detectors": ours}
        for name, (module, mode) in peers_of(CASES[case], modes).items():
            if "PyTorch" in name or not only_torch:
                sides[name] = Side(stack, peer_python, module, case, mode)
        for _ in range(rounds):
            for side in sides.values():
                side.time_once()

    for name, side in sides.items():
        report = side.report
        if report["answer"] != ours.report["answer"]:
            sys.exit(f"{case}: {name} gives another result than ours")
        ratio = median(
            theirs / mine for theirs, mine in zip(side.timings, ours.timings, strict=True)
        )
        print(
            f"| {case} | {name} | {report['device']} | {1000 * median(side.timings):.2f} "
            f"| {ratio:.2f} | {report['startup']:.0f} | {report['peak_bytes'] / 1e9:.1f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--peer-python", default=sys.executable, help="one that has torchvision")
    modes = ["eager", "compiled"]
    parser.add_argument("--peer-modes", nargs="+", choices=modes, default=modes)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--only-torch", action="store_true", help="the other peers use no GPU")
    arguments = parser.parse_args()
    print("| case | side | device | median ms | time over ours | start-up s | host memory GB |")
    print("|---|---|---|---|---|---|---|")
    for case in arguments.cases:
        compare(
            case,
            arguments.peer_python,
            arguments.peer_modes,
            arguments.rounds,
            arguments.only_torch,
        )


if __name__ == "__main__":
    main()
