"""Folders that the releases wrote open, resume and keep their splits."""

import json
import os
import shutil
from pathlib import Path

import pytest

from speechpt.audio.reading import read
from tests.release.record_corpora import FOLDERS, write_source
from tests.release.test_release import SETTINGS, TIMED
from tests.support import command, contents, listed, read_log, write_audio

HERE = Path(__file__).parent


def transcripts(folder):
    return {side: set(Path(folder, f"{side}.wrd").read_text().splitlines()) for side in ("train", "valid")}


@pytest.mark.parametrize("moved", [False, True], ids=["in place", "moved"])
@pytest.mark.parametrize("name", FOLDERS)
@pytest.mark.parametrize("release", ["b82ab78", "49273cf"])
def test_a_released_corpus_opens_and_keeps_its_splits_as_it_grows(release, name, moved, recogniser):
    write_source(16)
    for file in shutil.copytree(HERE / release / name, Path(name)).iterdir():
        if file.suffix in (".tsv", ".sources"):
            file.write_text(file.read_text().replace("ROOT", "/elsewhere" if moved else os.getcwd()))
    if not moved or name == "packed":
        assert [len(read(clip)) for clip in listed("valid", name)] == [6400] * 6
        assert command("evaluate", recogniser, "--data", name) == 0
    before = transcripts(name)
    for clips in (30, 50):
        write_source(clips)
        assert command("manifest", "corpus.csv", name, "--valid-percent", "0.4", *FOLDERS[name]) == 0
        after = transcripts(name)
        assert all(after[side] >= before[side] for side in after) and sum(map(len, after.values())) == clips
        before = after


@pytest.mark.parametrize("job", ["pretrain", "finetune"])
def test_a_format_2_run_resumes_as_it_would_have(job, labelled):
    Path("corpus").symlink_to(labelled)
    shutil.copytree(HERE / "49273cf" / job, job)
    origin = ["model.w2v_path=pretrain/checkpoint_10"] * (job == "finetune")
    assert command(job, *SETTINGS[2:], *origin, f"checkpoint.save_dir={job}") == 0
    recorded = map(json.loads, (HERE / "49273cf" / f"{job}.jsonl").read_text().splitlines())
    for line, expected in zip(read_log(job), recorded, strict=True):
        keys = expected.keys() - TIMED - {"split", "partial"}
        assert {key: line[key] for key in keys} == pytest.approx({key: expected[key] for key in keys}, rel=1e-4)


def test_format_2_results_are_kept_and_their_drafts_known(recogniser):
    for number in range(2):
        write_audio(Path(f"audio/{number}.wav"), 16000, number).with_suffix(".txt").write_text("A DRAFT")
    Path("audio/.sources.json").write_text(json.dumps({f"{n}.txt": os.path.abspath(f"audio/{n}.wav") for n in (0, 1)}))
    assert command("manifest", "audio") == 0 and not Path("data_manifests/valid.wrd").exists()
    assert command("transcribe", recogniser, "audio", "--dest", "audio") == 0
    assert Path("audio/0.txt.old1").read_text() == "A DRAFT" != Path("audio/0.txt").read_text()


def test_a_format_2_folder_of_labels_is_kept(recogniser, labelled):
    Path("out").mkdir()
    files = {"labels.jsonl": '{"model": "x"}\n{"row": 0, "text": "A", "confidence": 1}\n', "wrd": "CORRECTED\n"}
    for suffix, text in (files | {"tsv": f"{labelled}\ntrain0.wav\t14000\n"}).items():
        Path(f"out/train.{suffix}").write_text(text)
    before = contents("out")
    assert command("label", recogniser, "--data", labelled, "--dest", "out") == 0
    assert contents("out").items() >= {f"{name}.old1": content for name, content in before.items()}.items()
