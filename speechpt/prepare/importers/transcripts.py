"""Read one recording's transcript, in any format: as timed annotations, or else as plain text."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from speechpt.audio.scan import extension
from speechpt.errors import UserError
from speechpt.prepare.importers.columns import columns
from speechpt.prepare.importers.documents import Document, Tier, annotation
from speechpt.prepare.importers.drafts import with_drafts_marked
from speechpt.prepare.importers.elan import read_elan
from speechpt.prepare.importers.hub import refuse_pointer
from speechpt.prepare.importers.notation import is_pause
from speechpt.prepare.importers.subtitles import has_cues, read_ass, read_cues
from speechpt.prepare.importers.table import find_header, read_rows, split_line
from speechpt.prepare.importers.textgrid import read_textgrid
from speechpt.prepare.importers.times import seconds_or_none
from speechpt.util.text_files import read_text

SUBTITLES = ("vtt", "srt", "ass", "ssa", "sbv")
TIMED = ("eaf", "textgrid", *SUBTITLES)
TABLES = ("json", "tsv", "csv")  # these are transcripts only if they have times and text
PLAIN = ("txt", "lab")
FORMATS = (*TIMED, *TABLES, *PLAIN)  # the first that a recording has is used
NOT_READ = dict.fromkeys(("cha", "trs", "flextext", "exb"), "convert it to .eaf, as ELAN or its own program can")
NOT_READ |= dict.fromkeys(("ttml", "dfxp", "smi", "sub", "lrc", "scc", "stl", "json3", "srv3"), "convert it to .srt")
NOT_READ |= dict.fromkeys(("stm", "ctm", "mlf"), "convert it to a table of path, start, end and text")
NOT_READ |= dict.fromkeys(("doc", "docx", "odt", "rtf"), "save it as .txt")

_TWO_TIMES = re.compile(r"(\d+(?:[.,]\d+)?)\s+(\d+(?:[.,]\d+)?)(?:\s+(.*))?")
_CLOCK = r"\(?\d+:\d\d(?::\d\d)?\)?"
_STAMP = re.compile(
    rf"^(?:(?:[A-Z]\S*\s+(?:\d+\s+)?){{1,4}}{_CLOCK}:?$|{_CLOCK}(?:\s+|$))"
)  # `Anna Li  0:05`, or `0:05`
_TIME_CELL = re.compile(r"(?:\d+:){1,2}\d\d[.,]\d+|\d+[.,\uff0e]\d+(?:[eE][-+]?\d+)?")


def read_transcript(path: Path) -> Document | str:
    """Plain text keeps its lines. It is empty for a table or JSON that holds no transcript."""
    kind = extension(path.name)
    refuse_pointer(path)
    if kind in NOT_READ:
        raise UserError(f"{path} is in a format that is not read: {NOT_READ[kind]}.")
    if kind in ("eaf", "textgrid"):
        return with_drafts_marked(read_elan(path) if kind == "eaf" else read_textgrid(path))
    text = read_text(path)
    lines = text.split("\n")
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
    return _from_table(path, lines) or _from_timed_lines(lines) or ("" if kind in TABLES else _untimed(lines))


def _from_json(path: Path, text: str) -> Document | str:
    """Read the segments that Whisper and its relatives write, or an object's text."""
    try:
        content = json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        if re.search('"(segments|chunks)"', text):
            raise UserError(f"{path} is not valid JSON. Check that it is whole.") from None
        return ""
    whole = content if isinstance(content, dict) else {"segments": content}
    rows = []
    for segment in found if isinstance(found := whole.get("segments") or whole.get("chunks"), list) else ():
        if isinstance(segment, dict):
            times = segment["timestamp"] if isinstance(segment.get("timestamp"), list) else ()
            segment = dict(zip(("start", "end"), times, strict=False)) | segment
            rows.append((0, {key: value for key, value in segment.items() if isinstance(value, str)}))
    if any("start" in row and "text" in row for _, row in rows):
        return _of_rows(rows)
    words = list(whole.values())[at] if (at := columns(tuple(whole)).get("text")) is not None else ""
    return words if isinstance(words, str) else ""


def _from_table(path: Path, lines: Sequence[str]) -> Document | None:
    """Read a table with a header that names a start and a text. One that names paths is a corpus's list."""
    header = find_header(lines[:5])
    named = columns(header.names) if header and header.separator != "json" else {}
    if not header or not {"start", "text"} <= named.keys() or "path" in named:
        return None
    rows = [(int(where.rpartition(" ")[2]), row) for where, row in read_rows(path, lines, header)]
    is_whispers = header[1:3] == ("\t", ("start", "end", "text")) and not any("." in row["end"] for _, row in rows)
    in_ms = is_whispers and any(re.fullmatch(r"\d{4,}", row["end"]) for _, row in rows[:3])
    return _of_rows(rows, 1000 if in_ms else 1)


def _of_rows(rows: list[tuple[int, dict[str, str]]], per_second: int = 1) -> Document:
    tiers = defaultdict(list)
    for line, row in rows:
        start, end, length = (seconds_or_none(row.get(key, "")) for key in ("start", "end", "duration"))
        if end is None and start is not None and length is not None:
            end = start + length
        start, end = (x and x / per_second for x in (start, end))
        made = annotation(start, end, row.get("text", ""), line, row.get("speaker") or None)
        tiers[row.get("tier") or row.get("unused:tier") or row.get("unused:Tier") or ""].append(made)
    return Document([Tier(name, annotations) for name, annotations in tiers.items()])


def _from_timed_lines(lines: Sequence[str]) -> Document | None:
    """Read lines that give seconds before their words: Audacity's labels, ELAN's exports and MagicData's files."""
    rows = []
    for number, line in enumerate(lines, 1):
        if line.strip() and not line.startswith("\\\t"):  # Audacity's frequency ranges
            rows.append((number, _timed_row(_cells(line.strip(), is_one_of_several=sum(map(bool, lines[:4])) > 1))))
    if 3 * sum("start" in row for _, row in rows) <= len(rows):
        return None
    return _of_rows(
        [(number, row) for number, row in rows if "start" in row or number > 1 or re.search(r"\d", row["text"])]
    )


def _cells(line: str, is_one_of_several: bool) -> list[str]:
    if "\t" in line:
        return split_line(re.sub(r"^\[([\d.]+), ?([\d.]+)\]", r"\1\t\2", line), "\t")
    for separator in ";|,":
        if len(cells := split_line(line, separator)) > 2 and all(map(_TIME_CELL.fullmatch, cells[:2])):
            return [*cells[:2], f"{separator} ".join(cells[2:])]
    match = _TWO_TIMES.fullmatch(line)
    return list(match.groups("")) if match and is_one_of_several else [line]


def _timed_row(cells: list[str]) -> dict[str, str]:
    """The cells before the times are a tier and its speaker, and the last cell has the words."""
    cells = [
        f"{x}.0" if x.isdecimal() and n < 2 and any(map(_TIME_CELL.fullmatch, cells[:2])) else x
        for n, x in enumerate(cells)
    ]
    times = [n for n, cell in enumerate(cells) if _TIME_CELL.fullmatch(cell.strip())]
    if len(times) < 2:
        return {"text": " ".join(cells)}
    clocks = [n for n in times if ":" in cells[n]]  # ELAN may give each time in both forms
    start, end = clocks[:2] if len(clocks) > 1 else times[:2]
    before, after = cells[: times[0]], cells[times[-1] + 1 :]
    if after[1:] and " " in after[0]:  # a tab within the words
        after = [" ".join(after)]
    speaker = before[1] if len(before) > 1 else after[0] if len(after) > 1 else ""
    row = {"tier": "".join(before[:1]), "speaker": speaker, "text": "".join(after[-1:])}
    return row | {"start": cells[start].strip(), "end": cells[end].strip()}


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
