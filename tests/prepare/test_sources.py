"""The sources that need a library: annotations, subtitles, workbooks, parquet and the voice activity detector."""

import datetime
import io
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from speechpt.audio.clips import Clip
from speechpt.audio.reading import read
from speechpt.manifest import main
from tests.prepare.test_rules import ONE_SPLIT, corpus, rows
from tests.support import listed, voice

pyarrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

GRID = 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n9\n<exists>\n1\n"IntervalTier"\n"anna"\n0\n9\n'
GRID += '4\n0\n1\n""\n1\n4\n"the ""river"""\n4\n5\n" "\n5\n6.5\n"né\nbien"'
ELAN = """<?xml version="1.0" encoding="{}"?><ANNOTATION_DOCUMENT><HEADER><MEDIA_DESCRIPTOR MIME_TYPE="audio/x-wav"
TIME_ORIGIN="500"/></HEADER><TIME_ORDER><TIME_SLOT TIME_SLOT_ID="1" TIME_VALUE="500"/><TIME_SLOT TIME_SLOT_ID="2"
TIME_VALUE="3500"/><TIME_SLOT TIME_SLOT_ID="3" TIME_VALUE="4500"/><TIME_SLOT TIME_SLOT_ID="4" TIME_VALUE="6000"/>
<TIME_SLOT TIME_SLOT_ID="5"/></TIME_ORDER>{}</ANNOTATION_DOCUMENT>"""
SRT = "1\n00:00:01,000 --> 00:00:04,000\nANNA: The <i>river</i>\n\n"
SRT += "2\n00:00:05,000 --> 00:00:06,500\n- (laughs) Né\n- bien\n"
VTT = "WEBVTT\n\nNOTE no\n\nintro\n00:01.000 --> 00:04.000 line:0\n<v Al>The &amp; <00:02.000>river\n\n"
VTT += "00:00:05.000 --> 00:00:06.500\nNé bien\n"
EXPECTED = [("a", 1, 3, "the river"), ("a", 5, 1.5, "né bien")]


def tier(name, *annotations):
    """Each annotation is its id, its text, and its two slots or its parent's id."""

    def element(key, text, *place):
        kind, where = (
            ("ALIGNABLE", 'TIME_SLOT_REF1="{}" TIME_SLOT_REF2="{}"')
            if len(place) == 2
            else ("REF", 'ANNOTATION_REF="{}"')
        )
        value = f"<ANNOTATION_VALUE>{text}</ANNOTATION_VALUE>"
        inner = f'<{kind}_ANNOTATION ANNOTATION_ID="{key}" {where.format(*place)}>{value}</{kind}_ANNOTATION>'
        return f"<ANNOTATION>{inner}</ANNOTATION>"

    return f'<TIER TIER_ID="{name}">{"".join(element(*x) for x in annotations)}</TIER>'


SPOKEN = tier("tx", ("a", "the river", 1, 2), ("b", "né bien", 3, 4), ("c", "unaligned", 4, 5))


@pytest.mark.parametrize(("encoding", "line_end"), [("UTF-8", "\n"), ("utf-8-sig", "\r\n"), ("UTF-16", "\r\n")])
@pytest.mark.parametrize(
    ("name", "content"),
    [("a.TextGrid", GRID), ("a.eaf", ELAN.format("ENCODING", SPOKEN)), ("a.SRT", SRT), ("a.en.vtt", VTT)],
    ids=["praat", "elan", "srt", "vtt"],
)
def test_annotations_become_labelled_segments(name, content, encoding, line_end):
    corpus({"c/a.wav": 9})
    Path("c", name).write_text(content.replace("ENCODING", encoding.removesuffix("-sig")), encoding, newline=line_end)
    for source in ("c", f"c/{name}", "c/a.wav"):
        assert main([source, *ONE_SPLIT]) == 0 and rows() == EXPECTED


def test_the_spoken_tiers_are_found_or_named(capsys):
    references = tier("ref", ("a", "001", 1, 2), ("b", "002", 3, 4))
    words = tier("tx@A", ("c", "the", "a"), ("d", "river", "a")) + tier("tx@B", ("e", "né bien", "b"))
    corpus({"c/a.wav": 9, "c/a.eaf": ELAN.format("UTF-8", references + words)})
    assert main(["c", *ONE_SPLIT]) == 0 and rows() == EXPECTED
    assert "ref of a.eaf (2, such as '001')" in capsys.readouterr().out
    assert main(["c", *ONE_SPLIT, "--tier", "absent"]) == 2
    for choice in ("tx@*", "tx@A,tx@B"):
        assert main(["c", *ONE_SPLIT, "--tier", choice]) == 0 and rows() == EXPECTED


def test_a_workbooks_sheets_may_be_its_splits(capsys):
    corpus({"7.wav": 9, "8.wav": 9})
    workbook = pytest.importorskip("openpyxl").Workbook()
    workbook.active.append(["Collected in spring"])
    for split, name in (("Train", 7), ("Dev", 8)):
        sheet = workbook.create_sheet(split)
        for row in (["File", "Text", "Start", "End"], [], [name, 'say "one"\nmore', datetime.time(0, 0, 1, 500000), 4]):
            sheet.append(row)
    workbook.save("list.xlsx")
    assert main(["list.xlsx"]) == 0 and "audio paths: Sheet" in capsys.readouterr().out
    assert (rows(), rows("valid")) == ([("7", 1.5, 2.5, "say one more")], [("8", 1.5, 2.5, "say one more")])


def flac(seed):
    soundfile.write(data := io.BytesIO(), voice(8000 + seed, seed), 16000, format="FLAC")
    return data.getvalue()


LAYOUTS = {
    "data/{}-00000-of-00001.parquet": lambda seeds: {"audio": [{"bytes": flac(x), "path": f"{x}.flac"} for x in seeds]},
    "corpus=x/split={}/language=swh/part-0.parquet": lambda seeds: {
        "audio_bytes": pyarrow.array([np.frombuffer(flac(x), np.int8) for x in seeds], pyarrow.list_(pyarrow.int8())),
        "audio_size": [8000 + x for x in seeds],
    },
}


@pytest.mark.parametrize("to_bucket", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_parquet_is_copied_into_shards_with_its_splits(layout, to_bucket, request):
    dest = f"{request.getfixturevalue('bucket')}/out" if to_bucket else "out"
    seeds = {"train": range(12), "validation": [20]}
    for split, own in seeds.items():
        (file := Path("c", layout.format(split))).parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(pyarrow.table(LAYOUTS[layout](own) | {"text": [chr(97 + x) for x in own]}), file)
    assert main(["c", dest]) == 0
    for split, own in zip(("train", "valid"), seeds.values(), strict=True):
        for clip, seed in zip(listed(split, dest), own, strict=True):
            np.testing.assert_allclose(read(clip), voice(8000 + seed, seed), atol=1e-4)
    if not to_bucket:
        assert (
            "".join(row[3] for row in rows("train", dest)) == "abcdefghijkl"
            and len(list(Path(dest).glob("*.zip"))) == 2
        )


def test_parquet_with_paths_is_a_table_and_a_damaged_file_is_named(capsys):
    corpus({"a.wav": 1, "bad.parquet": "PAR1"})
    parquet.write_table(pyarrow.table({"audio": [{"bytes": None, "path": "a.wav"}], "sentence": ["x"]}), "t.parquet")
    assert main(["t.parquet", *ONE_SPLIT]) == 0 and rows() == [("a", 0, 1, "x")]
    assert main(["bad.parquet"]) == 2 and "bad.parquet" in capsys.readouterr().err


def test_the_detector_drops_tones_and_noise_and_leaves_torchs_threads(capsys, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setattr(torch, "set_num_threads", None)
    time = np.arange(5 * 22050) / 22050
    soundfile.write(
        "a.wav", np.append(0.3 * np.sin(2765 * time), np.random.default_rng(0).normal(0, 0.1, len(time))), 22050
    )
    assert main(["a.wav", *ONE_SPLIT, "--segment"]) == 0
    assert main(["a.wav", *ONE_SPLIT, "--vad"]) == 2 and "second of speech" in capsys.readouterr().err


def test_the_detector_keeps_speech(reference_data, capsys):
    pytest.importorskip("onnxruntime")
    speech = read(Clip(str(min((reference_data / "librispeech").rglob("*.flac")))))
    tone = 0.1 * np.sin(np.arange(160_000) / 6)
    soundfile.write("a.wav", np.concatenate([tone, speech, tone]), 16000)
    assert main(["a.wav", *ONE_SPLIT, "--vad"]) == 0 and "were dropped" in capsys.readouterr().out
    found, seconds = rows(), len(speech) / 16000
    assert found[0][1] > 9.5 and sum(found[-1][1:3]) < 10.5 + seconds and sum(row[2] for row in found) > 0.85 * seconds
