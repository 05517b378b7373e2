from pathlib import Path

import numpy as np

from speechpt.audio.opening import MISSING
from speechpt.data.bad_files import BadFileList, BadFiles, Read
from speechpt.data.corpus import Bucket, Corpus
from speechpt.data.manifest import read_manifest
from speechpt.util.paths import locate


def failed(rows, names):
    Path("train.tsv").write_text("/audio\n" + "".join(f"{name}\t32000\n" for name in names))
    bad = BadFiles(Corpus(read_manifest(locate("train.tsv")), [Bucket(32000, 1, np.arange(len(names)))]))
    for _ in range(2):
        bad.record({row: Read(bad.corpus.manifest.clip(row), MISSING, skipped=True) for row in rows})
    return bad


def test_a_run_stops_only_for_20_files_that_are_over_a_twentieth_of_those_tried_or_for_all():
    names = [f"{index}.wav" for index in range(1000)]
    assert not failed(range(19), names).reason_to_stop(reads=19)
    assert not failed(range(20), names).reason_to_stop(reads=400)
    assert "20 of the 399 clips" in failed(range(20), names).reason_to_stop(reads=399)
    assert not failed(range(50), names).reason_to_stop(reads=10**6) and failed(range(51), names).reason_to_stop(
        reads=10**6
    )
    assert failed(range(2), names[:2]).reason_to_stop(reads=2)


def test_the_segments_of_a_recording_are_one_file_but_a_shards_members_are_many(capsys):
    assert not failed(range(50), [f"{index // 50}.mp3#start={index}" for index in range(100)]).reason_to_stop(reads=100)
    assert failed(range(50), [f"{index // 50}.zip:{index}:9" for index in range(100)]).reason_to_stop(reads=100)
    assert capsys.readouterr().err.count("skipping") == 2


def test_the_list_keeps_what_an_earlier_start_found():
    for rows in ([0], [0, 2], [1]):
        BadFileList(locate("run"), [failed(rows, ["a.wav", "b.wav", "c.wav"])]).write()
    lines = Path("run/bad_files.tsv").read_text().splitlines()
    assert lines == ["file\twas\tcause", *(f"/audio/{name}.wav\tskipped\t{MISSING}" for name in "acb")]
