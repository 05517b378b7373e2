import json
import os
import shutil
import signal
import threading
from pathlib import Path

import pytest

from speechpt import evaluate, pretrain
from speechpt.checkpoint.format import Snapshot
from speechpt.checkpoint.run_folder import RunFolder
from speechpt.errors import StoreError
from speechpt.train import saver
from speechpt.train.validation import Validator
from speechpt.util.paths import locate
from tests.support import CPU, arguments, before_update, read_log, write_corpus


def train(data, *options, run="run", updates=6):
    return pretrain.main(arguments(data, run, *CPU, *options, updates=updates))


def kept(run="run"):
    return list(RunFolder(locate(run)).checkpoints())


def weights(run, update=6):
    return (locate(run) / f"checkpoint_{update}" / "model.safetensors").read()


def test_a_run_saves_to_and_resumes_from_s3(manifests, bucket, capsys):
    every = ["common.log_interval=1", "checkpoint.save_interval_updates=2", "checkpoint.keep_interval_updates=1"]
    run = f"{bucket}/runs/a"
    assert train(manifests, *every, run="local") == 0
    assert train(manifests, *every, "optimization.stop_time_hours=1e-9", run=run) == 75
    assert train(manifests, *every, run=run) == 0
    assert f"Resuming from {run}/checkpoint_1" in capsys.readouterr().err
    assert weights(run) == weights("local")
    assert locate(run).names() == sorted(os.listdir("local")) and len((locate(run) / "tensorboard").names()) == 2
    lines = (locate(run) / "log.jsonl").read().splitlines()
    assert [json.loads(line)["loss"] for line in lines] == [line["loss"] for line in read_log("local")]
    assert evaluate.main([run, *CPU, "--data", str(manifests), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["loss"] == pytest.approx(read_log("local")[-1]["loss"])
    assert os.listdir() == ["local"]

    assert train(manifests, run=f"{bucket}-missing/run") == 2
    assert "that the bucket exists" in capsys.readouterr().err


def test_training_goes_on_during_a_write_which_holds_the_weights_of_its_own_update(manifests, monkeypatch):
    assert train(manifests, "checkpoint.save_interval_updates=3", run="plain") == 0
    later, write = threading.Event(), Snapshot.write
    before_update(monkeypatch, {6: later.set})
    monkeypatch.setattr(Snapshot, "write", lambda *args: later.wait(60) and write(*args))
    assert train(manifests, "checkpoint.save_interval_updates=3") == 0
    assert weights("run", 3) == weights("plain", 3) != weights("plain", 6)


def test_the_clock_asks_for_saves(manifests):
    options = ["checkpoint.save_interval_updates=0", "checkpoint.keep_interval_updates=0"]
    assert train(manifests, *options, "checkpoint.save_interval_minutes=1e-9") == 0
    assert train(manifests, *options, "checkpoint.save_interval_minutes=0", run="untimed") == 0
    assert kept()[0] == 1 and kept("untimed") == [6]


def test_milestones_are_saved_and_kept_beside_the_newest_through_a_resume(manifests):
    options = ["checkpoint.keep_every=3", "checkpoint.save_interval_updates=2", "checkpoint.keep_interval_updates=1"]
    assert train(manifests, *options, "dataset.disable_validation=true", updates=7) == 0
    assert kept() == [3, 6, 7]
    assert train(manifests, *options, "dataset.disable_validation=true", updates=11) == 0
    assert kept() == [3, 6, 9, 11]


def scripted_validations(monkeypatch, results):
    results, run = iter(results), Validator.run
    keys = ("loss", "code_perplexity")
    monkeypatch.setattr(Validator, "run", lambda *args: run(*args) | dict(zip(keys, next(results), strict=True)))


def test_the_best_is_saved_and_kept_through_a_resume_and_is_never_a_collapsed_one(manifests, monkeypatch):
    options = ["dataset.validate_interval_updates=1", "checkpoint.keep_interval_updates=1"]
    scripted_validations(monkeypatch, [(5, 20), (3, 20), (4, 20), (0.1, 2), (3.5, 20), (4, 20), (2, 20), (9, 20)])
    assert train(manifests, *options, updates=4) == 0
    assert kept() == [2, 4] and json.loads(Path("run/best.json").read_text())["checkpoint"] == "checkpoint_2"
    Path("run/best.json").unlink()  # as when a kill came before it was written
    assert train(manifests, *options, updates=6) == 0
    assert kept() == [2, 6]
    assert train(manifests, *options, updates=8) == 0
    assert kept() == [7, 8] and json.loads(Path("run/best.json").read_text())["loss"] == 2


def failing_writes(monkeypatch, updates):
    def write(snapshot, folder, real=Snapshot.write):
        real(snapshot, folder)
        if snapshot.update in updates:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(Snapshot, "write", write)


def test_a_failed_write_is_reported_and_made_up_for(manifests, monkeypatch, capsys):
    failing_writes(monkeypatch, {2})
    monkeypatch.setattr(saver, "RETRY_SECONDS", 0)
    assert train(manifests, "checkpoint.save_interval_updates=2") == 0
    assert "Warning: cannot save update 2" in capsys.readouterr().err and 2 not in kept() and 6 in kept()


@pytest.mark.parametrize("updates", [3, 1000])
def test_a_disk_that_stays_full_ends_the_run_and_costs_no_checkpoint(updates, manifests, monkeypatch, capsys):
    failing_writes(monkeypatch, range(3, 1001))
    options = ["checkpoint.save_interval_updates=1", "checkpoint.keep_interval_updates=1"]
    assert train(manifests, *options, updates=updates) == 2
    assert "make room" in capsys.readouterr().err
    assert kept() == [2] and read_log("run")[-1]["num_updates"] < 10


def test_the_last_save_gets_a_second_try_and_a_failing_store_asks_for_a_rerun(manifests, monkeypatch):
    failures, add = [StoreError(5, "Service unavailable")] * 3, RunFolder.add

    def flaky(folder, snapshot):
        if failures:
            raise failures.pop()
        return add(folder, snapshot)

    monkeypatch.setattr(RunFolder, "add", flaky)
    assert (train(manifests), kept()) == (70, [])
    assert (train(manifests), kept()) == (0, [6]) and Path("run/best.json").exists()


def test_a_best_whose_save_failed_sets_no_record(manifests, monkeypatch):
    failing_writes(monkeypatch, {2})
    scripted_validations(monkeypatch, [(5, 20), (1, 20), (6, 20), (4, 20), (7, 20), (7, 20)])
    options = ["dataset.validate_interval_updates=1", "checkpoint.save_interval_updates=1"]
    assert train(manifests, *options, "checkpoint.keep_interval_updates=1") == 0
    assert kept() == [4, 6]


def test_a_stop_neither_saves_diverged_weights_nor_deletes_the_last_that_trained(manifests, monkeypatch, capsys):
    before_update(monkeypatch, {6: lambda: os.kill(os.getpid(), signal.SIGTERM)})
    options = ["checkpoint.keep_interval_updates=1", "checkpoint.save_interval_updates=4"]
    assert (train(manifests, *options, updates=100), kept()) == (75, [4, 6])
    assert (train(manifests, *options, "optimization.lr=1e30", run="bad", updates=100), kept("bad")) == (75, [])
    assert "these weights were not saved" in capsys.readouterr().err


def test_room_is_checked_before_training(manifests, monkeypatch, capsys):
    def leave(free, usage=shutil.disk_usage):
        monkeypatch.setattr(shutil, "disk_usage", lambda path: usage(path)._replace(free=free))

    leave(300_000)  # a checkpoint of `tiny` has 231,000 bytes
    assert train(manifests, "checkpoint.save_interval_updates=1") == 2
    assert "for 5 checkpoints" in capsys.readouterr().err and not os.listdir()
    assert train(manifests, "checkpoint.keep_every=2") == 2
    assert "checkpoint.keep_every" in capsys.readouterr().err
    assert train(manifests, run="saves_once") == 0
    leave(600_000)
    assert train(manifests, "checkpoint.save_interval_updates=1") == 0
    assert capsys.readouterr().err.count("Warning: run has 1 MB free") == 1


def test_a_run_goes_back_past_a_damaged_checkpoint_and_reports_a_changed_manifest(tmp_path, capsys):
    data, every = write_corpus(tmp_path / "data"), ["checkpoint.save_interval_updates=2", "common.log_interval=1"]
    assert train(data, *every) == 0
    whole, log = weights("run"), [line["loss"] for line in read_log("run")]
    Path("run/checkpoint_6/model.safetensors").write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    assert train(data, *every) == 0
    said = capsys.readouterr().err
    assert "checkpoint_6/model.safetensors is damaged" in said and "has changed" not in said
    assert weights("run") == whole and [line["loss"] for line in read_log("run")] == log
    assert Path("run/checkpoint_6.damaged1").is_dir()

    (data / "train.tsv").write_text("".join((data / "train.tsv").read_text().splitlines(keepends=True)[:-1]))
    assert train(data, *every, updates=7) == 0
    said = capsys.readouterr().err
    assert said.count("has changed") == 1 and "It had 14 rows" in said and "now has 13 rows" in said
