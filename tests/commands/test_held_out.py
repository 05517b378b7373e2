"""No command trains on held-out audio, or flatters a score by held-out text or by a model's own transcripts."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from speechpt.audio.reading import read
from speechpt.data.dataset import Dataset
from tests.support import (
    SHRUNK,
    arguments,
    command,
    finetuning,
    listed,
    read_log,
    sentence,
    write_eaf,
    write_spoken_folder,
)


@pytest.fixture
def trained_on(monkeypatch):
    """The first samples of each clip that a training batch has had."""
    clips = set()
    load = Dataset.load

    def load_and_note(dataset, micro_batches, into=None):
        clips.update(sound(dataset.manifest.clip(x)) for batch in micro_batches if batch.position for x in batch.clips)
        return load(dataset, micro_batches, into)

    monkeypatch.setattr(Dataset, "load", load_and_note)
    return clips


def sound(clip):
    return read(clip)[:50].tobytes()


@pytest.fixture
def people():
    write_spoken_folder("audio", 12)
    assert command("manifest", "audio", "people", "--valid-percent", "0.25") == 0
    return {sound(clip) for clip in listed("valid", "people")}


def scores(capsys, *words):
    capsys.readouterr()
    assert command("evaluate", *words, "--json") == 0
    out, err = capsys.readouterr()
    return json.loads(out), err


@pytest.mark.parametrize("kind", ["same files", "copies", "packed", "fairseq's copies", "whole recording"])
def test_training_leaves_out_what_another_corpus_holds_out(kind, people, trained_on, capsys):
    source = shutil.copytree("audio", "elsewhere") if "copies" in kind else "audio"
    if "copies" in kind:
        for file in list(Path(source).iterdir()):
            file.rename(file.with_name(f"take_{file.name}"))
    assert command("manifest", source, "all", "--split", "train", *["--pack"] * (kind == "packed")) == 0
    if kind == "fairseq's copies":
        for folder in ("all", "people"):
            Path(folder, "origins.npy").unlink(missing_ok=True)
    elif kind == "whole recording":  # of which only a second is held out
        text = Path("people/valid.tsv").read_text().replace(".wav\t40", ".wav#start=9000\t16")
        Path("people/valid.tsv").write_text(text)
    capsys.readouterr()
    settings = [*SHRUNK, "dataset.num_workers=0", "dataset.disable_validation=true"]
    assert command("pretrain", *arguments("[people,all]", "run", *settings, updates=12)) == 0
    assert len(trained_on) == 9 and not trained_on & people
    assert "Leaving out 3 clips of all/train.tsv" in capsys.readouterr().err


def test_a_train_split_that_is_all_held_out_is_refused(people, capsys):
    shutil.copy("people/valid.tsv", "people/train.tsv")
    assert command("pretrain", *arguments("people", "run", *SHRUNK)) == 2
    assert "nothing is left to train on" in capsys.readouterr().err


def test_self_training_keeps_the_valid_split_out_and_the_card_tells_all(people, origin, trained_on, capsys):
    assert command("manifest", "audio", "all", "--split", "train", "--pack") == 0
    assert command("finetune", *finetuning("people", origin, "first", "dataset.num_workers=0")) == 0
    assert command("label", "first", "--data", "all", "--dest", "by_model", "--keep", "1") == 0
    assert "Leaving out 3 clips" in capsys.readouterr().err
    assert len(listed("train", "by_model")) == 9 and not people & set(map(sound, listed("train", "by_model")))

    assert command("convert", "first", "stranger") == 0  # which knows no corpus
    assert command("label", "stranger", "--data", "all", "--dest", "by_model", "--keep", "1") == 0
    assert len(listed("train", "by_model")) == 12
    settings = ["dataset.num_workers=0", "optimization.max_update=12"]
    assert command("finetune", *finetuning("[people,by_model]", origin, "second"), *settings) == 0
    assert len(trained_on) == 9 and not trained_on & people

    assert command("finetune", *finetuning("people", "second", "third", "dataset.num_workers=0")) == 0
    assert command("convert", "third", "shared") == 0
    first, third = (Path(folder, "README.md").read_text() for folder in ("stranger", "shared"))
    assert "model-labelled" in third and "model-labelled" not in first
    assert "| Chosen by | the lowest WER on the run's valid split" in first


def test_a_models_transcripts_are_never_references(recogniser, origin, people, capsys):
    assert command("label", recogniser, "--data", "people", "--split", "valid", "--dest", "by_model") == 0
    assert command("evaluate", recogniser, "--data", "by_model") == 2
    assert "agreement with that model" in capsys.readouterr().err
    for name in ("tsv", "wrd", "ltr"):
        shutil.copy(f"people/train.{name}", "by_model")
    assert command("finetune", *finetuning("by_model", origin, "run", "model.reset_head=true")) == 2
    assert command("probe", origin, "--data", "by_model") == 2


@pytest.mark.parametrize("route", ["beside", "folder moved", "files moved", "srt", "json"])
def test_drafts_are_known_wherever_they_go(route, recogniser, capsys):
    write_spoken_folder("audio", 6)
    for file in Path("audio").glob("*.txt"):
        file.unlink()
    source = "audio"
    if route == "json":
        assert command("transcribe", recogniser, "audio", "--json") == 0
        Path(source := "drafts.jsonl").write_text(capsys.readouterr().out)
    else:
        more = ["--format", "srt"] * (route == "srt")
        dest = "out" if route == "files moved" else "audio"
        assert command("transcribe", recogniser, "audio", "--dest", dest, *more) == 0
    if route == "folder moved":
        shutil.copytree("audio", source := "moved", copy_function=shutil.copyfile)
    elif route == "files moved":
        if not hasattr(os, "listxattr") or not os.listxattr("out/clip0.txt"):
            pytest.skip("this disk has no extended attributes")
        for file in Path("out").glob("*.txt"):
            shutil.move(file, "audio")
    assert command("manifest", source) == 0
    assert Path("data_manifests/train.model_labelled.json").exists() and not Path("data_manifests/valid.wrd").exists()
    assert command("manifest", source, "--split", "test") == 2


def test_peoples_work_beats_drafts_and_alone_is_held_out(recogniser, capsys):
    write_spoken_folder("audio", 8)
    for file in Path("audio").glob("*.txt"):
        file.unlink()
    assert command("transcribe", recogniser, "audio", "--dest", "audio") == 0
    Path("audio/clip0.txt").write_text("CORRECTED")
    write_eaf("audio/clip1.eaf", {"tx": [(0.1, 2, "ANNOTATED")]})
    assert command("manifest", "audio", "--valid-percent", "0.9") == 0
    assert Path("data_manifests/valid.wrd").read_text() == "CORRECTED\nANNOTATED\n"
    assert "another extension" not in capsys.readouterr().out and len(listed()) == 6


def test_timed_annotations_beat_a_plain_transcript_and_a_broken_file_gets_its_true_reason(capsys):
    write_spoken_folder("audio", 2)
    write_eaf("audio/clip0.eaf", {"tx": [(0, 1, "A B"), (1, 2, "B C")]})
    Path("audio/clip1.txt").unlink()
    Path("audio/clip1.eaf").write_text("<broken")
    assert command("manifest", "audio", "--split", "train", "--labelled-only") == 0
    assert Path("data_manifests/train.wrd").read_text() == "A B\nB C\n"
    assert "its annotations cannot be used: clip1.eaf" in (out := capsys.readouterr().out) and "extension" not in out


@pytest.mark.parametrize("texts", [["people/train.wrd", "people/valid.wrd"], ["people"], ["people/everything.txt"]])
def test_a_language_model_leaves_out_the_held_out_transcripts(texts, people, capsys):
    Path("people/everything.txt").write_text("".join(Path(f"people/{x}.wrd").read_text() for x in ("train", "valid")))
    assert command("lm", "people/train.wrd", "--dest", "honest.arpa") == 0
    assert command("lm", *texts, "--dest", "lm.arpa") == 0
    assert Path("lm.arpa").read_bytes() == Path("honest.arpa").read_bytes() and "Leaving out" in capsys.readouterr().err
    assert command("lm", "people/valid.wrd", "--dest", "lm.arpa") == 2


def test_a_language_model_that_has_seen_the_references_gains_nothing_from_it(recogniser, people, capsys):
    pytest.importorskip("kenlm")
    others = "".join(f"{sentence(number)}\n" for number in range(100, 400))
    Path("fair.txt").write_text(others + Path("people/train.wrd").read_text())
    Path("leaky.txt").write_text(others + Path("people/valid.wrd").read_text().lower())
    for name in ("fair", "leaky"):
        assert command("lm", f"{name}.txt", "--dest", f"{name}.arpa", "--order", "3", "--vocabulary", recogniser) == 0
    words = [recogniser, "--data", "people", "--beam", "2", "--lm"]
    values, said = scores(capsys, *words, "leaky.arpa")
    assert "has seen 3 of the 3 references" in said and values["cer"] == values["greedy_cer"]
    assert command("evaluate", *words, "leaky.arpa", "--tune") == 2
    values, said = scores(capsys, *words, "fair.arpa")
    assert "has seen" not in said and values["cer"] != values["greedy_cer"]


def test_a_few_words_that_come_in_every_order_are_not_taken_for_seen_sentences():
    pytest.importorskip("kenlm")
    from speechpt.text.language_model import LanguageModel
    from speechpt.text.seen import seen_sentences

    lines = np.random.default_rng(0).choice(["one", "two", "three", "four"], (600, 8)).tolist()
    Path("digits.txt").write_text("\n".join(map(" ".join, lines[100:])))
    assert command("lm", "digits.txt", "--dest", "lm.arpa", "--order", "3") == 0
    model = LanguageModel("lm.arpa")
    assert model.ngrams_found(lines[0]) == 7 and not seen_sentences(model, lines[:100]).any()


def test_tuning_reports_a_score_that_it_did_not_see(recogniser, people, monkeypatch, capsys):
    """Each clip is right under weights of its own, so the best weights on all three would score a third right."""
    pytest.importorskip("kenlm")
    from speechpt.text.decoder import Decoder
    from speechpt.text.decoding import Word

    def search_all(decoder, clips, weights):
        for reference, best in zip(Path("people/valid.wrd").read_text().splitlines(), (0.1, 0.5, 1.0), strict=True):
            yield [Word(word, 0, 1) for word in reference.split() if weights.lm_weight == best]

    monkeypatch.setattr(Decoder, "search_all", search_all)
    assert command("lm", "people/train.wrd", "--dest", "lm.arpa") == 0
    values, _ = scores(capsys, recogniser, "--data", "people", "--lm", "lm.arpa", "--tune")
    assert (values["wer"], values["lm_weight"]) == (100, 0.1)


def test_new_splits_do_not_flatter_a_model_of_the_old_ones(people, origin, capsys):
    assert command("finetune", *finetuning("people", origin, "first")) == 0
    assert command("manifest", "audio", "anew", "--valid-percent", "0.9", "--pack") == 0
    unseen = len(people & set(map(sound, listed("valid", "anew"))))
    values, said = scores(capsys, "first", "--data", "anew")
    assert values["nsentences"] == unseen < 4 and "since the model trained on them" in said
    assert command("finetune", *finetuning("anew", "first", "second")) == 0
    assert read_log("second", "valid")[-1]["nsentences"] == unseen
    assert scores(capsys, "first", "--data", "people", "--split", "train")[0]["nsentences"] == 9
