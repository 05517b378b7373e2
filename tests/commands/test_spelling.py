"""An orthography goes from `manifest` into the checkpoint, and every later command follows it."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from speechpt.checkpoint.open import open_pretrained
from speechpt.text.orthography import orthography_in
from speechpt.text.vocabulary import SPECIALS, Vocabulary
from speechpt.util.paths import locate
from tests.inference.support import ctc_folder
from tests.support import SHRUNK, command, finetuning, write_audio

TEXTS = ["!Xóõ ta:ta kɛ́!", "Ngɛ̀ ma: !xa.", "Ta:ta ngá, kɛ́?", "!xóõ-ma ngɛ̀ ta:", "Kɛ́ !xa ta:ta", "Ma: ngá !xóõ"]
FILE = Path("data/orthography.txt")


def corpus(texts=TEXTS, folder="audio", first=0):
    for number, text in enumerate(texts, first):
        write_audio(Path(folder, f"{number}.wav"), 24000 + number, number).with_suffix(".txt").write_text(text, "utf-8")
    return folder


def manifest(*flags):
    return command("manifest", "audio", "data", "--valid-percent", "0.3", *flags)


def lines(suffix="wrd", folder="data"):
    return {line for file in Path(folder).glob(f"*.{suffix}") for line in file.read_text("utf-8").splitlines()}


def add_rules(text):
    FILE.write_text(FILE.read_text("utf-8") + text, "utf-8")


def words_of_lm(*arguments):
    assert command("lm", *arguments, "--dest", "lm.arpa", "--order", "2") == 0
    unigrams = Path("lm.arpa").read_text("utf-8").split("-grams:")[1].splitlines()
    return {line.split("\t")[1] for line in unigrams if "\t" in line} - set(SPECIALS)


def test_clicks_length_and_tones_go_through_every_command(origin, capsys):
    pytest.importorskip("kenlm")
    corpus()
    assert manifest() == 0 and {"!xóõ ta:ta kɛ́", "ngɛ̀ ma: !xa"} <= lines()
    add_rules("multigraphs: ng\ndelete: -\nmap: q > !\n")
    assert command("finetune", *finetuning("data", origin)) == 2
    assert "changed after the labels" in capsys.readouterr().err
    assert manifest() == 0 and "! x ó õ m a | ng ɛ̀ | t a : |" in lines("ltr")
    assert command("finetune", *finetuning("data", origin)) == 0
    assert command("convert", "run", "model") == 0
    vocabulary = open_pretrained("model").vocabulary
    assert vocabulary.orthography == open_pretrained("run").vocabulary.orthography == orthography_in(locate("data"))
    assert {"!", ":", "ɛ́", "ng"} <= set(vocabulary.symbols) and vocabulary.orthography.tones == ("\u0300", "\u0301")

    Path("text.txt").write_text("Qxa ta:-ta!\nKɛ\u0301 ma:", "utf-8")
    assert words_of_lm("text.txt", "--vocabulary", "model") == {"!xa", "ta:ta", "kɛ́", "ma:"}

    weights = load_file("model/model.safetensors")  # it hears every symbol alike, so the language model decides
    weights["lm_head.weight"][:], weights["lm_head.bias"][:] = 0, 0
    weights["lm_head.bias"][[vocabulary.ids[x] for x in ("<pad>", *"|!xat:k", "ɛ́")]] = 9
    save_file(weights, "model/model.safetensors", {"format": "pt"})
    search = ["--lm", "lm.arpa", "--word-score", "6"]
    capsys.readouterr()
    assert command("transcribe", "model", "audio/0.wav", *search) == 0
    heard = set(capsys.readouterr().out.split("\t")[-1].split())
    assert heard and heard <= {"!xa", "ta:ta", "kɛ́"}
    assert command("label", "model", "--data", "data", "--dest", "drafts", *search) == 0
    assert orthography_in(locate("drafts")) == vocabulary.orthography and not any(
        " ́" in x for x in lines("ltr", "drafts")
    )

    Path("own").mkdir()
    Path("own/valid.tsv").write_text(f"{Path('audio').resolve()}\n0.wav\t24000\n")
    Path("own/valid.wrd").write_text("Qxa ta:-ta, kɛ\u0301!\n", "utf-8")
    for folder, references in (
        ("data", set(Path("data/valid.wrd").read_text("utf-8").splitlines())),
        ("own", {"!xa ta:ta kɛ́"}),
    ):
        assert command("evaluate", "model", "--data", folder, "--errors", "errors.csv") == 0
        assert {
            x["reference"] for x in csv.DictReader(Path("errors.csv").read_text("utf-8-sig").splitlines())
        } == references


def test_an_edit_is_kept_and_followed(capsys):
    corpus()
    assert manifest() == 0
    add_rules("map: x > k\nmap: k > g  # as the dictionary has it\n")
    edited = FILE.read_bytes()
    assert command("lm", "data", "--dest", "lm.arpa") == 2 and "`map` in" in capsys.readouterr().err
    assert manifest() == manifest("--orthography", FILE) == 0 and FILE.read_bytes() == edited
    assert "!kóõ ta:ta gɛ́" in lines() and "!kóõ" in words_of_lm("data")
    assert manifest("--raw-text") == manifest("--text-case", "upper") == 2
    assert command("manifest", corpus(["Xa: ka"], "more", 9), "data", "--split", "test") == 0 and "ka: ga" in lines()

    Path("other.txt").write_text("delete: : !")
    assert manifest("--orthography", "other.txt") == manifest() == 0 and "xóõ tata kɛ́" in lines()
    assert Path("data/orthography.txt.old1").read_bytes() == edited


def test_a_proposal_follows_a_growing_corpus_and_binds_a_later_split():
    corpus(["One day", "He said: go"])
    assert manifest() == 0 and not orthography_in(locate("data")).keep
    corpus(first=2)
    assert manifest() == 0 and orthography_in(locate("data")).keep == (":",)
    assert command("manifest", corpus(["MA: NE"], "more", 9), "data", "--split", "test") == 0 and "ma: ne" in lines()


def test_a_clip_with_a_number_is_left_out_until_the_language_is_named(capsys):
    corpus(["We saw 21 goats", "It is 3.5 km", "They ran", "We slept"])
    assert manifest() == 0 and lines() == {"they ran", "we slept"}
    assert "number in digits: 0.wav, 1.wav" in capsys.readouterr().out
    add_rules("language: en")
    assert manifest() == 0 and lines() == {"they ran", "we slept", "we saw twenty one goats"}


def test_a_model_with_no_orthography_takes_the_new_labels_as_it_took_the_old(capsys):
    corpus()
    ctc_folder("model", *SHRUNK, vocabulary=Vocabulary((*SPECIALS, *"|!:xóõtakɛ\u0300\u0301ngmá")))
    assert manifest() == 0
    shutil.copytree("data", "old", ignore=shutil.ignore_patterns("*orthography*", "*.ltr"))
    capsys.readouterr()
    scores = []
    for folder in ("data", "old"):
        assert command("evaluate", "model", "--data", folder, "--split", "train", "--json") == 0
        out, err = capsys.readouterr()
        scores.append([json.loads(out)[key] for key in ("loss", "wer", "cer", "ntokens")])
        assert "Warning" not in err
    assert scores[0] == scores[1] and not Path("model/orthography.txt").exists()
