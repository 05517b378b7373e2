"""`lm`, subtitles, error analysis, `label` and `probe`, as users run them."""

import csv
import json
import shutil
from pathlib import Path

import pytest

import speechpt
from speechpt import evaluate, extract, finetune, label, lm, probe, transcribe
from speechpt.backend import launch
from speechpt.inference import probing
from speechpt.inference.labelling import Labels
from speechpt.text.error_report import ClipFacts, ErrorReport
from tests.inference.support import LETTERS, ctc_folder
from tests.support import CPU, SHRUNK, finetuning, listed, save, tiny, write_corpus


@pytest.fixture
def model():
    ctc_folder("model")
    return speechpt.load("model", "cpu")


@pytest.fixture
def arpa(model):
    pytest.importorskip("kenlm")
    Path("text.txt").write_text("Abba, cab!\na bac\nzoo a\n")
    assert lm.main(["text.txt", "--dest", "lm.arpa", "--vocabulary", "model"]) == 0
    return "lm.arpa"


def test_the_text_is_fitted_to_the_model(capsys, arpa):
    assert "ABBA" in Path(arpa).read_text() and "ZOO" not in Path(arpa).read_text()
    assert "It lacks the letters" in capsys.readouterr().err


def test_the_command_and_python_decode_alike(arpa, labelled, capsys):
    capsys.readouterr()
    assert transcribe.main(["model", "--data", str(labelled), "--lm", arpa, "--json", *CPU]) == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    files = [clip.file for clip in listed("valid", labelled)]
    model = speechpt.load("model", "cpu", arpa)
    assert (
        [line["text"] for line in lines] == model.transcribe(files) != speechpt.load("model", "cpu").transcribe(files)
    )
    words = [word for line in lines for word in line["words"]]
    assert words and all(0 <= word["confidence"] <= 1 for word in words)
    assert [word["start"] for word in words] == [word["start"] for clip in model.words(files) for word in clip]
    assert model.logits(files[0]).shape == (46, len(LETTERS)) and model.symbols == list(LETTERS.symbols)


def test_tuning_prints_flags_that_give_its_score(arpa, labelled, capsys, monkeypatch):
    monkeypatch.setattr("speechpt.text.decoder.usable_cores", lambda: 1)
    command = ["model", "--data", str(labelled), "--beam", "4", "--json", *CPU]
    capsys.readouterr()
    assert evaluate.main([*command, "--lm", arpa, "--tune"]) == 0
    out, err = capsys.readouterr()
    assert evaluate.main([*command, *err.partition("Use: ")[2].splitlines()[0].split()]) == 0
    assert json.loads(capsys.readouterr().out)["wer"] == json.loads(out)["wer"] <= json.loads(out)["greedy_wer"]


def test_a_rerun_skips_finished_subtitles(model, labelled, capsys):
    command = ["model", str(labelled / "valid0.wav"), str(labelled / "valid1.wav"), "--format", "srt", *CPU]
    assert transcribe.main(command) == 2 and "--dest" in capsys.readouterr().err
    assert transcribe.main([*command, "--dest", "out"]) == 0
    first = Path("out/valid0.srt").read_text()
    Path("out/valid0.srt").unlink()
    Path("out/valid1.srt").write_text("corrected")
    assert transcribe.main([*command, "--dest", "out"]) == 0
    assert (Path("out/valid0.srt").read_text(), Path("out/valid1.srt").read_text()) == (first, "corrected")
    assert first.startswith("1\n00:00:0")


def test_errors_are_counted_by_kind_and_written_as_text():
    report = ErrorReport(["a b c", "=x y", "d"], ["a b c", "-z y w", ""])
    values = report.values()
    assert [values[key] for key in ("words", "substitutions", "deletions", "insertions", "wer")] == [6, 1, 1, 1, 50]
    assert values["confusions"] == [["=x", "-z", 1]] and values["wer_interval"] == [0, 100]
    rows = list(csv.DictReader(report.table(list(map(ClipFacts, ["1", "@2", "3"])), ",").splitlines()))
    assert [(row["path"], row["reference"]) for row in rows] == [("'@2", "'=x y"), ("3", "d"), ("1", "a b c")]


def test_references_in_another_case_are_scored_without_case(model, tmp_path, capsys):
    data = write_corpus(tmp_path / "data", train=[9000])
    texts = model.transcribe([clip.file for clip in listed("valid", data)])
    (data / "valid.wrd").write_text("".join(f"{text.lower()}\n" for text in texts), "utf-8")
    assert evaluate.main(["model", "--data", "data", "--errors", "errors.csv", "--json", *CPU]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["wer"] == 0 and "without case" in err
    assert len(Path("errors.csv").read_text("utf-8-sig").splitlines()) == 6


def test_label_keeps_the_confident_half_resumes_and_feeds_finetune(model, labelled, origin, monkeypatch, capsys):
    command = ["model", "--data", str(labelled), *CPU, "--dest"]
    assert label.main([*command, "whole"]) == 0
    files = [clip.file for clip in listed("train", labelled)]
    confidence = {
        x: sum(w["confidence"] for w in words) / len(words) for x, words in zip(files, model.words(files), strict=True)
    }
    kept = [clip.file for clip in listed("train", "whole")]
    assert len(kept) == 7 and min(map(confidence.get, kept)) >= sorted(confidence.values())[7] - 1e-3
    assert Path("whole/train.wrd").read_text("utf-8").splitlines() == [
        " ".join(x.split()) for x in model.transcribe(kept)
    ]

    add = Labels.add

    def add_five(labels, row, words):
        if row == 5:
            labels._journal.write_text(labels._journal.read_text() + '{"row": 5, "te')
            raise KeyboardInterrupt
        add(labels, row, words)

    with monkeypatch.context() as patch:
        patch.setattr(Labels, "add", add_five)
        assert label.main([*command, "killed"]) == 130
    assert label.main([*command, "killed"]) == 0 and "from 5 clips" in capsys.readouterr().err
    assert launch.spawn(["-m", "speechpt.label", *command, "ranks"], 2, Path.cwd()) == 0
    for name in ("killed/train.tsv", "killed/train.wrd", "ranks/train.tsv", "ranks/train.wrd"):
        assert Path(name).read_bytes() == Path("whole", Path(name).name).read_bytes()

    assert finetune.main(finetuning(f"[{labelled},whole]", origin, "run", *CPU)) == 0
    assert "model-labelled" in capsys.readouterr().err
    shutil.copytree(labelled, "people")
    assert label.main([*command, "people"]) == 2 and "would be lost" in capsys.readouterr().err


def test_extract_takes_a_manifests_segments(model, labelled):
    Path("valid.tsv").write_text(f"{labelled}\nvalid4.wav#start=0\t8000\nvalid4.wav#start=16000\t8000\n")
    assert extract.main(["model", "--data", ".", "--dest", "out", *CPU]) == 0
    assert sorted(file.name for file in Path("out").glob("*.npy")) == ["valid4_0.npy", "valid4_16000.npy"]


def test_probe_scores_every_layer_of_every_checkpoint_beside_log_mel(labelled, monkeypatch, capsys):
    monkeypatch.setattr(probing, "UPDATES", 30)
    for update in (1, 2):
        save("run", update, tiny(*SHRUNK))
    assert probe.main(["run", "--data", str(labelled), "--json", *CPU]) == 0
    out, err = capsys.readouterr()
    scores = [json.loads(line) for line in out.splitlines()]
    assert [score["layer"] for score in scores] == ["log-mel", 0, 1, 0, 1] and "The best is layer" in err
    assert [score["cer"] for score in scores[1:3]] == [score["cer"] for score in scores[3:]]  # the same weights
    assert Path("probe.png").read_bytes().startswith(b"\x89PNG")
