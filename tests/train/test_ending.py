"""Early stopping, the mean of the best checkpoints, and the checkpoint that a run stands for."""

import json
import os
import shutil
import threading
from pathlib import Path

import pytest
import torch

from speechpt import evaluate, finetune, pretrain
from speechpt.__main__ import main
from speechpt.checkpoint.open import open_pretrained
from speechpt.config.load import load_config
from speechpt.errors import UserError
from speechpt.tasks import make_task, open_model
from speechpt.tasks.data2vec2 import Data2Vec2Task
from speechpt.train.log import LogFile
from speechpt.train.ranking import has_plateaued
from speechpt.train.validation import Validator
from speechpt.util.paths import Place
from tests.support import CPU, SHRUNK, arguments, finetuning, needs_xla, python, read_log, read_tensors

ENDING = ["dataset.validate_interval_updates=1", "checkpoint.average_best=3", "checkpoint.keep_interval_updates=1"]


def script(monkeypatch, *results):
    """Replace the scores of one validation after another."""
    remaining, validate = iter(results), Validator.run
    monkeypatch.setattr(Validator, "run", lambda *args: validate(*args) | next(remaining))


def rates(*errors):
    return [{"wer": x, "cer": x, "blank_share": 0.5} for x in errors]


def saved(run="run"):
    return sorted(path.name.removeprefix("checkpoint_") for path in Path(run).glob("checkpoint_*"))


@pytest.mark.parametrize(
    ("scores", "ends"),
    [
        ([(50, 20), (50, 20), (51, 21)], True),
        ([(50, 20), (51, 21)], False),
        ([(50, 20), (51, 21), (49, 22), (51, 21)], False),
        ([(100, 85), (120, 70), (115, 60), (110, 50)], False),  # only the CER shows that it learns
        ([(100, 100)] * 9, False),  # blank
        ([(100, 100)] * 9 + [(120, 70), (120, 70), (120, 70)], True),
    ],
)
def test_patience_counts_validations_with_no_better_score(scores, ends):
    settings = ["checkpoint.patience=2", "model.freeze_finetune_updates=0"]
    task = make_task(load_config("tiny", settings, "finetune"))
    lines = [
        {"num_updates": update, "wer": wer, "cer": cer, "loss": 1, "blank_share": cer / 100}
        for update, (wer, cer) in enumerate(scores, 10)
    ]
    assert has_plateaued(task, lines) == ends
    task.settings.freeze_finetune_updates = 40
    assert not has_plateaued(task, lines)


def test_the_first_checkpoint_that_learns_is_kept_across_a_resume(labelled, origin, monkeypatch):
    script(monkeypatch, *rates(99, 90, 80, 70, 60, 50, 40))
    settings = [*CPU, ENDING[0], ENDING[2], "checkpoint.keep_first=true"]
    assert finetune.main(finetuning(labelled, origin, "run", *settings, updates=4)) == 0 and saved() == ["1", "4"]
    assert finetune.main(finetuning(labelled, origin, "run", *settings, updates=6)) == 0 and saved() == ["1", "6"]


def test_a_run_that_no_longer_improves_ends_as_finished(labelled, origin, monkeypatch, capsys):
    script(monkeypatch, *rates(99, 90, 80, 70, 71, 72, 60, 50))
    command = finetuning(labelled, origin, "run", *CPU, ENDING[0], ENDING[2], "checkpoint.patience=2", updates=7)
    assert finetune.main(command) == 0 and "Ending at update 5" in capsys.readouterr().err
    assert saved() == ["3", "5"] and open_pretrained("run").progress.update == 3
    assert finetune.main(command) == 0 and "To go on, set checkpoint.patience=0" in capsys.readouterr().err
    assert finetune.main([*command, "optimization.lr=0.1"]) == 2 and "checkpoint.patience=0" in capsys.readouterr().err
    assert finetune.main([*command, "checkpoint.patience=0"]) == 0 and saved() == ["7"]


@pytest.mark.parametrize("remote", [False, True])
def test_a_mean_that_scores_better_stands_for_the_run(remote, labelled, origin, monkeypatch, request, capsys):
    run = f"{request.getfixturevalue('bucket')}/run" if remote else "run"
    script(monkeypatch, *rates(99, 70, 90, 60, 80, 65, 95, 55, 40, 45))
    command = finetuning(labelled, origin, run, *CPU, *ENDING, updates=6)
    assert finetune.main(command) == 0 and "The mean of updates 1, 3, 5 is the best" in capsys.readouterr().err
    mean, parts = (
        read_tensors(open_pretrained(run)),
        [read_tensors(open_pretrained(f"{run}/checkpoint_{x}")) for x in "135"],
    )
    assert not mean["head.weight"].equal(parts[0]["head.weight"])
    for name, tensor in mean.items():
        torch.testing.assert_close(tensor, sum(part[name] for part in parts) / 3)
        assert "feature_encoder" not in name or tensor.equal(parts[0][name])
    assert finetune.main(command) == 0 and "The run has finished" in capsys.readouterr().err
    restored = [f"checkpoint.restore_file={run}/checkpoint_average", "checkpoint.save_dir=other"]
    assert finetune.main([*command, *restored]) == 2 and "is a mean of checkpoints" in capsys.readouterr().err
    assert main(["convert", run, "shared"]) == 0
    card = Path("shared/README.md").read_text()
    assert "the mean of updates 1, 3, 5" in card and "wer 55.00" in card

    assert finetune.main([*command, "optimization.max_update=7"]) == 0  # whose mean is worse than its update 7
    assert open_pretrained(run).source == f"{run}/checkpoint_7"
    assert remote or saved() == ["3", "5", "7"]


@pytest.mark.parametrize("device", [CPU, pytest.param(["--tpu"], marks=needs_xla)], ids=["cpu", "xla"])
def test_the_logged_score_is_the_means_and_needs_no_compilation(device, labelled, origin, monkeypatch, capsys):
    script(monkeypatch, *rates(99, 90, 80, 70, 60, 50))
    assert finetune.main(finetuning(labelled, origin, "run", *device, *ENDING, "optimization.head_lr=0.02")) == 0
    first, *_, last, average = read_log("run")
    assert (average["split"], average["averaged"], average["kept"]) == ("average", [2, 3, 4], True)
    assert average["compiles"] == first["compiles"] and average["fallbacks"] == first["fallbacks"]
    capsys.readouterr()
    assert evaluate.main(["run", *CPU, "--data", str(labelled), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["loss"] == pytest.approx(average["loss"], rel=1e-4)
    assert average["loss"] != pytest.approx(last["loss"], rel=1e-3)


def test_two_ranks_with_a_sharded_optimizer_fit_a_budget_stop_and_average(manifests):
    settings = ["optimization.shard=optimizer", "optimization.micro_batches=2", "checkpoint.patience=1"]
    settings += ["optimization.budget_hours=0.03", "lr_scheduler.warmup_updates=2", "optimization.lr=0"]
    command = ["--config=tiny", f"task.data={manifests}", "checkpoint.save_dir=run", *CPU, *SHRUNK, *ENDING, *settings]
    result = python("-m", "speechpt", "pretrain", "--nproc=2", *command)
    assert result.returncode == 0 and "Ending at update 3" in result.stderr, result.stderr
    *_, last, average = read_log("run")
    assert average["averaged"] == [1, 2, 3] and average["loss"] == last["loss"] and not average["kept"]


def test_a_kill_at_any_point_ends_with_the_same_weights(labelled, manifests, origin, monkeypatch):
    """A kill leaves the folder as it is at that moment, so copy it after every change, and resume each copy."""
    validate, lock, seen = Validator.run, threading.RLock(), set()

    def by_loss(*arguments):  # so small a model stays blank
        values = validate(*arguments)
        return values | rates(values["loss"])[0]

    def copying(change):
        def change_and_copy(*arguments):
            with lock:
                change(*arguments)
                small = [x.read_bytes() for x in Path("run").glob("*.json*")]
                if (state := (*sorted(os.listdir("run")), *small)) not in seen:
                    seen.add(state)
                    shutil.copytree("run", f"killed{len(seen)}", ignore=shutil.ignore_patterns(".lock*"))

        return change_and_copy

    def outcome(run):
        settings = ["task.speed_perturb=[0.9,1.1]", f"task.noise_data={manifests}", "checkpoint.patience=2", *ENDING]
        settings += [
            "optimization.lr=0.2",
            "dataset.validate_interval_updates=2",
            "checkpoint.save_interval_updates=3",
        ]
        assert finetune.main(finetuning(labelled, origin, run, *CPU, *settings, updates=60)) == 0
        weights = {x.parent.name: x.read_bytes() for x in Path(run).glob("checkpoint_*/model.safetensors")}
        best = json.loads(Path(run, "best.json").read_text())
        last = read_log(run)[-1]["num_updates"]
        return best, last, weights[best["checkpoint"]], weights[f"checkpoint_{last}"]

    monkeypatch.setattr(Validator, "run", by_loss)
    with monkeypatch.context() as patch:
        for owner, name in [(Place, "stream"), (Place, "move"), (Place, "remove"), (LogFile, "flush")]:
            patch.setattr(owner, name, copying(getattr(owner, name)))
        expected = outcome("run")
    assert expected[0]["checkpoint"] == "checkpoint_average" and expected[1] < 60
    for number in {*range(1, len(seen), 4), *range(len(seen) - 12, len(seen) + 1)}:
        assert outcome(f"killed{number}") == expected, number


def test_a_pretraining_run_stands_for_its_best_that_has_not_collapsed(manifests, monkeypatch, capsys):
    script(monkeypatch, *({"loss": x, "code_perplexity": y} for x, y in [(5, 9), (4, 9), (4.5, 9), (1, 2)]))
    assert pretrain.main(arguments(manifests, "run", *CPU, *SHRUNK, ENDING[0], updates=4)) == 0
    assert open_model("run").progress.update == 2 and "best by validation loss" in capsys.readouterr().err
    assert open_model("run/checkpoint_4").progress.update == 4 and "is not sound" in capsys.readouterr().err


@pytest.mark.parametrize("last_sound", [2, 0])
def test_a_run_that_cannot_be_ranked_stands_for_its_last_sound_checkpoint(last_sound, manifests, monkeypatch):
    monkeypatch.setattr(Data2Vec2Task, "defect", lambda _, line: "it collapsed." * (line["num_updates"] > last_sound))
    settings = ["--config=data2vec2_tiny", "checkpoint.save_interval_updates=1", ENDING[2]]
    assert pretrain.main(arguments(manifests, "run", *CPU, *settings, updates=4)) == 0
    if last_sound:
        assert saved() == ["2", "4"] and open_model("run").progress.update == 2
    else:
        with pytest.raises(UserError, match="has no sound checkpoint"):
            open_model("run")
