import os
import subprocess
import sys
from pathlib import Path

import pytest

from speechpt.manifest import main
from tests.support import ROOT, python, write_audio


def rows(split, dest="data_manifests"):
    return [tuple(line.split("\t")) for line in Path(dest, f"{split}.tsv").read_text().splitlines()[1:]]


@pytest.fixture
def audio(tmp_path):
    for index in range(10):
        write_audio(tmp_path / "audio" / f"speaker{index % 2}" / f"{index}.wav", 32000 + index)
    return "audio"


@pytest.fixture
def librispeech(tmp_path):
    for index in range(3):
        write_audio(tmp_path / "libri" / "19" / "198" / f"19-198-{index}.flac", 8000)
    lines = "19-198-2 IT'S  B\r\n\r\n19-198-0 AB A\r\n19-198-1 B\r\n"
    (tmp_path / "libri" / "19" / "198" / "19-198.trans.txt").write_bytes(lines.encode("utf-8-sig"))
    return "libri"


def test_splits_are_sorted_seeded_and_disjoint(audio, tmp_path):
    for dest, seed in (("a", "1"), ("b", "1"), ("c", "2")):
        assert main([audio, "--dest", dest, "--valid-percent", "0.3", "--seed", seed]) == 0
    train, valid = rows("train", "a"), rows("valid", "a")
    assert (train, valid, len(valid)) == (sorted(train), sorted(valid), 3)
    assert sorted(train + valid) == sorted((f"speaker{i % 2}/{i}.wav", str(32000 + i)) for i in range(10))
    assert valid == rows("valid", "b") != rows("valid", "c")
    assert Path("a/train.tsv").read_text().startswith(f"{tmp_path / 'audio'}\n")


@pytest.mark.parametrize("share", ["0.0001", "0.99"])
def test_each_split_gets_a_clip_long_enough_to_use(share, tmp_path):
    for index in range(20):
        write_audio(tmp_path / "audio" / f"{index}.wav", 32000 if index < 2 else 500, index)
    assert main(["audio", "--valid-percent", share]) == 0
    assert all("32000" in dict(rows(split)).values() for split in ("train", "valid"))


def test_the_summary_says_what_was_left_out_and_why(audio, tmp_path, capfd):
    write_audio(tmp_path / "audio" / "é: a b.WAV", 8000, rate=8000)
    write_audio(tmp_path / "audio" / "tab\t.wav", 8000)
    for name in ("broken.mp3", "notes.pdf", "._0.wav"):
        (tmp_path / "audio" / name).write_text("not audio")
    (tmp_path / "audio" / "loop").symlink_to(tmp_path / "audio")
    assert main([audio, "--split", "all"]) == 0
    assert len(rows("all")) == 11 and ("é: a b.WAV", "16000") in rows("all")
    out, err = capfd.readouterr()
    for expected in ("11 files, 0.01 hours", "16000 Hz (10 files), 8000 Hz (1 file)", "shortest 1.0 s", "median 2.0 s"):
        assert expected in out
    left_out = [line for line in out.splitlines() if line.startswith("Left out 1 because")]
    assert len(left_out) == 3 and all(name in "".join(left_out) for name in ("broken.mp3", "notes.pdf", "tab"))
    assert err == ""


def test_the_summary_prints_names_that_the_terminal_cannot_show(audio):
    Path(audio, "語.pdf").touch()
    result = python("-m", "speechpt.manifest", audio, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert result.returncode == 0 and "\\u8a9e.pdf" in result.stdout


def test_help_has_examples_and_loads_no_audio_library():
    result = python("-X", "importtime", "-m", "speechpt.manifest", "--help")
    assert "\n  speechpt manifest " in result.stdout
    assert "speechpt.prepare" in result.stderr and "numpy" not in result.stderr


def test_filters_and_one_split_leave_the_others_alone(audio):
    assert main([audio]) == 0
    train = rows("train")
    assert main([audio, "--split", "valid", "--path-must-contain", "speaker1", "--ext", ".WAV"]) == 0
    assert rows("train") == train and [name[:8] for name, _ in rows("valid")] == ["speaker1"] * 5


def test_a_valid_split_left_from_before_is_checked_for_overlap(audio, capsys):
    assert main([audio, "~no_such_user"]) == 0
    assert main([audio, "~no_such_user", "--valid-percent", "0"]) == 0
    assert len(rows("train", "~no_such_user")) == 7
    assert main([audio, "~no_such_user", "--split", "train"]) == 0
    assert "valid.tsv overlaps 3 clips of train.tsv, which training leaves out" in capsys.readouterr().err


def test_a_file_that_cannot_be_written_is_named(audio, capsys):
    Path("data_manifests/train.tsv").mkdir(parents=True)
    assert main([audio]) == 2
    assert "train.tsv" in capsys.readouterr().err


def test_librispeech_labels_follow_the_rows(librispeech):
    assert main([librispeech, "out", "--split", "train"]) == 0
    assert Path("out/train.wrd").read_text() == "AB A\nB\nIT'S B\n"
    assert Path("out/train.ltr").read_text() == "A B | A |\nB |\nI T ' S | B |\n"
    dictionary = "| 5\nB 3\nA 2\n' 1\nI 1\nS 1\nT 1\n"
    assert main([librispeech, "out", "--split", "test", "--path-must-contain", "198-1"]) == 0
    assert (Path("out/test.wrd").read_text(), Path("out/dict.ltr.txt").read_text()) == ("B\n", dictionary)


def test_labels_never_outlive_their_rows(librispeech, tmp_path):
    assert main([librispeech, "out", "--split", "train"]) == 0
    write_audio(tmp_path / "libri" / "19" / "198" / "19-198-00.flac", 800)
    assert main([librispeech, "out", "--split", "train", "--no-labels"]) == 0 and len(rows("train", "out")) == 4
    assert not Path("out/train.wrd").exists() and Path("out/train.wrd.old1").read_text() == "AB A\nB\nIT'S B\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere is not a folder"),
        (["audio", "--segment", "--max-seconds", "3"], "twice --min-seconds"),
        (["audio", "--valid-by", "speaker"], "does not name every clip's speaker"),
        (["audio/speaker0", "--valid-by", "folder"], "have one folder"),
        (["audio", "--ext", "flac"], "no usable audio"),
        (["audio", "--valid-percent", "5"], "0.05 is 5%"),
        (["audio", "--split", "../x"], "plain name"),
        (["audio", "--dest", "audio/speaker0/0.wav"], "cannot create the folder"),
    ],
)
def test_bad_input_writes_nothing(arguments, message, audio, capsys):
    assert main(arguments) == 2
    assert message in capsys.readouterr().err and os.listdir() == ["audio"]


def test_the_script_passes_odd_names_on_as_text(audio):
    os.rename(audio, "my $(audio); *")
    command = [ROOT / "scripts" / "prepare_manifest.sh", "my $(audio); *", "out put", "--valid-percent", "0.2"]
    subprocess.run(command, env=os.environ | {"PYTHON": sys.executable}, check=True)
    assert (len(rows("train", "out put")), len(rows("valid", "out put"))) == (8, 2)
