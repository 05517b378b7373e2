"""The four rules of every importer: splits, times, labels and advice."""

import gzip
import json
import re
import shlex
import zlib
from pathlib import Path

import numpy as np
import pytest
import soundfile

from speechpt.audio.clips import Clip
from speechpt.audio.reading import read
from speechpt.manifest import main
from tests.support import listed, voice

ONE_SPLIT = ["--split", "train"]


def corpus(files):
    """Write text files, and for a number, that many seconds of audio."""
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            Path(name).write_text(content, "utf-8")
        else:
            level = 0.1 + zlib.crc32(name.encode()) % 9973 / 32768  # so that no file is a copy of another
            soundfile.write(name, np.full(round(content * 16000), level), 16000, format="WAV")


def rows(split="train", folder="data_manifests"):
    """Each row's file name, start and length in seconds, and its words."""
    words = Path(folder, f"{split}.wrd")
    clips = listed(split, folder)
    texts = words.read_text("utf-8").splitlines() if words.exists() else [None] * len(clips)
    return [
        (Path(x.file).stem, (x.start or 0) / 16000, x.samples / 16000, text)
        for x, text in zip(clips, texts, strict=True)
    ]


def stems_by_split():
    return ["".join(row[0] for row in rows(split)) for split in ("train", "valid", "test")]


def texts():
    return [row[3] for row in rows()]


ABCD = {f"c/{name}.wav": 1 for name in "abcd"}
TABLE = "path,text,{}\na.wav,x,{}\nb.wav,x,{}\nc.wav,x,{}\nd.wav,x,{}\n"
FLEURS = '1\t{0}.wav\tA "b.\ta b\ta | b |\t16000\tMALE\n'.format


@pytest.mark.parametrize(
    ("files", "passed_over"),
    [
        (ABCD | {"c/metadata.csv": TABLE.format("split", "train", "dev", "test", "")}, "d.wav"),
        (ABCD | {"c/metadata.csv": TABLE.format("Usage", "TRAIN", "dev-clean", "eval2000", "")}, "d.wav"),
        (ABCD | {"c/metadata.csv": TABLE.format("subset", "Training set", "Val", "test", "spare")}, "d.wav"),
        ({"c/Train/a.wav": 1, "c/DEV/x/b.wav": 1, "c/test-other/c.wav": 1, "c/misc/d.wav": 1}, "d.wav"),
        ({"c/wav/train/a.wav": 1, "c/wav/dev/b.wav": 1, "c/wav/test/c.wav": 1}, "nothing"),
        ({"c/anna/a.wav": 1, "c/valid/b.wav": 1, "c/test/c.wav": 1}, "nothing"),
        (
            {"c/x/train/a.wav": 1, "c/x/dev/b.wav": 1, "c/x/test/c.wav": 1}
            | {"c/metadata.csv": "path,text\nx/train/a.wav,x\nx/dev/b.wav,x\nx/test/c.wav,x"},
            "nothing",
        ),
        (
            ABCD
            | {
                "c/train.csv": "path,text\na.wav,x\nc.wav,x",
                "c/val.csv": "path,text\nb.wav,x",
                "c/test.csv": "path,text\nc.wav,x",
            },
            "in train and in a held-out split",
        ),
        (
            ABCD
            | {
                f"c/data/{name}/wav.scp": f"u {x}.wav"
                for name, x in zip(("train_nodup", "train_dev", "test", "extra"), "abcd", strict=True)
            },
            "extra",
        ),
        (
            {f"c/audio/{split}/{x}.wav": 1 for split, x in zip(("train", "dev", "test"), "abc", strict=True)}
            | {"c/train.tsv": FLEURS("a"), "c/dev.tsv": FLEURS("b"), "c/test.tsv": FLEURS("c")},
            "nothing",
        ),
    ],
)
def test_a_corpus_keeps_its_splits_and_what_is_passed_over_is_named(files, passed_over, capsys):
    corpus(files)
    assert main(["c"]) == 0
    assert stems_by_split() == ["a", "b", "c"] and passed_over in capsys.readouterr().out.partition("Left out")[2]
    assert "c/train.tsv" not in files or texts() == ["a b"]


def test_test_data_goes_into_train_only_with_a_warning(capsys):
    corpus({"c/train/a.wav": 1, "c/test/b.wav": 1, "c/test/c.wav": 1})
    assert main(["c", *ONE_SPLIT]) == 0 and "2 clips of the corpus's valid and test data" in capsys.readouterr().err
    assert main(["c/test"]) == 0 and "--split test" in capsys.readouterr().err


def test_transcripts_keyed_by_an_id():
    for split, name in (("train", "a"), ("dev", "b"), ("test", "c")):
        corpus({f"mls/{split}/audio/1/2/{name}.flac": 1, f"mls/{split}/transcripts.txt": f"{name}\tsays {name}\n"})
    corpus({"mls/train/segments.txt": "a\tbook.mp3\t1.0\t4.0\n", "mls/dev/headed.tsv": "id\ttext\nb\tsays b\n"})
    assert main(["mls"]) == 0 and stems_by_split() == ["a", "b", "c"] and texts() == ["says a"]
    for source in ("transcripts.txt", "headed.tsv"):
        assert main([f"mls/dev/{source}", *ONE_SPLIT]) == 0 and rows() == [("b", 0, 1, "says b")]


WHOLE = [("a", 0, 3, "x"), ("b", 0, 3, "y")]
CUT = [("a", 0.5, 1, "x"), ("b", 1, 1.5, "y")]


@pytest.mark.parametrize(
    ("table", "columns", "expected"),
    [
        ("file_name,text,begin_time,end_time\na.wav,x,0.45,3.45\nb.wav,y,12,15", None, WHOLE),
        ("path,text,duration\na.wav,x,3000\nb.wav,y,48000", None, WHOLE),
        ("path,text,up,down\na.wav,x,2,3\nb.wav,y,0,4", None, WHOLE),
        ('[\n {\n  "audio": "a.wav",\n  "text": "x"\n },\n {"audio": {"path": "b.wav"}, "text": "y"}\n]', None, WHOLE),
        ("Datei;Satz\na.wav;x\nb.wav;y", "path=Datei,text=satz", WHOLE),
        ("7|a.wav|text\n8|b.wav|y", "path=2,text=3", [("a", 0, 3, "text"), WHOLE[1]]),
        ("n\tclip\tsaid\n7\ta.wav\tx\n8\tb.wav\ty", "path=2,text=3", WHOLE),
        ("path,text,said,t,u\na.wav,no,x,500,1500\nb.wav,no,y,1000,2500", "text=said,start=t:ms,end=u:ms", CUT),
        ('{"clip": "a.wav", "text": "x"}\n{"clip": "b.wav", "text": "y"}', "path=clip", WHOLE),
        (
            '{"audio_filepath": "a.wav", "duration": 1, "text": "x"}\n'
            '{"audio_filepath": "b.wav", "duration": 3, "text": "y"}',
            None,
            [("a", 0, 1, "x"), WHOLE[1]],
        ),
    ],
)
def test_a_transcript_gets_its_own_audio(table, columns, expected):
    corpus({"a.wav": 3, "b.wav": 3, "list.txt": table})
    assert main(["list.txt", *ONE_SPLIT, *(["--columns", columns] if columns else [])]) == 0
    assert rows() == expected


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("path,text,inicio,fin\na.wav,x,0.5,1.5\nb.wav,y,1,2.5", CUT),
        ("path,text,xmin,xmax\na.wav,x,0:00.5,0:01.5\nb.wav,y,0:01,0:02.5", CUT),
        ("path,text,start,end\na.wav,x,0.5,2.9\nb.wav,y,12,14.4", WHOLE),
        ("path,text,duration\na.wav,x,1.2\nb.wav,y,9.5", WHOLE),
    ],
)
def test_a_doubtful_table_is_refused_with_advice_that_works(table, expected, capsys):
    corpus({"a.wav": 3, "b.wav": 3, "list.csv": table})
    assert main(["list.csv", *ONE_SPLIT]) == 2
    advice = re.search(r"--columns [\w=',]+(?<!,)", capsys.readouterr().err)[0]
    assert main(["list.csv", *ONE_SPLIT, *shlex.split(advice)]) == 0 and rows() == expected


@pytest.mark.parametrize("root", ["/home/someone/c/", "D:\\\\c\\\\", "$DATA/", "{data_root}/"])
def test_paths_from_elsewhere_are_found(root, capsys):
    corpus({"c/wav/a.wav": 1, "list.json": f'{{"audio_filepath": "{root}wav/a.wav", "text": "x"}}'})
    corpus({"k/wav.scp": "u sox ${DATA}/wav/a.wav -t wav - |"})
    for source in ("list.json", "k"):
        if main([source, *ONE_SPLIT]):
            assert "--audio-root" in capsys.readouterr().err
            assert main([source, *ONE_SPLIT, "--audio-root", "c"]) == 0
        assert rows()[0][:3] == ("a", 0, 1)


@pytest.mark.parametrize(
    "text",
    [
        "[00:00.000 --> 00:03.000]  We walk\n[00:03.000 --> 00:06.000]  home.",
        "1\n00:00:01,000 --> 00:00:04,000\nWe walk\n\n2\n00:00:04,000 --> 00:00:05,000\n<i>home</i>\n",
        "WEBVTT\n\n00:01.000 --> 00:04.000 align:start\nWe walk home",
        "[0.500,3.200]\tG0001\tfemale\twe walk\n[3.400,6.000]\tG0002\tmale\thome",
        "[0.000]\n<no-speech>\n[1.250]\nwe walk home\n[4.000]",
        "tx@A\tAnna\t00:00:01.000\t1.0\t00:00:04.000\t4.0\twe walk home",
        "Anna: we walk\nBo Li: home",
        "00:00:01 SPEAKER_00: we&nbsp;walk &amp; home&#33;",
        "!SIL we [NOISE] walk ++UM++ home !SIL",
    ],
)
def test_labels_hold_what_was_spoken(text):
    corpus({"c/a.wav": 1, "c/a.txt": text})
    assert main(["c", *ONE_SPLIT]) == 0 and texts() == ["we walk home"]


@pytest.mark.parametrize("raw", [[], ["--raw-text"]])
def test_a_kept_tag_is_one_symbol_also_in_a_later_split(raw):
    corpus(
        {
            "a.wav": 1,
            "l.tsv": "path\ttext\na.wav\t[door slam]go <unk>",
            "v.tsv": "path\ttext\na.wav\t[Door slam] <cough> go",
        }
    )
    assert main(["l.tsv", *ONE_SPLIT, "--keep-tags", *raw]) == main(["v.tsv", "--split", "valid"]) == 0
    assert Path("data_manifests/train.ltr").read_text() == "[door_slam] | g o | <unk> |\n"
    assert Path("data_manifests/valid.ltr").read_text() == "[door_slam] | g o |\n"
    assert Path("data_manifests/dict.ltr.txt").read_text() == "| 3\n[door_slam] 1\ng 1\no 1\n"


def test_digits_and_rare_symbols_are_reported_with_a_line(capsys):
    corpus({"a.wav": 1, "b.wav": 1, "l.tsv": "path\ttext\na.wav\tIt costs 3.50 yen.\nb.wav\tthe 2nd wжter is wide"})
    assert main(["l.tsv", *ONE_SPLIT]) == 0 and texts() == ["the 2nd wжter is wide"]
    said = capsys.readouterr().err
    assert "a.wav: 'it costs 3.50 yen', so those clips are left out" in said
    assert "are digits in 1 transcript" in said and re.search("CYRILLIC SMALL LETTER ZHE.*b.wav: 'the 2nd", said)


def test_kaldis_pipes_and_segments_are_read_as_its_tools_read_them(capsys):
    corpus(dict.fromkeys(("a.wav", "b.wav", "c.wav", "d.wav", "e.wav", "f.wav", "g.wav"), 3))
    pipes = [
        "sox a.wav -r 8000 -c 1 -t wav - downsample",
        "sox -r 16k -c 1 -e signed b.wav -t wav -",
        "sox --vol 0.8 c.wav -t wav -",
        "sph2pipe -f wav -p -c 2 d.wav",
        "ffmpeg -i e.wav -f wav - -ss 2 -t 0.5",
        "sox -c 2 f.wav -t wav -",
        "sox -r 8000 g.wav -t wav -",
    ]
    corpus({"k/wav.scp": "".join(f"r{n} {pipe} |\n" for n, pipe in enumerate(pipes))})
    assert main(["k", *ONE_SPLIT]) == 0 and rows() == [(name, 0, 3, None) for name in "abcde"]
    assert "file's header: f.wav, g.wav" in capsys.readouterr().out
    corpus({"k/segments": "u1 r0 1 2\nu2 r0 2.2 2\nu3 r0 -0.01 1\nu4 r0 1\n"})
    assert main(["k", *ONE_SPLIT]) == 0 and rows() == [("a", 1, 1, None)]
    assert re.search("u2, u3\n.*u4", capsys.readouterr().out)


def test_rttm_may_have_stars_and_any_case():
    corpus({"c/a.wav": 5, "s.rttm": "spkr-info a 1 <NA> <NA> <NA> unknown s <NA>\nspeaker a 1 1.00* 3.00* <NA> <NA> s"})
    assert main(["c", *ONE_SPLIT, "--spans", "s.rttm"]) == 0 and rows() == [("a", 1, 3, None)]


def test_shorten_compressed_mu_law_is_named_with_its_cure(capsys):
    corpus(
        {"a.sph": "NIST_1A\n   1024\nsample_coding -s27 ulaw,embedded-shorten-v2.00\nend_head\n".ljust(1024) + "ajkg"}
    )
    assert main(["a.sph"]) == 2 and "sph2pipe -f wav -p" in capsys.readouterr().err


def test_channels_that_cancel_are_not_silence():
    soundfile.write("a.wav", np.stack([wave := voice(40000), -wave], 1), 16000, "FLOAT")
    assert main(["a.wav", "--check", *ONE_SPLIT]) == 0
    np.testing.assert_array_equal(read(Clip("a.wav")), wave)


@pytest.mark.parametrize("name", ["cuts.jsonl", "cuts.jsonl.gz"])
def test_lhotse_cuts(name, capsys):
    corpus({"a.wav": 9})
    recording = {"sources": [{"type": "file", "channels": [0], "source": "a.wav"}]}
    parts = [{"start": 0, "duration": 1, "text": "x"}, {"start": 1.5, "duration": 2, "channel": 0, "text": "y"}]
    cut = {"id": "c", "start": 4.0, "duration": 4, "channel": 0, "supervisions": parts, "recording": recording}
    cuts = [cut, cut | {"id": "fast", "recording": recording | {"transforms": [{}]}}, {"id": "mixed", "tracks": []}]
    data = "\n".join(map(json.dumps, cuts)).encode()
    Path(name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    assert main([name, *ONE_SPLIT]) == 0 and rows() == [("a", 4, 1, "x"), ("a", 5.5, 2, "y")]
    assert "fast, mixed" in capsys.readouterr().out


def test_a_destination_with_other_audio_gets_a_warning(capsys):
    corpus({"A/a.wav": 1, "B/x/b.wav": 1})
    assert main(["A", "B"]) == 0 and "such as b.wav, is not listed" in capsys.readouterr().err
    assert main(["A", "."]) == 0 and "such as b.wav, is not listed" in capsys.readouterr().err
    assert main(["A", "A"]) == 0 and "is not listed" not in capsys.readouterr().err


@pytest.mark.parametrize("options", [[], ["--pack"], ["--valid-by", "folder"]])
def test_a_growing_corpus_keeps_its_splits(options, capsys):
    def grow(first, end, *more):
        for n in range(first, end):  # a clip is known by its length
            corpus({f"c/{'old' if n < 20 else 'new'}{n // 2}/{n}.wav": 0.1 + n / 1000})
        assert main(["c", "--valid-percent", "0.2", *options, *more]) == 0
        return [{row[2] for row in rows(split)} for split in ("train", "valid")]

    train, valid = grow(0, 20)
    assert "too little to choose a checkpoint" in capsys.readouterr().err
    more_train, more_valid = grow(20, 40)
    assert train < more_train and valid < more_valid and len(more_valid) == 8
    assert grow(0, 0) == [more_train, more_valid] != grow(0, 0, "--seed", "1")
