"""Kaldi, Lhotse, RTTM and parquet, as other tools and data sets write them."""

import gzip
import io
import json

import numpy as np
import pytest
import soundfile

from tests.prepare.formats import imported

A, B = "the tide is out", "we dig for clams"
SCP, TEXT = "u1 a.wav\nu2 b.wav\n", f"u1 {A}\nu2 {B}\n"
CLIPS = {"a.wav": 1, "b.wav": 1}


@pytest.mark.parametrize(
    ("files", "source"),
    [
        ({"wav.scp": f"# made by hand\n# in May\n{SCP}", "text.txt": TEXT}, ""),
        ({"train_wav.scp": SCP, "train_text.txt": TEXT}, "train_wav.scp"),
        ({"dev_wav.scp": SCP, "dev_text": TEXT, "text": "u1 other words\nu2 of train"}, "dev_wav.scp"),
        ({"wav_8k.scp": SCP, "text": TEXT}, "wav_8k.scp"),
    ],
)
def test_kaldis_text_is_the_one_that_is_named_as_its_list(files, source):
    assert imported(CLIPS | files, source=source).texts == [A, B]


def test_a_text_whose_ids_match_nothing_does_not_end_unlabelled():
    result = imported(CLIPS | {"wav.scp": SCP, "text": f"al-u1 {A}\nal-u2 {B}"})
    assert result.status == 2 and "'al-u1'" in result.said
    assert imported({}, "--no-labels").texts == [None, None]


def json_lines(*objects):
    return gzip.compress("\n".join(map(json.dumps, objects)).encode())


RECORDING = {"id": "a", "sources": [{"type": "file", "channels": [0], "source": "b.wav"}]}


@pytest.mark.parametrize("source", ["x_supervisions_all.jsonl.gz", "x_recordings_all.jsonl.gz"])
def test_lhotses_supervisions_take_their_audio_from_its_recordings(source):
    part = {"id": "s", "recording_id": "a", "start": 0.5, "duration": 1, "channel": 0.0, "text": A}
    files = {"x_supervisions_all.jsonl.gz": json_lines(part), "x_recordings_all.jsonl.gz": json_lines(RECORDING)}
    assert imported({"a.wav": 2, "b.wav": 2} | files, source=source).clips == [("b", 0.5, 1.5, A)]


def test_a_resampled_cut_is_read_and_a_faster_one_is_not():
    def cut(transform, **text):
        recording = RECORDING | {"transforms": [{"name": transform}]}
        parts = [{"start": 0, "duration": 1} | text]
        return {"id": transform, "start": 0, "channel": 0, "supervisions": parts, "recording": recording}

    cuts = json_lines(cut("Resample", custom={"texts": [A, B]}), cut("Speed", text=B))
    result = imported(CLIPS | {"cuts.jsonl.gz": cuts}, source="cuts.jsonl.gz")
    assert result.texts == [A] and ": Speed" in result.said
    result = imported({"cuts.jsonl.gz": json_lines(cut("Volume", text=[A, B]))}, source="cuts.jsonl.gz")
    assert result.status == 2 and "line 1" in result.said


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s.rttm", "SPEAKER caf\u00e9_talk 1 -0.000 2.5 <NA> <NA> s <NA> <NA>"),
        ("caf\u00e9 talk.rttm", "SPEAKER waveform 1 0 2.5 <NA> <NA> s <NA> <NA>"),
        ("s.csv", "path,start,end\nCaf\u00e9 Talk.mp3,0,2.5"),
        ("caf\u00e9 talk.csv", "start,end\n0,2.5"),
    ],
)
def test_spans_find_their_recording_however_its_name_is_written(name, text):
    result = imported({"Cafe\u0301 Talk.wav": 3, name: text}, "--spans", f"c/{name}")
    assert result.lines == [(0, 2.5, None)] and "Left out: nothing" in result.said


@pytest.mark.parametrize(
    ("columns", "options", "speakers"),
    [
        ({"json": [{"text": x, "language": "en"} for x in (A, B)]}, [], []),
        ({"meta": [{"one": x, "two": "all is well"} for x in (A, B)]}, ["--columns", "text=meta.one"], []),
        ({"text": [A.encode(), B.encode()], "speaker": [1.0, float("nan")]}, [], ["speaker_1", ""]),
        ({"text": [A, B], "speaker_id": ["None", "None"], "channel": ["A", "B"]}, [], []),
    ],
)
def test_parquets_columns_may_be_nested_binary_or_empty(columns, options, speakers):
    parquet = pytest.importorskip("pyarrow.parquet")
    import pyarrow

    def audio(seed):
        soundfile.write(data := io.BytesIO(), np.random.default_rng(seed).normal(0, 0.1, 16000), 16000, format="wav")
        return {"bytes": data.getvalue(), "path": None}

    parquet.write_table(pyarrow.table({"audio": [audio(0), audio(1)]} | columns), file := io.BytesIO())
    result = imported({"all.parquet": file.getvalue()}, *options)
    assert (result.texts, result.speakers) == ([A, B], speakers)


def test_a_table_whose_times_are_all_outside_gets_the_option_for_milliseconds():
    result = imported({"a.wav": 3, "t.csv": f"file,start,end,text\na,0,900,{A}\na,1000,2500,{B}"}, source="t.csv")
    assert result.status == 2 and "start=NAME:ms" in result.said
