"""Read one recording's transcript, in any format: as timed annotations, or else as plain text."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from speechpt.audio.scan import extension
from speechpt.errors import UserError
from speechpt.prepare.importers.columns import columns
from speechpt.prepare.importers.documents import Document
from speechpt.prepare.importers.drafts import with_drafts_marked
from speechpt.prepare.importers.elan import read_elan
from speechpt.prepare.importers.hub import refuse_pointer
from speechpt.prepare.importers.notation import is_pause
from speechpt.prepare.importers.subtitles import has_cues, read_ass, read_cues
from speechpt.prepare.importers.table import regular_lines
from speechpt.prepare.importers.textgrid import read_textgrid
from speechpt.prepare.importers.timed_tables import read_timed_json, read_timed_lines
from speechpt.util.text_files import read_text

SUBTITLES = ("vtt", "srt", "ass", "ssa", "sbv")
TIMED = ("eaf", "textgrid", *SUBTITLES)
TABLES = ("json", "tsv", "csv")  # these are transcripts only if they have times and text
PLAIN = ("txt", "lab")
FORMATS = (*TIMED, *TABLES, *PLAIN)  # the first that a recording has is used
NOT_READ = dict.fromkeys(("cha", "trs", "flextext", "exb"), "convert it to .eaf, as ELAN or its own program can")
NOT_READ |= dict.fromkeys(("ttml", "dfxp", "smi", "sub", "lrc", "scc", "stl", "json3", "srv3"), "convert it to .srt")
NOT_READ |= dict.fromkeys(("ctm", "mlf"), "convert it to a table of path, start, end and text")
NOT_READ |= dict.fromkeys(("doc", "docx", "odt", "rtf"), "save it as .txt")

_TWO_TIMES = re.compile(r"(\d+(?:[.,]\d+)?)\s+(\d+(?:[.,]\d+)?)(?:\s+(.*))?")
_CLOCK = r"\(?\d+:\d\d(?::\d\d)?\)?"
# `Anna Li  0:05`, or `0:05`.
_STAMP = re.compile(rf"^(?:(?:[A-Z]\S*\s+(?:\d+\s+)?){{1,4}}{_CLOCK}:?$|{_CLOCK}(?:\s+|$))")
_FIELD = re.compile(r"^(\\\w+|[A-Za-z][A-Za-z _]{1,20}:)(?=\s)", re.MULTILINE)  # Toolbox's `\tx`, or `Text:`


def read_transcript(path: Path) -> Document | str:
    """Plain text keeps its lines. It is empty for a table or JSON that holds no transcript."""
    kind = extension(path.name)
    refuse_pointer(path)
    if kind in NOT_READ:
        raise UserError(f"{path} is in a format that is not read: {NOT_READ[kind]}.")
    if kind in ("eaf", "textgrid"):
        return with_drafts_marked(read_elan(path) if kind == "eaf" else read_textgrid(path))
    text = read_text(path)
    lines = regular_lines(text.split("\n"))
    if kind == "stm":
        raise UserError(f"{path} lists recordings by their names. Give it as the source, without --text-ext.")
    if kind == "json":
        return _from_json(path, text)
    if re.match(r"\s*(<\?xml|<!DOCTYPE|<html|\{\\rtf)", text, re.IGNORECASE):
        raise UserError(f"{path} is XML, HTML or RTF. Save it as plain text, or as .eaf or .srt to keep its times.")
    if re.match(r'\s*(File type ?= ?"ooTextFile|"Praat chronological)', text):
        return with_drafts_marked(read_textgrid(path))
    if kind in ("ass", "ssa"):
        return read_ass(lines)
    if kind in SUBTITLES or has_cues(lines):
        return read_cues(lines)
    if "#" in lines[:10] and re.match(r"\s*\d+\.\d+\s+\d+\s", "".join(lines[lines.index("#") + 1 :][:1])):
        raise UserError(f"{path} has ESPS labels, which are not read. If they are words, save them as a TextGrid.")
    if re.fullmatch(r"(?=.*\d)(?=.*\D)\S+", path.stem):  # the text may begin with its own id
        lines[0] = re.sub(rf"^{re.escape(path.stem)}(\.\w+)?[\s|]+", "", lines[0])
    if kind not in TABLES and (words := _spoken_fields(text)):
        return words
    return read_timed_lines(lines) or ("" if kind in TABLES else _untimed(lines))


def _spoken_fields(text: str) -> str:
    """Return the words of a text that has named fields, such as `Text:` and `Translation:`, if one is named as them."""
    before, *parts = _FIELD.split(text)
    names, values = parts[::2], parts[1::2]
    spoken = [x for name, x in zip(names, values, strict=True) if name == "\\tx" or "text" in columns((name,))]
    # `Transcript:` may also be a heading above speakers' turns.
    is_heading = any(x.startswith("\n") for x in spoken) or max(Counter(names).values(), default=0) > len(spoken)
    return "" if is_heading or before.strip() else "\n".join(map(str.strip, spoken))


def _from_json(path: Path, text: str) -> Document | str:
    """Read the segments that Whisper and its relatives write, or an object's text."""
    try:
        content = json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        if re.search('"(segments|chunks)"', text):
            raise UserError(f"{path} is not valid JSON. Check that it is whole.") from None
        return ""
    texts = {key: x for key, x in content.items() if isinstance(x, str)} if isinstance(content, dict) else {}
    at = columns(tuple(texts)).get("text")
    return read_timed_json(content) or ("" if at is None else list(texts.values())[at])


def _untimed(lines: Sequence[str]) -> str:
    """Return the text, without the counts of samples or of 100 ns that TIMIT and HTK put before it, or time stamps."""
    lines = [line.strip() for line in lines if line.strip()]
    timed = [match for line in lines if (match := _TWO_TIMES.fullmatch(line))]
    if timed and len(timed) == len(lines):
        first, last = (float(x.replace(",", ".")) for x in (timed[0][1], timed[-1][2]))
        in_seconds = "\t" in lines[0] or (first == 0 and not timed[-1][2].isdigit())
        if first < last and (in_seconds or last >= (1000 if first == 0 else 10_000)):  # and not spoken numbers
            labels = (re.sub(r"\s-\d+\.\d+$", "", match[3] or "") for match in timed)  # HTK adds a log likelihood
            return " ".join(label.strip() for label in labels if not is_pause(label))
    if sum(bool(_STAMP.match(line)) for line in lines) >= max(2, len(lines) / 4):
        lines = [_STAMP.sub("", line) for line in lines]
    return "\n".join(filter(None, lines))
