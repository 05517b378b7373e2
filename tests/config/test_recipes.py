"""The configs of runs that start from a trained model."""

import shutil

import pytest
import yaml

from speechpt import finetune, pretrain
from speechpt.config.load import build_config, load_config, shipped_configs
from speechpt.config.schema import flatten, inherited
from tests.support import CPU, arguments

BASE, LARGE = load_config("base"), load_config("large")
RECIPES = shipped_configs("finetune")


def test_the_help_names_every_shipped_config(capsys):
    for command, name in ((pretrain, "pretrain"), (finetune, "finetune")):
        with pytest.raises(SystemExit):
            command.main(["--help"])
        text = capsys.readouterr().out
        assert all(config in text for config in shipped_configs(name))


@pytest.mark.parametrize("name", RECIPES)
def test_recipes_hold_only_differences(name):
    recipe = yaml.safe_load(RECIPES[name].read_text())
    large_style = recipe.pop("large_style", {})
    before = flatten(build_config({"model._name": "wav2vec_ctc"}))
    for sections, origin in ((recipe, BASE), (large_style, LARGE)):
        after = flatten(load_config(name, command="finetune", origin=origin))
        for section, keys in sections.items():
            assert all(before[f"{section}.{key}"] != after[f"{section}.{key}"] == keys[key] for key in keys)
        before = after


@pytest.mark.parametrize("origin", [BASE, LARGE])
def test_a_copy_of_a_recipe_means_the_same(origin):
    copy = load_config(shutil.copy(RECIPES["finetune_10h"], "mine.yaml"), command="finetune", origin=origin)
    shipped = load_config("finetune_10h", command="finetune", origin=origin)
    copy.checkpoint.save_dir = shipped.checkpoint.save_dir
    assert copy == shipped and copy.optimization.lr == (1e-4 if origin is LARGE else 5e-5)


def test_a_copy_of_continue_is_refused_without_a_model(manifests, capsys):
    copy = shutil.copy(shipped_configs("pretrain")["continue"], "mine.yaml")
    assert pretrain.main([*arguments(manifests), *CPU, "--config", copy]) == 2
    assert "there is no model to start from. Set checkpoint.finetune_from_model" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("override", "reason"),
    [
        ("model.mask_prob=0.9", "model.apply_mask is false"),
        ("model.num_negatives=7", "model._name is wav2vec_ctc"),
        ("criterion.infonce=false", "model._name is wav2vec_ctc"),
        ("lr_scheduler.power=2", "lr_scheduler._name is tri_stage"),
    ],
)
def test_a_key_that_has_no_effect_gets_a_notice(override, reason, capsys):
    load_config("small", [override], "finetune")
    assert capsys.readouterr().err == f"{override.partition('=')[0]} has no effect, because {reason}.\n"


@pytest.mark.parametrize("command", ["pretrain", "finetune"])
def test_no_shipped_config_gets_a_notice(command, capsys):
    for name in shipped_configs(command):
        load_config(name, command=command)
    assert capsys.readouterr().err == ""


def test_a_value_that_a_recipe_asks_for_is_named_with_the_one_taken(tmp_path, capsys):
    (tmp_path / "mine.yaml").write_text("optimization:\n  max_update: ???\n")
    load_config("mine.yaml", command="finetune")
    assert "optimization.max_update is ???, which asks you for a value. Taking 400000." in capsys.readouterr().err
    load_config("mine.yaml", ["optimization.max_update=5"], "finetune")
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(("name", "origin"), [("base_10h", BASE), ("base_960h", BASE), ("vox_10m", LARGE)])
def test_recipes_are_fairseqs_for_the_models_style(name, origin, reference_data):
    theirs = load_config(reference_data / "fairseq/configs" / name, command="finetune", origin=origin)
    ours = load_config(f"finetune_{name.partition('_')[2]}", command="finetune", origin=origin)
    for section in ("task", "optimization", "optimizer", "lr_scheduler", "model"):
        assert getattr(ours, section) == getattr(theirs, section)
    assert ours.dataset.max_tokens == theirs.dataset.max_tokens
    assert (ours.model.dropout, ours.model.attention_dropout, ours.model.dropout_input) == (0, 0, 0)


@pytest.mark.parametrize("origin", [BASE, LARGE])
def test_continue_long_is_gentler_than_pretraining_and_stays_at_the_floor(origin):
    config = load_config("continue_long", origin=origin)
    assert inherited(config) == inherited(origin) and config.optimization.lr < origin.optimization.lr
    assert config.model.latent_temp[:2] == [origin.model.latent_temp[1]] * 2
    config.model.latent_temp = origin.model.latent_temp
    assert (config.model, config.criterion, config.task) == (origin.model, origin.criterion, origin.task)
