import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from speechpt.audio.clips import Clip
from speechpt.data.manifest import format_manifest, read_manifest
from speechpt.errors import UserError
from speechpt.util.paths import locate

ROWS = "ré 1, a.wav\t32000\nsub/b: c.flac\t148000\n/other/d.zip:30:700\t800\n"
CLEAN = f"/my audio 2024\n{ROWS}"
each_example = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def read(data):
    Path("train.tsv").write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_manifest(locate("train.tsv"))


def clips(data):
    manifest = read(data)
    return [manifest.clip(index) for index in range(len(manifest))]


SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a bom": CLEAN.encode("utf-16-be"),
    "no last newline": CLEAN.rstrip(),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank lines and trailing tabs": "\n" + CLEAN.replace("\n", "\t\t\n\t\n"),
    "floats": CLEAN.replace("00\n", "00.0\n"),
    "decimal commas": CLEAN.replace("\t", ";").replace("000\n", "000,00\n"),
    "thousands": CLEAN.replace("000\n", ",000\n"),
    "quoted thousands": CLEAN.replace("\t32000", ',"32,000"'),
    "scientific": CLEAN.replace("32000", "3.200000000000000000e+04"),
    "quotes": re.sub(r"[^\t\n]+", r'"\g<0>"', CLEAN),
    "commas": CLEAN.replace("\t", ",").replace("\n", ",,\n"),
    "quoted commas": re.sub(r"[^\t\n]+", r'"\g<0>"', CLEAN).replace("\t", ","),
    "semicolons": CLEAN.replace("\t", ";").replace("2024", "2024;"),
    "spaces": CLEAN.replace("\t", "   "),
    "a space": CLEAN.replace("\t", " "),
    "header": f"/my audio 2024\npath\tsamples\n{ROWS}",
    "header first": f"path,n_frames\n{CLEAN}",
    "pandas": f"/my audio 2024\tUnnamed: 1\n0\t1\n{ROWS}",
    "joined": "Corpus\t2024\n" + CLEAN.replace("sub/", "\ufeffsub/"),
    "total": f"{CLEAN}Total\t180800\n",
    "title": f"Exported 12/03/2024\n\n{CLEAN}",
    "backslashes": "/my audio 2024\n" + ROWS.replace("/", "\\"),
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_give_the_clean_rows(form):
    assert read(SAVED[form]).fingerprint() == read(CLEAN).fingerprint()
    assert clips(SAVED[form]) == [
        Clip("/my audio 2024/ré 1, a.wav", 32000),
        Clip("/my audio 2024/sub/b: c.flac", 148000),
        Clip("/other/d.zip", 800, member=(30, 700)),
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "lists no clips"),
        (b"/audio\n", "lists no clips"),
        (b"a.wav\t5\nb.wav\t6\n", "line 1: this is a clip's row"),
        (b"/audio\n\na.wav\t2.5\n", "line 3: expected a path, a tab"),
        (b"/audio\na.wav\t32.000\n", "line 2"),
        (b"/audio\na.wav;3,5\n", "line 2"),
        (b"/audio\na.wav\t-3\n", "line 2"),
        (b"/audio\na.wav\nb.wav\t32000\n", "line 2"),
        (b"/audio\na.wav\t3\t4\n", "line 2"),
        (b"/audio\na.wav,32000\nb.wav,32000,16000\n", "line 3"),
        (b"/audio\na.wav\t32000\n/more audio\nb.wav\t32000\n", "line 3"),
        (CLEAN.encode("latin-1"), "line 2: this is not UTF-8"),
        (b"/audio\n" + b"x" * 11_000_000, "line 2: this line has over 10,000,000"),
    ],
    ids=range(13),
)
def test_bad_manifests_name_the_line(data, message):
    with pytest.raises(UserError, match=re.escape(message)):
        read(data)


@pytest.mark.parametrize("root", ["\n", ""])
def test_absolute_paths_need_no_root(root):
    assert clips(f"{root}/a.wav\t5\n/b.wav\t6\n") == [Clip("/a.wav", 5), Clip("/b.wav", 6)]


def test_any_file_gives_rows_or_our_error():
    accepted = []

    @given(st.binary(max_size=40) | st.text('a.wv/\\10e#=:,; "\t\r\n', max_size=40).map("/r\na.wav\t1\n{}".format))
    @example("/r\na.wav\t1\nb.wav\t10\n")
    def read_or_refuse(data):
        with suppress(UserError):
            accepted.append(clips(data))
            assert all(clip.samples >= 0 for clip in accepted[-1])

    read_or_refuse()
    assert [Clip("/r/a.wav", 1), Clip("/r/b.wav", 10)] in accepted


_NUMBERS = st.none() | st.integers(0, 10**12)
_NAMES = st.text("aé語1.,;:#& '", max_size=8).map("x{}.wav".format)
_CLIPS = st.builds(Clip, _NAMES, st.integers(0, 10**12), _NUMBERS, _NUMBERS, st.just(""), st.none())


@each_example
@given(st.lists(_CLIPS, min_size=1, max_size=4), st.integers(1, 100), st.sampled_from("\t,; "))
def test_what_is_written_is_read_back(rows, times, separator):
    expected = [row._replace(file=f"/r/{row.file}") for row in rows * times]
    assert clips(format_manifest("/r", rows * times).replace("\t", separator)) == expected
