"""Each check fires on a run that is really made to go wrong, and none on a healthy one."""

import csv
import math
import time
from pathlib import Path

import pytest
import torch

from speechpt import pretrain
from speechpt.backend.choose import open_backend
from speechpt.checkpoint.run_folder import RunFolder
from speechpt.config.load import load_config
from speechpt.data import dataset
from speechpt.tasks import make_task
from speechpt.train import health
from speechpt.train.health import Health
from speechpt.util.paths import locate
from tests.support import CPU, SHRUNK, arguments, before_update, load_corpus, needs_xla, read_log, tiny


def warnings(capsys):
    return [line for line in capsys.readouterr().err.splitlines() if line.startswith("Warning")]


def test_a_collapsed_codebook_is_named_once_and_is_not_the_best(manifests, capsys):
    options = [*CPU, *SHRUNK, "optimization.lr=0.5", "criterion.loss_weights=[0, 10]"]
    assert pretrain.main(arguments(manifests, "run", *options, updates=40)) == 0
    warning, in_validation = warnings(capsys)
    assert "in validation, the codebook has collapsed" in in_validation
    assert "the codebook has collapsed" in warning and "optimization.lr" in warning
    assert read_log("run")[-1]["code_perplexity"] < 3 and not Path("run/best.json").exists()


@pytest.mark.parametrize("infonce", [True, False])
def test_a_loss_stuck_at_chance_is_named(infonce, manifests, capsys):
    options = [*CPU, *SHRUNK, "optimization.lr=1e-7", "model.latent_vars=64", f"criterion.infonce={infonce}"]
    assert pretrain.main(arguments(manifests, "run", *options, "common.log_interval=20", updates=320)) == 0
    (warning,) = warnings(capsys)
    assert warning.startswith("Warning at update 320: the loss is stuck at chance") and "optimization.lr" in warning


def test_chance_is_the_loss_of_the_best_constant_logit():
    logit = torch.linspace(-8, 0, 10001)
    softplus = torch.nn.functional.softplus
    best = float((softplus(-logit) + 20 * softplus(logit)).min()) / math.log(2)
    assert make_task(tiny("criterion.infonce=false")).chance_loss() == pytest.approx(best, rel=1e-4)
    assert make_task(load_config("base")).chance_loss() == pytest.approx(6.658, abs=1e-3)


def test_a_diverged_run_stops_and_keeps_its_last_good_checkpoint(manifests, capsys):
    options = [*CPU, "checkpoint.save_interval_updates=1", "checkpoint.keep_interval_updates=1"]
    assert pretrain.main(arguments(manifests, "run", *options, "optimization.lr=1e30", updates=100)) == 2
    said = capsys.readouterr().err
    assert "lower optimization.lr" in said and "Checkpoints from before update 2 are good" in said
    assert read_log("run")[-1]["skipped"] == 10
    good, *bad = RunFolder(locate("run")).checkpoints().values()
    for folder in bad:
        folder.remove()
    assert good.name == "checkpoint_1" and pretrain.main(arguments(manifests, "run", *options)) == 0
    assert read_log("run")[-1]["skipped"] == 0


@needs_xla
def test_a_late_compilation_and_a_fallback_are_named(manifests, monkeypatch, capsys):
    before_update(monkeypatch, {3: lambda: (torch.arange(41.0).to(open_backend("tpu").device) * 5).unique()})
    assert pretrain.main(arguments(manifests, "run", "--tpu", *SHRUNK, "common.log_interval=2")) == 0
    compiled, fell_back = warnings(capsys)
    assert compiled.startswith("Warning at update 4: 1 compilation came after") and "to the CPU" in fell_back


def test_a_starved_loader_is_named(manifests, monkeypatch, capsys):
    monkeypatch.setattr(health, "STARVED_SECONDS", 0.5)
    monkeypatch.setattr(dataset, "read_crop", lambda *args, read=dataset.read_crop: time.sleep(0.1) or read(*args))
    assert pretrain.main(arguments(manifests, "run", *CPU, *SHRUNK, "common.log_interval=1")) == 0
    assert any("waits for the loader" in line and "dataset.num_workers" in line for line in warnings(capsys))


def test_nothing_fires_on_fairseqs_healthy_runs(reference_data, capsys):
    folder = reference_data / "fairseq" / "learning"
    config, quiet, checks = load_config(folder / "config.yaml"), {"compiles": 0, "fallbacks": 0}, {}
    with (folder / "train_curve.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            line = {name: float(value) for name, value in row.items()} | quiet | {"data_wait": 0, "train_wall": 10}
            checks.setdefault(row["seed"], Health(make_task(config), quiet)).check_training(
                line | {"num_updates": int(row["update"])}
            )
    assert len(checks) == 2 and warnings(capsys) == []


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["optimization.micro_batches=2"], ["may collapse. A fitting rate is optimization.lr=8.0e-05"]),
        (["optimization.micro_batches=2", "optimization.lr=8e-5"], ["needs more updates"]),
        ([], []),
    ],
)
def test_a_batch_far_below_the_recipes_gets_a_fitting_rate(options, expected, manifests, capsys):
    config = load_config(
        "base", [f"task.data={manifests}", "task.max_sample_size=32000", "dataset.max_tokens=1216000", *options]
    )
    seconds = config.optimization.micro_batches * load_corpus(config, "train").seconds_per_micro_batch
    make_task(config).announce(95_044_608, seconds)
    said = warnings(capsys)
    assert len(said) == len(expected) and all(part in line for part, line in zip(expected, said, strict=True))


def test_running_out_of_memory_gets_advice_before_the_first_update(manifests, monkeypatch, capsys):
    monkeypatch.setattr(torch, "exp", lambda x: torch.empty(2**60, dtype=torch.uint8))
    assert pretrain.main(arguments(manifests, "run", *CPU)) == 2
    assert "dataset.max_tokens=64000 optimization.micro_batches=2" in capsys.readouterr().err
    assert not Path("run/log.jsonl").exists()
