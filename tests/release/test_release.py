"""Today's code against what release b82ab78 computed and stored, as `record.py` recorded it."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import speechpt
from speechpt import finetune, pretrain
from speechpt.__main__ import main
from speechpt.config.objectives import OBJECTIVES
from speechpt.text.vocabulary import Vocabulary
from tests.support import read_log, voice

RELEASE = Path(__file__).parent / "b82ab78"
SETTINGS = ["--device", "cpu", "--config", "tiny", "task.data=corpus", "optimization.max_update=20"]
SETTINGS += ["common.log_interval=1", "dataset.validate_interval_updates=5"]
# The release kept `tiny`'s head-only phase at 5 updates, in a run of any length.
FINE_TUNING = ["model.w2v_path=pretrain/checkpoint_10", "model.freeze_finetune_updates=5"]
COMMANDS = {"pretrain": (pretrain, []), "finetune": (finetune, FINE_TUNING)}
# The release validated in two shapes, and these depend on which clips share a micro-batch. `loss_0` does not.
BY_MICRO_BATCH = {"loss", "loss_1", "loss_2", "prob_perplexity", "code_perplexity", "wpb", "bsz", "padding"}
TIMED = {"wall", "train_wall", "wps", "ups", "audio_per_s", "data_wait"}


def recorded(name):
    return [json.loads(line) for line in (RELEASE / f"{name}.jsonl").read_text().splitlines()]


@pytest.fixture
def runs(labelled, monkeypatch):
    # The release printed and scored special symbols, such as <s>, as if they were letters.
    monkeypatch.setattr(Vocabulary, "silent", property(lambda vocabulary: frozenset({vocabulary.blank})))
    Path("corpus").symlink_to(labelled)
    for name in COMMANDS:
        shutil.copytree(RELEASE / name, name)


def assert_log_is_the_releases(run, name):
    after_the_baseline = [line for line in read_log(run) if line["num_updates"]]  # the release logged none
    for line, expected in zip(after_the_baseline, recorded(name), strict=True):
        assert line.keys() >= expected.keys() and line["split"] == expected["split"]
        compared = expected.keys() - TIMED - {"split"}
        if (name, line["split"]) == ("pretrain", "valid"):
            compared -= BY_MICRO_BATCH
        assert {key: line[key] for key in compared} == pytest.approx({key: expected[key] for key in compared}, rel=1e-4)


@pytest.mark.parametrize("name", COMMANDS)
def test_twenty_updates_log_what_the_release_logged(runs, name):
    command, more = COMMANDS[name]
    assert command.main([*SETTINGS, *more, "checkpoint.save_dir=new"]) == 0
    assert_log_is_the_releases("new", name)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_format_1_run_resumes_as_it_would_have(runs, name, capsys):
    command, more = COMMANDS[name]
    assert command.main([*SETTINGS, *more[:1], f"checkpoint.save_dir={name}"]) == 0
    said = capsys.readouterr().err
    assert f"Resuming from {name}/checkpoint_10." in said and "has changed" not in said
    assert_log_is_the_releases(name, name)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_config_file_of_a_released_run_still_runs_it(runs, name, capsys):
    shutil.copy(f"{name}/config.yaml", "kept.yaml")
    assert COMMANDS[name][0].main(["--device", "cpu", "--config", "kept.yaml"]) == 0
    notices = [line for line in capsys.readouterr().err.splitlines() if "no effect" in line]
    # The release's fine-tuning config also held the origin's quantizer keys.
    unused = "model.final_dim, model.latent_vars have no effect, because model._name is wav2vec_ctc."
    assert notices == ([unused] if name == "finetune" else [])
    assert_log_is_the_releases(name, name)


def test_format_1_checkpoints_open_for_use(runs, capsys):
    assert speechpt.load("pretrain", "cpu").features(voice(16000)).shape == (49, 32)
    assert main(["evaluate", "finetune", "--device", "cpu", "--data", "corpus", "--json"]) == 0
    scores, best = json.loads(capsys.readouterr().out), json.loads(Path("finetune/best.json").read_text())
    for key in ("num_updates", "loss", "wer", "cer"):
        assert scores[key] == pytest.approx(best[key], rel=1e-4)


def test_validation_gives_every_score_that_the_release_gave_in_one_bucket(runs, capsys):
    assert main(["evaluate", "pretrain/checkpoint_10", "--device", "cpu", "--data", "corpus", "--json"]) == 0
    scores, (expected,) = json.loads(capsys.readouterr().out), recorded("scores")
    for key in expected.keys() - TIMED - {"split"}:
        assert scores[key] == pytest.approx(expected[key], rel=1e-4), key


def test_the_shipped_configs_resolve_to_the_released_values(runs, capsys):
    pre_norm = ["model.layer_norm_first=true", "model.encoder_embed_dim=128"]
    assert pretrain.main([*SETTINGS, *pre_norm, "optimization.max_update=1", "checkpoint.save_dir=pre_norm"]) == 0
    for entry in recorded("configs"):
        command = entry["command"]
        if "continue" in command:  # whose values are now those of `continue_long`
            command = [*command, "--config=continue_long", "checkpoint.save_dir=runs/pretrain_continue"]
        assert main([*command, "--print-config"]) == 0
        printed = yaml.safe_load(capsys.readouterr().out)
        for section, values in entry["config"].items():
            if values.get("num_workers") == 6:  # the default, which now follows the devices
                values["num_workers"] = None
            if section == "common":  # the default, which now follows the run's length
                values["compile"] = None
            # The release also printed the keys of the other objective, which had no effect.
            name = entry["config"]["model"]["_name"]
            own = {key: x for key, x in values.items() if section != "model" or hasattr(OBJECTIVES[name](), key)}
            assert {key: printed[section][key] for key in own} == own, entry["command"]
