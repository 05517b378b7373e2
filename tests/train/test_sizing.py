"""Recipes that size themselves, and schedules that are fitted to passes or hours."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from speechpt import finetune, plan, pretrain
from speechpt.config.load import load_config, read_request
from speechpt.config.recipe import recipe_for
from speechpt.data.open_split import open_split
from speechpt.data.sampler import Share
from speechpt.errors import UserError
from speechpt.tasks import make_task
from speechpt.train.budget import Pace, Trial
from speechpt.train.cadence import Cadence, StopRequest, validates_at, validations_in
from speechpt.train.preview import preview_run
from speechpt.train.sizing import size_run
from speechpt.train.work import Work
from tests.support import CPU, LARGE_STYLE, SHRUNK, load_corpus, needs_xla, read_log, save, tiny, write_corpus

QUICK = [*CPU, "dataset.num_workers=0", "checkpoint.save_dir=run"]


def write_rows(folder, hours, seconds=(2, 15)):
    """Manifests with no audio."""
    rng = np.random.default_rng(0)
    Path(folder).mkdir()
    for split, total in (("train", hours), ("valid", 0.1)):
        lengths = rng.uniform(*seconds, round(total * 3600 / np.mean(seconds))) * 16000
        Path(folder, f"{split}.tsv").write_text(
            "/audio\n" + "".join(f"{i}.wav\t{x:.0f}\n" for i, x in enumerate(lengths))
        )
    return f"task.data={folder}"


def sized(recipe, *overrides, command="finetune"):
    """Return the config, an update's seconds, and the passes."""
    preview = preview_run(read_request(recipe, overrides, command), make_task)
    config, corpus = preview.task.config, preview.train
    seconds = config.optimization.micro_batches * corpus.seconds_per_micro_batch
    return config, seconds, config.optimization.max_update * seconds / corpus.trained_seconds


def stored(run="run"):
    return yaml.safe_load(Path(run, "config.yaml").read_text())


def stop_after(monkeypatch, updates):
    counter = iter(range(1, 1000))
    monkeypatch.setattr(Cadence, "stop_request", lambda _: StopRequest("a test") if next(counter) == updates else None)


@pytest.mark.parametrize("seconds", [(2, 15), (10, 10), (1, 3), (20, 39)])
def test_the_usual_job_shows_a_pre_norm_model_little_audio(seconds, capsys):
    model = save("model", 1, tiny(*SHRUNK, *LARGE_STYLE))
    jobs = {
        250: ["--finetune", f"model.w2v_path={model}", write_rows("labelled", 4, seconds)],
        5000: ["--config=continue", f"checkpoint.finetune_from_model={model}", write_rows("unlabelled", 44, seconds)],
    }
    for most, job in jobs.items():
        assert plan.main(["--gpu-type=A100", "--json", *job]) == 0
        assert most / 2 < json.loads(capsys.readouterr().out)["audio_hours"] <= most


def test_the_rule_follows_the_hours_and_the_kind_of_model():
    config = load_config("auto", command="finetune")
    audio = [(x := recipe_for(config, hours, False)).updates * x.batch_seconds for hours in (0.02, 0.3, 4, 100, 5000)]
    assert audio == sorted(set(audio)) and audio[-1] == pytest.approx(20 * 5000 * 3600)
    encoder, recogniser = recipe_for(config, 1, False), recipe_for(config, 1, True)
    assert encoder.head_only > recogniser.head_only == 0 and encoder.head_lr > encoder.lr
    config.model.adapters_only = True
    assert recipe_for(config, 1, False).lr == 1e-3 and recipe_for(config, 1, False).head_only == 0


def test_what_the_user_sets_is_kept_and_the_rest_adapts():
    data = write_rows("data", 4)
    full, _, _ = sized("auto", data)
    assert full.optimization.micro_batches % 8 == 0 and full.model.mask_prob > 0

    short, _, _ = sized("auto", data, "optimization.max_update=200", "optimization.lr=7e-5")
    assert (short.optimization.max_update, short.optimization.lr) == (200, 7e-5)
    assert (short.model.freeze_finetune_updates, short.lr_scheduler.warmup_updates) == (20, 40)
    assert short.dataset.validate_interval_updates <= 20 and short.model.mask_prob == 0

    assert short.optimization.lr < short.optimization.head_lr < full.optimization.head_lr

    small, _, _ = sized("auto", data, "optimization.micro_batches=1", "dataset.batch_size=2")
    assert (small.optimization.micro_batches, small.dataset.batch_size) == (1, 2)
    assert small.optimization.lr < 0.6 * full.optimization.lr
    large, _, _ = sized("auto", data, "optimization.micro_batches=64", "dataset.max_tokens=1000000")
    assert full.optimization.lr <= large.optimization.lr == recipe_for(large, 4, False).lr

    by_row, its_seconds, _ = sized("auto", data, "dataset.batch_size=1")
    assert by_row.dataset.batch_size == 1 and its_seconds == pytest.approx(200, rel=0.05)

    Path("mine.yaml").write_text("optimization:\n  auto_size: true\n  head_lr: 0.5\n")
    assert sized("mine.yaml", data)[0].optimization.head_lr == 0.5


@pytest.mark.parametrize("recipe", ["auto", "finetune_1h"])
def test_few_passes_shrink_the_batch_and_the_rate_before_the_updates(recipe):
    data = write_rows("data", 1)
    runs = {epochs: sized(recipe, data, f"optimization.max_epoch={epochs}") for epochs in (0.5, 3, 30, 300)}
    for epochs, (config, _, passes) in runs.items():
        updates = config.optimization.max_update
        assert passes == pytest.approx(epochs, rel=0.02) and updates >= min(900, 300 * epochs)
        assert config.model.freeze_finetune_updates < 0.8 * updates > config.lr_scheduler.warmup_updates
        assert validations_in(config, range(1, updates + 1)) >= (1 if epochs < 30 else 3)
    (few, few_seconds, _), (many, many_seconds, _) = runs[3], runs[300]
    assert few_seconds < many_seconds / 5 and few.optimization.lr < 0.6 * many.optimization.lr


def test_passes_fit_the_whole_schedule_of_a_fixed_recipe():
    data = write_rows("data", 10)
    config, _, passes = sized("base", data, "optimization.max_epoch=100", command="pretrain")
    updates = config.optimization.max_update
    assert passes == pytest.approx(100, rel=0.02) and config.lr_scheduler.warmup_updates == 32000 * updates // 400000
    assert config.model.latent_temp[2] ** updates == pytest.approx(0.999995**400000)
    config, _, _ = sized("data2vec2_base", data, "optimization.max_epoch=10", command="pretrain")
    assert config.model.ema_anneal_end_step < config.optimization.max_update / 2


def test_a_length_that_the_passes_cannot_hold_is_refused():
    data = write_rows("data", 1)
    config, _, passes = sized("auto", data, "optimization.max_epoch=4", "optimization.max_update=300")
    assert config.optimization.max_update == 300 and passes == pytest.approx(4, rel=0.2)
    even = write_rows("even", 1, (10, 10))  # where two rows would be too many
    assert sized("auto", even, "optimization.max_epoch=10", "optimization.max_update=2400")[1] == pytest.approx(10)
    with pytest.raises(UserError, match=r"Remove optimization\.max_update, or that limit"):
        sized("auto", data, "optimization.max_epoch=1", "optimization.max_update=3000")


def test_the_head_only_phase_and_the_validations_are_shares_of_a_fixed_recipe():
    config = load_config("finetune_1h", ["optimization.max_update=130"], "finetune")
    assert (config.model.freeze_finetune_updates, config.dataset.validate_after_updates) == (100, 100)
    assert sum(validates_at(config, x) for x in range(1, 131)) == validations_in(config, range(1, 131)) == 3
    config = load_config("finetune_1h", ["optimization.max_update=130", "model.freeze_finetune_updates=7"], "finetune")
    assert config.model.freeze_finetune_updates == 7


@pytest.mark.parametrize(("devices", "hours"), [(1, 0.05), (1, 5), (8, 0.05), (8, 5)])
@pytest.mark.parametrize("recipe", ["auto", "finetune_1h"])
def test_a_budget_is_filled_at_the_pace_of_the_trial(recipe, devices, hours, labelled):
    request = read_request(recipe, [f"task.data={labelled}", f"optimization.budget_hours={hours}"], "finetune")
    task, share, pace = make_task(request.resolve()), Share(devices), Pace(1e12, 3600 * hours - 10, 2.0)
    corpora = {split: load_corpus(task.config, split) for split in ("train", "valid")}
    work = Work(task, size_run(request, task, corpora, share, lambda _: pace), share)
    seconds = work.after(0) / pace.flops_per_second + work.validations_after(0) * pace.pause_seconds
    assert 0.95 * pace.seconds_left < seconds <= pace.seconds_left
    assert task.config.optimization.micro_batches % devices == 0


def test_a_budget_that_start_up_uses_up_is_refused(labelled, origin, capsys):
    settings = [f"task.data={labelled}", f"model.w2v_path={origin}", "optimization.budget_hours=1e-7"]
    assert finetune.main([*QUICK, *settings]) == 2 and "leaves no time to train" in capsys.readouterr().err


@pytest.mark.parametrize("device", [CPU, pytest.param(["--tpu"], marks=needs_xla)], ids=["cpu", "xla"])
def test_a_budget_is_timed_once_and_its_trial_changes_no_weight(device, labelled, origin, monkeypatch, capsys):
    trial, trials = Trial.__call__, []

    def with_fixed_pace(self, corpus):
        trials.append(trial(self, corpus))
        return Pace(Work(self._task, {"train": corpus}, Share()).update(), 9, 0)  # an update takes a second

    monkeypatch.setattr("speechpt.train.budget.TIMED_SECONDS", (0.01, 0.01))
    monkeypatch.setattr(Trial, "__call__", with_fixed_pace)
    settings = [*device, f"task.data={labelled}", f"model.w2v_path={origin}", "task.num_batch_buckets=1"]
    budgeted = [*settings, *QUICK[2:], "optimization.budget_hours=1"]
    with monkeypatch.context() as patch:
        stop_after(patch, 3)
        assert finetune.main(budgeted) == 75
    first, timed = stored(), len(trials)
    assert finetune.main(budgeted) == 0 and stored() == first and len(trials) == timed > 0
    assert all(0 < pace.seconds_left < 3600 and pace.flops_per_second > 0 for pace in trials)
    assert "Changed since" not in capsys.readouterr().err

    assert (
        finetune.main([*device, "--config=run/config.yaml", "optimization.budget_hours=0", "checkpoint.save_dir=plain"])
        == 0
    )
    last = f"checkpoint_{first['optimization']['max_update']}/model.safetensors"
    assert Path("run", last).read_bytes() == Path("plain", last).read_bytes()


def test_the_default_run_says_its_sizes_and_its_cost_and_keeps_them(labelled, origin, monkeypatch, capsys):
    shutil.copytree(labelled, "data")
    settings = [*QUICK[:3], "task.data=data", f"model.w2v_path={origin}", "optimization.max_epoch=6"]
    assert finetune.main([*settings, "--print-config"]) == 0
    printed = yaml.safe_load(capsys.readouterr().out)
    with monkeypatch.context() as patch:
        stop_after(patch, 4)
        assert finetune.main(settings) == 75
    said = capsys.readouterr().err
    assert "Sized for 0.01 hours of speech; an encoder" in said and "minutes) to go on 1 device" in said
    assert "| hours_left" in said and stored("runs/finetune_auto") == printed

    for name in ("train.tsv", "train.ltr"):  # a smaller corpus would give other sizes
        Path("data", name).write_text("".join(Path("data", name).read_text().splitlines(True)[:-4]))
    assert finetune.main(settings) == 0 and stored("runs/finetune_auto") == printed
    assert read_log("runs/finetune_auto", "train")[-1]["hours_left"] == 0


def test_more_passes_let_a_finished_run_go_on(labelled, origin, capsys):
    settings = [*QUICK, f"task.data={labelled}", f"model.w2v_path={origin}"]
    for epochs in (4, 4, 8):
        assert finetune.main([*settings, f"optimization.max_epoch={epochs}"]) == 0
        assert read_log("run", "train")[-1]["epoch"] == pytest.approx(epochs, rel=0.1)
    assert capsys.readouterr().err.count("The run has finished") == 1


def test_a_head_only_phase_that_is_over_does_not_come_back(labelled, origin):
    settings = [*QUICK, "--config=tiny", f"task.data={labelled}", f"model.w2v_path={origin}"]
    for updates in (10, 30):
        assert finetune.main([*settings, f"optimization.max_update={updates}"]) == 0
        assert stored()["model"]["freeze_finetune_updates"] == 1


@pytest.mark.parametrize(
    ("first", "then"),
    [("optimization.max_epoch=1", ["optimization.max_update=40"]), ("optimization.max_update=10", [])],
)
def test_every_resume_agrees_after_a_limit_is_taken_off(first, then, labelled, origin, monkeypatch):
    settings = [*QUICK, "--config=tiny", f"task.data={labelled}", f"model.w2v_path={origin}"]
    assert finetune.main([*settings, first]) == 0
    before = stored()
    with monkeypatch.context() as patch:
        stop_after(patch, 1)
        assert finetune.main([*settings, *then]) == 75
    resumed = stored()
    assert finetune.main([*settings, *then]) == 0 and stored() == resumed and resumed["model"] == before["model"]
    assert resumed["optimization"]["lr"] == before["optimization"]["lr"]


def test_a_lower_rate_on_resuming_lowers_the_heads_once(labelled, origin, monkeypatch):
    settings = [*QUICK, f"task.data={labelled}", f"model.w2v_path={origin}", "optimization.max_update=9"]
    rates = []
    for lr in (0.002, 0.001, 0.001):
        with monkeypatch.context() as patch:
            stop_after(patch, 1)
            assert finetune.main([*settings, f"optimization.lr={lr}"]) == 75
        rates.append(stored()["optimization"]["head_lr"])
    assert rates[0] / 2 == rates[1] == rates[2]


def test_a_sized_run_resumes_with_a_valid_clip_that_is_longer_than_its_micro_batch(origin, monkeypatch):
    data = write_corpus(Path("data").resolve(), train=[40000] * 4, valid=[200000])
    settings = [*QUICK, "--config=continue", f"task.data={data}", f"checkpoint.finetune_from_model={origin}"]
    with monkeypatch.context() as patch:
        stop_after(patch, 1)
        assert pretrain.main([*settings, "optimization.max_epoch=2"]) == 75
    assert stored()["dataset"]["max_tokens"] < 200000 and pretrain.main([*settings, "optimization.max_epoch=2"]) == 0


def test_passes_give_the_same_numbers_on_any_devices(labelled):
    request, configs = read_request("auto", [f"task.data={labelled}", "optimization.max_epoch=5"], "finetune"), []
    for devices in (1, 8):
        task = make_task(request.resolve())
        corpora = {
            x: task.corpus(open_split(task.config.task, x), x == "train", devices > 1) for x in ("train", "valid")
        }
        size_run(request, task, corpora, Share(devices), lambda _: 1 / 0)
        configs.append(task.config)
    assert configs[0] == configs[1]


def test_a_run_that_began_with_a_fixed_recipe_keeps_it_under_a_self_sizing_one(manifests, origin, monkeypatch):
    settings = [*QUICK, f"task.data={manifests}", f"checkpoint.finetune_from_model={origin}"]
    small = ["optimization.micro_batches=1", "dataset.batch_size=2"]
    for recipe in ("continue_long", "continue", "continue"):
        with monkeypatch.context() as patch:
            stop_after(patch, 1)
            assert pretrain.main([*settings, *small, f"--config={recipe}"]) == 75
        config = stored()
        assert (config["optimization"]["max_update"], config["lr_scheduler"]["warmup_updates"]) == (50000, 5000)
        assert (config["optimization"]["auto_size"], config["checkpoint"]["patience"]) == (False, 0)


def test_print_config_leaves_out_what_it_cannot_know(capsys):
    assert finetune.main(["--print-config", "optimization.lr=0.5"]) == 0
    out, err = capsys.readouterr()
    printed = yaml.safe_load(out)["optimization"]
    assert printed["lr"] == 0.5 and "max_update" not in printed and "Left out, for the run to choose" in err


@pytest.mark.parametrize("recipe", ["continue", "data2vec2_continue"])
def test_a_run_from_a_model_is_never_told_that_its_batch_is_small(recipe, capsys):
    for origin in ([], ["checkpoint.finetune_from_model=model"]):
        task = make_task(load_config(recipe, origin))
        capsys.readouterr()
        task.announce(10**8, 100)
        assert bool(capsys.readouterr().err) != bool(origin)
