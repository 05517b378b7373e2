from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechpt.prepare.importers.beside import transcripts_beside


def beside(files):
    for name, content in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return transcripts_beside(Path.cwd(), ["x/a.wav", "x/b.wav", "a.wav"], list(files))


@pytest.mark.parametrize(
    "files",
    [
        {"x/1-2.trans.txt": "a  A cat.\r\n\r\nz OTHER\n", "y/1.trans.txt": b"\xff", "x/notes.txt": b"\xff"},
        {"x/a.txt": "A\ncat.\n", "x/b.txt": "\n"},
        {"x/a.LAB": "A cat.".encode("utf-16")},
        {"x/a.wav.txt": "A cat.", "x/a.lab": "A  cat."},
        {"x/a.normalized.txt": "A cat.", "x/a.original.txt": "1 cat."},
        {"x/a.TXT": "0 46797 A cat.\n"},
        {"x/a.lab": "0 100000 sil\n100000 2500000 A -310.5\n2500000 9000000 cat.\n"},
        {"x/a.txt": "0,500000\t1,000000\tA\n\\\t100.0\t900.0\n1,000000\t2,000000\tcat.\n2,5\t2,5\t\n"},
        {"x/a.txt": "A cat.", "x/a.lab": "0 100000 ah\n100000 200000 k"},
    ],
)
def test_each_layout(files):
    assert beside(files) == {"x/a.wav": "A cat."}


@pytest.mark.parametrize("text", ["1 2 3 go", "0 800 123", "1914 1918 were war years", "1.5 2.5 or so"])
def test_spoken_numbers_are_not_times(text):
    assert beside({"a.txt": text}) == {"a.wav": text}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"x/1.trans.txt": "a ONE\na TWO"}, "line 2"),
        ({"x/1.trans.txt": "a ONE", "x/a.txt": "TWO"}, "different transcripts"),
        ({"a.lab": "ONE", "a.txt": "TWO"}, "a.txt and a.lab"),
        ({"a.txt": b"caf\xe9"}, "UTF-8"),
    ],
)
def test_contradictory_and_unreadable_ones_are_named_and_not_used(files, message, capsys):
    assert beside(files) == {} and message in capsys.readouterr().err


def test_any_file_gives_a_transcript_of_one_line_or_none():
    transcripts = []

    @given(st.sampled_from(["a.txt", "a.lab", "1.trans.txt"]), st.text("a019٣ .,-\t\n\\") | st.binary())
    def read(name, content):
        for text in beside({name: content}).values():
            assert text and "\n" not in text
            transcripts.append(text)

    read()
    assert len(transcripts) >= 5
