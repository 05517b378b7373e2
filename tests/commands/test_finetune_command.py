import json
import re
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import speechpt
from speechpt import evaluate, finetune, pretrain
from speechpt.__main__ import main
from speechpt.audio.clips import Clip
from speechpt.audio.reading import read
from speechpt.checkpoint.open import open_pretrained
from speechpt.text.vocabulary import Vocabulary
from speechpt.train.cadence import Cadence, StopRequest
from speechpt.train.validation import Validator
from tests.inference.support import ctc_folder
from tests.support import CPU, LARGE_STYLE, SHRUNK, arguments, finetuning, read_log, save, tiny, write_labelled_corpus

EACH_UPDATE = ["checkpoint.save_interval_updates=1", "checkpoint.keep_interval_updates=0"]


def tensors_of(checkpoint):
    return {name: tensor.read() for name, tensor in open_pretrained(checkpoint).tensors.items()}


def run(data, origin, name="run", *more, updates=4):
    return finetune.main(finetuning(data, origin, name, *CPU, *more, updates=updates))


def test_tiny_learns_and_its_log_is_what_evaluate_finds(labelled, origin, capsys):
    assert main(["finetune", *CPU, "--config=tiny", f"task.data={labelled}", f"model.w2v_path={origin}"]) == 0
    _baseline, first, *_, last, valid = read_log("runs/finetune_tiny")
    assert last["num_updates"] == 50 and last["loss"] < 0.8 * first["loss"] and "temp" not in last
    assert "reference:  ABBA" in capsys.readouterr().err
    board = EventAccumulator("runs/finetune_tiny/tensorboard").Reload().Tags()
    assert "valid/wer" in board["scalars"] and board["tensors"] == ["transcripts/text_summary"]
    assert evaluate.main(["runs/finetune_tiny", *CPU, "--data", str(labelled), "--json"]) == 0
    scored = json.loads(capsys.readouterr().out)
    for key in ("num_updates", "loss", "wer", "cer", "blank_share", "ntokens", "nsentences"):
        assert scored[key] == pytest.approx(valid[key], rel=1e-4), key


@pytest.mark.parametrize("style", [[], LARGE_STYLE], ids=["base", "large"])
def test_transformers_pipeline_gives_the_same_text(style, labelled):
    from transformers import pipeline

    assert run(labelled, save("origin", 1, tiny(*SHRUNK, *style))) == 0  # too few updates to fall silent
    waves = [read(Clip(str(labelled / f"valid{index}.wav"))) for index in range(5)]
    ours, theirs = (
        speechpt.load("run", "cpu"),
        pipeline("automatic-speech-recognition", "run/checkpoint_4", device="cpu"),
    )
    for wave in waves:
        assert ours.transcribe(wave) == re.sub("</?s>|<unk>", "", theirs(wave)["text"]).strip() != ""


def test_only_the_head_moves_at_first_and_the_convolutions_never_do(labelled, origin):
    assert run(labelled, origin, "run", *EACH_UPDATE, "optimizer.weight_decay=0.5", "model.encoder_layerdrop=0") == 0
    initial = tensors_of(origin)
    first, second, third = (tensors_of(f"run/checkpoint_{update}") for update in (1, 2, 3))
    assert not first["head.weight"].equal(second["head.weight"])
    for name in (name for name in third if name.startswith("encoder.")):
        assert second[name].equal(initial[name])
        assert third[name].equal(initial[name]) == ("feature_encoder" in name) or name.endswith("key.bias"), name
    moments = load_file("run/checkpoint_2/optimizer.safetensors")
    assert all(moment.any() == ("lm_head" in name) for name, moment in moments.items())


@pytest.mark.parametrize("stop", [1, 3])
def test_resuming_is_exact_when_the_origin_and_the_dictionary_have_gone(stop, origin, tmp_path, monkeypatch):
    data = write_labelled_corpus(tmp_path / "data")
    shutil.copytree(origin, "origin")
    assert run(data, "origin", "whole") == 0
    with monkeypatch.context() as patch:
        updates = iter(range(1, 5))
        patch.setattr(Cadence, "stop_request", lambda self: StopRequest("a test") if next(updates) == stop else None)
        assert run(data, "origin") == 75
    shutil.rmtree("origin")
    (data / "dict.ltr.txt").unlink()
    assert run(data, "origin", "restored", f"checkpoint.restore_file=run/checkpoint_{stop}") == 0
    assert run(data, "origin") == 0
    for file in ("model.safetensors", "optimizer.safetensors", "vocab.json"):
        assert len({Path(name, "checkpoint_4", file).read_bytes() for name in ("whole", "run", "restored")}) == 1


def test_a_run_folder_is_not_taken_over_by_another_start_or_command(labelled, origin, capsys):
    assert run(labelled, origin) == 0
    for status, message in (
        (lambda: run(labelled, "elsewhere", updates=5), "model.w2v_path=elsewhere names a starting point"),
        (lambda: run(labelled, origin, "run", "model.reset_head=true"), "model.reset_head=True names a starting point"),
        (lambda: run(labelled, origin, origin.parent), "belongs to a pretraining run"),
        (lambda: pretrain.main(arguments(labelled, "run", *CPU, *SHRUNK)), "belongs to a fine-tuning run"),
    ):
        assert status() == 2 and message in capsys.readouterr().err


def test_a_run_stands_for_its_best_by_wer_which_is_not_a_blank_one(labelled, origin, monkeypatch, capsys):
    results, validate = (
        iter([(0, 0, 0.5), (100, 100, 1), (130, 70, 0.5), (120, 80, 0.5), (125, 60, 0.5), (140, 9, 0.5)]),
        Validator.run,
    )
    keys = ("wer", "cer", "blank_share")
    monkeypatch.setattr(Validator, "run", lambda *args: validate(*args) | dict(zip(keys, next(results), strict=True)))
    options = ["dataset.validate_interval_updates=1", "checkpoint.keep_interval_updates=1"]
    assert run(labelled, origin, "run", *options) == 0
    assert capsys.readouterr().err.count("the output is still blank") == 1
    Path("run/best.json").unlink()  # as when a kill came before it was written
    assert run(labelled, origin, "run", *options, updates=5) == 0
    assert sorted(path.name for path in Path("run").glob("checkpoint_*")) == ["checkpoint_3", "checkpoint_5"]
    assert open_pretrained("run").progress.update == 3 and "best by WER (120.00%)" in capsys.readouterr().err
    Path("run/checkpoint_3/model.safetensors").write_bytes(b"")
    assert open_pretrained("run").progress.update == 5 and "instead of its best" in capsys.readouterr().err


def test_a_head_is_kept_with_its_own_blank_when_the_vocabulary_fits(labelled, capsys):
    vocabulary = Vocabulary((*"CBAZ|", "[UNK]", "[PAD]"), blank=6)
    model = ctc_folder("theirs", *SHRUNK, vocabulary=vocabulary)
    assert run(labelled, "theirs", "run", "optimization.lr=0") == 0
    kept = open_pretrained("run")
    assert kept.vocabulary == vocabulary and kept.tensors["head.weight"].read().equal(model.head.weight)
    assert evaluate.main(["theirs", *CPU, "--data", str(labelled), "--json"]) == 0
    scored = json.loads(capsys.readouterr().out)
    assert all(read_log("run")[-1][key] == pytest.approx(scored[key], rel=1e-4) for key in ("loss", "wer", "cer"))


def test_a_head_is_reset_on_request(labelled):
    model = ctc_folder("theirs", *SHRUNK, vocabulary=Vocabulary(("<pad>", *"|ABWXYZ")))
    assert run(labelled, "theirs", "run", "model.reset_head=true", "optimization.lr=0") == 0
    new = open_pretrained("run")
    assert new.vocabulary.symbols[4:] == tuple("|ABC")
    for name, tensor in model.state_dict().items():
        assert new.tensors[name].read().equal(tensor) != name.startswith("head."), name


def test_random_weights_and_a_vocabulary_from_the_transcripts(origin, tmp_path):
    (write_labelled_corpus(tmp_path / "data") / "dict.ltr.txt").unlink()
    settings = {"task.data": "data", "optimization": {"lr": 0, "max_update": 1}, "common.seed": 2}
    assert finetune.run("tiny", settings | {"model": {"w2v_path": origin, "no_pretrained_weights": True}}, device="cpu")
    new, name = open_pretrained("runs/finetune_tiny"), "encoder.projection.weight"
    assert new.vocabulary.symbols[4:] == tuple("ABC|")
    assert not torch.allclose(new.tensors[name].read(), tensors_of(origin)[name])


@pytest.mark.parametrize(
    ("file", "text", "override", "message"),
    [
        ("train.ltr", "A |\n", "", "has 1 line, but"),
        ("valid.ltr", "A |\n" * 6, "", "has 6 lines, but"),
        ("train.ltr", "A |\n" * 13 + "A X |\n", "", "line 14: the vocabulary has no 'X'"),
        ("train.ltr", ("A B " * 99 + "\n") * 14, "", "14 of 14 transcripts cannot be learned"),
        ("train.ltr", "\n" * 14, "", "has no text"),
        ("", "", "task.labels=phn", "there are no transcripts"),
        ("", "", "task.max_sample_size=9000", "raise task.max_sample_size to 40000"),
        ("", "", "dataset.max_tokens=30000", "less than one row"),
        ("", "", "model.w2v_path=null", "Set model.w2v_path to"),
        ("", "", "model.encoder_layers=3", "model.encoder_layers was 1 and is now 3"),
        ("", "", "model._name=wav2vec2", "belongs to a pretraining recipe"),
        ("", "", "checkpoint.finetune_from_model=x", "Give model.w2v_path=x"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_input_is_named_before_anything_is_written(file, text, override, message, labelled, origin, capsys):
    shutil.copytree(labelled, "data")
    if file:
        Path("data", file).write_text(text)
    assert run("data", origin, "run", *override.split()) == 2
    assert message in capsys.readouterr().err and not list(Path("run").glob("*"))


def test_print_config_shows_the_recipe_for_the_models_style(capsys):
    save("large", 1, tiny(*SHRUNK, *LARGE_STYLE))
    for path, micro_batches in (("large", 20), ("absent", 8)):
        settings = ["--config=finetune_10h", f"model.w2v_path={path}", "model.mask_channel_length=4"]
        assert finetune.main(["--print-config", *settings]) == 0
        out, err = capsys.readouterr()
        assert yaml.safe_load(out)["optimization"]["micro_batches"] == micro_batches
        assert ("Warning" in err) == (path == "absent")


def test_fairseqs_recipe_fine_tunes_fairseqs_checkpoint(labelled, reference_data):
    recipe, model = (
        reference_data / "fairseq/configs/vox_10m.yaml",
        reference_data / "fairseq/checkpoints/pretrain_large.pt",
    )
    small = ["distributed_training.distributed_world_size=1", "dataset.batch_size=2", "dataset.num_workers=0"]
    options = [f"--config={recipe}", "dataset.valid_subset=valid", "model.mask_channel_length=4", *small]
    assert run(labelled, model, "run", *options, updates=3) == 0
    tuned, pretrained = (open_pretrained(name).config.model.architecture() for name in ("run", model))
    assert tuned.items() < pretrained.items()


def test_continued_pretraining_takes_anyones_weights_and_resumes_without_them(manifests, origin, capsys):
    def go_on(name, *more):
        small = ["optimization.micro_batches=1", "dataset.batch_size=2", "dataset.num_workers=0"]
        small += ["lr_scheduler.warmup_updates=5"]
        return pretrain.main(arguments(manifests, name, *CPU, "--config=continue", *small, *more, updates=1))

    assert go_on("run") == 2 and "Set checkpoint.finetune_from_model to" in capsys.readouterr().err
    ctc_folder("ctc")
    assert go_on("other", "checkpoint.finetune_from_model=ctc") == 0 and "self-distillation" in capsys.readouterr().err
    assert main(["convert", str(origin), "theirs"]) == 0
    assert go_on("run", "checkpoint.finetune_from_model=theirs") == 0  # the first update's rate is 0
    taken = tensors_of("run")
    assert all(taken[name].equal(tensor) for name, tensor in tensors_of(origin).items())
    shutil.rmtree("theirs")
    assert go_on("run", "checkpoint.finetune_from_model=theirs", "optimization.max_update=2") == 0
    assert [(line["num_updates"], line["temp"]) for line in read_log("run", "train")] == [(1, 0.5), (2, 0.5)]
