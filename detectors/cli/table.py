"""`launch.py table`"""

from argparse import Namespace
from pathlib import Path

from detectors.cli.experiment import all_overrides
from detectors.console import say
from detectors.errors import UserError, suggest
from detectors.studies.table_files import read_table, shipped_tables
from detectors.studies.tables import Study


def run(arguments: Namespace) -> int:
    if arguments.name is None:
        for name in shipped_tables():
            table = read_table(name)
            say(f"{name:<23}{len(table.rows):>3} rows  {table.title}")
        return 0
    table = read_table(arguments.name)
    names = [row.name for row in table.rows]
    for name in set(arguments.rows) - set(names):
        raise UserError(f"{arguments.name} has no row {name!r}. {suggest(name, names)}")
    rows = [row for row in table.rows if row.name in (arguments.rows or names)]
    name, folder = Path(arguments.name).stem, arguments.workdir
    study = Study(name, table, rows, all_overrides(arguments), arguments.seeds, folder)
    study.say_plan()
    results = study.results(compute=not arguments.dry_run)
    say(study.markdown(results))
    if not arguments.dry_run:
        study.write(results)
        say(f"{name}.md, {name}.csv and {name}.tex are in {folder}")
    return 2 if any(result.failure for result in results) else 0
