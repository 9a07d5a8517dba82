"""Process-wide settings and exit statuses. Each command has a module of its own."""

import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

from detectors.cli.allocator import keep_freed_memory
from detectors.cli.arguments import parse
from detectors.errors import UserError


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = parse(list(sys.argv[1:] if argv is None else argv))
        _set_up_process()
        # For a detector from outside the package. Last, so that they shadow nothing.
        experiment = os.path.abspath(getattr(arguments, "config", ""))
        sys.path += [os.getcwd(), *[os.path.dirname(experiment)] * os.path.isfile(experiment)]
        # Imported late, so that --help and a mistyped option are answered at once.
        return int(importlib.import_module(f"detectors.cli.{arguments.command}").run(arguments))
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        advice = "Lower train.images_per_pass, train.micro_batch or data.image_size."
        print(f"Error: out of memory. {advice}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        return 128 + getattr(stop, "number", signal.SIGINT)


def _set_up_process() -> None:
    keep_freed_memory()
    gc.set_threshold(100_000)  # importing and tracing make many objects, and little garbage
    if isinstance(sys.stdout, io.TextIOWrapper):  # a log file's encoding may lack a class's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    import cv2

    from detectors.downloads import cache_folder

    cv2.setNumThreads(0)  # images are already decoded side by side
    # Through the environment, since some commands never import JAX.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
