"""A run that starts from a model validates at update 0."""

import json
import shutil
from pathlib import Path

import pytest

from speechpt import evaluate, finetune, pretrain
from speechpt.train.validation import Validator
from tests.support import CPU, SHRUNK, arguments, finetuning, read_log


def go_on(manifests, origin, *more, run="run"):
    options = [*CPU, *SHRUNK, f"checkpoint.finetune_from_model={origin}", "dataset.num_workers=0", *more]
    return pretrain.main(arguments(manifests, run, *options, updates=2))


def validated(run="run"):
    return [line["num_updates"] for line in read_log(run, "valid")]


def test_the_baseline_is_the_origins_score_and_changes_no_weight(manifests, origin, capsys):
    assert go_on(manifests, origin) == 0
    assert evaluate.main([str(origin), *CPU, "--data", str(manifests), "--json"]) == 0
    baseline, scored = read_log("run")[0], json.loads(capsys.readouterr().out)
    assert (baseline["split"], baseline["num_updates"], baseline["hours_seen"]) == ("valid", 0, 0)
    for key in ("loss", "accuracy", "effective_rank"):
        assert baseline[key] == pytest.approx(scored[key], rel=1e-5)
    assert go_on(manifests, origin, "dataset.disable_validation=true", run="without") == 0
    assert len({Path(run, "checkpoint_2/model.safetensors").read_bytes() for run in ("run", "without")}) == 1


def test_it_is_never_ranked_or_saved_nor_repeated_on_a_resume(manifests, origin, monkeypatch):
    losses, validate = iter([1, 5, 4]), Validator.run
    monkeypatch.setattr(Validator, "run", lambda *args: validate(*args) | {"loss": next(losses), "code_perplexity": 9})
    assert go_on(manifests, origin) == 0
    assert [path.name for path in Path("run").glob("checkpoint_*")] == ["checkpoint_2"]
    assert json.loads(Path("run/best.json").read_text())["loss"] == 5
    assert go_on(manifests, origin, "optimization.max_update=3") == 0
    assert validated() == [0, 2, 3] and json.loads(Path("run/best.json").read_text())["loss"] == 4


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("dataset.validate_interval_updates=1", [0, 1, 2]),
        ("dataset.validate_interval_updates=0", [2]),
        ("dataset.validate_after_updates=1", [2]),
        ("dataset.disable_validation=true", []),
    ],
)
def test_it_obeys_the_keys_of_validation(setting, expected, labelled, origin):
    assert finetune.main(finetuning(labelled, origin, "run", *CPU, "dataset.num_workers=0", setting, updates=2)) == 0
    assert validated() == expected


def test_a_run_that_died_before_its_first_save_starts_a_new_log(manifests, origin):
    assert go_on(manifests, origin) == 0
    shutil.rmtree("run/checkpoint_2")
    assert go_on(manifests, origin) == 0
    assert validated() == [0, 2] and Path("run/log.jsonl.old1").exists()


def test_too_many_passes_and_too_long_a_warm_up_are_said_at_the_start(manifests, capsys):
    options = ["lr_scheduler.warmup_updates=20000", "optimization.stop_time_hours=1e-9"]
    assert pretrain.main(arguments(manifests, "run", *CPU, *SHRUNK, *options, updates=14000)) == 75
    said = capsys.readouterr().err
    assert "in 2,000 passes" in said and "lasts the whole run" in said
