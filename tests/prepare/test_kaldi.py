from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from speechpt.errors import UserError
from speechpt.prepare.importers.listing import Entry
from speechpt.prepare.importers.pipes import NotReproduced, resolve
from speechpt.prepare.importers.recognise import read_listing


def kaldi_folder(scp, **files):
    folder = Path("data/train").absolute()
    folder.mkdir(parents=True, exist_ok=True)
    Path("a.wav").touch()
    for name, text in (files | {"wav.scp": scp}).items():
        (folder / name).write_bytes(text.encode())
    return folder


def test_a_folder_of_whole_recordings(monkeypatch):
    folder = kaldi_folder("a .\\a.wav\r\n\r\nb\tb c.wav\n", text="b  TWO WORDS\na\nz LOST", utt2spk="a al")
    root = Path.cwd()
    monkeypatch.chdir("/")
    expected = [Entry(f"{root}/a.wav", speaker="al"), Entry(f"{root}/b c.wav", text="TWO WORDS", source="Kaldi's text")]
    assert read_listing(folder).entries == read_listing(folder / "wav.scp").entries == expected
    assert list(read_listing(folder).left_out.values()) == [["z"]]
    assert [entry.split for entry in read_listing(folder.parent).entries] == ["train", "train"]


def test_segments_count_from_the_start_of_their_pipe():
    scp = "r a.wav\ncut sox a.wav -t wav - remix 2 trim 10 5 |\nrun touch ran |"
    segments = "u1 r 0.5 -1 1\nu2 cut 1 2 0\nu3 cut 3 -1\nu4 run 0 1\nu5 absent 0 1\nu6 cut 6 7"
    listing, path = read_listing(kaldi_folder(scp, segments=segments, text="u2 B\nu4 D")), f"{Path.cwd()}/a.wav"
    expected = [(path, 0.5, None, 1, None), (path, 11, 12, 1, "B"), (path, 13, 15, 1, None)]
    assert [entry[:5] for entry in listing.entries] == expected
    assert list(listing.left_out.values()) == [["u4"], ["u5"], [path]]
    assert not list(Path.cwd().rglob("ran"))


@pytest.mark.parametrize(
    ("scp", "files", "message"),
    [
        ("r a.wav\nr b.wav", {}, "wav.scp, line 2: .* line 1"),
        ("a.wav", {}, "wav.scp, line 1"),
        ("r absent.wav", {}, "--audio-root"),
        ("r a.wav", {"text": "r A\nr B"}, "text, line 2"),
    ],
)
def test_a_wrong_folder_is_refused(scp, files, message):
    with pytest.raises(UserError, match=message):
        read_listing(kaldi_folder(scp, **files))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("flac -c -d -s a |", ("a", None, None, None)),
        ("cat 'a | b'|", ("a | b", None, None, None)),
        (r"cat a\ b\c |", (r"a b\c", None, None, None)),
        ("/opt/sph2pipe_v2.5/sph2pipe -f wav -p -c 2 -t 1.5:4 a |", ("a", 1.5, 4, 1)),
        ("sph2pipe -f wav -c 2 a | sox -t wav - -r 16k -c 1 -t wav - remix 1 |", ("a", None, None, 1)),
        ("sox -c 1 -t wavpcm -e signed-integer a -t wavpcm - |", ("a", None, None, None)),
        ('sox -q "a b" -b16 -t wav - remix 2 rate -v 16k trim 1:00 =62 dither |', ("a b", 60, 62, 1)),
        ("sox a -c 1 -t wav - | sox - -t wav - remix 1 trim 2 |", ("a", 2, None, None)),
        ("ffmpeg -nostdin -v 8 -i a -ar 16000 -ac 1 -f wav pipe:1 2>/dev/null |", ("a", None, None, None)),
        ("ffmpeg -ss 10 -to 12 -i a -map_channel 0.0.1 -f wav - |", ("a", 10, 12, 1)),
        ("ffmpeg -ss 10 -i a -to 12 -af 'pan=mono|c0=FR' -f wav - |", ("a", 10, 22, 1)),
        ('ffmpeg -i a -ss 00:00:10 -t 2 -af "pan=1c|c0=c0" -f wav - |', ("a", 10, 12, 0)),
    ],
)
def test_a_pipe_is_resolved(command, expected):
    assert resolve(command)[:4] == expected


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("raw.ark:1234", "archive"),
        ("sox a -t wav - speed 0.9 |", "'speed'"),
        ("cat a | sox -t wav - -t wav - reverb |", "'reverb'"),
        ("sox a -t wav - trim 8000s |", "not in seconds"),
        ("sox a -t wav - trim 1 2 3 |", "'trim'"),
        ("sox a -t wav - remix 1 2 |", "'remix'"),
        ("sox a -t wav - remix 0 |", "channel"),
        ("cat a | sox -r 8000 - -t wav - |", "on its input"),
        ("sox a b -t wav - |", "one file"),
        ("cat a b |", "one file"),
        ("cat a | cat b |", "one file"),
        ("flac -cd --skip=100 a |", "'--skip'"),
        ("sph2pipe -s 0:800 a |", "'-s'"),
        ("ffmpeg -i a -af atempo=1.1 -f wav - |", "'-af'"),
        ("ffmpeg -i a -i b -f wav - |", "'-i'"),
        ("ffmpeg -f s16le -i a -f wav - |", "on its input"),
        ("cat a | wav-reverberate - - |", "'wav-reverberate'"),
        ("cat a | cat", "does not end"),
        *((f"cat {word} |", "shell syntax") for word in ("$HOME/a", '"$(b)"', "`b`", "a; b", "*.wav", "'a", "a || b")),
    ],
)
def test_a_pipe_that_we_do_not_reproduce_has_a_reason(command, reason):
    with pytest.raises(NotReproduced, match=reason):
        resolve(command)


WORDS = ["-i", "-t", "-c", "-ss", "-to", "trim", "remix", "a.wav", "2.5", "=3", "1:2", "nan", "| sox", *'|-1"\\\n']
LINES = st.lists(st.sampled_from(WORDS) | st.text(max_size=2), max_size=8).map(" ".join)


def test_any_folder_gives_a_result_or_our_error():
    entries = []
    programs = st.sampled_from(["", "sox", "sox a.wav -", "ffmpeg -i a.wav", "sph2pipe", "flac"])

    @settings(max_examples=200)
    @given(programs, LINES, st.just("0 1") | LINES)
    @example("sox a.wav -t wav -", "trim 2.5", "0 1")
    def read_or_refuse(program, arguments, times):
        folder = kaldi_folder(f"r {program} {arguments} |", segments=f"u r {times}", text=f"u {times}")
        with suppress(UserError):
            for entry in read_listing(folder).entries:
                assert entry.end is None or 0 <= entry.start < entry.end
                entries.append(entry)

    read_or_refuse()
    assert (2.5, 3.5) in [(entry.start, entry.end) for entry in entries]
