"""Times each case on every side and prints ratios.

Each side has a process of its own. They take turns, one timing each, so that a machine whose speed
drifts slows all sides alike.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from statistics import median
from typing import Any

from benchmarks.cases import CASES, NetworkCase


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


def compare(case: str, peer_python: str, modes: list[str], rounds: int) -> None:
    with ExitStack() as stack:
        ours = Side(stack, sys.executable, "benchmarks.ours", case)
        sides = {"jax-detectors": ours}
        for mode in modes if isinstance(CASES[case], NetworkCase) else ["eager"]:
            sides[f"PyTorch {mode}"] = Side(stack, peer_python, "benchmarks.pytorch", case, mode)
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
    arguments = parser.parse_args()
    print("| case | side | device | median ms | time over ours | start-up s | host memory GB |")
    print("|---|---|---|---|---|---|---|")
    for case in arguments.cases:
        compare(case, arguments.peer_python, arguments.peer_modes, arguments.rounds)


if __name__ == "__main__":
    main()
