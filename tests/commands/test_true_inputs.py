"""What is trained on and scored is what the user has: corrections count, and damage and limits are named."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import speechpt
from speechpt.text.decoding import Word
from speechpt.text.subtitles import Cues, subtitles
from speechpt.text.timed import TimedText, line_of
from tests.support import command, encode, finetuning, listed, voice, write_audio, write_eaf, write_spoken_folder


@pytest.fixture
def corpus():
    assert command("manifest", write_spoken_folder("audio", 4), "corpus") == 0
    return Path("corpus")


def reference_words(recogniser, capsys):
    capsys.readouterr()
    assert command("evaluate", recogniser, "--data", "corpus", "--json") == 0
    return json.loads(capsys.readouterr().out)["words"]


def damaged(name, codec, seconds=30):
    """The middle third of the file's bytes are zeros."""
    Path(name).parent.mkdir(exist_ok=True)
    data = bytearray(encode(Path(name), voice(seconds * 16000), 16000, codec, bit_rate=48000).read_bytes())
    third = len(data) // 3
    data[third : 2 * third] = bytes(third)
    Path(name).write_bytes(data)
    return name


def cut(file, seconds):
    file.write_bytes(file.read_bytes()[: -round(seconds * 32000)])


@pytest.mark.parametrize(("suffix", "edit"), [("wrd", ("", " ")), ("ltr", (" ", " | "))])
def test_a_correction_in_either_label_file_takes_effect(suffix, edit, corpus, recogniser, capsys):
    assert reference_words(recogniser, capsys) == 5
    text = (corpus / f"valid.{suffix}").read_text()
    (corpus / f"valid.{suffix}").write_text(text[0] + text[1:].replace(*edit, 1))  # one more space
    assert reference_words(recogniser, capsys) == 6


def test_labels_that_differ_for_no_known_reason_are_refused(corpus, recogniser, capsys):
    (corpus / "valid.wrd").write_text("A B\n")
    (corpus / "valid.ltr").write_text("A B |\n")
    assert command("evaluate", recogniser, "--data", corpus) == 2
    assert "Delete or rename the other" in capsys.readouterr().err
    (corpus / "valid.ltr").unlink()
    assert reference_words(recogniser, capsys) == 2


def test_a_correction_may_bring_a_new_letter_and_keeps_tags_whole(origin):
    write_spoken_folder("audio", 4)
    for file in Path("audio").glob("*.txt"):
        file.write_text(f"{file.read_text()} [noise]")
    assert command("manifest", "audio", "corpus", "--keep-tags") == 0
    Path("corpus/train.wrd").write_text("Ñ" + Path("corpus/train.wrd").read_text())
    assert command("finetune", *finetuning("corpus", origin, updates=3)) == 0
    assert set(speechpt.load("run", "cpu").symbols[4:]) == {*"|ABCÑ", "[noise]"}


def test_mixed_corpora_get_one_case(corpus, origin):
    assert command("manifest", write_spoken_folder("more", 4, first=4), "lower", "--text-case", "lower") == 0
    assert command("finetune", *finetuning("[corpus,lower]", origin, updates=3)) == 0
    assert set(speechpt.load("run", "cpu").symbols[4:]) == set("|ABC")


@pytest.mark.parametrize(("name", "codec"), [("a.mp3", "libmp3lame"), ("a.m4a", "aac"), ("a.aac", "aac")])
def test_damage_is_named_and_later_times_are_right_or_said_to_be_wrong(name, codec, recogniser, capsys):
    damaged(name, codec)
    for words in (["transcribe", "--format", "srt"], ["transcribe", "--format", "srt"], ["extract"]):
        assert command(words[0], recogniser, name, *words[1:], "--dest", "out") == 2
        assert f"{name}, though it is damaged at " in capsys.readouterr().err
    assert command("transcribe", recogniser, name, "--json") == 2
    result = json.loads(capsys.readouterr().out)
    is_right = result["words"][-1]["end"] > 29
    assert is_right == (name == "a.m4a") == ("too early" not in Path("out/a.srt").read_text())
    assert is_right == ("later times are early" not in result["damage"])
    with pytest.warns(UserWarning, match="damaged"):
        speechpt.load(str(recogniser), "cpu").transcribe(name)


def test_tags_at_the_end_of_an_mp3_and_between_joined_ones_are_no_damage(recogniser, capsys):
    data = encode(Path("a.mp3"), voice(48000), 16000, "libmp3lame").read_bytes()
    picture = b"ID3\3\0\0\0\1\0\0" + np.random.default_rng(0).bytes(1 << 14)
    Path("tagged.mp3").write_bytes(data + b"APETAGEX" + picture[10:])
    Path("joined.mp3").write_bytes(data + picture + data)
    assert command("transcribe", recogniser, "tagged.mp3", "joined.mp3") == 0
    assert "damaged" not in capsys.readouterr().err


@pytest.mark.parametrize(("name", "codec", "kept"), [("a.mp3", "libmp3lame", "A"), ("a.m4a", "aac", "AC")])
def test_annotations_in_and_after_damage_keep_no_wrong_transcript(name, codec, kept):
    damaged(f"audio/{name}", codec, seconds=60)
    write_eaf("audio/a.eaf", {"tx": [(1, 5, "A"), (25, 30, "B"), (45, 50, "C")]})
    assert command("manifest", "audio", "--split", "train") == 0
    assert Path("data_manifests/train.wrd").read_text().split() == list(kept)


@pytest.mark.parametrize("check", [[], ["--check"]])
def test_a_cut_file_keeps_its_transcript_unless_it_lacks_words(check, capsys):
    write_spoken_folder("audio", 3, seconds=5)
    cut(Path("audio/clip0.wav"), 0.03)
    cut(Path("audio/clip1.wav"), 3.9)
    assert command("manifest", "audio", "--split", "train", *check) == 0
    assert [Path(clip.file).stem for clip in listed()] == ["clip0", "clip2"]
    assert "clip0.wav (lacks 30 ms)" in (out := capsys.readouterr().out) and "clip1.wav (lacks 3.9 s)" in out


@pytest.mark.parametrize("fault", ["replaced", "damaged", "cut"])
def test_a_clip_that_lost_its_speech_is_named_by_every_command(fault, corpus, recogniser, origin, capsys):
    clip = listed("train", corpus)[0]
    if fault == "replaced":
        write_audio(Path(clip.file), 20000, seed=99)
    elif fault == "cut":  # and listed at the length that is left, as 49273cf did
        cut(Path(clip.file), 1)
        rows = (corpus / "train.tsv").read_text()
        (corpus / "train.tsv").write_text(rows.replace(f"\t{clip.samples}\n", f"\t{clip.samples - 16000}\n"))
    else:
        shutil.move(damaged("a.m4a", "aac", seconds=3), clip.file)
        rows = (corpus / "train.tsv").read_text()
        (corpus / "train.tsv").write_text(rows.replace(f"\t{clip.samples}\n", "\t48000\n"))
    name, data = Path(clip.file).name, ["--data", corpus, "--split", "train"]
    capsys.readouterr()
    assert command("evaluate", recogniser, *data) == 2
    out, err = capsys.readouterr()
    assert not out and name in err
    for words in (["transcribe", recogniser, *data], ["probe", origin, *data[:2]]):
        command(*words)
        assert name in capsys.readouterr().err
    assert command("label", recogniser, *data, "--dest", "out", "--keep", "1") == 2 * (fault != "cut")
    assert name in capsys.readouterr().err and len(listed("train", "out")) == 2
    assert command("finetune", *finetuning(corpus, origin)) == 0
    assert f"{name}\tskipped" in Path("run/bad_files.tsv").read_text()


def test_a_folders_videos_are_done_and_other_files_named(recogniser, capsys):
    Path("audio").mkdir()
    encode(Path("audio/a.avi"), voice(16000), 16000, "libmp3lame")
    encode(Path("audio/b.m4v"), voice(16000), 16000, "aac", "mp4")
    write_audio(Path("audio/c.wav"), 16000)
    Path("audio/d.dss").write_bytes(b"a dictaphone's")
    assert command("transcribe", recogniser, "audio") == 0
    out, err = capsys.readouterr()
    assert len(out.splitlines()) == 3 and "d.dss" in err


@pytest.mark.parametrize("flag", ["--vad", "--segment"])
def test_quiet_speech_is_found_as_loud_speech_is(flag, reference_data):
    pytest.importorskip("onnxruntime")
    files = sorted((reference_data / "librispeech/valid").rglob("*.flac"))[::6]
    speech = np.concatenate([soundfile.read(file)[0] for file in files])
    kept = {}
    for name, wave in (("loud", speech), ("quiet", speech / 100), ("both", np.append(speech, speech / 100))):
        soundfile.write(f"{name}.wav", wave, 16000)
        assert command("manifest", f"{name}.wav", name, flag, "--split", "train") == 0
        kept[name] = sum(clip.samples for clip in listed("train", name)) / len(wave)
    assert kept["loud"] > 0.85 and min(kept.values()) > 0.93 * kept["loud"]


@pytest.mark.parametrize("job", ["evaluate", "finetune"])
def test_a_reference_that_nobody_could_say_is_refused(job, corpus, recogniser, origin, capsys):
    (corpus / "valid.ltr").write_text("A B | " * 10_000 + "\n")
    (corpus / "valid.wrd").unlink()
    assert command(job, *([recogniser, "--data", corpus] if job == "evaluate" else finetuning(corpus, origin))) == 2
    assert "30,000 symbols for the 2.5 s" in capsys.readouterr().err


def test_a_reference_with_more_letters_than_frames_has_no_loss_of_zero(corpus, recogniser, capsys):
    (corpus / "valid.ltr").write_text("A B | " * 100 + "\n")
    capsys.readouterr()
    assert command("evaluate", recogniser, "--data", corpus, "--json") == 0
    assert json.loads(capsys.readouterr().out)["loss"] is None


def test_a_long_line_of_unspellable_words_takes_few_comparisons(recogniser, monkeypatch):
    from speechpt.text import lm_text

    comparisons = []

    class Counted(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            comparisons.append(None)
            return str.__eq__(self, other)

    split = lm_text.split_unspaced
    monkeypatch.setattr(lm_text, "split_unspaced", lambda line: list(map(Counted, split(line))))
    Path("text.txt").write_text(" ".join(f"a b c ab {number}" for number in range(400)))
    assert command("lm", "text.txt", "--dest", "lm.arpa", "--vocabulary", recogniser) == 0
    assert len(comparisons) < 10 * 2000


def test_running_out_of_memory_is_said_in_words(monkeypatch, capsys):
    monkeypatch.setattr("speechpt.text.kneser_ney.estimate", lambda *_: np.empty(2**60, np.uint8))
    Path("text.txt").write_text("a b")
    assert command("lm", "text.txt", "--dest", "lm.arpa") == 2 and "out of memory" in capsys.readouterr().err


def test_a_models_tags_are_no_markup_in_srt():
    words = [Word(text, index, index + 1) for index, text in enumerate(["<laugh>", "{COUGH}", "-->"])]
    assert (
        subtitles(TimedText([line_of(words)], 0.02, 1), "srt", Cues()).splitlines()[2]
        == "[laugh] [COUGH] \N{RIGHTWARDS ARROW}"
    )


def test_corrections_hold_as_the_corpus_grows(corpus):
    from speechpt.data.open_split import open_split
    from speechpt.data.transcripts import symbols_of
    from tests.support import tiny

    first, rest = (corpus / "train.wrd").read_text().split("\n", 1)
    (corpus / "train.wrd").write_text(f"{first} Z\n{rest}")
    for clips in (4, 6, 8):
        assert command("manifest", write_spoken_folder("audio", clips), corpus) == 0
        assert f"{first} Z\n" in (corpus / "train.wrd").read_text()
        assert "Z" in symbols_of(open_split(tiny(data=corpus).task, "train"), "ltr")
