import json
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from speechpt import evaluate, pretrain
from speechpt.__main__ import main
from speechpt.backend import chips
from speechpt.config.load import load_config
from speechpt.train.validation import Validator
from tests.support import CPU, ROOT, arguments, needs_cuda, needs_xla, python, read_log, write_corpus

SHARED_KEYS = """split num_updates epoch devices loss loss_0 loss_1 loss_2 accuracy prob_perplexity code_perplexity temp
lr ntokens nsentences wps wpb bsz wall audio_per_s hours_seen padding compiles fallbacks skipped partial
effective_rank"""
TIMED_KEYS = {"wall", "train_wall", "wps", "ups", "audio_per_s", "data_wait", "compiles", "fallbacks", "gb_free", "mfu"}
TIMED_KEYS |= {"hours_left"}
FLAGS = [CPU, pytest.param(["--tpu"], marks=needs_xla), pytest.param(["--device", "cuda"], marks=needs_cuda)]


def untimed(line):
    return {key: value for key, value in line.items() if key not in TIMED_KEYS}


def test_a_run_folder_has_what_the_manual_says(manifests, monkeypatch):
    monkeypatch.setitem(chips.PEAK_TFLOPS, "CPU", 1)
    options = [
        "optimization.micro_batches=2",
        "checkpoint.save_interval_updates=2",
        "checkpoint.keep_interval_updates=2",
    ]
    assert main(["pretrain", *CPU, *arguments(manifests, "a: run", *options, "task.num_batch_buckets=1")]) == 0
    assert set(os.listdir("a: run")) == {
        "config.yaml",
        "log.jsonl",
        "tensorboard",
        "best.json",
        "checkpoint_4",
        "checkpoint_6",
    }
    assert load_config("a: run/config.yaml").optimization.micro_batches == 2

    *train, valid = read_log("a: run")
    assert [line["num_updates"] for line in train] == [2, 4, 5, 6] and valid["num_updates"] == 6
    assert valid.keys() == set(SHARED_KEYS.split())
    assert train[0].keys() - valid.keys() == {"gnorm", "ups", "train_wall", "data_wait", "mfu", "hours_left"}
    assert (valid["nsentences"], valid["padding"]) == (5, pytest.approx(1 - 130_000 / (8 * 32000)))
    hours = 0
    for line, updates in zip(train, [2, 2, 1, 1], strict=True):
        hours += updates * 8 * 2 * (1 - line["padding"]) / 3600
        assert (line["bsz"], line["nsentences"], line["devices"]) == (8, 8, 1)
        assert (line["epoch"], line["hours_seen"]) == pytest.approx((line["num_updates"] * 8 / 14, hours))
        assert line["loss"] == pytest.approx(line["loss_0"] + line["loss_1"] + line["loss_2"])
        assert line["wps"] == pytest.approx(line["wpb"] * line["ups"]) and 0 < line["data_wait"] < 1

    board = EventAccumulator("a: run/tensorboard").Reload()
    assert set(board.Tags()["images"]) == {"masks", "codebook_use"}
    assert [event.value for event in board.Scalars("train/loss")] == pytest.approx([line["loss"] for line in train])


@pytest.mark.parametrize("flags", FLAGS, ids=["cpu", "xla", "cuda"])
def test_evaluate_repeats_the_runs_validation(flags, manifests, capsys):
    assert pretrain.main([*flags, *arguments(manifests)]) == 0
    Path("only_valid").mkdir()
    Path("only_valid/dev.tsv").write_text((manifests / "valid.tsv").read_text())
    assert evaluate.main(["run", *CPU, "--data", "only_valid", "--split", "dev", "--json"]) == 0
    out, err = capsys.readouterr()
    logged = {key: value for key, value in untimed(read_log("run")[-1]).items() if key != "gb_total"}
    scored = untimed(json.loads(out))
    assert (scored.pop("split"), logged.pop("split")) == ("dev", "valid")
    assert scored == pytest.approx(logged, rel=0.05 if "cuda" in flags else 1e-4)
    assert "run/checkpoint_6" in err
    assert evaluate.main(["run", *CPU, "--data", str(manifests), "--json", "task.min_sample_size=30000"]) == 0
    assert json.loads(capsys.readouterr().out)["nsentences"] == 3


@pytest.mark.parametrize("flags", FLAGS[:2], ids=["cpu", "xla"])
def test_a_stopped_run_resumes_to_the_same_weights_and_log(flags, manifests, capsys):
    every = [*flags, "common.log_interval=1"]
    assert pretrain.main(arguments(manifests, "whole", *every, "dataset.validate_interval_updates=2")) == 0
    for _ in range(2):
        assert pretrain.main(arguments(manifests, "parts", *every, "optimization.stop_time_hours=1e-9")) == 75
    with open("parts/log.jsonl", "a") as log:
        log.write('{"split": "train", "num_updates": 3}\n{"split": "tr')  # as a crash after the save leaves it
    assert pretrain.main(arguments(manifests, "parts", *every)) == 0
    for name in ("model.safetensors", "optimizer.safetensors"):
        assert Path("whole/checkpoint_6", name).read_bytes() == Path("parts/checkpoint_6", name).read_bytes()
    assert list(map(untimed, read_log("parts", "train"))) == list(map(untimed, read_log("whole", "train")))

    assert "optimization.stop_time_hours was 1e-09 and is now 0" in capsys.readouterr().err
    assert pretrain.main(arguments(manifests, "parts", *every)) == 0
    assert "has finished" in capsys.readouterr().err and len(read_log("parts")) == 7


def test_starting_points(manifests, capsys):
    def run(folder, *options, updates=2):
        return pretrain.main(arguments(manifests, folder, *CPU, *options, updates=updates))

    def weights(folder):
        return Path(folder, "model.safetensors").read_bytes()

    assert run("first", "checkpoint.save_interval_updates=1") == 0
    assert run("restored", "checkpoint.restore_file=first/checkpoint_1") == 0
    assert weights("restored/checkpoint_2") == weights("first/checkpoint_2")
    assert run("taken", "checkpoint.finetune_from_model=first", updates=1) == 0  # the first update's rate is 0
    assert weights("taken/checkpoint_1") == weights("first/checkpoint_2")
    assert run("taken", "checkpoint.finetune_from_model=first") == 0
    assert run("first", "checkpoint.restore_file=first/checkpoint_1") == 2
    assert "already there" in capsys.readouterr().err
    assert run("first", "model.layer_norm_first=true") == 2
    assert "model.layer_norm_first was False and is now True" in capsys.readouterr().err


def test_no_save_keeps_the_logs_and_no_validation_needs_no_split(tmp_path):
    (write_corpus(tmp_path / "data") / "valid.tsv").unlink()
    for _ in range(2):
        options = ["checkpoint.no_save=true", "dataset.disable_validation=true"]
        assert pretrain.main(arguments("data", "run", *CPU, *options, updates=1)) == 0
    assert set(os.listdir("run")) == {"config.yaml", "log.jsonl", "log.jsonl.old1", "tensorboard"}
    assert [line["split"] for line in read_log("run")] == ["train"]


def test_a_stop_without_saving_does_not_ask_for_a_rerun(manifests, capsys):
    options = ["checkpoint.no_save=true", "optimization.stop_time_hours=1e-9"]
    assert pretrain.main(arguments(manifests, "run", *CPU, *options)) == 130
    assert "Nothing was saved" in capsys.readouterr().err


def test_a_crash_in_validation_loses_neither_the_save_nor_the_validation(manifests, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Validator, "run", lambda self, advance: 1 / 0)
        pretrain.main(arguments(manifests, "run", *CPU, updates=2))
    assert Path("run/checkpoint_2").is_dir()
    assert pretrain.main(arguments(manifests, "run", *CPU, updates=2)) == 0
    assert [(line["split"], line["num_updates"]) for line in read_log("run")] == [("train", 2), ("valid", 2)]


def test_a_disk_that_cannot_rename_folders_is_refused_at_the_start(manifests, monkeypatch, capsys):
    def refuse(*_):
        raise OSError(95, "Operation not supported")

    monkeypatch.setattr(Path, "rename", refuse)
    assert pretrain.main(arguments(manifests, "run", *CPU)) == 2
    assert "checkpoints cannot be saved" in capsys.readouterr().err and not os.listdir()


def test_a_run_with_no_readable_audio_stops(tmp_path, capsys):
    for file in write_corpus(tmp_path / "data").glob("train*.wav"):
        file.write_text("not audio")
    assert pretrain.main(arguments("data", "run", *CPU, updates=100)) == 2
    assert "14 of the 14 clips" in capsys.readouterr().err
    assert read_log("run")[-1]["loss"] is None and read_log("run")[-1]["skipped"] > 0


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["task.data=nowhere"], "scripts/prepare_manifest.sh"),
        (["dataset.valid_subset=dev"], "dataset.disable_validation"),
        (["dataset.max_tokens=20000"], "dataset.max_tokens=20000 is less than one row"),
        (["model.mask_prob=0"], "model.mask_prob=0"),
        (["model.dropout=2"], "model.dropout=2"),
        (["checkpoint.restore_file=nothing"], "nothing does not exist"),
        (["--tpu", "--device", "cuda"], "different devices"),
        (["--device", "tpu"], "give --tpu"),
        (["--tpu-cores", "1", "--device", "cpu"], "different devices"),
        (["--nproc", "0"], "not a number of processes"),
        (["--tpu", "--nproc", "2"], "Leave out --nproc"),
        pytest.param(["--tpu", "--tpu-cores", "3"], "The choices are 1 or '[0]'", marks=needs_xla),
    ],
)
def test_bad_input_exits_with_2_before_anything_is_written(more, message, manifests, capsys):
    assert pretrain.main(arguments(manifests, "run", *more)) == 2
    assert message in capsys.readouterr().err and not os.listdir()


def test_hydras_flags_and_print_config(capsys):
    options = ["--config-dir", str(ROOT / "configs"), "--config-name", "large", "task.data=nowhere"]
    assert pretrain.main(["--tpu", *options, "--print-config"]) == 0
    Path("printed.yaml").write_text(capsys.readouterr().out)
    assert load_config("printed.yaml") == load_config("large", ["task.data=nowhere"])


@needs_xla
def test_stderr_has_only_our_lines(manifests):
    options = ["--tpu", "task.num_batch_buckets=1", "dataset.num_workers=2"]
    result = python("-m", "speechpt.pretrain", *arguments(manifests, "run", *options))
    assert (result.returncode, result.stdout) == (0, "")
    ours = ("Starting", "PJRT_DEVICE=", str(manifests), "Training ", "Each of ", "Compil", "train ", "valid ", "Saved ")
    ours += ("The run makes ", "At this speed, ")
    assert [line for line in result.stderr.splitlines() if not line.startswith(ours)] == []
    assert {line["fallbacks"] for line in read_log("run")} == {0}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_every_process_saves_and_stops_even_with_stderr_gone(number, manifests):
    options = arguments(manifests, "run", *CPU, "dataset.num_workers=2", updates=10**5)
    command = [sys.executable, "-m", "speechpt.pretrain", *options]
    heard = partial(signal.signal, number, signal.SIG_DFL)  # the tests themselves may run under nohup
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True, preexec_fn=heard) as process:
        try:
            next(line for line in process.stderr if line.startswith(b"train "))
            process.stderr.close()  # Ctrl-C also ends a `| tee`
            os.killpg(process.pid, number)
            assert process.wait(timeout=120) == 75
        finally:
            process.kill()
    assert Path(f"run/checkpoint_{read_log('run')[-1]['num_updates']}").is_dir()


def test_a_terminal_gets_a_bar_with_an_eta(manifests):
    ours, theirs = pty.openpty()
    command, shown = [sys.executable, "-m", "speechpt.pretrain", *CPU, *arguments(manifests)], b""
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        with suppress(OSError):  # Linux ends a closed terminal with an error
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0 and all(text in shown for text in (b"ETA", b"6/6", b"train 5 |"))
    assert re.search(rb"loss [0-9.]+, [0-9.]+ (updates/s|s/update)", shown)


def test_the_small_model_learns_the_synthesised_corpus(capsys):
    assert python(ROOT / "scripts" / "synthesise_corpus.py", "audio").returncode == 0
    assert main(["manifest", "audio", "--valid-percent", "0.1"]) == 0
    capsys.readouterr()
    options = ["task.max_sample_size=24000", "dataset.max_tokens=192000", "lr_scheduler.total_num_update=400"]
    assert main(["pretrain", *CPU, "--config", "small", "optimization.max_update=200", *options]) == 0
    last = read_log("runs/pretrain_small")[-1]
    assert last["loss_0"] < 5.8  # chance is 6.66
    assert last["code_perplexity"] > 16  # a collapse gives 2
    assert "Warning" not in capsys.readouterr().err
