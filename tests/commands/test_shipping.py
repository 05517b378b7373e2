"""A language model that travels with its recogniser, and the commands as Python calls."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from huggingface_hub import ModelCard

import speechpt
from speechpt import UserError
from tests.inference.support import ctc_folder
from tests.inference.tones import HOP, VOCABULARY, hear_tones, record, sentences
from tests.support import command, contents

WORDS = ["bado", "mika", "tule", "seno", "pira", "kofu"]


def mumble(file, line):
    """Record a line in which each `a` sounds a little more like `x`."""
    record(file, [line.replace("a", "x")])
    wrong = soundfile.read(file)[0]
    record(file, [line])
    right = soundfile.read(file)[0]
    assert len(right) % HOP == 80
    soundfile.write(file, 0.53 * wrong + 0.47 * right, 16000)


@pytest.fixture
def corpus(monkeypatch):
    """The model, manifests with a valid and a test split, and `lm.arpa`, which knows the words."""
    hear_tones(monkeypatch)
    ctc_folder("model", vocabulary=VOCABULARY)
    rng = np.random.default_rng(0)
    for split in ("valid", "test"):
        Path("audio", split).mkdir(parents=True)
        for number in range(6):
            mumble(f"audio/{split}/{number}.wav", line := " ".join(["bado", *rng.choice(WORDS, 5)]))
            Path(f"audio/{split}/{number}.txt").write_text(line)
    listed = speechpt.manifest.run(Path("audio"), "data")
    assert {split: x["clips"] for split, x in listed["splits"].items()} == {"valid": 6, "test": 6}
    Path("texts").mkdir()
    Path("texts/text.txt").write_text("".join(f"{word}\n{word} {word}\n" for word in WORDS))
    assert speechpt.lm.run(["texts/text.txt"], "lm.arpa.gz", order=2)["ngrams"][0] == len(WORDS) + 3


def test_a_language_model_that_helps_is_kept_and_used_unasked(corpus, capsys):
    assert command("convert", "model", "out", "--lm", "lm.arpa.gz", "--data", "data", "--license", "CC0-1.0") == 0
    assert contents("out/language_model").keys() == {"attrs.json", "unigrams.txt", "lm.arpa"}
    labels = json.loads(Path("out/alphabet.json").read_text())["labels"]
    assert labels[:6] == ["", "<s>", "</s>", "⁇", " ", "a"]
    tuned = speechpt.evaluate.run("model", "data", lm="lm.arpa.gz", tune=True)
    stored = json.loads(Path("out/language_model/attrs.json").read_text())
    assert (stored["alpha"], stored["beta"]) == (tuned["lm_weight"], tuned["word_score"])

    Path("lm.arpa.gz").unlink()
    scores = speechpt.evaluate.run("out", "data", split="test", against="model")
    assert (
        scores["wer"]
        == 0
        < scores["against"]["wer"]
        == speechpt.evaluate.run("out", "data", split="test", lm="none")["wer"]
    )
    assert scores["lm_weight"] == stored["alpha"]
    card = ModelCard.load("out/README.md").data
    assert card.license == "cc0-1.0"
    assert [(x.dataset_split, x.metric_value) for x in card.eval_results if x.metric_type == "wer"] == [
        ("valid", 0),
        ("test", 0),
    ]

    clip, text = "audio/test/0.wav", Path("audio/test/0.txt").read_text()
    assert command("convert", "out", "again") == command("convert", "out", "bare", "--lm", "none") == 0
    assert (
        contents("again/language_model") == contents("out/language_model") and not Path("bare/alphabet.json").exists()
    )
    for model, lm in (("out", None), ("again", None), ("model", "out"), ("model", "out/language_model")):
        assert speechpt.load(model, "cpu", lm).transcribe(clip) == text
    assert speechpt.load("out", "cpu", lm_weight=0).transcribe(clip) == text.replace("a", "x")
    capsys.readouterr()
    assert command("transcribe", "out", clip) == 0 and text in capsys.readouterr().out


def test_one_that_does_not_help_is_left_out(corpus, capsys):
    Path("texts/text.txt").write_text("".join(f"{word}\n{word} {word}\n" for word in WORDS).replace("a", "x"))
    speechpt.lm.run("texts/text.txt", "wrong.arpa", order=2)
    assert command("convert", "model", "out", "--lm", "wrong.arpa", "--data", "data") == 0
    assert "Leaving out the language model" in capsys.readouterr().err
    assert not {"alphabet.json", "language_model"} & {file.name for file in Path("out").iterdir()}
    for more, message in (((), "needs --data"), (("--data", "data", "--split", "train"), "not held out")):
        assert command("convert", "model", "other", "--lm", "wrong.arpa", *more) == 2
        assert message in capsys.readouterr().err and not Path("other").exists()


def test_other_peoples_folders(corpus, capsys):
    folder = Path("model/language_model")
    folder.mkdir()
    shutil.copy("lm.arpa.gz", folder / "5gram_correct.arpa.gz")
    (folder / "._5gram.arpa").write_bytes(b"\0")
    clip, text = "audio/test/0.wav", Path("audio/test/0.txt").read_text()
    assert speechpt.load("model", "cpu").transcribe(clip) == text
    (folder / "attrs.json").write_text('\ufeff{"alpha": 0, "beta": 0}')
    assert speechpt.load("model", "cpu").transcribe(clip) != text
    assert speechpt.load("model", "cpu", lm_weight=1).transcribe(clip) == text
    (folder / "5gram_correct.arpa.gz").write_text("version https://git-lfs.github.com/spec/v1")
    assert command("transcribe", "model", clip) == 2 and "Or give --lm none" in capsys.readouterr().err
    assert command("transcribe", "model", clip, "--lm", "none") == 0


def test_align_returns_its_lines_and_may_write_manifests(monkeypatch, capsys):
    hear_tones(monkeypatch)
    ctc_folder("model", vocabulary=VOCABULARY)
    spans = record("-story.wav", lines := sentences(4))
    Path("text.txt").write_text("\n".join(lines))
    found = speechpt.align.run("model", "-story.wav", text="text.txt", device="cpu")
    assert [x["text"] for x in found] == lines and not capsys.readouterr().out
    np.testing.assert_allclose([(x["start"], x["end"]) for x in found], spans, atol=0.1)
    for _ in range(2):  # the second takes the saved results
        assert speechpt.align.run("model", ["-story.wav"], "aligned", text="text.txt", split="train") == found
    assert len(Path("aligned/train.wrd").read_text().splitlines()) == 4


def test_a_call_with_bad_input_raises_and_does_not_exit():
    for call, message in [
        (lambda: speechpt.manifest.run(".", valid_precent=0.1), "there is valid_percent"),
        (lambda: speechpt.manifest.run(".", valid_by="day"), "invalid choice"),
        (lambda: speechpt.manifest.run(".", tier=["a", "b"]), "one value"),
        (lambda: speechpt.manifest.run("nowhere"), "not a folder"),
        (lambda: speechpt.lm.run([], "lm.arpa"), "required"),
        (lambda: speechpt.evaluate.run("nothing", "data", device="cpu"), "does not exist"),
    ]:
        with pytest.raises(UserError, match=message):
            call()
