"""Read the times of speech in long recordings, from RTTM files or tables."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from speechpt.audio.scan import find_files
from speechpt.errors import UserError
from speechpt.prepare.importers.columns import Cells, columns
from speechpt.prepare.importers.table import find_header, read_rows, regular_lines
from speechpt.prepare.importers.times import span
from speechpt.util.text_files import read_text

_NUMBER = re.compile(r"-?[\d.,]+\*?$")
_OTHER_RTTM = r"SPKR-INFO|SEGMENT|NOSCORE|NO_RT_METADATA|LEXEME|NON-LEX|NON-SPEECH|FILLER|EDIT|IP|SU|CB|A/P|[;#].*"


def read_spans(source: Path) -> dict[str, list[tuple[float, float]]]:
    """Return the sorted starts and ends in seconds, by the recording's name as written. Spans may overlap."""
    spans = defaultdict(set)
    files = [source]
    if os.path.isdir(source):
        files = [source / name for name in find_files(source, frozenset({"rttm", "csv", "tsv"})).audio]
    for path in files:
        for where, row in _rows(path):
            name = row.get("path") or row.get("recording", "" if "path" in row else path.stem)
            start, end = span(where, row.get("start", ""), row.get("end", ""), row.get("duration", ""))
            if not name or not row.get("start") or end is None:
                raise UserError(f"{where}: a span needs a recording, a start, and an end or a duration. Add the rest.")
            if end > start:
                spans[name].add((start, end))
    if not spans:
        raise UserError(f"{source} holds no spans. Give --spans an RTTM, CSV or TSV file, or a folder of them.")
    return {name: sorted(times) for name, times in spans.items()}


def _rows(path: Path) -> Iterator[Cells]:
    text = read_text(path)
    lines = regular_lines(text.split("\n"))
    if path.suffix.lower() == ".rttm" or re.search(r"^SPEAKER[ \t]+\S+[ \t]+\S+[ \t]+\d", text, re.MULTILINE | re.I):
        return _rttm_rows(path, lines)
    header = find_header(lines)
    if header is None or "start" not in columns(header.names):
        number = max(header.body, 1) if header else 1
        raise UserError(f"{path}, line {number}: no column of starts in seconds. Begin with `path,start,end`.")
    return read_rows(path, lines, header)


def _rttm_rows(path: Path, lines: list[str]) -> Iterator[Cells]:
    for number, line in enumerate(lines, 1):
        where = f"{path}, line {number}"
        fields = line.split()
        if not fields or re.fullmatch(_OTHER_RTTM, fields[0].upper()):
            continue
        if fields[0].upper() != "SPEAKER" or len(fields) < 5:
            raise UserError(f"{where}: write `SPEAKER recording channel start duration`.")
        # A name may have spaces. The times end at the first `<NA>`, or else they are the line's last numbers.
        numbers = [
            n + 2 for n, pair in enumerate(itertools.pairwise(fields)) if n > 2 and all(map(_NUMBER.match, pair))
        ]
        after = fields.index("<NA>", 5) if "<NA>" in fields[5:] else len(fields)
        after = max((n for n in numbers if n <= after), default=5)
        start, duration = (time.rstrip("*") for time in fields[after - 2 : after])  # a star marks an estimate
        name = " ".join(fields[1 : after - 3])
        name = path.stem if name in ("<NA>", "waveform") else name  # pyannote's, for audio with no name
        yield where, {"recording": name, "start": start, "duration": duration}
