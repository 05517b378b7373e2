"""`speechpt review`, and what `evaluate` shares with it."""

import base64
import csv
import io
import json
import math
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import speechpt
from speechpt.audio.reading import read
from speechpt.checkpoint.run_folder import open_checkpoint
from speechpt.inference.clip_scores import ScoredClip
from speechpt.inference.suspects import Fits, with_noise
from speechpt.review.run_history import describe_run
from tests.inference.support import ctc_folder
from tests.review.support import answer, page_data, review
from tests.support import SHRUNK, command, finetuning, listed, write_audio, write_corpus

KEEP_ALL = ["dataset.validate_interval_updates=2", "checkpoint.keep_every=2"]
SPEAKERS = ["ana", "bo", "ana", "=cy", ""]


@pytest.fixture
def data(recogniser):
    """Five clips, whose transcripts are the model's own, but for row 1's, which is wrong, and row 3's, which is cut."""
    folder = write_corpus(Path("data").resolve(), train=[9000])
    texts = speechpt.load(recogniser, device="cpu").transcribe([clip.file for clip in listed("valid", folder)])
    texts[1], texts[3] = "''''' ''''' ÉÉ'", texts[3][:2]
    (folder / "valid.wrd").write_text("".join(f"{' '.join(text.split())}\n" for text in texts), "utf-8")
    (folder / "valid.spk").write_text("".join(f"{name}\n" for name in SPEAKERS))
    return folder


@pytest.fixture(scope="module")
def run(labelled, origin, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "tuned"
    assert command("finetune", *finetuning(labelled, origin, folder, *KEEP_ALL)) == 0
    return folder


def ranking(capsys, *arguments, status=0):
    capsys.readouterr()
    assert command("review", *arguments, "--json") == status
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def loss_per_letter(logits, text):
    log_probs = torch.as_tensor(logits).log_softmax(-1)
    ids = torch.tensor([4 + "|ABCÉ'".index(x) for x in text.replace(" ", "|") + "|"])
    return float(torch.nn.functional.ctc_loss(log_probs, ids, (len(log_probs),), (len(ids),))) / math.log(2)


def test_clips_are_ranked_by_the_ctc_loss_for_each_letter(recogniser, data, capsys):
    clips = ranking(capsys, recogniser, "--data", data, "--split", "valid")
    assert {clip["row"] for clip in clips[:2]} == {1, 3} and len(clips) == 5
    assert [clip["score"] for clip in clips] == sorted((clip["score"] for clip in clips), reverse=True)
    model = speechpt.load(recogniser, device="cpu")
    for clip in clips:
        assert clip["score"] == pytest.approx(loss_per_letter(model.logits(clip["path"]), clip["reference"]), rel=1e-3)
        assert clip["hypothesis"] == model.transcribe(clip["path"])

    assert command("evaluate", recogniser, "--data", data, "--errors", "errors.csv") == 0
    rows = {row["path"]: row for row in csv.DictReader(Path("errors.csv").read_text("utf-8-sig").splitlines())}
    for clip in clips:
        row, length = rows[clip["path"]], soundfile.info(clip["path"]).duration
        assert float(row["loss_per_letter"]) == pytest.approx(clip["score"], abs=1e-3)
        assert row["speaker"] == SPEAKERS[clip["row"]].replace("=", "'=")
        assert (float(row["cer"]) > 0) == (clip["row"] in (1, 3))
        assert [float(row["start"]), float(row["end"])] == pytest.approx([0, length], abs=1e-3)


def test_an_impossible_transcript_is_first_and_an_unreadable_clip_is_named(recogniser, data, capsys):
    lines = (data / "valid.wrd").read_text("utf-8").splitlines()
    (data / "valid.wrd").write_text("\n".join([*lines[:4], "AB " * 100]), "utf-8")
    (data / "valid2.wav").write_bytes(b"gone")
    clips = ranking(capsys, recogniser, "--data", data, "--split", "valid", "--dest", "page.html", status=2)
    assert [clip["row"] for clip in clips if clip["score"] > 1e5] == [4] and len(clips) == 4
    assert "too many letters" in page_data()["clips"][0]["remark"] and "1 clip whose" in str(page_data()["notes"])


def test_the_page_has_each_clips_own_sound_and_no_path(recogniser, data, tmp_path):
    page = review(recogniser, data, "--split", "valid")
    text = Path("page.html").read_text("utf-8")
    assert str(tmp_path) not in text and str(recogniser.parent) not in text
    assert [(x["name"], x["cer"] > 0) for x in page["speakers"]] == [("=cy", True), ("ana", False), ("bo", True)]
    words = speechpt.load(recogniser, device="cpu").words
    for clip in page["clips"]:
        original = listed("valid", data)[clip["row"]]
        encoded = text.partition(f'id="sound-{clip["row"]}">')[2].partition("<")[0]
        sound, wave = soundfile.read(io.BytesIO(base64.b64decode(encoded)))[0], read(original)
        assert np.corrcoef(sound[: len(wave)], wave)[0, 1] > 0.95
        firsts = [at for at, x in enumerate(f" {clip['heard']}"[:-1]) if x == " "]
        assert np.cumsum(clip["gaps"])[firsts] / 100 == pytest.approx([x["start"] for x in words(original.file)])


def test_the_page_keeps_to_its_size_and_checked_clips_come_last(recogniser):
    rows = [f"{write_audio(Path(f'data/{n}.wav'), 32000 + n, n).name}\t{32000 + n}\n" for n in range(24)]
    Path("data/valid.tsv").write_text("data\n" + "".join(rows))
    Path("data/valid.wrd").write_text("AB CA\n" * 24)
    page = review(recogniser, "data", "--split", "valid", "--max-megabytes", 0.2)
    with_sound = [f'id="sound-{clip["row"]}"' in Path("page.html").read_text("utf-8") for clip in page["clips"]]
    assert 180_000 < os.path.getsize("page.html") <= 200_000
    assert with_sound == sorted(with_sound, reverse=True) and 3 < sum(with_sound) < len(with_sound) == 24

    order = [clip["row"] for clip in page["clips"]]
    assert command("manifest", "--corrections", answer({order[0]: "keep"}, "data", split="valid"), "--dest=data") == 0
    assert [clip["row"] for clip in review(recogniser, "data", "--split", "valid")["clips"]] == [*order[1:], order[0]]


def test_two_models_are_compared_on_the_same_clips(recogniser, data, capsys):
    ctc_folder("other", *SHRUNK)

    def scores(*arguments):
        capsys.readouterr()
        assert command("evaluate", *arguments, "--data", data, "--json") == 0
        return json.loads(capsys.readouterr().out)

    both, other = scores(recogniser, "--against", "other"), scores("other")
    assert (
        [both["against"][key] for key in ("wer", "cer")] == [other["wer"], other["cer"]] != [both["wer"], both["cer"]]
    )
    assert both["speakers"]["ana"]["wer"] == 0 and sum(x["words"] for x in both["speakers"].values()) < both["words"]
    assert command("evaluate", recogniser, "--against", "other", "--data", data) == 0
    assert "within chance" in capsys.readouterr().out

    page = review(recogniser, data, "--split", "valid", "--against", "other")
    heard = speechpt.load("other", device="cpu").transcribe([clip.file for clip in listed("valid", data)])
    assert all(clip["other"].split() == heard[clip["row"]].split() and clip["apart"] for clip in page["clips"])
    assert "within chance" in page["comparison"][0]


def test_neither_model_is_scored_on_what_either_trained_on(recogniser, run, labelled, capsys):
    Path("test.tsv").write_text(f"{labelled}\ntrain0.wav\t14000\nvalid0.wav\t15000\n")
    Path("test.wrd").write_text("A B C\nAB\n")
    Path("orthography.txt").write_text("tones: \u0301\n")
    assert command("evaluate", recogniser, "--against", run, "--data", ".", "--split", "test", "--json") == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["words"] == 1 and scores["toneless_cer"] > 0


def test_clips_that_may_be_known_by_heart_are_scored_again(run, recogniser, labelled, capsys):
    clips = ranking(capsys, run / "checkpoint_4", "--data", labelled, "--dest", "page.html")
    model, early = (speechpt.load(run / f"checkpoint_{update}", device="cpu") for update in (4, 2))
    clip = next(x for x in clips if x["row"] == 13)
    wave = read(listed("train", labelled)[13])
    noisy = np.concatenate(list(with_noise(np.array_split(wave, 3))))
    assert 10 * np.log10(wave.var() / (noisy - wave).var()) == pytest.approx(10, abs=0.1)
    losses = [loss_per_letter(x, clip["reference"]) for x in (*map(model.logits, (wave, noisy)), early.logits(wave))]
    assert clip["losses"] == pytest.approx(dict(zip(("plain", "noise", "early"), losses, strict=True)), abs=1e-4)
    assert clip["score"] == pytest.approx(np.mean(losses), abs=1e-4)
    assert abs(losses[0] - losses[1]) > 1e-3 and "was trained on 14 of these clips" in str(page_data()["notes"])
    assert page_data()["run"]["curves"][0]["lines"][0]["points"]

    shutil.copytree(labelled, "copy")
    for suffix in ("tsv", "ltr"):
        shutil.copy(f"copy/valid.{suffix}", f"copy/new.{suffix}")
    for model, split, in_noise in [(run, "new", False), (recogniser, "new", True), (recogniser, "valid", False)]:
        clips = ranking(capsys, model, "--data", "copy", "--split", split)
        assert any("noise" in x["losses"] for x in clips) == in_noise


def test_a_clip_that_only_noise_exposes_is_first_and_shows_its_text_in_noise():
    def clips(*losses):
        return {row: ScoredClip({}, loss, "", np.zeros(0), []) for row, loss in enumerate(losses)}

    fits = Fits(None, [], False, 0.02, 5, clips(0.3, 0.1, 0.2, 4, math.nan), {"noise": clips(2, 9, 1.5, 4.5)})
    assert fits.most_suspect_first(range(5)) == [1, 3, 0, 2, 4]
    assert [row for row in range(5) if fits.to_show(row)[0] == "noise"] == [1]


def test_a_runs_faults_are_told(run, tmp_path):
    checkpoint = open_checkpoint(run)
    checkpoint.folder = checkpoint.folder.__class__(str(tmp_path / "checkpoint_4"))

    def findings(*validations, **training):
        lines = [{"split": "train", "num_updates": 4, "loss": 9} | training]
        for update, (loss, cer, blank) in enumerate(validations, 1):
            lines.append({"split": "valid", "num_updates": update, "loss": loss, "cer": cer, "blank_share": blank})
        Path("log.jsonl").write_text("".join(json.dumps(line | {"wer": 1}) + "\n" for line in lines))
        return " ".join(describe_run(checkpoint)["findings"])

    assert findings((9, 30, 0.5), (8, 29, 0.5)) == ""
    assert "still blank" in findings((9, 100, 1.0)) and "by heart" in findings((9, 30, 0.5), (12, 29, 0.5))
    assert "rose from 30.0%" in findings((9, 30, 0.5), (9, 50, 0.5))
    assert "not learnt to write" in findings((9, 95, 0.5), (8, 90, 0.5))
    found = findings(loss=None, skipped=2, num_updates=3)
    assert all(words in found for words in ("not validated", "not a number", "skipped 2 updates", "update 3 of 4"))


def test_mistakes_are_refused_before_the_work(recogniser, origin, manifests, labelled, capsys):
    Path("mine.html").write_text("<!DOCTYPE html><p>mine")
    for arguments, message in [
        ([recogniser, "--data", labelled], "name the page"),
        ([recogniser, "--data", labelled, "--dest", "mine.html"], "is not a review page"),
        ([recogniser, "--data", f"[{labelled},{manifests}]", "--json"], "one folder"),
        ([recogniser, "--data", manifests, "--json"], "there are no transcripts"),
        ([recogniser, "--data", labelled, "--against", origin, "--json"], "has no CTC head"),
    ]:
        assert command("review", *arguments) == 2 and message in capsys.readouterr().err
