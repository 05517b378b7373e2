"""More pretraining of a model with no quantizer."""

import json
import math
from pathlib import Path

import pytest
import torch
import transformers
import yaml
from safetensors.torch import load_file, save_file

from speechpt import plan, pretrain
from speechpt.checkpoint.open import open_pretrained
from speechpt.config.load import load_config
from speechpt.config.recipe import recipe_for
from speechpt.tasks import make_task
from speechpt.tasks.self_distillation import Outputs
from speechpt.train.task import Start
from tests.interop.test_families import IDS, STYLES, save, write_json
from tests.support import (
    CPU,
    DEVICES,
    arguments,
    assert_close,
    assert_same_steps,
    before_update,
    command,
    finetuning,
    needs_xla,
    read_log,
    read_tensors,
    statistics_and_gradients,
    training_batch,
)

SMALL_RUN = ["task.min_sample_size=0", "task.num_batch_buckets=1", "task.max_sample_size=16000", "optimization.lr=1e-3"]


def continuing(data, run="run", *more, origin="model", updates=3):
    settings = [f"task.data={data}", f"checkpoint.save_dir={run}", f"checkpoint.finetune_from_model={origin}"]
    return ["--config", "continue", *settings, f"optimization.max_update={updates}", *SMALL_RUN, *more]


def task_and_model(data, *overrides):
    origin = open_pretrained("model")
    config = load_config("continue", continuing(data)[2:] + list(overrides), origin=origin.config)
    task = make_task(config, Start(origin=origin))
    task.take_weights(model := task.build_model(), origin)
    return task, model


def part(tensors, prefix):
    return {name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)}


@pytest.mark.parametrize("style", STYLES)
def test_a_recogniser_becomes_its_familys_encoder_and_fine_tuning_gets_its_head_back(style, labelled, capsys):
    original, before = save(style), read_tensors(open_pretrained("model"))
    assert command("pretrain", *continuing(labelled)) == 0
    assert "no effect" not in capsys.readouterr().err
    after = read_tensors(open_pretrained("run"))
    for name in before:
        if not name.startswith("head.") and not name.endswith("key.bias"):  # which the softmax ignores
            is_frozen = name.startswith(("encoder.feature_encoder.", "encoder.output_adapter."))
            assert before[name].equal(after[name]) == is_frozen, name
    assert command("transcribe", "run", labelled / "valid0.wav") == 2
    assert "Fine-tune it first" in capsys.readouterr().err

    assert command("convert", "run", "shared") == 0
    for folder in ("run/checkpoint_3", "shared"):
        theirs, info = transformers.AutoModel.from_pretrained(folder, output_loading_info=True)
        assert not info["missing_keys"] and not info["unexpected_keys"]
        assert type(theirs) is type(getattr(original.base_model, "audio_tower", original.base_model))

    assert command("pretrain", *continuing(labelled, "again", origin="run", updates=1)) == 0
    assert command("finetune", *finetuning(labelled, "again", "tuned", "optimization.lr=0", updates=3)) == 0
    tuned = open_pretrained("tuned")
    assert tuned.vocabulary.symbols == open_pretrained("model").vocabulary.symbols
    assert tuned.tensors["head.weight"].read().equal(before["head.weight"])
    assert type(transformers.AutoModelForCTC.from_pretrained(tuned.source)) is type(original)


@pytest.mark.parametrize("style", ["hubert", "wavlm", "data2vec", "mms", "w2v_bert"])
def test_a_bare_encoder_keeps_its_class_and_its_mask_embedding(style, manifests, capsys):
    encoder = save(style, mask_time_prob=0.05).base_model
    encoder.save_pretrained("model")
    assert command("pretrain", *continuing(manifests, "run", "optimization.lr=1e-6", updates=2)) == 0
    theirs, info = transformers.AutoModel.from_pretrained("run/checkpoint_2", output_loading_info=True)
    assert type(theirs) is type(encoder) and not info["missing_keys"] and not info["unexpected_keys"]
    assert_close(theirs.masked_spec_embed, encoder.masked_spec_embed)
    capsys.readouterr()
    assert command("evaluate", "run", "--data", manifests, "--json") == 0
    assert json.loads(capsys.readouterr().out)["loss"] == pytest.approx(read_log("run", "valid")[-1]["loss"])


def test_the_loss_is_that_of_transformers_hidden_states_for_each_clip_alone(manifests):
    theirs = save("hubert", num_hidden_layers=4, mask_time_prob=0.05).base_model
    task, model = task_and_model(manifests, "task.max_sample_size=42000", "dataset.max_tokens=130000")
    batch = training_batch(task.config)
    assert len(batch.lengths.unique()) > 1
    total = 0
    for wave, length, mask in zip(batch.waveform[0], batch.lengths[0], batch.time_mask[0], strict=True):
        whole = theirs(wave[None, :length], output_hidden_states=True).hidden_states
        mask = mask[None, : whole[0].shape[1]]
        masked = theirs(wave[None, :length], mask_time_indices=mask, output_hidden_states=True).hidden_states
        for layer in (3, 4):
            errors = (masked[layer] - whole[layer]) ** 2 / (whole[layer].var(1, correction=0) + 1e-5)
            total += errors.mean(-1).sum() / 2
    assert total > 1
    assert_close(task.loss(model, batch, {}, None)["loss"], total)


def test_guessing_the_mean_costs_1_and_a_constant_teacher_is_a_collapse():
    task = make_task(load_config("continue_no_quantizer"))
    targets = 3 + torch.randn(2, 50, 8, generator=torch.Generator().manual_seed(0))
    real = torch.tensor([[True], [False]]).expand(2, 50)  # the second row is a dummy
    line = task.report(task.statistics_of(Outputs([targets.mean(1, keepdim=True).expand(2, 50, 8)], [targets], real)))
    assert line["loss"] == pytest.approx(1, rel=1e-3) and not task.defect(line)
    flat = 3 + 0.01 * targets
    assert "has collapsed" in task.defect(task.report(task.statistics_of(Outputs([flat], [flat], real))))


@pytest.mark.parametrize("style", ["hubert", "w2v_bert"])
def test_a_silent_clip_cannot_outweigh_ten_of_speech(style, manifests):
    save(style, mask_time_prob=0.05)
    task, model = task_and_model(manifests)
    batch = training_batch(task.config)

    def gradient_norm(batch):
        _, gradients = statistics_and_gradients(model, task.config, batch)
        return torch.cat([x.flatten() for x in gradients.values()]).norm()

    assert gradient_norm(batch._replace(waveform=0 * batch.waveform)) < 10 * gradient_norm(batch)


def test_the_student_learns_and_the_teacher_follows_by_its_share_of_the_run(manifests):
    save("hubert")
    keep = ["checkpoint.save_interval_updates=1", "model.ema_span=0.5", "optimization.micro_batches=2"]
    assert command("pretrain", *continuing(manifests, "run", *keep, "optimization.lr=5e-3", updates=20)) == 0
    first, *_, last = read_log("run", "valid")
    assert last["loss"] < 0.8 * first["loss"]
    before, after = (read_tensors(open_pretrained(f"run/checkpoint_{update}")) for update in (18, 19))
    old, new, student = part(before, "teacher."), part(after, "teacher."), part(after, "encoder.transformer.")
    name = "layers.0.fc1.weight"
    assert_close(new[name] - old[name], 0.1 * (student[name] - old[name]), 1e-3)


@pytest.mark.parametrize("device", DEVICES[:2])
def test_the_same_command_resumes_to_the_same_weights_without_the_origin(device, manifests, monkeypatch):
    save("w2v_bert")
    flags = CPU if device == "cpu" else ["--tpu"]
    assert pretrain.main([*flags, *continuing(manifests, "whole", updates=4)]) == 0
    with monkeypatch.context() as patch:
        before_update(patch, {3: lambda: (_ for _ in ()).throw(KeyboardInterrupt)})
        assert pretrain.main([*flags, *continuing(manifests, "run", "checkpoint.save_interval_updates=2", updates=4)])
    Path("model").rename("gone")
    assert pretrain.main([*flags, *continuing(manifests, "run", updates=4)]) == 0
    whole, resumed = (read_tensors(open_pretrained(run)) for run in ("whole", "run"))
    assert whole.keys() == resumed.keys() and all(whole[name].equal(resumed[name]) for name in whole)
    lines = read_log("whole")
    assert len({(line["compiles"], line["fallbacks"]) for line in lines}) == 1


@needs_xla
def test_sharded_over_ranks_or_on_xla_it_takes_the_steps_of_one_cpu(manifests):
    save("wavlm")
    same = ["optimization.lr=0.1", "optimizer.adam_eps=1", "optimization.micro_batches=2"]
    same += ["checkpoint.save_interval_updates=1", "dataset.disable_validation=true"]
    runs = {"one": CPU, "xla": ["--tpu"], "sharded": [*CPU, "--nproc=2", "optimization.shard=optimizer"]}
    for run, flags in runs.items():
        assert pretrain.main([*flags, *continuing(manifests, run, *same)]) == 0
    for run in ("xla", "sharded"):
        assert_same_steps(run, "one", 1, 3)
        ours, expected = (load_file(f"{x}/checkpoint_3/task.safetensors") for x in (run, "one"))
        assert_close(*(x["teacher.layers.0.fc1.weight"] for x in (ours, expected)), 1e-5)


def test_what_a_fine_tuned_run_knew_of_its_labels_outlives_more_pretraining(labelled, manifests, origin, capsys):
    assert command("finetune", *finetuning(labelled, origin, "tuned")) == 0
    assert command("pretrain", *continuing(manifests, origin="tuned")) == 0
    assert open_pretrained("run").progress.labelled_by == "people"
    Path("leak").mkdir()
    for suffix in ("tsv", "ltr"):
        Path(f"leak/valid.{suffix}").write_bytes((labelled / f"train.{suffix}").read_bytes())
    capsys.readouterr()
    assert command("finetune", *finetuning(labelled, "run", "again", "dataset.train_subset=valid")) == 0
    assert command("evaluate", "again", "--data", "leak") == 2
    assert "has been trained on every clip" in capsys.readouterr().err


def test_an_adapter_is_chosen_by_its_language(manifests, labelled, capsys):
    theirs = save("mms")
    adapter = {name: x.detach() + 1 for name, x in theirs._get_adapters().items()}
    save_file(adapter, "model/adapter.xyz.safetensors")
    write_json("vocab.json", {"eng": IDS, "xyz": IDS})
    write_json("tokenizer_config.json", {"target_lang": "eng"})
    assert command("pretrain", *continuing(manifests, "none", "model.language=abc")) == 2
    assert "no adapter for it" in capsys.readouterr().err
    assert command("pretrain", *continuing(manifests, "run", "model.language=xyz")) == 0
    assert command("pretrain", *continuing(manifests, "run", "model.language=eng")) == 2
    assert command("finetune", *finetuning(labelled, "run", "tuned", "model.language=xyz", "optimization.lr=0")) == 0
    assert load_file("tuned/checkpoint_4/adapter.xyz.safetensors")["lm_head.bias"].equal(adapter["lm_head.bias"])
    assert command("finetune", *finetuning(labelled, "run", "other", "model.language=abc")) == 0
    assert "Starting a new head" in capsys.readouterr().err
    assert command("pretrain", *continuing(manifests, "own")) == 0
    assert "the adapter for eng" in capsys.readouterr().err
    restored = ["--config=continue", f"task.data={manifests}", "checkpoint.restore_file=own", "checkpoint.save_dir=new"]
    assert pretrain.main(["--print-config", *restored]) == 0
    assert yaml.safe_load(capsys.readouterr().out)["model"]["_name"] == "self_distillation"
    assert command("pretrain", *restored, *SMALL_RUN, "optimization.max_update=4") == 0
    assert command("pretrain", "--config=new/config.yaml") == 0
    assert command("pretrain", *arguments(manifests, "scratch", "model.language=eng")) == 2
    assert open_pretrained("own").config.model.language == "eng"


def test_the_model_chooses_the_objective_in_every_command(manifests, origin, capsys):
    save("w2v_bert")
    for model, objective in (("model", "self_distillation"), (origin, "wav2vec2")):
        assert pretrain.main(["--print-config", *continuing(manifests, origin=model)]) == 0
        assert yaml.safe_load(capsys.readouterr().out)["model"]["_name"] == objective
    assert plan.main(["--gpu-type=A100", "--json", *continuing(manifests)]) == 0
    assert json.loads(capsys.readouterr().out)["updates"] == 3
    assert command("doctor", *continuing(manifests)) == 0


def test_a_model_with_a_quantizer_may_ask_for_it_and_keeps_that_recipe(manifests, origin):
    words = continuing(manifests, "run", "model._name=self_distillation", origin=origin, updates=1)
    assert [command("pretrain", *words) for _ in range(2)] == [0, 0]
    assert open_pretrained("run").config.model.feature_grad_mult == 0


@pytest.mark.parametrize("hours", [0.5, 10, 100, 3000])
def test_the_default_makes_at_most_50_passes(hours):
    recipe = recipe_for(load_config("continue_no_quantizer"), hours, knows_letters=False)
    assert recipe.updates * recipe.batch_seconds <= math.ceil(50 * 3600 * hours)
