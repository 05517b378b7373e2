"""One device, eight XLA devices and two ranks compute the same run, and a job never hangs."""

import json
import math
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile
import torch
from safetensors.torch import load_file

import speechpt
from speechpt import pretrain
from speechpt.backend import launch
from speechpt.model.noise import Noise
from speechpt.util.paths import locate
from tests.support import (
    CPU,
    NO_DROPOUT,
    ROOT,
    SHRUNK,
    SMOOTH_STEPS,
    arguments,
    assert_all_close,
    assert_same_steps,
    needs_xla,
    python,
    read_log,
    write_corpus,
)

ALTERED = str(ROOT / "tests" / "altered_run.py")
SMOOTH = [*SHRUNK, *NO_DROPOUT, *SMOOTH_STEPS, "common.log_interval=1", "checkpoint.save_interval_updates=1"]
NO_GROUP_LEFT = "0 of 2 groups are left"  # one that is left aborts its rank, in a few of every hundred exits
SAME_KEYS = "num_updates epoch loss loss_0 loss_1 loss_2 prob_perplexity ntokens nsentences bsz hours_seen"


def smooth_runs(data, prefix, *flags):
    """With 8 micro-batches and with 6."""
    runs = [
        arguments(data, f"{prefix}{n}", *flags, *SMOOTH, f"optimization.micro_batches={n}", updates=3) for n in (8, 6)
    ]
    return [*runs[0], "--", *runs[1]]


def assert_same_as_one_device(manifests, monkeypatch, prefix, devices):
    monkeypatch.setattr(Noise, "gumbel", lambda self, shape: torch.zeros(shape))
    for n in (8, 6):
        assert (
            pretrain.main(arguments(manifests, f"one{n}", *CPU, *SMOOTH, f"optimization.micro_batches={n}", updates=3))
            == 0
        )
        # After one update, Adam's first moment is a tenth of the gradient.
        theirs, ours = (load_file(f"{run}{n}/checkpoint_1/optimizer.safetensors") for run in (prefix, "one"))
        assert_all_close(*({name: x[name] for name in x if name.startswith("exp_avg.")} for x in (theirs, ours)))
        assert_same_steps(f"{prefix}{n}", f"one{n}", 1, 3)
        for line, expected in zip(read_log(f"{prefix}{n}"), read_log(f"one{n}"), strict=True):
            assert line["devices"] == devices
            for key in SAME_KEYS.split():
                assert line[key] == pytest.approx(expected[key], rel=1e-5), key
        assert (line["split"], line["nsentences"]) == ("valid", 5)


@needs_xla
def test_eight_xla_devices_equal_one_with_no_all_gather_and_no_recompile(manifests, monkeypatch):
    flags = f"{os.environ['XLA_FLAGS']} --xla_dump_to=dump --xla_dump_hlo_as_text"
    eight = os.environ | {"CPU_NUM_DEVICES": "8", "XLA_FLAGS": flags}
    result = python(ALTERED, "noiseless", *smooth_runs(manifests, "xla", "--tpu", "--tpu-cores", "8"), env=eight)
    assert result.returncode == 0, result.stderr
    assert_same_as_one_device(manifests, monkeypatch, "xla", 8)
    warnings = [line for line in result.stderr.splitlines() if "Warning" in line and "the warm-up of" not in line]
    assert len(warnings) == 1 and "8 devices do not divide" in warnings[0]
    assert len({(line["compiles"], line["fallbacks"]) for line in read_log("xla8") + read_log("xla6")}) == 1
    assert "compilation" not in result.stderr
    programs = [file.read_text() for file in Path("dump").glob("*after_optimizations.txt")]
    assert (
        sum("all-reduce" in program for program in programs) == 2
    )  # applying an update, and validation: not accumulating
    assert not any(
        name in program for program in programs for name in ("all-gather", "all-to-all", "collective-permute")
    )

    # Another number and kind of devices takes over.
    one_core = ["--tpu-cores", "[2]", *SMOOTH, "optimization.micro_batches=8"]
    result = python("-m", "speechpt.pretrain", *arguments(manifests, "xla8", *one_core, updates=4), env=eight)
    assert result.returncode == 0, result.stderr
    assert [(line["devices"], line["num_updates"]) for line in read_log("xla8", "train")[2:]] == [(8, 3), (1, 4)]


def test_two_ranks_under_torchrun_equal_one(manifests, monkeypatch):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    result = python(*torchrun, ALTERED, "noiseless", *smooth_runs(manifests, "ranks", *CPU))
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert result.stderr.count("train 1 |") == 2  # one line for each of the two runs
    assert result.stderr.count(NO_GROUP_LEFT) == 2
    assert_same_as_one_device(manifests, monkeypatch, "ranks", 2)


def spoil(data):
    (data / "train3.wav").unlink()
    (data / "train5.wav").write_bytes((data / "train5.wav").read_bytes()[:30000])
    soundfile.write(data / "train7.wav", [math.nan] * 28000, 16000, "FLOAT")
    return {"train3.wav": "there is no such file", "train5.wav": "it is cut short", "train7.wav": "it holds NaN"}


def assert_each_is_named_once(causes, said, run):
    listed = Path(run, "bad_files.tsv").read_text()
    assert said.count("skipping") == listed.count("skipped") == len(causes)
    assert all(f"{name}: {cause}" in said and f"{name}\tskipped\t{cause}" in listed for name, cause in causes.items())
    assert all(math.isfinite(line["loss"]) for line in read_log(run))


def test_spawned_ranks_draw_the_noise_of_one_process_and_name_each_bad_file_once(tmp_path, capfd):
    causes = spoil(write_corpus(tmp_path / "data", valid=[20000]))
    settings = {"task.data": "data", "optimization": {"max_update": 4, "micro_batches": 4}, "common.log_interval": 1}
    assert pretrain.run("tiny", settings | {"checkpoint.save_dir": "two"}, device="cpu", nproc=2) is True
    assert_each_is_named_once(causes, capfd.readouterr().err, "two")
    assert pretrain.run("tiny", settings | {"checkpoint.save_dir": "one"}, device="cpu") is True
    assert_each_is_named_once(causes, capfd.readouterr().err, "one")
    for key in ("loss", "nsentences"):
        assert [line[key] for line in read_log("two")] == pytest.approx(
            [line[key] for line in read_log("one")], rel=1e-4
        )
    assert read_log("two")[-1]["nsentences"] == 1  # a valid split smaller than the job


def test_run_takes_a_dictionary_and_raises_what_the_command_would_print(manifests):
    with pytest.raises(speechpt.UserError, match=r"model\.dropout=2 is not valid"):
        pretrain.run({"model": {"dropout": 2}})
    with pytest.raises(speechpt.UserError, match="different devices"):
        pretrain.run("tiny", device="cpu", tpu_cores=[3])
    stopping = [f"task.data={manifests}", "optimization.stop_time_hours=1e-9"]
    assert pretrain.run("tiny", stopping, device="cpu") is False


def two_ranks(alteration, words, monkeypatch):
    monkeypatch.setattr(launch, "GRACE_SECONDS", 1)
    return launch.spawn([ALTERED, alteration, *words], 2, Path.cwd())


@pytest.mark.parametrize(
    ("fault", "messages"),
    [
        ("killed", ["rank 1 was killed by signal 9", "rank 0 has lost contact"]),
        ("raises", ["ZeroDivisionError", "rank 1 ended with status 1"]),
        ("stalls", ["has stalled", "common.stall_minutes"]),
    ],
)
def test_a_failing_rank_ends_the_job_with_a_message(fault, messages, manifests, monkeypatch, capfd):
    options = [
        *CPU,
        "checkpoint.save_interval_updates=1",
        "dataset.num_workers=1",
        *["common.stall_minutes=0.05"] * (fault == "stalls"),
    ]
    assert two_ranks(fault, arguments(manifests, "run", *options), monkeypatch) == 70
    said = capfd.readouterr().err
    assert all(message in said for message in messages), said
    assert pretrain.main(arguments(manifests, "run", *CPU)) == 0  # its lock blocks nobody
    assert [line["num_updates"] for line in read_log("run", "train")][-2:] == [5, 6]


def test_a_signal_to_one_rank_saves_and_stops_them_all(manifests, monkeypatch, capfd):
    assert two_ranks("terminated", arguments(manifests, "run", *CPU), monkeypatch) == 75
    said = capfd.readouterr().err
    assert said.count("Stopped at update 3: it received SIGTERM") == 1 and said.count(NO_GROUP_LEFT) == 2
    assert Path("run/checkpoint_3").is_dir()


@pytest.mark.parametrize(
    ("setting", "message"),
    [("checkpoint.save_dir=host{rank}", "is not the folder that rank 0 sees"), ("task.data=data{rank}", "manifest is")],
)
def test_hosts_that_do_not_share_a_folder_or_a_manifest_are_refused(setting, message, tmp_path, monkeypatch, capfd):
    write_corpus(tmp_path / "data0", train=[20000, 30000])
    write_corpus(tmp_path / "data1", train=[20000, 31000])
    assert two_ranks("none", arguments("data0", "host0", *CPU, setting), monkeypatch) == 2
    said = capfd.readouterr().err
    assert said.count(message) == 1 and said.count(NO_GROUP_LEFT) == 2 and not list(Path().glob("host*"))


def test_a_live_job_keeps_its_folder_and_a_killed_launcher_takes_its_ranks_along(manifests, capsys):
    command = [
        sys.executable,
        "-m",
        "speechpt.pretrain",
        "--nproc",
        "2",
        *arguments(manifests, "run", *CPU, updates=10**5),
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as launcher:
        try:
            next(line for line in launcher.stderr if line.startswith("train "))
            assert pretrain.main(arguments(manifests, "run", *CPU)) == 2
            leader = json.loads(locate("run/.lock").read())["pid"]
            assert f"another run, process {leader} on" in capsys.readouterr().err
        finally:
            launcher.send_signal(signal.SIGKILL)
        assert "its launcher has gone" in launcher.communicate(timeout=60)[1]
    assert pretrain.main(arguments(manifests, "run", *CPU)) == 0


@pytest.mark.parametrize(
    "flags", [[*CPU, "--kills=5"], pytest.param(["--tpu", "--kills=2"], marks=needs_xla)], ids=["cpu", "xla"]
)
def test_a_killed_run_ends_with_identical_weights_and_log(flags, manifests):
    result = python(ROOT / "benchmarks" / "kills.py", manifests, *flags, *SHRUNK)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("identical") == 4
    assert "SIGKILL in a save" in result.stdout and "SIGTERM in training" in result.stdout


@pytest.mark.cuda
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there are not two CUDA devices")
def test_two_gpus_equal_one(manifests):
    for ranks in (1, 2):
        options = ["--device", "cuda", "--nproc", str(ranks), "optimization.micro_batches=4", "common.precision=fp32"]
        assert pretrain.main(arguments(manifests, f"run{ranks}", *options)) == 0
    assert read_log("run2")[-1]["loss"] == pytest.approx(read_log("run1")[-1]["loss"], rel=1e-2)
