"""The formats in which `transcribe` and `align` give a recording's result, and the way from there to a file."""

import json
import sys
from pathlib import Path
from typing import BinaryIO, NamedTuple

from speechpt.config.geometry import SAMPLE_RATE
from speechpt.errors import UserError, without_secrets
from speechpt.inference.inputs import Inputs, as_field, is_intact
from speechpt.inference.result_files import ResultFiles
from speechpt.text.elan import elan
from speechpt.text.subtitles import Cues, subtitles
from speechpt.text.textgrid import textgrid
from speechpt.text.timed import TimedText, padded

SUBTITLES, ANNOTATIONS = ("srt", "vtt"), ("eaf", "textgrid")
SUFFIXES = {"text": ".txt", "json": ".json", "srt": ".srt", "vtt": ".vtt", "eaf": ".eaf", "textgrid": ".TextGrid"}
_PADDING = 0.2  # seconds on each side of an annotation, which `manifest` will cut at


class Format(NamedTuple):
    kind: str
    tier: str
    cues: Cues

    def options(self) -> list[object]:
        """Return what shapes the files, other than the defaults."""
        if self.kind in SUBTITLES and self.cues != Cues():
            return [self.cues.line_width, self.cues.longest]
        return [self.tier] if self.kind in ANNOTATIONS else []

    def check_destination(self, inputs: Inputs, dest: Path | None) -> None:
        if self.kind in (*SUBTITLES, *ANNOTATIONS) and len(inputs.clips) > 1 and not dest:
            what = "subtitles" if self.kind in SUBTITLES else "annotations"
            raise UserError(f"each of the {len(inputs.clips):,} recordings needs a file of {what}. Add --dest DIR.")

    def timed_text(self, text: TimedText, inputs: Inputs, row: int, files: ResultFiles | None) -> str:
        """Return a recording's subtitles or annotations."""
        clip, flaw = inputs.clips[row], inputs.flaws.get(row)
        if self.kind in SUBTITLES:
            shifts = [hole for hole in flaw.holes if hole.shifts] if flaw and flaw.loses_words else []
            notices = [(hole.at, "[Damaged audio: the times\nafter this are too early]") for hole in shifts[:1]]
            return subtitles(text, self.kind, self.cues, notices)
        padding, last = (round(seconds / text.frame_seconds) for seconds in (_PADDING, text.duration))
        text = text._replace(lines=padded(text.lines, padding, last))
        if self.kind == "textgrid":
            return textgrid(text, self.tier)
        media = None if clip.member else without_secrets(clip.file)
        return elan(text, self.tier, media, (clip.start or 0) / SAMPLE_RATE, files.folder(row) if files else None)


def json_line(value: object, to_file: bool) -> str:
    escape = not to_file and (sys.stdout.encoding or "").lower() != "utf-8"
    return json.dumps(value, ensure_ascii=escape) + "\n"


def deliver(result: str, inputs: Inputs, row: int, files: ResultFiles | None, is_utf8: bool = False) -> None:
    """Print a result, or write its file and print that file's name. With `is_utf8`, whatever stdout's encoding is."""

    def fill(file: BinaryIO) -> bool:
        file.write(result.encode("utf-8", "backslashreplace"))
        return is_intact(inputs.flaws.get(row))

    if files:
        file = files.write(row, fill)
        print(f"{as_field(inputs.clips[row].name)}\t{as_field(str(file))}", flush=True)
    elif is_utf8 and hasattr(sys.stdout, "buffer"):
        sys.stdout.flush()
        fill(sys.stdout.buffer)
    else:
        print(result, end="", flush=True)
