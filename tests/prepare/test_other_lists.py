"""Lists as other toolkits and languages write them, which are read or named with their command."""

import bz2
import gzip
import json
import lzma
from pathlib import Path

import pytest

from speechpt.errors import UserError
from speechpt.prepare.importers.grids import read_grid
from speechpt.prepare.importers.spans import read_spans
from speechpt.prepare.sentences import read_sentences
from speechpt.text.normalise import normalise
from speechpt.util.paths import locate
from tests.prepare.formats import imported, write

A, B = "the tide is out", "we dig for clams"
KALDI = {"data/text": f"u1 {A}\nu2 {B}", "data/segments": "u1 a 0 1\nu2 a 1 2"}
STM = f";; made up\na 1 al 0 1 <o,f0,male> {A}\na 1 bo 1 2 {B}\n"


@pytest.mark.parametrize(
    ("files", "source"), [(KALDI, ""), (KALDI, "data/segments"), ({"stm/a.stm": STM}, ""), ({"a.stm": STM}, "a.stm")]
)
def test_segments_find_their_recording_by_its_id(files, source):
    assert imported({"a.wav": 2} | files, source=source).lines == [(0, 1, A), (1, 2, B)]


@pytest.mark.parametrize(
    ("files", "source"),
    [
        ({"m/all.tsv": "/old/wav\na.wav\t16000\nb.wav\t16000\n", "m/all.wrd": f"{A}\n{B}\n"}, ""),
        ({"all.tsv": "/old/wav\na.wav\t16000\nb.wav\t16000\n", "all.wrd": f"{A}\n{B}\n"}, "all.tsv"),
        ({"l.txt": f'"file" "text"\n"1" "a.wav" "the \\"tide\\" is out"\n"2" "b.wav" "{B}"\n'}, "l.txt"),
        ({"l.tsv": f"file\ttext\n1\ta.wav\t{A}\n2\tb.wav\t{B}\n"}, ""),
        ({"metadata.csv": f"a|<|0.00|> {A}<|1.00|>\nb|<|0.00|> {B}<|1.00|>\n"}, ""),
        ({"a.txt": f"<|en|><|0.00|> {A}<|1.00|>", "b.txt": "<|0.00|> we dig<|0.50|>\n<|0.50|> for clams<|1.00|>"}, ""),
    ],
)
def test_lists_of_whole_clips(files, source):
    assert imported({"a.wav": 1, "b.wav": 1} | files, source=source).texts == [A, B]


def test_labels_must_be_as_many_as_the_clips():
    result = imported({"a.wav": 1, "all.tsv": "/old\na.wav\t16000\n", "all.wrd": f"{A}\n{B}\n"})
    assert result.status == 2 and "has 2 lines" in result.said


@pytest.mark.parametrize(
    "files",
    [
        {"data/wav.scp": "a c/a.wav"} | KALDI,
        {"cuts.jsonl.gz": gzip.compress(json.dumps({"supervisions": [{"text": A}]}).encode())},
    ],
)
def test_a_data_set_among_the_recordings_is_named_with_its_command(files):
    result = imported({"a.wav": 2} | files)
    assert result.status == 2 and f"speechpt manifest {Path('c', next(iter(files))).absolute()}" in result.said


def test_a_name_in_rttm_may_have_spaces():
    write({"s.rttm": "SPEAKER take 2 1 0.5 3 <NA> <NA> 7 <NA>\nSPEAKER my long talk 1 1 2\nSPEAKER r 1 4 1 x y 3"})
    assert read_spans(Path("c/s.rttm")) == {"take 2": [(0.5, 3.5)], "my long talk": [(1, 3)], "r": [(4, 5)]}


@pytest.mark.parametrize(
    "columns",
    [
        {"text": [A], "start_ts": [61.5], "end_ts": [62.5], "start_date": ["2020-01-02"]},
        {"words": [A.split()]},
        {"words": [[{"word": x, "start": 0.1} for x in A.split()]]},
    ],
)
def test_parquet_with_other_times_or_a_list_of_words(columns):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    write({"a.wav": 1})
    parquet.write_table(pyarrow.table({"audio": [Path("c/a.wav").read_bytes()]} | columns), "c/t.parquet")
    assert imported({}, source="t.parquet").texts == [A]
    if "text" in columns:
        assert read_sentences(locate("c/t.parquet")) == [A]


def test_a_chronological_textgrid_is_called_so():
    write({"a.TextGrid": '"Praat chronological TextGrid text file"\n0 2\n1\n"IntervalTier" "tx" 0 2\n1 0 2\n""\n'})
    with pytest.raises(UserError, match="is a chronological TextGrid"):
        read_grid(Path("c/a.TextGrid"))


TEXTS = {
    "a.mlf": '#!MLF!#\n"*/a.lab"\nthe\ntide\nis\nout\n.\n"*/b.rec"\n'
    "0 1 sil\n1 2 we -3.5\n2 3 dig\n3 4 for\n4 5 clams\n.",
    "a.po": f'msgid ""\nmsgstr ""\n"Language: en\\n"\n\n#: a.c:1\nmsgid "mer"\nmsgstr "{A} %s"\n\n'
    'msgid "x"\nmsgstr ""\n"we dig "\n"for clams\\n"\n',
    "a.csv": f'sentence\n"{A}"\n{B}',
    "b.csv": f"Kisi\n{A}\n{B}",
    "a.txt.bz2": bz2.compress(f"{A}\n{B}".encode()),
    "a.txt.xz": lzma.compress(f"{A}\n{B}".encode()),
}


@pytest.mark.parametrize("name", TEXTS)
def test_a_language_model_gets_only_the_words(name):
    write({name: TEXTS[name]})
    assert list(filter(None, normalise(read_sentences(locate(f"c/{name}")))[0])) == [A, B]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("a.bz2", b"words", "bzip2"), ("a.xz", TEXTS["a.txt.xz"][:30], "xz"), ("a.docx", b"PK\3\4\xff", "office")],
)
def test_what_is_not_text_is_named_as_what_it_is(name, content, cause):
    write({name: content})
    with pytest.raises(UserError, match=f"(whole|an) {cause}"):
        read_sentences(locate(f"c/{name}"))
