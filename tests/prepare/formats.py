"""Write corpora in other programs' formats, and import them. A line of speech is its start, its end and its text."""

import contextlib
import io
import zlib
from pathlib import Path
from typing import NamedTuple
from unittest import mock
from xml.sax.saxutils import escape

from speechpt.manifest import main
from tests.support import listed, write_noise


class Imported(NamedTuple):
    status: int
    said: str  # with the report
    clips: list  # each one's recording, start, end and words
    speakers: list

    @property
    def lines(self):
        assert self.status == 0, self.said
        return [clip[1:] for clip in self.clips]

    @property
    def texts(self):
        return [line[2] for line in self.lines]


def write(files):
    """Write text or bytes, and for a number, that many seconds of audio."""
    for name, content in files.items():
        (path := Path("c", name)).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str | bytes):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        else:
            write_noise(path, content, zlib.crc32(name.encode()))


def imported(files, *options, source=""):
    """Import the folder `c` into one split, with no worker processes, which take longer to start than all the rest."""
    write(files)

    def in_turn(work, jobs, *_):
        return map(work, jobs)

    with (
        mock.patch("speechpt.prepare.survey.in_parallel", in_turn),
        mock.patch("speechpt.prepare.importers.parquet.in_parallel", in_turn),
        contextlib.redirect_stdout(said := io.StringIO()),
        contextlib.redirect_stderr(said),
    ):
        dest = Path(f"out{len(list(Path().glob('out*')))}")
        status = main([f"c/{source}", str(dest), "--split", "train", *options])

    def read(suffix):
        return file.read_text("utf-8").splitlines() if (file := dest / f"train.{suffix}").exists() else []

    clips = listed("train", dest) if status == 0 else []
    times = [(round((x.start or 0) / 16000, 3), round(((x.start or 0) + x.samples) / 16000, 3)) for x in clips]
    texts = read("wrd") or [None] * len(clips)
    rows = [(Path(x.file).stem, *span, text) for x, span, text in zip(clips, times, texts, strict=True)]
    return Imported(status, "\n".join([said.getvalue(), *read("report.txt")]), rows, read("spk"))


def clock(seconds, mark="."):
    return f"{int(seconds // 3600):02}:{int(seconds // 60 % 60):02}:{seconds % 60:06.3f}".replace(".", mark)


def srt(*lines):
    return "".join(f"{n}\n{clock(a, ',')} --> {clock(b, ',')}\n{text}\n\n" for n, (a, b, text) in enumerate(lines, 1))


def vtt(*lines):
    return "WEBVTT\n\n" + "".join(f"{clock(a)} --> {clock(b)}\n{text}\n\n" for a, b, text in lines)


def sbv(*lines):
    return "".join(f"{clock(a)[1:]},{clock(b)[1:]}\n{text}\n\n" for a, b, text in lines)


def ass(*lines, style="Default"):
    head = "[Events]\nFormat: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text\n"
    return head + "".join(f"Dialogue: 0,{clock(a)[1:-1]},{clock(b)[1:-1]},{style},,0,0,0,,{x}\n" for a, b, x in lines)


def audacity(*lines):
    return "".join(f"{a:.6f}\t{b:.6f}\t{text}\n" for a, b, text in lines)


def textgrid(tiers, start=0, end=60, short=False):
    def field(name, value):
        return f"{value}\n" if short else f"    {name} = {value} \n"

    text = 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n' + field("xmin", start) + field("xmax", end)
    text += "tiers? <exists>\n" + field("size", len(tiers))
    for name, lines in tiers.items():
        intervals, at = [], start
        for a, b, words in lines:
            intervals += [(at, a, "")] * (a > at) + [(a, b, words.replace('"', '""'))]
            at = b
        text += field("class", '"IntervalTier"') + field("name", f'"{name}"') + field("xmin", start)
        text += field("xmax", end) + field("intervals: size", len(intervals))
        for number, (a, b, words) in enumerate(intervals, 1):
            text += f"intervals [{number}]:\n" * (not short)
            text += field("xmin", a) + field("xmax", b) + field("text", f'"{words}"')
    return text


def eaf(tiers, media=(), **attributes):
    """A dependent tier has (its parent's number, text) for a line. `attributes` has further XML for tiers, by name.

    `media` has a path and an offset in milliseconds for each link.
    """
    slots, body, numbers = [], "", {}
    for name, lines in tiers.items():
        more = attributes.get(name, "")
        body += f'<TIER TIER_ID="{name}" {more}>\n'
        for n, (*place, text) in enumerate(lines):
            numbers[name, n] = key = f"a{len(numbers)}"
            if len(place) == 2:
                slots += place
                kind, where = "ALIGNABLE", f'TIME_SLOT_REF1="t{len(slots) - 2}" TIME_SLOT_REF2="t{len(slots) - 1}"'
            else:
                parent = more.partition('PARENT_REF="')[2].partition('"')[0]
                kind, where = "REF", f'ANNOTATION_REF="{numbers[parent, place[0]]}"'
            body += f'<ANNOTATION><{kind}_ANNOTATION ANNOTATION_ID="{key}" {where}>'
            body += f"<ANNOTATION_VALUE>{escape(text)}</ANNOTATION_VALUE></{kind}_ANNOTATION></ANNOTATION>\n"
        body += "</TIER>\n"
    header = "".join(
        f'<MEDIA_DESCRIPTOR MEDIA_URL="file:///E:/trip/{Path(path).name}" RELATIVE_MEDIA_URL="{path}" '
        f'MIME_TYPE="{"video/mp4" if path.endswith("mp4") else "audio/x-wav"}" TIME_ORIGIN="{origin}"/>\n'
        for path, origin in media
    )
    order = "".join(f'<TIME_SLOT TIME_SLOT_ID="t{n}" TIME_VALUE="{round(x * 1000)}"/>\n' for n, x in enumerate(slots))
    return (
        f'<?xml version="1.0" encoding="UTF-8"?>\n<ANNOTATION_DOCUMENT>\n<HEADER>\n{header}</HEADER>\n'
        f"<TIME_ORDER>\n{order}</TIME_ORDER>\n{body}</ANNOTATION_DOCUMENT>\n"
    )
