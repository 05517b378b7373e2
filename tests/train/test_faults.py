"""Faults that pass, or that come from outside, lose no work and choose no wrong model."""

import errno
import json
import multiprocessing
import os
import resource
import shutil
import signal
import socket
import threading
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from speechpt import convert, finetune, pretrain
from speechpt.train.validation import Validator
from tests.support import CPU, SHRUNK, arguments, before_update, finetuning, python, read_log, write_corpus

EVERY_UPDATE = ["common.log_interval=1", "dataset.validate_interval_updates=1"]


def train(data, *options, run="run", updates=6):
    return pretrain.main(arguments(data, run, *CPU, *SHRUNK, *options, updates=updates))


def weights(run, update=6):
    return Path(run, f"checkpoint_{update}", "model.safetensors").read_bytes()


def best(run="run"):
    return json.loads(Path(run, "best.json").read_text())


def move(names, source, target):
    Path(target).mkdir(exist_ok=True)
    for name in names:
        Path(source, name).rename(Path(target, name))


@pytest.fixture
def data(tmp_path):
    return write_corpus(tmp_path / "data")


@pytest.mark.parametrize("workers", [0, 1])
def test_an_outage_of_the_audio_is_waited_out(workers, data, monkeypatch, capsys):
    assert train(data, run="plain", updates=8) == 0

    def outage():
        data.rename("away")
        threading.Timer(1.5, Path("away").absolute().rename, [data]).start()

    before_update(monkeypatch, {2: outage})
    assert train(data, f"dataset.num_workers={workers}", updates=8) == 0
    assert weights("run", 8) == weights("plain", 8) and not Path("run/bad_files.tsv").exists()
    assert "skipping" not in capsys.readouterr().err


def test_an_outage_that_lasts_saves_and_exits_with_70(data, monkeypatch, capsys):
    options = ["optimization.micro_batches=2", "common.log_interval=1"]
    assert train(data, *options, run="plain") == 0
    with monkeypatch.context() as patch:
        before_update(patch, {4: lambda: data.rename("away")})
        assert train(data, *options, "common.stall_minutes=0.1") == 70
    said = capsys.readouterr().err
    assert "is away. Waiting up to 2 s" in said and "skipping" not in said and Path("run/checkpoint_3").is_dir()
    Path("away").rename(data)
    assert train(data, *options) == 0
    assert weights("run") == weights("plain")
    assert [line["hours_seen"] for line in read_log("run")] == [line["hours_seen"] for line in read_log("plain")]


def test_one_mount_of_several_that_goes_away_is_an_outage(data, monkeypatch):
    names = ["train1.wav", "train2.wav", "train4.wav"]
    move(names, data, data / "mount")
    text = (data / "train.tsv").read_text()
    for name in names:
        text = text.replace(name, f"mount/{name}")
    (data / "train.tsv").write_text(text)
    before_update(monkeypatch, {2: lambda: move(names, data / "mount", "away")})
    assert train(data, "common.stall_minutes=0.1", updates=20) == 70
    assert not Path("run/bad_files.tsv").exists()


def test_a_file_that_reads_again_leaves_the_list(data, monkeypatch):
    move(["train1.wav", "train2.wav", "train4.wav"], data, "away")
    assert train(data, updates=7) == 0
    assert Path("run/bad_files.tsv").read_text().count("skipped") == 3
    move(["train1.wav"], "away", data)  # between two starts
    before_update(monkeypatch, {15: lambda: move(["train2.wav"], "away", data)})
    assert train(data, updates=21) == 0
    assert Path("run/bad_files.tsv").read_text().splitlines()[1:] == [
        f"{data}/train4.wav\tskipped\tthere is no such file"
    ]


def test_a_partial_validation_says_so_and_is_not_ranked(data, monkeypatch, capsys):
    options = [*EVERY_UPDATE, "optimization.lr=0", "checkpoint.keep_interval_updates=1"]
    beaten = 0
    for kept in range(5):  # whichever clip is left, though some score better than the whole split
        names = [f"valid{index}.wav" for index in range(5) if index != kept]
        with monkeypatch.context() as patch:
            before_update(patch, {2: lambda x=names: move(x, data, "away"), 3: lambda x=names: move(x, "away", data)})
            assert train(data, *options, run=f"run{kept}", updates=3) == 0
        lines = read_log(f"run{kept}", "valid")
        beaten += lines[1]["loss"] < lines[0]["loss"]
        assert best(f"run{kept}")["num_updates"] == 1 and Path(f"run{kept}/checkpoint_1").is_dir()
        assert [line["partial"] for line in lines] == [False, True, False]
    assert beaten and "partial, with 1 of 5 clips" in capsys.readouterr().err


@pytest.mark.parametrize(("lost", "partial"), [(1, [False, False, False]), (2, [True, False, False])])
def test_files_that_stay_bad_do_not_freeze_the_ranking(lost, partial, data):
    for index in range(lost):
        (data / f"valid{index}.wav").write_text("not audio")
    for updates in (2, 3):  # the second start knows them from the list
        assert train(data, *EVERY_UPDATE, updates=updates) == 0
    lines = read_log("run", "valid")
    assert [line["partial"] for line in lines] == partial
    assert best()["loss"] == min(line["loss"] for line in lines if not line["partial"])


@pytest.mark.parametrize("change", ["dataset.valid_subset=other", "model.num_negatives=60"])
def test_another_validation_starts_the_ranking_again(change, data):
    options = [*EVERY_UPDATE, "optimization.lr=0", "checkpoint.keep_interval_updates=0"]
    root, *rows = (data / "valid.tsv").read_text().splitlines(keepends=True)
    losses = {}
    for index, row in enumerate(rows):
        (data / f"one{index}.tsv").write_text(root + row)
        assert train(data, *options, f"dataset.valid_subset=one{index}", run=f"one{index}", updates=1) == 0
        losses[f"one{index}"] = best(f"one{index}")["loss"]
    run, hardest = min(losses, key=losses.get), max(losses, key=losses.get)
    shutil.copy(data / f"{hardest}.tsv", data / "other.tsv")
    for updates in (2, 3):  # the second start must not take the old score from the log
        assert train(data, *options, f"dataset.valid_subset={run}", change, run=run, updates=updates) == 0
        assert best(run)["num_updates"] == 2 and best(run)["loss"] > losses[run]


def test_a_full_disk_delays_the_logs_and_loses_no_line(data, monkeypatch, capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill():  # in the middle of the next line
        resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize("run/log.jsonl") + 50, limits[1]))

    before_update(monkeypatch, {2: fill, 5: lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limits)})
    try:
        assert train(data, "common.log_interval=1") == 0
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert capsys.readouterr().err.count(f"cannot write run/log.jsonl: {os.strerror(errno.EFBIG)}") == 1
    lines = read_log("run", "train")
    assert [line["num_updates"] for line in lines] == [1, 2, 3, 4, 5, 6]
    drawn = EventAccumulator("run/tensorboard").Reload().Scalars("train/loss")
    assert [event.value for event in drawn] == pytest.approx([line["loss"] for line in lines])


def signal_workers(number):
    for worker in multiprocessing.active_children():
        os.kill(worker.pid, number)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "hung"])
def test_a_worker_is_started_again(number, data, monkeypatch, capsys):
    assert train(data, run="plain", updates=8) == 0
    before_update(monkeypatch, {2: lambda: signal_workers(number)})
    assert train(data, "dataset.num_workers=1", "common.stall_minutes=0.5", updates=8) == 0
    assert weights("run", 8) == weights("plain", 8) and "Starting it again" in capsys.readouterr().err


def test_a_signal_is_obeyed_while_a_worker_hangs(data, monkeypatch):
    def hang():
        signal_workers(signal.SIGSTOP)
        threading.Timer(2, os.kill, [os.getpid(), signal.SIGTERM]).start()

    before_update(monkeypatch, {2: hang})
    assert train(data, "dataset.num_workers=1", updates=1000) == 75
    assert Path(f"run/checkpoint_{read_log('run')[-1]['num_updates']}").is_dir()


@pytest.mark.parametrize("update", [3, 6], ids=["midway", "the last"])
def test_a_validation_that_a_signal_cuts_short_is_done_again(update, data, monkeypatch):
    options = ["dataset.num_workers=1", "dataset.validate_interval_updates=3"]
    assert train(data, *options, run="plain") == 0
    validate = Validator.run

    def signal_before_the_worker_is_ready(validator, after_batch):
        os.kill(os.getpid(), signal.SIGTERM)
        with monkeypatch.context() as patch:
            patch.setattr("speechpt.data.prefetch.GRACE_SECONDS", 0)
            return validate(validator, after_batch)

    with monkeypatch.context() as patch:
        before_update(patch, {update: lambda: patch.setattr(Validator, "run", signal_before_the_worker_is_ready)})
        for _ in range(2):  # the second start begins with that validation
            assert train(data, *options) == 75
            last = read_log("run")[-1]
            assert last["num_updates"] == update and last.get("partial") and Path(f"run/checkpoint_{update}").is_dir()
    assert train(data, *options) == 0
    ours, plain = ([(x["num_updates"], x["loss"]) for x in read_log(run, "valid")] for run in ("run", "plain"))
    assert ours == plain and best() == best("plain") and weights("run") == weights("plain")


def test_workers_that_keep_dying_end_the_run_saved(data, monkeypatch, capsys):
    before_update(monkeypatch, {2: lambda: signal_workers(signal.SIGKILL)})
    monkeypatch.setattr("speechpt.util.workers.ATTEMPTS", 1)
    assert train(data, "dataset.num_workers=1", updates=1000) == 70
    assert "was killed or crashed" in capsys.readouterr().err
    assert Path(f"run/checkpoint_{read_log('run')[-1]['num_updates']}").is_dir()


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs Linux's /proc")
def test_no_worker_inherits_a_connection(data, monkeypatch):
    held = []

    def look():
        for worker in multiprocessing.active_children():
            held.append({os.readlink(file) for file in Path(f"/proc/{worker.pid}/fd").iterdir() if file.exists()})

    before_update(monkeypatch, {4: look})
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        assert train(data, "dataset.num_workers=1") == 0
        assert held and not any(os.readlink(f"/proc/self/fd/{client.fileno()}") in files for files in held)


def test_a_script_with_no_main_guard_can_use_workers(manifests):
    settings = [f"task.data={manifests}", "dataset.num_workers=1", "optimization.max_update=6", *SHRUNK]
    Path("script.py").write_text(f"import speechpt.pretrain\nprint(speechpt.pretrain.run('tiny', {settings}))\n")
    result = python("script.py")
    assert result.stdout == "True\n" and "Warning" not in result.stderr


def test_a_collapse_in_validation_is_named_by_every_command(manifests, labelled, capsys):
    options = ["optimization.lr=0.3", "dataset.validate_interval_updates=2", "common.log_interval=2"]
    assert pretrain.main(arguments(manifests, "run", *CPU, *options, updates=40)) == 0
    assert read_log("run")[-1]["code_perplexity"] < 4
    assert "Warning at update 40: in validation, the codebook has collapsed" in capsys.readouterr().err
    sound = f"run/{best()['checkpoint']}"
    for command in (
        lambda: convert.main(["run/checkpoint_40", "shared"]),
        lambda: finetune.main(finetuning(labelled, "run/checkpoint_40", "tuned", *CPU, updates=1)),
        lambda: pretrain.main(arguments(manifests, "more", *CPU, "checkpoint.restore_file=run", updates=41)),
    ):
        assert command() == 0
        said = capsys.readouterr().err
        assert "run/checkpoint_40 is not sound" in said and f"best checkpoint is {sound}." in said
    assert convert.main(["run", "sound"]) == 0
    said = capsys.readouterr().err
    assert f"Converted {sound}." in said and "Warning" not in said


def test_a_finished_run_refuses_other_training_and_accepts_its_own_command(data, capsys):
    assert train(data, updates=2) == 0
    shutil.copytree(data, "copy")
    other = write_corpus(Path("other").absolute(), train=[20000, 30000])
    for corpus, *options in ([data, "optimization.lr=0.1"], [data, "common.seed=2"], [other]):
        assert train(corpus, *options, updates=2) == 2
        assert "Set checkpoint.save_dir to a new folder" in capsys.readouterr().err
    assert train(data, updates=2) == train("copy", "common.log_interval=1", "dataset.num_workers=1", updates=2) == 0
    shutil.rmtree(data)
    assert train(data, updates=2) == 0


def test_a_stop_in_the_trial_save_leaves_no_folder_for_good(data, monkeypatch):
    def stop(*_):
        shutil.copytree("run", "as_killed")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", stop)
        assert train(data, updates=1) == 130
    Path("as_killed/.settings/whole").mkdir(parents=True)
    assert train(data, run="as_killed", updates=1) == 0
    assert [name for name in os.listdir("as_killed") if name.startswith(".")] == [".settings"]
