"""Process-wide settings and exit statuses. Each command has a module of its own."""

import importlib
import io
import signal
import sys
from collections.abc import Sequence

import platformdirs

from detectors.cli.allocator import keep_freed_memory
from detectors.cli.arguments import parse
from detectors.errors import UserError


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = parse(list(sys.argv[1:] if argv is None else argv))
        _set_up_process()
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
    if isinstance(sys.stdout, io.TextIOWrapper):  # a log file's encoding may lack a class's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    import cv2
    import jax

    cv2.setNumThreads(0)  # images are already decoded side by side
    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = platformdirs.user_cache_path("jax-detectors") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(cache))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
