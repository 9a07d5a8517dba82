import csv
import json
import shlex
import shutil
import time

import pytest

from detectors.engine.step import compiled_step
from detectors.studies.listing import as_csv, as_latex, as_markdown
from tests.helpers import ROOT, SMALL, launch

RATES = "optimizer.learning_rate=1e-4,3e-4,1e-3,3e-3,1e-2,3e-2,1e-1,1e30"


def options(data, workdir, *more):
    quick = "--config.train.steps=4", "--config.train.evaluations=1"
    return "sweep", "--config", SMALL, "--data", data, "--workdir", workdir, *quick, *more


def results(workdir):
    with (workdir / "results.csv").open() as file:
        return sorted(csv.DictReader(file), key=lambda row: int(row["trial"]))


def losses(workdir):
    paths = sorted(workdir.glob("trials/*/seed-0/metrics.jsonl"))
    return [[json.loads(line).get("loss") for line in path.open()] for path in paths]


def test_a_grid_compiles_once_survives_a_kill_and_splits_between_workers(run, shapes, tmp_path):
    compiled_step.cache_clear()
    status, output = run(*options(shapes, tmp_path / "one", "--space", RATES))
    expected = results(tmp_path / "one")
    assert (status, [row["state"] for row in expected]) == (0, ["finished"] * 7 + ["diverged"])
    assert compiled_step.cache_info().currsize == 1
    assert (tmp_path / "one" / "results.png").exists()

    # The printed command gives the best trial's run again.
    best = next(row for row in expected if row["rank"] == "1")
    assert run(*shlex.split(output.splitlines()[-1])[2:])[0] == 0
    folders = f"best-{best['trial']}", f"trials/00{best['trial']}/seed-0"
    assert len({(tmp_path / "one" / f / "detections.json").read_text() for f in folders}) == 1

    arguments = options(shapes, tmp_path / "two", "--space", RATES)
    saved = tmp_path / "two" / "trials" / "001" / "seed-0" / "checkpoints" / "latest" / "1"
    with launch(*arguments, "--config.train.checkpoint_minutes=0") as killed:
        while killed.poll() is None and not saved.exists():
            time.sleep(0.002)
        killed.kill()
    with launch(*arguments) as first, launch(*arguments) as second:
        printed = first.communicate()[0] + second.communicate()[0]
    started = sorted(line[6] for line in printed.splitlines() if ", of 8: " in line)
    assert (started, printed.count("Continuing from step")) == (list("1234567"), 1)
    assert results(tmp_path / "two") == expected
    assert losses(tmp_path / "two") == losses(tmp_path / "one")


def test_tpe_prunes_repeats_seeds_and_grows(run, shapes, tmp_path, monkeypatch):
    def fake_training(config, folder, on_score):
        score = 1 - abs(config.optimizer.momentum - 0.5) + config.seed / 100
        on_score(0.5, score)
        return type("Evaluation", (), {"metrics": {"ap": score}})

    monkeypatch.setattr("detectors.studies.sweep.run_training", fake_training)
    space = "--space", "optimizer.momentum=0:0.99", "data.augment.scale=1,1;0.5,2", "--seeds", 2
    for count in (8, 24):
        assert run(*options(shapes, tmp_path, *space, "--trials", count))[0] == 0
        assert len(results(tmp_path)) == count
    rows = results(tmp_path)
    assert {(row["state"], row["seeds"]) for row in rows} == {("finished", "2"), ("pruned", "1")}
    best = next(row for row in rows if row["rank"] == "1")
    assert abs(float(best["optimizer.momentum"]) - 0.5) < 0.05
    assert float(best["sd"]) == pytest.approx(0.00707, abs=1e-4)
    assert "seeds: 2 there, 1 now" in run(*options(shapes, tmp_path, *space[:-2]))[1]


def test_the_test_split_never_chooses(run, shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    (data / "val.txt").rename(data / "test.txt")
    arguments = options(data, tmp_path / "sweep", "--space", "loss.box=1")
    assert "must not choose" in run(*arguments, "--config.data.val_split=test")[1]
    status, output = run(*arguments)
    metrics = json.loads((tmp_path / "sweep/trials/000/seed-0/metrics.json").read_text())
    assert (status, metrics["protocol"]["split"]) == (0, "held-out")
    assert "--config.data.val_split=held-out" in output


def test_a_failed_trial_holds_up_no_other_and_is_tried_again(run, shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    arguments = options(data, tmp_path / "sweep", "--space", "init.backbone=absent.weights,none")
    for trials in (2, 1):
        status, output = run(*arguments)
        states = [row["state"] for row in results(tmp_path / "sweep")]
        assert (status, states, output.count(", of 2: ")) == (2, ["failed", "finished"], trials)
    (data / "annots" / "val0000.xml").unlink()
    assert "data_digest" in run(*arguments)[1]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ((), "nothing to sweep"),
        (("--space", "optimizer.rate=1,2"), "Did you mean"),
        (("--space", "data.image_size=64,100"), "multiple of 32"),
        (("--space", "loss.box=0:1:log"), "above 0"),
        (("--space", "loss.box=1:2", "--sampler", "grid"), "listed values"),
        (("--space", "data.seed=1,2"), "cannot be swept"),
    ],
)
def test_mistakes_are_refused_before_any_trial(run, shapes, tmp_path, more, message):
    status, output = run(*options(shapes, tmp_path / "sweep", *more))
    assert (status, message in output, (tmp_path / "sweep").exists()) == (2, True, False)


def test_a_stored_sweep_goes_on(run, shapes, tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "stored" / "sweep-v1", tmp_path / "sweep")
    settings = folder / "sweep.json"
    settings.write_text(settings.read_text().replace('"DATA"', json.dumps(str(shapes))))
    arguments = options(shapes, folder, "--space", "loss.box=0.5:2", "--trials", 3)
    status, output = run(*arguments, "--config.model.vote_iou=0.6")  # a key newer than the sweep
    assert (status, "model.vote_iou: 1.0 there, 0.6 now" in output) == (2, True)
    assert run(*arguments)[0] == 0
    rows = results(folder)
    assert [row["state"] for row in rows] == ["finished"] * 3
    assert [row["loss.box"] for row in rows[:2]] == ["1.323", "1.126"]


def test_users_text_stays_text():
    rows = [["name", "gap"], ["=1+1 | <b> 5% a_b", "-0.5"]]
    assert as_csv(rows).splitlines()[1] == "'=1+1 | <b> 5% a_b,-0.5"
    assert r"=1+1 \| \<b\> 5% a_b" in as_markdown(rows)
    assert r"\textless{}b\textgreater{} 5\% a\_b & -0.5" in as_latex(rows, "")
