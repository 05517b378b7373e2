"""What commands write: reused only if it would be the same, and never at the cost of someone's file."""

import errno
import gzip
import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import speechpt
from tests.inference.support import ctc_folder
from tests.support import CPU, LARGE_STYLE, command, contents, python, write_audio, write_spoken_folder


def heard(model, file):
    return speechpt.load(str(model), "cpu").transcribe(file) + "\n"


def visible(folder):
    return sorted(name for name in contents(folder) if not Path(name).name.startswith("."))


@pytest.fixture
def sites():
    """Two folders of different speech, with the same names and lengths."""
    for seed, name in enumerate(("a/chunk_0", "a/chunk_1", "b/chunk_0", "b/chunk_1")):
        write_audio(Path(f"{name}.wav"), 16000, seed)


@pytest.fixture
def text():
    Path("news.txt").write_text("a b c\nb c a\n")
    return "news.txt"


@pytest.fixture
def corpus():
    assert command("manifest", write_spoken_folder("audio", 4), "corpus") == 0
    return "corpus"


def test_a_result_is_reused_only_for_the_same_audio_model_and_decoding(recogniser, sites, capsys):
    def transcribe(*more, model=recogniser, source="a"):
        capsys.readouterr()
        assert command("transcribe", model, source, "--dest", "out", *more) == 0
        assert visible("out") == ["chunk_0.txt", "chunk_1.txt"]
        return len(capsys.readouterr().out.splitlines())

    whole = Path("a/chunk_0.wav").read_bytes()
    Path("a/chunk_0.wav").write_bytes(whole[: len(whole) // 3])  # its copy is under way
    assert (transcribe(), transcribe()) == (2, 0)
    Path("a/chunk_0.wav").write_bytes(whole)
    assert transcribe() == 1 and Path("out/chunk_0.txt").read_text() == heard(recogniser, "a/chunk_0.wav")
    assert transcribe(model=shutil.copytree(recogniser, "same"), source=shutil.move("a", "renamed")) == 0
    ctc_folder("other", *LARGE_STYLE)
    assert transcribe(model="other", source="renamed") == 2
    assert Path("out/chunk_0.txt").read_text() == heard("other", "renamed/chunk_0.wav")
    Path("names.txt").write_text("ABBA")
    assert transcribe("--hotwords", "names.txt", "--beam", "2", model="other", source="renamed") == 2


def test_features_are_reused_only_for_the_same_layer(recogniser, sites, capsys):
    arrays = []
    for layer in (0, 0, 1):
        assert command("extract", recogniser, "a", "--dest", "out", "--layer", layer) == 0
        out, err = capsys.readouterr()
        assert len(out.splitlines()) == 2 and ("Skipping 2" in err) == (len(arrays) == 1)
        arrays.append(np.load("out/chunk_0.npy"))
    assert (arrays[0] == arrays[1]).all() and (arrays[0] != arrays[2]).any()


def test_files_that_are_not_ours_keep_their_names_and_content(recogniser, sites):
    assert command("transcribe", recogniser, "a", "--dest", "first") == 0
    shutil.copytree("first", "out", ignore=shutil.ignore_patterns(".*"))
    np.save("out/chunk_0.npy", np.arange(3))
    before = contents("out")
    assert command("transcribe", recogniser, "b", "--dest", "out") == 0
    assert command("extract", recogniser, "b", "--dest", "out") == 0
    assert contents("out").items() >= before.items() and np.load("out/chunk_0-2.npy").ndim == 2
    assert Path("out/chunk_0-2.txt").read_text() == heard(recogniser, "b/chunk_0.wav")


def test_a_corrected_result_outlives_another_model(recogniser, sites):
    assert command("transcribe", recogniser, "a", "--dest", "out") == 0
    Path("out/chunk_0.txt").write_text("corrected")
    ctc_folder("other", *LARGE_STYLE)
    for _ in range(2):
        assert command("transcribe", "other", "a", "--dest", "out") == 0
        assert visible("out") == ["chunk_0-2.txt", "chunk_0.txt", "chunk_1.txt"]
    assert Path("out/chunk_0.txt").read_text() == "corrected"
    assert Path("out/chunk_0-2.txt").read_text() == heard("other", "a/chunk_0.wav")


@pytest.mark.parametrize("inputs", [["."], ["a", "b"], ["a/chunk_0.wav", "b/chunk_0.wav"], ["--data", "m"]])
def test_results_mirror_the_folders_of_their_recordings(inputs, recogniser, sites):
    assert command("manifest", ".", "m", "--split", "valid") == 0
    assert command("transcribe", recogniser, *inputs, "--dest", "out") == 0
    assert all(Path(f"out/{x}/chunk_0.txt").read_text() == heard(recogniser, f"{x}/chunk_0.wav") for x in "ab")


def test_two_commands_with_one_destination_do_not_mix(recogniser, sites, monkeypatch):
    from speechpt import transcribe

    subtitles = transcribe._result

    def run_the_other_meanwhile(*arguments, **options):
        monkeypatch.setattr(transcribe, "_result", subtitles)
        assert command("transcribe", recogniser, "b", "--dest", "out") == 0
        return subtitles(*arguments, **options)

    monkeypatch.setattr(transcribe, "_result", run_the_other_meanwhile)
    assert command("transcribe", recogniser, "a", "--dest", "out") == 0
    texts = [Path("out", name).read_text() for name in visible("out")]
    assert sorted(texts) == sorted(heard(recogniser, file) for file in Path().glob("[ab]/*.wav"))


def test_two_language_models_with_one_name_leave_one_that_is_whole(text, monkeypatch):
    from speechpt.text import kneser_ney

    Path("other.txt").write_text("x y z\n" * 3)
    assert command("lm", text, "--dest", "alone.arpa") == 0
    arpa = kneser_ney.arpa

    def run_the_other_meanwhile(model):
        first, *rest = arpa(model)
        yield first
        monkeypatch.setattr(kneser_ney, "arpa", arpa)
        assert command("lm", "other.txt", "--dest", "lm.arpa") == 0
        yield from rest

    monkeypatch.setattr(kneser_ney, "arpa", run_the_other_meanwhile)
    assert command("lm", text, "--dest", "lm.arpa") == 0
    assert Path("lm.arpa").read_bytes() == Path("alone.arpa").read_bytes()


def test_the_longest_name_gets_a_result(recogniser):
    write_audio(Path("audio", "x" * 251 + ".wav"), 8000)
    write_audio(Path("audio", "z.wav"), 8000, 1)
    for kind in ("text", "json"):
        assert command("transcribe", recogniser, "audio", "--dest", "out", "--format", kind) == 0
    assert len(visible("out")) == 4


def test_the_next_run_removes_what_a_kill_left(recogniser, sites):
    die = "import os, numpy as np; np.lib.format.write_array_header_1_0 = lambda *_: os.kill(os.getpid(), 9)"
    words = ["extract", recogniser, "a", "--dest", "out"]
    killed = python("-c", f"{die}; from speechpt.__main__ import main; main()", *words, *CPU)
    assert killed.returncode == -signal.SIGKILL and os.listdir("out")
    assert command(*words) == command(*words[:-1], "clean") == 0
    assert sorted(os.listdir("out")) == sorted(os.listdir("clean"))


def test_label_gives_no_corpus_anothers_transcripts(recogniser, sites):
    for site in "ab":
        assert command("manifest", site, f"{site}_listed", "--split", "train") == 0
        assert command("label", recogniser, "--data", f"{site}_listed", "--dest", "out", "--keep", "1") == 0
        expected = [heard(recogniser, f"{site}/chunk_{n}.wav").split() for n in (0, 1)]
        assert [line.split() for line in Path("out/train.wrd").read_text().splitlines()] == expected


def test_label_keeps_corrections_with_their_rows(recogniser, corpus):
    words = ["label", recogniser, "--data", corpus, "--dest", "out"]
    assert command(*words) == command(*words, "--keep", "0.3") == 0 and not list(Path("out").glob("*.old*"))
    Path("out/train.wrd").write_text("CORRECTED\n")
    rows = Path("out/train.tsv").read_text()
    assert command(*words, "--keep", "1") == 0
    assert (Path("out/train.wrd.old1").read_text(), Path("out/train.tsv.old1").read_text()) == ("CORRECTED\n", rows)


def test_a_file_of_another_kind_is_refused_before_the_work(recogniser, origin, corpus, text, capsys):
    Path("corpus/metadata.csv").write_text("path,text\na.wav,my work\n", "utf-8-sig")
    Path("bible.txt").write_text("in the beginning\n")
    Path("bible.txt.gz").write_bytes(gzip.compress(b"in the beginning\n"))
    shutil.copytree(corpus, "second")
    before = contents(".")
    capsys.readouterr()
    for words in (
        ["evaluate", recogniser, "--data", corpus, "--errors", "corpus/metadata.csv"],
        ["evaluate", recogniser, "--data", "[corpus,second]", "--errors", "second/valid.tsv"],
        ["evaluate", recogniser, "--data", corpus, "--errors", "bible.txt/errors.csv"],
        ["probe", origin, "--data", corpus, "--plot", "bible.txt"],
        ["transcribe", recogniser, "audio", "--dest", "bible.txt"],
        ["extract", recogniser, "audio", "--dest", "bible.txt/out"],
        ["label", recogniser, "--data", corpus, "--dest", "bible.txt"],
        ["convert", recogniser, "bible.txt/model"],
        ["lm", "--dest", "bible.txt", text],
        ["lm", "--dest", "bible.txt.gz", text],
    ):
        assert command(*words) == 2, words
        out, err = capsys.readouterr()
        assert not out and " on CPU" not in err and len(err.splitlines()) <= 2, words
    assert contents(".") == before


def test_corrections_in_the_table_of_errors_are_kept(recogniser, corpus):
    words = ["evaluate", recogniser, "--data", corpus, "--errors", "errors.csv"]
    assert command(*words) == command(*words, "--split", "train") == 0 and not Path("errors.csv.old1").exists()
    Path("errors.csv").write_bytes(corrected := Path("errors.csv").read_bytes() + b"a note")
    assert command(*words) == 0 and Path("errors.csv.old1").read_bytes() == corrected


def test_a_full_disk_loses_no_score(recogniser, corpus, capsys):
    if not os.path.exists("/dev/full"):
        pytest.skip("needs /dev/full")
    os.symlink("/dev/full", "errors.csv")
    capsys.readouterr()
    assert command("evaluate", recogniser, "--data", corpus, "--errors", "errors.csv", "--json") == 2
    assert "wer" in json.loads(capsys.readouterr().out) and os.path.islink("errors.csv")


def test_links_and_pipes_are_written_through(text):
    assert command("lm", text, "--dest", "plain.arpa") == 0
    model = Path("plain.arpa").read_bytes()
    assert command("lm", text, "--dest", "models/v1.arpa", "--order", "2") == 0
    os.symlink("models/v1.arpa", "link.arpa")
    assert command("lm", text, "--dest", "link.arpa") == 0
    assert os.path.islink("link.arpa") and Path("models/v1.arpa").read_bytes() == model

    os.mkfifo("pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(Path("pipe").read_bytes()), daemon=True)
    reader.start()
    assert command("lm", text, "--dest", "pipe") == 0 and stat.S_ISFIFO(os.stat("pipe").st_mode)
    reader.join()
    assert received == [model]
    with open("redirected", "wb") as out:
        words = [sys.executable, "-m", "speechpt", "lm", text, "--dest", f"/dev/fd/{out.fileno()}"]
        subprocess.run(words, pass_fds=[out.fileno()], check=True)
    assert Path("redirected").read_bytes() == model


def test_a_linked_manifest_is_written_through(corpus):
    shutil.move("corpus/train.tsv", "kept.tsv")
    os.symlink("../kept.tsv", "corpus/train.tsv")
    write_spoken_folder("audio", 4, first=4)
    assert command("manifest", "audio", corpus) == 0
    assert os.path.islink("corpus/train.tsv") and len(Path("kept.tsv").read_text().splitlines()) > 4


def test_a_gzipped_model_opens_whatever_the_case_of_its_name(recogniser, text, sites):
    pytest.importorskip("kenlm")
    assert command("lm", text, "--dest", "lm.ARPA.GZ", "--vocabulary", recogniser) == 0
    assert command("transcribe", recogniser, "a", "--lm", "lm.ARPA.GZ", "--beam", "2") == 0


@pytest.mark.parametrize("failing", ["fsync", "rename"])
def test_convert_goes_on_after_a_full_disk(failing, recogniser, monkeypatch):
    calls, real = iter([None]), getattr(os, failing)

    def fail_the_second(*arguments):
        if next(calls, True):
            raise KeyboardInterrupt if failing == "rename" else OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(os, failing, fail_the_second)
        assert command("convert", recogniser, "one/model") != 0
    assert command("convert", recogniser, "one/model") == command("convert", recogniser, "two/model") == 0
    assert contents("one") == contents("two") and command("convert", recogniser, "one/model") == 2


def test_a_full_disk_is_not_blamed_on_a_parquet_file(monkeypatch, capsys):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

    rows = [{"audio": {"bytes": write_audio(Path("a.wav"), 16000).read_bytes(), "path": "a.wav"}, "text": "a"}]
    parquet.write_table(pyarrow.Table.from_pylist(rows), "data.parquet")
    full_disk = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (9000, 9000)); import speechpt.manifest as m"
    result = python("-c", f"{full_disk}; exit(m.main())", "data.parquet")
    assert result.returncode == 2 and "Make room" in result.stderr
