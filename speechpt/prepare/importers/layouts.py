"""Find a list's header, or supply one for a known layout that has none."""

import os
from collections.abc import Sequence
from pathlib import Path

from speechpt.audio.clips import EXTENSIONS, mentions_audio
from speechpt.prepare.importers.columns import Chosen, columns
from speechpt.prepare.importers.table import (
    HEADER_LINES,
    HEADER_WIDTH,
    Header,
    find_header,
    numbered_header,
    split_line,
)

_FLEURS = ("sentence number", "path", "raw text", "text", "letters", "samples", "gender")


def list_header(path: Path, lines: Sequence[str], audio_root: Path | None, chosen: Chosen = ()) -> Header | None:
    header = find_header(lines, chosen)
    if dict(chosen).get("path", "").isdecimal():  # a cell that happens to be a column's name is no header
        return header if header and header.body <= 1 and len(columns(header.names)) > 1 else numbered_header(lines)
    named = columns(header.names, chosen) if header else {}
    if "path" in named or (header and dict(chosen).get("path")):
        return header
    if header and "recording" in named and "text" in named:  # transcripts keyed by their files' names
        index = named["recording"]
        return header._replace(names=(*header.names[:index], "path", *header.names[index + 1 :]))
    root = audio_root or path.parent
    folder = root if root.name == "wavs" else root / "wavs"
    if os.path.isdir(folder):
        return _fleurs_header(lines) or _ljspeech_header(lines, folder)
    return _fleurs_header(lines) or _path_and_words(lines) or _ljspeech_header(lines, root, "|")


def _fleurs_header(lines: Sequence[str]) -> Header | None:
    row = split_line(lines[0].rstrip(), "\t") if lines else []
    fits = len(row) == len(_FLEURS) and mentions_audio(row[1]) and row[4].endswith("|")
    return Header(0, "\t", _FLEURS) if fits else None


def _path_and_words(lines: Sequence[str]) -> Header | None:
    """Recognise two columns with no header: a path, and a sentence rather than a manifest's length."""
    for separator in "\t|":
        rows = [line.split(separator) for line in lines[:HEADER_LINES] if line.strip()]
        if rows and all(len(row) == 2 and mentions_audio(row[0]) for row in rows):
            return Header(0, separator, ("path", "text")) if any(" " in row[1].strip() for row in rows) else None
    return None


def _ljspeech_header(lines: Sequence[str], folder: Path, separators: str = "|\t;,") -> Header | None:
    """Recognise LJSpeech's layout: no header, and a file's stem followed by `|` or a sentence."""
    for separator in separators:
        rows = [split_line(line[:HEADER_WIDTH], separator) for line in lines[:HEADER_LINES]]
        clips = [row for row in rows if any(row[1:]) and _is_recording(f"{folder}/{row[0]}")]
        if clips and (separator == "|" or all(" " in row[1] for row in clips[:3])):
            # A third column that is far shorter than the second is a speaker, not the normalised text.
            second = sum(len(row[1]) for row in clips)
            third = sum(len(row[2]) for row in clips if len(row) > 2)
            names = ("path", "transcript", "text") if 2 * third >= second else ("path", "text", "speaker")
            body = next(index for index, row in enumerate(rows) if any(row[1:]))
            return Header(body, separator, names if third else ("path", "text"))
    return None


def _is_recording(stem: str) -> bool:
    return any(os.path.isfile(f"{stem}.{extension}") for extension in EXTENSIONS)
