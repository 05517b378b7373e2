"""Read lists with a row for each clip: NeMo, Common Voice, FLEURS, LJSpeech, metadata files and people's own tables."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from speechpt.data.split_names import UNASSIGNED, split_named
from speechpt.errors import UserError
from speechpt.prepare.importers.columns import Chosen, check_chosen
from speechpt.prepare.importers.kaldi import read_keyed
from speechpt.prepare.importers.layouts import list_header
from speechpt.prepare.importers.lhotse import read_cuts
from speechpt.prepare.importers.listing import Entry, Listing
from speechpt.prepare.importers.locating import AudioNotFound, with_full_paths
from speechpt.prepare.importers.rows import listing_of_rows
from speechpt.prepare.importers.spreadsheets import read_sheets
from speechpt.prepare.importers.table import HEADER_LINES, Header, find_header, json_records, numbered_header, read_rows
from speechpt.util.text_files import read_text

_ID_AND_WORDS = re.compile(r"[\w.-]+(\s+[^\t]*)?")


def read_list(path: Path, audio_root: Path | None, chosen: Chosen = ()) -> Listing:
    lines = read_text(path).split("\n")
    found = find_header(lines)
    if found and found.separator == "json" and {"supervisions", "tracks"} & set(found.names):
        listing = read_cuts(json_records(path, lines))
    elif header := list_header(path, lines, audio_root, chosen):
        listing = _read_table(path, lines, header, chosen)
    else:
        return _read_keyed_transcripts(path, lines, audio_root, chosen)
    if found and found.separator == "json" and {"path", "text", "words"} <= set(found.names):
        drafts = {(x["path"], x["text"]) for _, x in json_records(path, lines) if _is_as_transcribed(x)}
        listing.entries = [entry._replace(by_model=(entry.path, entry.text) in drafts) for entry in listing.entries]
    listing.entries = with_full_paths(listing.entries, path, audio_root)
    return listing


def _is_as_transcribed(record: dict[str, Any]) -> bool:
    """Return whether an object is one of `speechpt transcribe --json`, whose text nobody has changed."""
    with suppress(KeyError, TypeError, AttributeError):
        heard = "".join(word["word"] for word in record["words"] if "confidence" in word)
        return isinstance(record["path"], str) and heard == "".join(record["text"].split())
    return False


def read_workbook(path: Path, audio_root: Path | None, chosen: Chosen) -> Listing:
    """Read each sheet that lists clips. A sheet's name may be its split."""
    sheets = read_sheets(path)
    headers = {name: list_header(path, lines, audio_root, chosen) for name, lines in sheets.items()}
    if not any(headers.values()):
        raise _no_paths(path, next(iter(sheets.values()), []), chosen)
    listing = Listing("a spreadsheet")
    otherwise = UNASSIGNED if any(split_named(name) for name in sheets if headers[name]) else None
    for name, header in headers.items():
        if header:
            listing.extend(
                _read_table(f"{path}, sheet {name}", sheets[name], header, chosen), split_named(name) or otherwise
            )
        else:
            listing.left_out["the sheet has no column of audio paths"].append(name)
    listing.entries = with_full_paths(listing.entries, path, audio_root)
    return listing


def _read_table(path: Path | str, lines: list[str], header: Header, chosen: Chosen) -> Listing:
    check_chosen(str(path), header.names, chosen)
    kind = "a JSON list" if header.separator == "json" else "a table"
    return listing_of_rows(path, kind, read_rows(path, lines, header, chosen), chosen, "audio_filepath" in header.names)


def _read_keyed_transcripts(path: Path, lines: list[str], audio_root: Path | None, chosen: Chosen) -> Listing:
    """Read lines of a file's name and its words, as in MLS's `transcripts.txt`."""
    top = [line.strip() for line in lines[:HEADER_LINES] if line.strip()]
    if chosen or not any(" " in line for line in top) or not all(map(_ID_AND_WORDS.fullmatch, top)):
        raise _no_paths(path, lines, chosen)
    entries = [Entry(name, text=words or None) for name, (words, _) in read_keyed(path).items()]
    try:
        return Listing("transcripts keyed by an id", with_full_paths(entries, path, audio_root))
    except AudioNotFound as error:
        raise AudioNotFound(f"{error} If its lines do not begin with the audio's name, give --columns.") from None


def _no_paths(path: Path, lines: list[str], chosen: Chosen) -> UserError:
    if any(name and not name.isdecimal() for _, name in chosen) and lines:
        check_chosen(str(path), lines[0].split(numbered_header(lines).separator), chosen)
    return UserError(
        f"{path}, line 1: no column of audio paths. Say what the columns mean, by name or by number, as in "
        "--columns path=1,text=2, or begin the table with a header such as `path,text`."
    )
