import csv
import io
import json
from contextlib import suppress
from itertools import chain
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from speechpt.errors import UserError
from speechpt.prepare.importers.listing import Entry, Stated
from speechpt.prepare.importers.recognise import read_listing
from speechpt.prepare.importers.spans import read_spans

ONE_FOLDER = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)


def write(name, content=""):
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def clips(source, *fields, audio_root=None):
    entries = read_listing(Path(source).absolute(), audio_root).entries
    return [(Path(e.path).relative_to(Path.cwd()).as_posix(), *(getattr(e, f) for f in fields)) for e in entries]


CLEAN = 'path,start,end,text\nx/a.wav,0.5,2,"Yes, ""Al"""\nx/b.wav,61,62.25,né\n'


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", ",,\n") + ",,,,,\n",
        CLEAN.replace("x/", "x\\"),
        CLEAN.replace(".wav", ""),
        CLEAN + "Total,61.5,64.25,\n",
        "Audio\nExported by Al, 2024\n\n" + CLEAN,
        CLEAN.replace("x/b", "path,start,end,text\nx/b"),
        'sep=;\nFile Name;Start (s);END_TIME;Transcription\nx/a.wav;0,5;2;"Yes, ""Al"""\nx/b.wav;61;62,25;né',
        'text\taudio\toffset\tduration\nYes, "Al"\tx/a.wav\t.5\t1.5\nné\tx/b.wav\t1:01\t1.25\n',
        ' wav | onset | offset | sentence \nx/a.wav | 0.5 | 2 | Yes, "Al"\nx/b.wav | 0:01:01 | 0:01:02.25 | né\n',
        '"","path", "start", "end", "text"\n1,"x/a.wav", "0,5", "2", "Yes, ""Al"""\n2,"x/b.wav", "61", "62,25", "né"\n',
    ],
)
def test_a_table_as_people_save_it(content):
    write("x/a.wav")
    found = clips(write("list.csv", content), "start", "end", "text")
    assert found == [("x/a.wav", 0.5, 2, 'Yes, "Al"'), ("x/b.wav", 61, 62.25, "né")]


@pytest.mark.parametrize("separator", ",;\t|")
def test_a_quoted_cell_spans_lines_but_never_swallows_a_row(separator):
    write("a.wav")
    table = 'path,text\na.wav,"one\n\ntwo"\nb.wav,"open\nc.wav,close"\nd.wav\n'.replace(",", separator)
    expected = [("a.wav", "one\n\ntwo"), ("b.wav", '"open'), ("c.wav", 'close"'), ("d.wav", None)]
    assert clips(write("list.csv", table), "text") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("one,hello", "line 1: no column of audio paths"),
        ("path,text", "lists no audio"),
        ("path,text\na.wav,yes, no", "line 2: 3 fields"),
        ("path,text\na.wav,a broken\nline", "line 3: 1 fields"),
        ("path,text\n,hello", "line 2: no audio path"),
        ("path,text,Text\na.wav,x,y", "line 1: two columns"),
        ("path,start_frame,end_frame\na.wav,0,900", "line 1: 'start_frame' is not known to be in seconds"),
        ("wav,duration,start,stop\na.wav,2.0,0,32000", "line 2: .* in seconds"),
        ("path,start,end\na.wav,2,1", "line 2: the end"),
        *((f"path,start\na.wav,{time}", "line 2: .* not a time") for time in ("nan", "-2", "1e99", "1:75", "1.2.3")),
        ("path\nabsent.wav", "--audio-root"),
        ('{"audio_filepath": "a.wav"}\n{"audio_filepath": ', "line 2: this is not a JSON object"),
        ('{"audio_filepath": "a.wav", "offset": NaN}', "not a time"),
        ('{"audio_filepath": "a.wav", "text": ["x", "y"]}', "line 1: the text"),
        ('{"audio_filepath": "a\\u0000.wav"}', "line 1: the path"),
        pytest.param('{"audio_filepath": "a.wav", "x": ' + "[" * 20_000, "not a JSON object", id="nested"),
    ],
)
def test_a_wrong_list_is_refused_with_its_line(content, message):
    write("a.wav")
    with pytest.raises(UserError, match=message):
        read_listing(write("list.csv", content))


def test_repeated_and_empty_rows_are_left_out():
    write("a.wav")
    listing = read_listing(write("l.csv", "path,text,start,end\na.wav,x\na.wav,x\nb.wav,x\nb.wav,y\nc.wav,z,1,1"))
    assert [Path(entry.path).name for entry in listing.entries] == ["a.wav"]
    assert [Path(name).name for names in listing.left_out.values() for name in names] == ["a.wav", "b.wav", "c.wav"]


def test_a_split_column_counts_if_any_name_is_known():
    write("a.wav")
    assert clips(write("l.csv", "path,split\na.wav,Train\nb.wav,dev"), "split") == [
        ("a.wav", "train"),
        ("b.wav", "valid"),
    ]
    assert clips(write("l.csv", "path,split\na.wav,1\nb.wav,2"), "split") == [("a.wav", None), ("b.wav", None)]


def test_nemo():
    a = str(write("a.wav"))
    records = [
        {"audio_filepath": a, "duration": 3.2, "text": "whole", "speaker": 7},
        {"text": None, "audio_filepath": "a.wav", "offset": 1, "duration": 0.5, "lang": ["en"]},
    ]
    listing = read_listing(write("lists/train.json", "\n\n".join(map(json.dumps, records))))
    entries = [entry._replace(source="") for entry in listing.entries]
    assert entries == [Entry(a, text="whole", speaker="7", stated=Stated(3.2, True)), Entry(a, 1, 1.5)]


def test_the_audio_root_wins_and_is_checked():
    write("lists/a.wav"), write("audio/a.wav")
    source = write("lists/l.csv", "path\na.wav")
    assert clips(source) == [("lists/a.wav",)]
    assert clips(source, audio_root=Path("audio")) == [("audio/a.wav",)]
    with pytest.raises(UserError, match="--audio-root"):
        read_listing(source, Path("elsewhere"))


def test_common_voice():
    def table(*rows):
        lines = (f"s{name}\t{name}.mp3\t9\t{text}\t2\t\t\n" for name, text in rows)
        return "client_id\tpath\tsentence_id\tsentence\tup_votes\tage\tsegment\n" + "".join(lines)

    write("cv/clips/a.mp3"), write("cv/clips/d.mp3")
    rows = [("a", '"Open'), ("b", 'shut"'), ("c", '"No," he said')]
    write("cv/validated.tsv", table(*rows))
    write("cv/test.tsv", table())
    expected = [(f"cv/clips/{name}.mp3", text, f"s{name}", None) for name, text in rows]
    assert clips("cv", "text", "speaker", "split") == clips("cv/validated.tsv", "text", "speaker", "split") == expected
    write("cv/train.tsv", table(rows[0])), write("cv/dev.tsv", table(("d", "x")))
    assert clips("cv", "split") == [("cv/clips/a.mp3", "train"), ("cv/clips/d.mp3", "valid")]


def test_transformers_audio_folders():
    write("c/train/a.wav"), write("c/validation/a.wav"), write("c/test/a.wav")
    write("c/train/metadata.csv", "file_name,transcription\na.wav,one")
    write("c/validation/metadata.jsonl", '{"file_name": "a.wav", "transcription": "two"}')
    assert clips("c", "text", "split") == [("c/train/a.wav", "one", "train"), ("c/validation/a.wav", "two", "valid")]
    assert list(read_listing(Path("c").absolute()).left_out.values()) == [["test"]]
    write("c/train/metadata.tsv", "file_name\ttext\na.wav\tother")
    with pytest.raises(UserError, match="one of them"):
        clips("c")


@pytest.mark.parametrize(
    "content",
    [
        'L1|"In 2|"In two\nL2|a "b"|a "b"\n',
        'L1|"In two\nL2|a "b"',
        'id|text|normalised\nL1|"In two|"In two\nL2|a "b"|a "b"\n',
        'L1,"""In two"\nL2,"a ""b"""',
        'L1|"In two|x\nL2|a "b"|x',
    ],
)
def test_ljspeech(content):
    write("lj/wavs/L1.wav"), write("lj/metadata.csv", content)
    assert clips("lj", "text") == [("lj/wavs/L1.wav", '"In two'), ("lj/wavs/L2.wav", 'a "b"')]


@pytest.mark.parametrize("suffix", ["opus", "wav"])
def test_ljspeechs_lines_with_the_audio_beside_them(suffix):
    for split in ("train", "valid"):
        write(f"c/{split}/{split}1.{suffix}"), write(f"c/{split}/metadata.csv", f"{split}1|Ja, een kat.\n")
    assert clips("c", "text") == [(f"c/{x}/{x}1.{suffix}", "Ja, een kat.") for x in ("train", "valid")]


@pytest.mark.parametrize(
    "content",
    [
        "",
        "speaker,age\nAl,40",
        "id,age\na,40",
        "file,size\na.wav,12",
        "file,text\nnotes.doc,hi",
        b"lieu;ann\xe9e\n",
        b"\0\xff" * 99,
    ],
)
def test_unrelated_metadata_leaves_a_plain_folder(content):
    audio, _ = write("c/clips/a.wav"), write("c/wavs/a.wav")
    write("c/metadata.csv", content), write("c/train.tsv", "/audio\na.wav\t16000\n")
    assert read_listing(Path("c").absolute()) is None
    assert read_listing(audio) is None


RTTM = ";; a note\nSPKR-INFO r 1 <NA> <NA> <NA> unknown A\nSPEAKER r 1 61 1.5 <NA> <NA> A\nSPEAKER r 1 0.1 0.2 <NA>\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("s.rttm", RTTM + "SPEAKER r 1 5 0 <NA>"),
        ("s.txt", RTTM.replace(" ", "\t").encode("utf-16")),
        ("s.csv", "Speech\nRecording ID;Start;Duration\nr;0,1;0,2\nr;61;1,5"),
        ("s.tsv", "id\tfile\tstart\tend\n1\tr\t0:00:00.1\t0:00:00.3\n2\tr\t1:01\t1:02.5"),
    ],
)
def test_spans(name, content):
    assert read_spans(write(name, content)) == {"r": [(0.1, 0.3), (61, 62.5)]}


def test_a_folder_of_spans():
    write("s/a.RTTM", RTTM), write("s/more/b.csv", "path,start,end\nx/b.wav,1,2"), write("s/._a.rttm", b"\0\5")
    assert read_spans(Path("s")) == {"r": [(0.1, 0.3), (61, 62.5)], "x/b.wav": [(1, 2)]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("s.rttm", "", "no spans"),
        ("s.rttm", "SPEAKER r 1 2", "line 1"),
        ("s.rttm", "\nSPEAKER r 1 2 -1", "line 2: .* not a time"),
        ("s.csv", "r,1,2", "line 1: no column"),
        ("s.csv", "id,start,end\nr,1,", "line 2: a span needs"),
    ],
)
def test_wrong_spans_are_refused(name, content, message):
    with pytest.raises(UserError, match=message):
        read_spans(write(name, content))


@ONE_FOLDER
@given(st.lists(st.text(' ab",;|\t\né', max_size=12), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_what_a_csv_writer_wrote_is_read_back(texts, separator):
    write("0.wav")
    rows = [(f"{index}.wav", text) for index, text in enumerate(texts)]
    csv.writer(out := io.StringIO(), delimiter=separator).writerows([("path", "text"), *rows])
    assert clips(write("l.csv", out.getvalue()), "text") == [(name, text.strip() or None) for name, text in rows]


HEADERS = ["", "path,start,end,text\n", "id\tstart\tduration\n", '{"audio_filepath": ', "SPEAKER r 1 ", "a|"]
PIECES = [*',;|\t\n"\\ {}[]:~', "a.wav", "a", "1", "2.5", "-1", "nan", "1e999", '"offset"', "path", "null", "\0"]


def test_any_table_gives_a_result_or_our_error():
    write("a.wav")
    write("wavs/a.wav")
    entries, spans = [], []

    @settings(max_examples=150)
    @given(st.sampled_from(HEADERS), st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=25), st.binary())
    @example("path,start,end,text\n", ["a.wav,1,2.5,a"], b"")
    def read_or_refuse(header, pieces, noise):
        for content in (header + "".join(pieces), noise):
            source = write("metadata.csv", content)
            for path in (source, source.parent):
                with suppress(UserError):
                    for entry in listing.entries if (listing := read_listing(path)) else []:
                        assert Path(entry.path).is_absolute()
                        assert entry.end is None or 0 <= entry.start < entry.end <= 2e7
                        entries.append(entry)
            with suppress(UserError):
                for start, end in chain.from_iterable(read_spans(source).values()):
                    assert 0 <= start < end <= 2e7
                    spans.append((start, end))

    read_or_refuse()
    assert (1, 2.5, "a") in [(entry.start, entry.end, entry.text) for entry in entries]
    assert (1, 2.5) in spans
