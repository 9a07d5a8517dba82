import csv

import pytest

from detectors.engine.plan import check_config
from detectors.studies.cost import forward_flops
from detectors.studies.table_files import read_table, shipped_tables
from tests.helpers import SMALL


def rows_of(path):
    with path.open() as file:
        return {row["row"]: row for row in csv.DictReader(file)}


@pytest.mark.parametrize("name", shipped_tables())
def test_every_row_builds_and_differs_from_the_others(name):
    table, seen = read_table(name), set()
    for row in table.rows:
        assert len(row.paper_values) in (0, len(table.metrics))
        if row.experiment and not row.unavailable:
            config = row.config({})
            assert forward_flops(check_config(config)) > 1e9
            seen.add(str((config.to_dict(), row.test, row.proposer, row.trains_on_proposer)))
    assert len(seen) == sum(not (row.priors or row.unavailable) for row in table.rows)


def test_the_cost_rests_on_the_published_operation_count():
    config = read_table("yolov2_resolution").rows[0].config({})
    assert forward_flops(check_config(config)) == pytest.approx(34.90e9, rel=1e-3)


def test_a_dry_run_fetches_and_writes_nothing(run, tmp_path):
    assert all(name in run("table")[1] for name in shipped_tables())
    status, output = run("table", "yolov2_resolution", "--dry-run", "--seeds", 2)
    assert (status, "2 of 2 runs are left" in output, output.count("not run")) == (0, True, 5)
    assert ("paper's protocol" in output, list(tmp_path.iterdir())) == (False, [])
    assert "Did you mean train.steps" in run("table", "ssd_layers", "--config.train.step=1")[1]


def test_the_priors_of_voc2007(run, real_data, tmp_path):
    assert run("table", "yolov2_priors", "--data", real_data / "voc2007-boxes")[0] == 0
    rows = rows_of(tmp_path / "runs" / "tables" / "yolov2_priors.csv")
    gaps = [float(row["mean IoU difference"]) for name, row in rows.items() if "k-means" in name]
    assert (len(gaps), max(map(abs, gaps)) <= 1.5) == (3, True)


def test_rows_share_runs_and_finished_ones_are_reused(run, shapes, tmp_path):
    (tmp_path / "mine.toml").write_text(
        f"title = 'Mine'\nsource = 'nowhere'\nexperiment = '{SMALL}'\nrows = [\n"
        "{ name = 'plain', paper = 50, paper_speed = '1 fps' },\n"
        "{ name = 'larger', paper = 60, test.size = 96 },\n"
        "{ name = 'no weights', set.init.backbone = 'absent.weights' },\n]"
    )
    arguments = "table", "mine.toml", "--data", shapes, "--seeds", 2, "--config.train.steps=2"
    status, output = run(*arguments)
    rows = rows_of(tmp_path / "runs" / "tables" / "mine.csv")
    assert (status, len(list(tmp_path.glob("runs/tables/runs/*/metrics.json")))) == (2, 2)
    assert [row["seeds"] for row in rows.values()] == ["2", "2", ""]
    assert float(rows["larger"]["mAP difference"]) == pytest.approx(
        float(rows["larger"]["our mAP"]) - 60, abs=0.11
    )
    assert (rows["plain"]["backbone weights"], rows["plain"]["our speed"][-3:]) == (
        "from scratch",
        "fps",
    )
    assert (rows["no weights"]["our mAP"], "absent.weights" in rows["no weights"]["note"]) == (
        "not run",
        True,
    )
    for suffix in ("md", "csv", "tex"):
        assert "Not the paper's protocol" in (tmp_path / f"runs/tables/mine.{suffix}").read_text()

    status, output = run(*arguments, "--rows", "plain", "larger")
    assert (status, "Training" in output) == (0, False)
    assert (
        rows_of(tmp_path / "runs" / "tables" / "mine.csv")["plain"].items() <= rows["plain"].items()
    )
