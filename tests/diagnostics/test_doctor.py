"""`speechpt doctor` passes on healthy devices, and each check fails when its fault is put in."""

import getpass
import itertools
import json
import os
import re
import socket
import time
from pathlib import Path

import pytest
import torch

from speechpt import doctor
from speechpt.backend.choose import open_backend
from speechpt.checkpoint.lock import claim
from speechpt.config.load import load_config
from speechpt.data import dataset
from speechpt.data.sampler import Share
from speechpt.diagnostics import gradients, speed
from speechpt.diagnostics.forms import check_forms
from speechpt.diagnostics.gradients import check_gradient
from speechpt.diagnostics.machine import check_hosts, check_save_dir, check_versions
from speechpt.diagnostics.objectives import for_ctc, for_pretraining
from speechpt.diagnostics.report import without_private_names
from speechpt.diagnostics.speed import SpeedChecks
from speechpt.kernels.fused_attention import FusedAttention
from speechpt.kernels.packed import unpack
from speechpt.model import noise
from speechpt.model.layers import ScaleGradient
from speechpt.train.step import TrainStep
from speechpt.util.paths import Place, locate
from tests.kernels.test_bf16 import Arithmetic
from tests.support import CPU, LARGE_STYLE, ROOT, SHRUNK, TPU_KERNELS, needs_cuda, needs_xla, python, tiny, write_corpus

CHECKS = "versions hosts row_order gradient ctc_gradient step_time recompiles loader save_dir"
SMALL = ["--config", "tiny", *SHRUNK]
FAULTY = ROOT / "tests" / "diagnostics" / "faulty_doctor.py"


def failures(report):
    assert [check["name"] for check in report["checks"] if check["name"] != "gpu_forms"] == CHECKS.split()
    failed = {check["name"]: check["detail"] for check in report["checks"] if not check["ok"]}
    assert report["ok"] == (not failed)
    return failed


def examine(capsys, *arguments):
    status = doctor.main(["--json", *arguments])
    report = json.loads(capsys.readouterr().out)
    assert status == (0 if report["ok"] else 2)
    return report


@pytest.fixture
def clock(monkeypatch):
    """The doctor's clock advances only by `costs`, in seconds, for each micro-batch, optimizer step and clip."""
    now, costs = [0.0], {"accumulate": 0.25, "apply": 0.125, "read_crop": 0.0625}

    def charge(owner, name):
        function = getattr(owner, name)

        def charged(*arguments, **options):
            now[0] += costs[name]
            return function(*arguments, **options)

        monkeypatch.setattr(owner, name, charged)

    charge(TrainStep, "accumulate")
    charge(TrainStep, "apply")
    charge(dataset, "read_crop")
    monkeypatch.setattr(speed, "MOST_BATCHES", 8)
    monkeypatch.setattr(speed, "perf_counter", lambda: now[0])
    return costs


def test_it_passes_on_the_cpu_and_leaves_nothing_behind(manifests, clock, capsys):
    report = examine(capsys, *CPU, *SMALL, f"task.data={manifests}", "optimization.micro_batches=2")
    assert failures(report) == {} and report.keys() == {"ok", "checks", "step_ms"}
    assert report["step_ms"] == 625
    assert report["checks"][-2]["detail"].startswith("250.0 ms to load an update")  # four clips
    assert os.listdir() == []


def test_a_fine_tuning_config_passes_and_prints_text(labelled, origin, clock, capsys):
    clock["read_crop"] = 0.01
    settings = ["--finetune", "--config", "tiny", f"task.data={labelled}", f"model.w2v_path={origin}"]
    assert doctor.main([*CPU, *settings]) == 0
    text = capsys.readouterr().out
    assert re.findall(r"^ok +(\w+)", text, re.M) == CHECKS.split() and text.endswith("Every check passed.\n")
    assert "ms to load an update" in text and "/" not in text


@needs_cuda
def test_it_passes_on_a_gpu(capsys):
    assert failures(examine(capsys, "--device", "cuda", "--config", "small")) == {}


@pytest.mark.parametrize(("accumulate", "timed"), [(4.0, 3), (20.0, 1)])
def test_a_long_update_is_timed_in_part(accumulate, timed, clock):
    clock["accumulate"] = accumulate
    checks = SpeedChecks(tiny(*SHRUNK, "optimization.micro_batches=64"), open_backend("cpu"))
    assert f"from {timed} of its 64 accumulation steps" in checks.check_step_time().detail
    assert checks.step_ms == 1000 * (64 * accumulate + 0.125)


def test_two_ranks_pass_with_one_report():
    result = python("-m", "speechpt", "doctor", "--json", "--nproc", "2", *CPU, *SMALL)
    report = json.loads(result.stdout)
    assert (result.returncode, failures(report)) == (0, {}), result.stderr
    assert report["checks"][1]["detail"] == "2 devices (CPU) in 2 ranks" and os.listdir() == []


def torchrun(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return python("-m", "torch.distributed.run", *flags, FAULTY, *arguments)


def test_faults_on_one_rank_fail_their_checks_and_hang_no_rank():
    result = torchrun("second_rank", "--json", *CPU, *SMALL)
    crashed, differing = (failures(json.loads(line)) for line in result.stdout.splitlines())
    assert crashed.keys() == {"gradient", "step_time", "recompiles"}  # CTC's and the others still ran
    assert re.fullmatch(r"rank 1: OSError at tasks/wav2vec2.py:\d+: cannot read <path>", crashed["gradient"])
    assert crashed["step_time"] == crashed["gradient"]
    assert differing["hosts"].startswith("rank 1: common.seed differs from rank 0")
    assert result.returncode and re.search(r"exitcode *: 2", result.stderr)


@needs_xla
def test_eight_xla_devices_pass_and_permuted_rows_fail():
    result = python(FAULTY, "eight_devices", "--json", "--tpu", *SMALL, env=os.environ | {"CPU_NUM_DEVICES": "8"})
    fp32, bf16, row_order = map(json.loads, result.stdout.splitlines())
    assert failures(fp32) == failures(bf16) == {}, result.stderr
    assert fp32["checks"][1]["detail"].startswith("8 devices")
    assert "(at most 0.1%)" in fp32["checks"][3]["detail"] and bf16["checks"][3]["detail"].startswith("bf16")
    assert row_order == [False, "rows 1 to 16 came back as 1 2 3 4 9 10 11 12 5 6 7 8 13 14 15 16"]


def install(folder, name, version, requires=""):
    info = Path(folder, f"{name}-{version}.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}")


@pytest.mark.parametrize(
    ("torch_xla", "libtpu", "problem"),
    [
        (torch.__version__, "0.0.21.1", ""),
        (torch.__version__, "0.0.17", "needs libtpu 0.0.21"),
        ("2.1.0", "0.0.21", "the torch_xla that was built for this torch"),
    ],
)
def test_versions_must_match(torch_xla, libtpu, problem, monkeypatch):
    install("site", "torch_xla", torch_xla, 'Requires-Dist: libtpu==0.0.21; extra == "tpu"\n')
    install("site", "libtpu", libtpu)
    monkeypatch.syspath_prepend(Path("site").resolve())
    ok, detail = check_versions("tpu")
    assert ok == (not problem) and problem in detail and f"libtpu {libtpu}" in detail
    assert check_versions("cpu").ok


def test_a_missing_host_fails():
    backend = open_backend("cpu")
    backend.share = Share(devices=8, first=0, width=4)
    ok, detail = check_hosts(tiny(), backend)
    assert not ok and "every host" in detail


def test_a_device_that_does_not_open_is_a_failed_check(capsys):
    report = examine(capsys, "--device", "cuda:99", *SMALL)
    failed = failures(report)
    assert "no such GPU" in failed["hosts"] and report["step_ms"] is None
    assert set(CHECKS.split()) - failed.keys() == {"versions", "save_dir"}


@pytest.fixture
def rounding_backend(monkeypatch):
    """The CPU, with a TPU's forms and its rounding of every matmul's inputs."""
    backend, on_the_devices = open_backend("cpu"), gradients._on_the_devices
    backend.rounds_fp32, backend.fused_optimizer = True, False
    backend.kernels = lambda _common: TPU_KERNELS

    def rounded(*arguments):
        with Arithmetic(tpu=True):
            return on_the_devices(*arguments)

    monkeypatch.setattr(gradients, "_on_the_devices", rounded)
    return backend


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("style", [[], [*LARGE_STYLE, "model.negatives_from_everywhere=true"]])
def test_a_tpus_rounding_is_no_failure(style, precision, rounding_backend):
    config = load_config("small", [f"common.precision={precision}", *style])
    for objective in (for_pretraining, for_ctc):
        ok, detail = check_gradient(objective(config), rounding_backend)
        assert ok, detail


def test_rounding_fails_on_a_device_that_should_be_exact(rounding_backend):
    rounding_backend.rounds_fp32 = False
    assert not check_gradient(tiny("common.precision=fp32"), rounding_backend).ok


def test_a_gpus_own_dropout_is_no_failure():
    for precision, objective in itertools.product(("fp32", "fp16"), (for_pretraining, for_ctc)):
        config = objective(tiny("common.kernels=gpu", f"common.precision={precision}"))
        ok, detail = check_gradient(config, open_backend("cpu"))
        assert ok and detail.startswith(precision), detail


def test_each_form_of_a_gpu_is_checked_and_timed(clock, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    config, backend = tiny(*SHRUNK), open_backend("cpu")
    assert check_forms(config, backend) == (
        True,
        "an update of 1 layer: plain 375.0 ms; default 375.0 ms; compiled 375.0 ms",
    )
    project = FusedAttention.project
    monkeypatch.setattr(FusedAttention, "project", lambda *arguments: project(*arguments)[::-1])
    ok, detail = check_forms(config, backend)
    assert not ok and "plain 375.0 ms; default is WRONG" in detail


def wrong_backward(patch):
    """The loss stays right."""
    exp, log_softmax = torch.exp, torch.log_softmax
    patch.setattr(torch, "exp", lambda x: ScaleGradient.apply(exp(x), 1.2))
    patch.setattr(torch, "log_softmax", lambda x, axis: ScaleGradient.apply(log_softmax(x, axis), 1.2))


def other_dropout(patch):
    factors = noise.Noise.factors
    patch.setattr(noise.Noise, "factors", lambda self, shape: factors(self.at(self.site != noise.Site.GUMBEL), shape))


def nan_from_dummy_rows(patch):
    patch.setattr("speechpt.kernels.packed.unpack", lambda *x: unpack(*x) / x[1][..., None])


def other_codes(patch):
    """The loss and the gradient are right for these codes."""
    gumbel = noise.Noise.gumbel
    patch.setattr(noise.Noise, "gumbel", lambda self, shape: gumbel(self, shape).flip(-1))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    ("fault", "objective", "sign"),
    [
        (wrong_backward, for_pretraining, "The largest difference is in"),
        (wrong_backward, for_ctc, "The largest difference is in"),
        (other_dropout, for_pretraining, "The largest difference is in"),
        (other_dropout, for_ctc, "The largest difference is in"),
        (nan_from_dummy_rows, for_pretraining, "not finite"),
        (other_codes, for_pretraining, "have other codes"),
    ],
)
def test_wrong_arithmetic_on_the_device_fails(fault, objective, sign, precision, monkeypatch):
    config, backend, accumulate = tiny(f"common.precision={precision}"), open_backend("cpu"), TrainStep.accumulate
    assert check_gradient(objective(config), backend).ok

    def faulty(*arguments):
        with monkeypatch.context() as patch:
            fault(patch)
            accumulate(*arguments)

    monkeypatch.setattr(TrainStep, "accumulate", faulty)
    ok, detail = check_gradient(objective(config), backend)
    assert not ok and sign in detail


@needs_xla
def test_a_recompile_and_a_fallback_after_the_warm_up_fail(monkeypatch):
    monkeypatch.setattr(speed, "MOST_UPDATES", 1)
    backend, apply, sizes = open_backend("tpu"), TrainStep.apply, itertools.count(1001)
    faults = {
        r"[1-9]\d* compilations and 0 fallbacks": lambda: (backend.zeros((next(sizes),)) + 1).cpu(),
        r" and [1-9]\d* fallbacks": lambda: backend.zeros((3,)).unique(),
    }
    for sign, fault in faults.items():
        monkeypatch.setattr(TrainStep, "apply", lambda step, lr, fault=fault: (apply(step, lr), fault()))
        checks = SpeedChecks(tiny(*SHRUNK), backend)
        assert checks.check_step_time().ok
        ok, detail = checks.check_recompiles()
        assert not ok and re.search(sign, detail), detail


def test_a_recompile_under_torch_compile_fails(monkeypatch):
    monkeypatch.setattr(speed, "MOST_UPDATES", 1)
    checks, apply = SpeedChecks(tiny(*SHRUNK, "common.compile=true"), open_backend("cpu")), TrainStep.apply
    checks.backend.compiled = lambda model, loss, _: model.quantizer.compile(backend="eager") or loss
    assert checks.check_step_time().ok and checks.check_recompiles().ok
    monkeypatch.setattr(TrainStep, "apply", lambda step, lr: (apply(step, lr), torch.compiler.reset()))
    assert checks.check_step_time().ok and not checks.check_recompiles().ok


def test_updates_that_diverge_fail(capsys):
    failed = failures(examine(capsys, *CPU, *SMALL, "optimization.lr=1e30", "lr_scheduler.warmup_updates=0"))
    assert "not finite" in failed["step_time"] and failed.keys() == {"step_time", "recompiles"}


def test_a_slow_loader_fails(manifests, monkeypatch):
    read_crop = dataset.read_crop
    monkeypatch.setattr(dataset, "read_crop", lambda *arguments: (time.sleep(0.02), read_crop(*arguments))[1])
    monkeypatch.setattr(speed, "MOST_BATCHES", 6)
    checks = SpeedChecks(tiny(*SHRUNK, data=manifests), open_backend("cpu"))
    checks.step_ms = 30.0  # two clips take at least 40
    ok, detail = checks.check_loader()
    assert not ok and "dataset.num_workers" in detail


def test_a_loader_that_is_fast_because_it_reads_nothing_fails(tmp_path, monkeypatch):
    for file in sorted(write_corpus(tmp_path / "data").glob("train*.wav"))[3:]:
        file.write_bytes(b"not audio")
    monkeypatch.setattr(speed, "MOST_BATCHES", 7)
    checks = SpeedChecks(tiny(*SHRUNK, "dataset.num_workers=1", data="data"), open_backend("cpu"))
    checks.step_ms = 1e9
    ok, detail = checks.check_loader()
    assert not ok and "79% of the clips could not be read" in detail


def test_bad_paths_fail_and_stay_out_of_the_report(tmp_path, capsys):
    secret = tmp_path / "jane doe" / "patients"
    secret.mkdir(parents=True)
    (secret / "train.tsv").write_text("/mnt/clinic 7/oncology\nmrs smith.wav\t20000\n")
    (secret / "file").touch()
    report = examine(capsys, *CPU, *SMALL, f"task.data={secret}", f"checkpoint.save_dir={secret}/file/run")
    failed = failures(report)
    assert failed.keys() == {"loader", "save_dir"}
    assert "the audio is not under" in failed["loader"] and "Not a directory" in failed["save_dir"]
    assert not re.search("jane|doe|patients|clinic|oncology|smith|tmp|pytest", json.dumps(report))


def test_a_store_that_changes_bytes_fails(monkeypatch):
    stream = Place.stream
    monkeypatch.setattr(Place, "stream", lambda self, chunks: stream(self, [chunk[:4096] for chunk in chunks]))
    assert not check_save_dir(tiny(), open_backend("cpu").ranks).ok
    assert os.listdir() == []


@pytest.mark.parametrize("store", ["disk", "bucket"])
def test_a_live_run_is_left_alone(store, request):
    save_dir = "run" if store == "disk" else f"{request.getfixturevalue('bucket')}/run"
    run, ranks = locate(save_dir), open_backend("cpu").ranks
    with claim(run, ranks):
        (run / ".unfinished").write(b"checkpoint_5")
        before = run.names()
        assert check_save_dir(tiny(f"checkpoint.save_dir={save_dir}"), ranks).ok
        assert run.names() == before and (run / ".unfinished").read() == b"checkpoint_5"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cannot read /home/jane doe/my notes/a b.wav: it is cut short", "cannot read <path>: it is cut short"),
        ("[Errno 13] Permission denied: '/srv/top secret'", "[Errno 13] Permission denied: <path>"),
        (r"there is no C:\Users\Jane Doe\a.wav. Write one.", "there is no <path>. Write one."),
        ("gs://acme-lab/run/.lock is gone", "<checkpoint.save_dir> is gone"),
        ("me@acme.iam.example may not list acme-lab.", "<account> may not list <bucket>."),
        ("there is no manifest clinic. See task.data.", "there is no manifest <task.data>. See task.data."),
        ("closed by peer [10.1.2.3]:4000 or [fe80::1]:80", "closed by peer [<address>]:4000 or <address>:80"),
        (
            "rank 1, on node-7.lab: Cannot connect to host s3.lab:443",
            "rank 1, on <host>: Cannot connect to host <host>:443",
        ),
        (f"{getpass.getuser()} at {socket.gethostname()}", "<user> at <host>"),
        ("torch 2.9.0 can't allocate 1.5 GB, and won't", "torch 2.9.0 can't allocate 1.5 GB, and won't"),
    ],
)
def test_private_names_are_taken_out_of_errors(text, expected):
    assert without_private_names(text, tiny("checkpoint.save_dir=gs://acme-lab/run", data="clinic")) == expected


def test_help_does_not_import_torch():
    result = python("-X", "importtime", "-m", "speechpt", "doctor", "--help")
    assert result.returncode == 0 and not re.search(r"\| +torch$", result.stderr, re.M)
