"""Transcripts and lists that lie among the recordings, and the account of every file."""

import json
from pathlib import Path

import pytest

from speechpt.manifest import main
from tests.prepare.formats import audacity, imported, srt, textgrid, write

ONE, TWO, THREE = "we dug the well", "it rained, and then it froze", "nobody came"
BOTH = [ONE, "it rained and then it froze"]
IN_MILLISECONDS = [(1000, 4000, ONE), (50_000, 54_000, TWO)]
AUDIO = {"u1.wav": 3, "u2.wav": 3}


@pytest.mark.parametrize(
    "files",
    [
        {"x/1-2.trans.txt": "a  A cat.\r\n\r\nz OTHER\n", "y/1.trans.txt": b"\xff", "x/notes.txt": b"\xff"},
        {"x/a.txt": "A\ncat.\n"},
        {"x/A.LAB": "A cat.".encode("utf-16")},
        {"x/a.wav.txt": "A cat.", "x/a.lab": "A  cat."},
        {"x/a.normalized.txt": "A cat.", "x/a.original.txt": "1 cat."},
        {"x/a.TXT": "0 46797 A cat.\n"},
        {"x/a.lab": "0 100000 sil\n100000 2500000 A -310.5\n2500000 9000000 cat.\n"},
        {"x/a.txt": "0,100000\t0,500000\tA\n\\\t100.0\t900.0\n0,500000\t1,000000\tcat.\n1,0\t1,0\t\n"},
        {"x/a.txt": "A cat.", "x/a.lab": "0.0 0.1 ah\n0.1 0.2 k"},
        {"x/a.lab": "sil a cat sp sil"},
        {"x/a.txt": "Anna Li  0:00\nA\n\nSpeaker 2  0:01\ncat."},
        {"x/transcript.txt": "“A cat.”"},
        {"text/x/a.txt": "A cat.", "translations/x/a.txt": "Un chat."},
    ],
)
def test_each_layout(files):
    assert imported({"x/a.wav": 1} | files).lines == [(0, 1, "a cat")]


@pytest.mark.parametrize("text", ["1 2 3 go", "0 800 123", "1914 1918 were war years", "1.5 2.5 or so"])
def test_spoken_numbers_are_not_times(text):
    assert imported({"a.wav": 3, "a.txt": text}, "--raw-text").texts == [text]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"1.trans.txt": "a ONE\na TWO"}, "another transcript"),
        ({"1.trans.txt": "a ONE", "a.txt": "TWO"}, "another transcript"),
        ({"a.lab": "ONE", "a.txt": "TWO"}, "a.lab and a.txt"),
        ({"a.txt": b"caf\xe9"}, "UTF-8"),
        ({"a.txt": r"{\rtf1\ansi hello}"}, "RTF"),
    ],
)
def test_contradictory_and_unreadable_ones_are_named_and_not_used(files, message):
    result = imported({"a.wav": 1, "b.wav": 1, "b.txt": "fine"} | files)
    assert result.texts == ["fine"] and message in result.said.partition("Left out")[2]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(("Sätze.csv", f"u1{x}{ONE}\nu2{x}{TWO}\n") for x in (";", ",", "\t", "|", " | ", ", ", " ", ": ", ":")),
        ("labels.txt", f'u1.wav,"{ONE}"\nu2.wav,"{TWO}"\n'),
        ("etc/txt.done.data", f'( u1 "{ONE}" )\n( u2 "{TWO}" )\n'),
        ("etc/an4_train.transcription", f"{ONE} (u1)\n{TWO} (u2)\n"),
        ("train.lst", f"a1 clips/u1.wav 3000.0 {ONE}\na2 clips/u2.wav 3000.0 {TWO}\n"),
        ("list.tsv", f"Satz\tDatei\n{ONE}\tU1.WAV\n{TWO}\tU2.WAV\n"),
        ("list.csv", f"Field trip\n\n1;{ONE};clips/u1.mp3\n2;{TWO};clips/u2.mp3\n"),
        ("all.json", json.dumps({"u1": ONE, "u2": TWO}, indent=1)),
        ("all.json", json.dumps({"data": [{"key": "u1", "text": ONE}, {"key": "u2", "text": TWO}]})),
        ("doc/data.list", f'{{"wav": "/old/u1.wav", "txt": "{ONE}"}}\n{{"wav": "/old/u2.wav", "txt": "{TWO}"}}'),
    ],
)
def test_a_list_of_any_name_is_known_by_its_values(name, content):
    result = imported(AUDIO | {name: content})
    assert result.texts == BOTH and "Left out: nothing" in result.said


def test_lists_among_the_recordings_keep_their_splits():
    write(AUDIO | {"text/train.txt": f"u1 {ONE}", "text/dev.txt": f"u2 {TWO}", "text/all.txt": f"u1 {ONE}\nu2 {TWO}"})
    assert main(["c"]) == 0
    assert [Path(f"data_manifests/{split}.wrd").read_text().strip() for split in ("train", "valid")] == BOTH


def test_two_folders_of_texts_need_a_choice():
    result = imported(AUDIO | {"sw/u1.txt": ONE, "fr/u1.txt": "on a creusé", "fr/u2.txt": "il a plu"})
    assert result.status == 2 and "--audio-root" in result.said
    assert imported({}, "--audio-root", "c", source="sw").texts == [ONE]


def test_lists_that_are_not_transcripts_give_no_labels_and_two_that_differ_need_a_choice():
    others = {"translation.txt": "u1 on a creusé\nu2 il a plu", "places.csv": "file,village\nu1,Kwa Mtoro\nu2,Mto Mbu"}
    result = imported(AUDIO | others | {"utt2spk": "u1 anna\nu2 anna"})
    assert result.texts == [None, None] and all(name in result.said for name in others)
    result = imported({"a.txt": f"u1 {ONE}\nu2 {TWO}", "b.txt": "u1 on a creusé\nu2 il a plu"})
    assert result.status == 2 and "as the source" in result.said
    assert imported({}, source="a.txt").texts == BOTH


@pytest.mark.parametrize(
    ("ending", "option"), [(".mb.cleaned", "mb.cleaned"), ("_said.txt", "_said.txt"), (".sw", "*.SW")]
)
def test_transcripts_with_another_ending_stop_the_command_until_it_is_named(ending, option):
    files = AUDIO | {f"u1{ending}": ONE, f"u2{ending}": TWO, "u1.fr": "on a creusé", "u1.md5": "0f3a9c11 u1.wav"}
    result = imported(files)
    assert result.status == 2 and f"--text-ext {ending.lstrip('.')} " in result.said and "md5" not in result.said
    result = imported({}, "--text-ext", option)
    assert result.texts == BOTH and "--text-ext fr" in result.said
    assert imported({}, "--text-ext", "absent").status == 2
    assert imported({}, "--no-labels").texts == [None, None]


def test_metadata_beside_unlabelled_audio_stops_nothing():
    result = imported(AUDIO | {"u1.json": '{"snr": 5.3, "speaker": "12"}', "u1.jpg": b"\xff\0", "README.txt": "Hi all"})
    assert result.texts == [None, None] and "README.txt, u1.jpg, u1.json" in result.said


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("u2.cha", "*CHI: hi .", "convert it to .eaf"),
        ("u3.srt", srt((0, 1, "hi")), "no one recording has its name"),
        ("u3.txt", "hi there", "no one recording has its name"),
        ("more.tar.gz", b"\x1f\x8b", "Unpack it"),
        ("data/all/wav.scp", "u2 u2.wav", "data set of its own"),
        ("u2.lab", "#\n0.2 125 pau\n0.3 125 dh", "ESPS labels"),
        ("talk.avi", b"RIFF", "--ext avi"),
        ("u2.vtt", "", "no text with times"),
        ("u2.txt", "\n", "it is empty"),
        ("u2.TextGrid", "File type", "not a TextGrid"),
        ("u2.eaf", "<ANNOTATION_DOCUMENT>\n<TIER>&", "line 2"),
        ("u1.flac", 3, "another take or format"),
    ],
)
def test_each_file_has_its_true_reason(name, content, reason):
    result = imported(AUDIO | {"u1.txt": ONE, name: content})
    assert result.texts == [ONE] and any(name in line and reason in line for line in result.said.splitlines())


def test_a_transcript_never_goes_to_a_namesake_of_another_speaker():
    files = {"wav/anna/1.wav": 3, "wav/bo/1.wav": 3, "wav/bo/2.wav": 3}
    result = imported(files | {"txt/anna/1.txt": ONE, "txt/bo/1.txt": THREE, "txt/anna/2.txt": TWO})
    assert result.texts == [ONE, THREE] and "txt/anna/2.txt" in result.said


def test_a_partly_transcribed_folder_is_labelled_unless_hardly_any_of_it_is():
    result = imported({f"u{n}.wav": 2 for n in range(5)} | {"u1.txt": ONE, "u3.txt": THREE})
    assert result.texts == [ONE, THREE] and "60% of the audio" in result.said and "--no-labels" in result.said
    result = imported({f"u{n}.wav": 2 for n in range(5, 21)})
    assert result.status == 2 and "--labelled-only" in result.said
    assert imported({}, "--labelled-only").texts == [ONE, THREE]
    assert imported({}, "--no-labels").texts == [None] * 21


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("talk.txt", audacity((1, 4, ONE), (50, 54, TWO))),
        ("talk.txt", f"[00:01.000 --> 00:04.000]  {ONE}\n[00:50.000 --> 00:54.000]  {TWO}\n"),
        (
            "talk.txt",
            f"tx\tAl\t00:00:01.000\t1.0\t00:00:04.000\t4.0\t{ONE}\n"
            "ft\tAl\t00:00:01.000\t1.0\t00:00:04.000\t4.0\tle puits\n"
            f"tx\tAl\t00:00:50.000\t50.0\t00:00:54.000\t54.0\t{TWO}",
        ),
        ("talk.tsv", f"start\tend\ttext\n1000\t4000\t{ONE}\n50000\t54000\t{TWO}\n"),
        ("talk.wav.csv", f'1000, 4000, "{ONE}"\n50000, 54000, "{TWO}"\n'),
        ("talk.txt", f"tx\t\t1000\t4000\t3000\t{ONE}\ntx\t\t50000\t54000\t4000\t{TWO}\n"),
        ("talk.txt", f"Begin - ss.msec\tEnd - ss.msec\ttx\tft\n1.0\t4.0\t{ONE}\tle puits\n50.0\t54.0\t{TWO}\til a plu"),
        ("talk.txt", f"Line\tSpkr\tStTime\tContent\tEnTime\n1\tal\t1.00\t{ONE}\t4.00\n2\tbo\t50.00\t{TWO}\t54.00"),
        ("talk.txt", f"# first pass\nt01-0001 1.0 4.0 {ONE}\nt01-0002 50.0 54.0 {TWO}\n"),
        ("talk.csv", f'tmin,tier,text,tmax\n1,tx,{ONE},4\n1,ft,le puits,4\n50,tx,"{TWO}",54\n'),
        ("talk.csv", f"Name\tStart\tDuration\tType\n{ONE}\t0:01.000\t0:03.000\tCue\n{TWO}\t0:50.000\t0:04.000\tCue"),
        (
            "talk.wav.json",
            json.dumps({"all": [{"offsets": {"from": x, "to": y}, "text": z} for x, y, z in IN_MILLISECONDS]}),
        ),
        ("talk.csv", f'"1.0E+00";"4,0";"{ONE}"\n50.0;54.0;{TWO}\n'),
        ("talk.csv", f"Start;Duration;Text\n1;3;{ONE}\n0:50;4,0;{TWO}\n"),
        (
            "talk.json",
            json.dumps({"segments": [{"start": 1, "end": 4.0, "text": ONE}, {"start": 50, "end": 54, "text": TWO}]}),
        ),
        (
            "talk.json",
            json.dumps({"chunks": [{"timestamp": [1, 4], "text": ONE}, {"timestamp": [50, 54], "text": TWO}]}),
        ),
    ],
)
def test_timed_lines_cut_a_long_recording_whatever_their_file_is_called(name, content):
    for source in ("", name):
        assert imported({"talk.wav": 60, name: content}, source=source).lines == [(1, 4, ONE), (50, 54, BOTH[1])]


@pytest.mark.parametrize(
    "content",
    [f"1.0\t4.0\t{ONE}\tle puits\n5.0\t8.0\t{TWO}\til a plu", audacity(*((n, n + 0.5, "speech") for n in range(8)))],
)
def test_timed_lines_with_a_second_text_or_with_classes_need_a_choice(content):
    result = imported({"talk.wav": 9, "talk.txt": content})
    assert result.status == 2 and "--tier" in result.said


def test_a_tables_classes_and_rejected_clips_are_no_labels():
    files = {"u1.csv": "onset,offset,label\n0.5,1.0,dog\n1.5,2.5,car", "invalidated.tsv": f"path\tsentence\nu2\t{TWO}"}
    assert imported(AUDIO | files | {"~$open.xlsx": b"lock"}).texts == [None, None]


def test_two_lists_may_differ_in_case_and_punctuation():
    assert imported(AUDIO | {"PROMPTS": f"u1 {ONE}\nu2 {BOTH[1]}", "prompts-original": f"u2 {TWO}."}).texts == BOTH


def test_a_transcript_may_begin_with_its_id_and_praat_may_have_renamed_it():
    grid = textgrid({"tx": [(0, 3, TWO)]})
    assert imported({"u1.wav": 3, "u1.txt": f"u1\t{ONE}", "v 2.b.wav": 3, "v_2_b.TextGrid": grid}).texts == BOTH


def test_words_in_brackets_get_a_warning_whose_advice_keeps_them():
    assert "add `delete: [ ]`" in imported({"u1.wav": 3, "u1.txt": "we [dug the] well"}).said
    Path("rules.txt").write_text("delete: [ ]")
    result = imported({}, "--orthography", "rules.txt")
    assert result.texts == [ONE] and "brackets" not in result.said


def test_pinyin_beside_its_characters_is_not_said_again():
    files = {"u1.txt": "下 xia4 雨 yu3 了 le5", "u2.txt": "河水很冷\nhe2 shui3 hen3 leng3\nh e2 sh ui3"}
    assert imported(AUDIO | files).texts == ["下 雨 了", "河水很冷"]


@pytest.mark.parametrize("pattern", ["^([^_]+)_", r"(?P<day>\d)/(?P<speaker>[a-z]+)", "anna|bo"])
def test_a_pattern_names_the_speakers(pattern):
    result = imported(
        {"1/anna_x.wav": 1, "2/anna_y.wav": 1, "2/bo_x.wav": 1, "2/7.wav": 1}, "--speaker-pattern", pattern
    )
    assert result.speakers == ["anna", "", "anna", "bo"] and "no speaker for 1 recording: 2/7.wav" in result.said


@pytest.mark.parametrize(("pattern", "message"), [("(", "no regular expression"), ("^x", "matches no recording")])
def test_a_wrong_pattern_is_refused(pattern, message):
    result = imported(AUDIO, "--speaker-pattern", pattern)
    assert result.status == 2 and message in result.said
