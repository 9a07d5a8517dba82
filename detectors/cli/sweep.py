"""`launch.py sweep`"""

import shlex
import sys
from argparse import Namespace
from pathlib import Path

from detectors.cli.experiment import all_overrides, open_config, usual_name
from detectors.config.loading import load_space
from detectors.console import say
from detectors.errors import UserError
from detectors.files import write_text
from detectors.studies.ranking import write_ranking
from detectors.studies.sweep import Sweep


def run(arguments: Namespace) -> int:
    config = open_config(arguments)
    folder = arguments.workdir or Path("runs", f"sweep-{usual_name(arguments, config)}")
    pairs = (text.removeprefix("config.").partition("=") for text in arguments.space)
    space = {key.strip(): values for key, _, values in pairs} or load_space(arguments.config)
    options = arguments.sampler, arguments.trials, arguments.seeds, arguments.prune
    sweep = Sweep.open(config, folder, space, *options)
    sweep.work()

    say("\n" + write_ranking(sweep.trials))
    say(f"results.md, results.csv and results.png are in {folder}")
    outcomes = sweep.trials.outcomes()
    if running := sum(outcome.state == "running" for outcome in outcomes):
        say(f"Other workers are still on {running} trials. The last to finish lists them all.")
    elif outcomes[0].state != "finished":
        raise UserError("no trial finished: see the messages above")
    if outcomes[0].state == "finished":
        overrides = all_overrides(arguments) | sweep.split_overrides | outcomes[0].values
        words = ["detectors"] if Path(sys.argv[0]).stem == "detectors" else ["python", "launch.py"]
        words += [
            "--config",
            arguments.config,
            "--workdir",
            str(folder / f"best-{outcomes[0].number}"),
        ]
        command = shlex.join(
            [*words, *(f"--config.{key}={text}" for key, text in overrides.items())]
        )
        with sweep.trials.lock:
            write_text(folder / "best.sh", command + "\n")
        say(f"This repeats the best trial:\n{command}")
    if failed := sum(outcome.state == "failed" for outcome in outcomes):
        raise UserError(f"{failed} trials failed. The same command tries them again.")
    return 0
