"""Read lists with a row for each clip: NeMo, Common Voice, FLEURS, LJSpeech, metadata files and people's own tables."""

import json
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from speechpt.audio.scan import extension
from speechpt.data.split_names import UNASSIGNED, split_named
from speechpt.errors import UserError
from speechpt.prepare.importers.columns import UNUSED, Chosen, check_chosen, columns
from speechpt.prepare.importers.hub import refuse_pointer
from speechpt.prepare.importers.layouts import as_keyed, list_header
from speechpt.prepare.importers.lhotse import as_cuts, read_cuts
from speechpt.prepare.importers.listing import Listing
from speechpt.prepare.importers.locating import Finder
from speechpt.prepare.importers.names import SPEECH, role_of
from speechpt.prepare.importers.rows import listing_of_rows
from speechpt.prepare.importers.table import (
    Header,
    find_header,
    json_records,
    numbered_header,
    read_rows,
    read_sheets,
    split_line,
)
from speechpt.prepare.importers.toolkits import as_table
from speechpt.prepare.importers.values import are_sentences, names_files, no_paths, repeats, text_columns, title
from speechpt.util.text_files import read_text

WORKBOOKS = ("xlsx", "xlsm")
_CORPUS_LIST = re.compile(r"\.trans\.txt$|\.stm$|^(metadata|line_index|prompts)", re.IGNORECASE)


def read_list(path: Path, finder: Finder, chosen: Chosen = ()) -> Listing:
    refuse_pointer(path)
    listing = (_read_workbook if extension(path.name) in WORKBOOKS else _read_text_list)(path, finder, chosen)
    listing.entries = finder.with_full_paths(listing.entries)
    listing.files.add(str(path))
    return listing


def head(path: Path) -> list[str]:
    """Read the first lines of a file, ignoring errors: it may have nothing to do with the corpus."""
    with suppress(OSError, UserError):
        if extension(path.name) in WORKBOOKS:
            return max(read_sheets(path).values(), key=len, default=[])[:200]
        if path.is_file():
            with path.open("rb") as file:
                data = file.read(1 << 16)
            return data.decode(json.detect_encoding(data), "ignore").replace("\0", "").splitlines()[:200]
    return []


def is_named_as_transcripts(path: Path) -> bool:
    return role_of(path.stem) == SPEECH or _CORPUS_LIST.search(path.name) is not None


def meanings_in(path: Path, finder: Finder, chosen: Chosen) -> set[str]:
    """Return what a file seems to say about recordings, such as `text` or `speaker`, judging by its first lines."""
    try:
        if as_table(path, finder):
            return {"path", "text"}
    except UserError:  # which is said when the list is read
        return {"path", "text"}
    lines = as_keyed(head(path))
    if not (header := list_header(lines, finder, chosen)):
        return set()
    named = columns(header.names, chosen)
    cells = _first_cells(lines, header)
    if "text" in named and names_files(cells.get(UNUSED + header.names[named["text"]], [])):
        return set()
    at = finder.best(list(cells.values()))
    paths = cells.pop(list(cells)[at[0]]) if at else []
    is_sure = is_named_as_transcripts(path) or ("path" in named and len(named) > 1)
    if not is_sure and 2 * len(finder.found(paths)) <= len(set(paths)):
        return set()
    if header.is_ragged:
        return {"text" for key in text_columns(cells) if is_sure or are_sentences(cells[key])}
    return set(named) | {"text" for key in text_columns(cells) if _is_speech(key, cells[key])}


def _first_cells(lines: list[str], header: Header) -> dict[str, list[str]]:
    """Return the columns of a list's first lines, which may end within a row."""
    if header.separator != "json":
        rows = [split_line(line, header.separator) for line in lines[header.body :] if line.strip()]
        return {UNUSED + name: [row[n] if n < len(row) else "" for row in rows] for n, name in enumerate(header.names)}
    cells = defaultdict(list)
    for key, value in (pairs := re.findall(r'"([^"]{1,200})"\s*:\s*("(?:[^"\\]|\\.)*")', "\n".join(lines))):
        with suppress(ValueError):
            cells[UNUSED + key].append(json.loads(value))
    if len(cells) == len(pairs) and not columns(header.names):  # one object, whose keys are the recordings
        return {f"{UNUSED}id": [key for key, _ in pairs], f"{UNUSED}text": [own[0] for own in cells.values()]}
    return cells


def _is_speech(key: str, cells: list[str]) -> bool:
    """Tell speech from classes and the names of places or people, which a column of any name may hold."""
    if not are_sentences(cells):
        return role_of(title(key)) == SPEECH and not repeats(cells)
    return sum(cell.count(" ") > 1 or not cell.istitle() for cell in cells if cell) > sum(map(bool, cells)) / 2


def _read_text_list(path: Path, finder: Finder, chosen: Chosen) -> Listing:
    if table := as_table(path, finder):
        lines, files = table
        listing = _read_table(path, lines, Header(1, "\t", tuple(lines[0].split("\t"))), finder, chosen)
        listing.files.update(map(str, files))
        return listing
    lines = as_keyed(read_text(path).split("\n"))
    found = find_header(lines)
    keys = set(found.names) if found and found.separator == "json" else set()
    if {"supervisions", "tracks"} & keys:
        return read_cuts(json_records(path, lines))
    if keys & {"recording_id", "sources"} and (pair := _lhotse_pair(path)):
        listing = read_cuts(as_cuts(*(json_records(file, read_text(file).split("\n")) for file in pair)))
        listing.files.update(map(str, pair))
        return listing
    if not (header := list_header(lines, finder, chosen)):
        raise _no_paths(path, lines, chosen)
    listing = _read_table(path, lines, header, finder, chosen)
    if {"path", "text", "words"} <= keys:
        drafts = {(x["path"], x["text"]) for _, x in json_records(path, lines) if _is_as_transcribed(x)}
        listing.entries = [entry._replace(by_model=(entry.path, entry.text) in drafts) for entry in listing.entries]
    return listing


def _lhotse_pair(path: Path) -> list[Path]:
    """Return the files of supervisions and of recordings, if this is one of two that `lhotse prepare` wrote."""
    pair = [path.with_name(re.sub("supervisions|recordings", x, path.name)) for x in ("supervisions", "recordings")]
    return pair if pair[0] != pair[1] and all(map(Path.is_file, pair)) else []


def _is_as_transcribed(record: dict[str, Any]) -> bool:
    """Return whether an object is one of `speechpt transcribe --json`, whose text nobody has changed."""
    with suppress(KeyError, TypeError, AttributeError):
        heard = "".join(word["word"] for word in record["words"] if "confidence" in word)
        return isinstance(record["path"], str) and heard == "".join(record["text"].split())
    return False


def _read_workbook(path: Path, finder: Finder, chosen: Chosen) -> Listing:
    """Read each sheet that lists clips. A sheet's name may be its split."""
    sheets = read_sheets(path)
    headers = {name: list_header(lines, finder, chosen) for name, lines in sheets.items()}
    if not any(headers.values()):
        raise _no_paths(path, next(iter(sheets.values()), []), chosen)
    listing = Listing("a spreadsheet")
    otherwise = UNASSIGNED if any(split_named(name) for name in sheets if headers[name]) else None
    for name, header in headers.items():
        if header:
            sheet = _read_table(f"{path}, sheet {name}", sheets[name], header, finder, chosen)
            listing.extend(sheet, split_named(name) or otherwise)
        else:
            listing.left_out["the sheet has no column of audio paths"].append(name)
    return listing


def _read_table(path: Path | str, lines: list[str], header: Header, finder: Finder, chosen: Chosen) -> Listing:
    check_chosen(str(path), header.names, chosen)
    kind = {"json": "a JSON list", " ": "transcripts keyed by an id"}.get(header.separator, "a table")
    if header.separator == " " and header.is_ragged and len(header.names) == 2 and not chosen:
        header = header._replace(names=("path", "text"))
    return listing_of_rows(path, kind, header.names, read_rows(path, lines, header, chosen), finder, chosen)


def _no_paths(path: Path, lines: list[str], chosen: Chosen) -> UserError:
    if any(name and not name.isdecimal() for _, name in chosen) and lines:
        check_chosen(str(path), lines[0].split(numbered_header(lines).separator), chosen)
    return no_paths(path)
