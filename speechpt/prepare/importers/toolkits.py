"""Rewrite as a table the lists that have no header: NIST's STM, fairseq's manifests, and Kaldi's without `wav.scp`."""

import os
import re
from pathlib import Path

from speechpt.errors import UserError
from speechpt.prepare.importers.kaldi import read_optional
from speechpt.prepare.importers.locating import Finder
from speechpt.util.text_files import read_lines

_OURS = "orthography.txt"
_STM = re.compile(r"(\S+)\s+(\S+)\s+(\S+)\s+([\d.]+)\s+([\d.]+)(?:\s+<[^<>\s]*,[^<>\s]*>)?(.*)")


def as_table(path: Path, finder: Finder) -> tuple[list[str], list[Path]] | None:
    """Return tab-separated lines with a header, and the other files that they come from."""
    if path.suffix.lower() == ".stm":
        return _stm(path), []
    if path.name == "text" and os.path.isfile(path.with_name("segments")):
        return None if os.path.isfile(path.with_name("wav.scp")) else _kaldi(path, finder)
    if labels := _fairseq_labels(path):
        return _fairseq(path, labels)
    return None


def _fairseq_labels(path: Path) -> Path | None:
    """Return the labels beside a `.tsv`, unless speechpt wrote them: those may be a model's, or of parts of files."""
    if path.suffix != ".tsv" or any(map(os.path.isfile, (path.with_suffix(".report.txt"), path.with_name(_OURS)))):
        return None
    return next(filter(os.path.isfile, map(path.with_suffix, (".wrd", ".ltr"))), None)


def _row(*cells: str) -> str:
    return "\t".join('"' + " ".join(cell.replace('"', '""').split()) + '"' for cell in cells)


def _stm(path: Path) -> list[str]:
    rows = []
    for number, line in enumerate(map(str.strip, read_lines(path)), 1):
        if match := _STM.fullmatch(line):
            rows.append(match.groups())
        elif line and not line.startswith(";"):
            raise UserError(f"{path}, line {number}: write `recording channel speaker start end words`.")
    sides = {"1": "A", "2": "B"} if any(row[1] == "2" for row in rows) else {"1": "", "0": ""}
    return ["path\tchannel\tspeaker\tstart\tend\ttext", *(_row(x[0], sides.get(x[1], x[1]), *x[2:]) for x in rows)]


def _kaldi(path: Path, finder: Finder) -> tuple[list[str], list[Path]] | None:
    """The recordings are found by their ids. If none is, the utterances may have been cut already."""
    files = [path.with_name("segments"), path.with_name("utt2spk")]
    texts, segments, speakers = map(read_optional, (path, *files))
    places = {key: [*segments.get(key, key).split(), "", "", ""][:4] for key in segments | texts}
    if not finder.found(sorted({places[key][0] for key in segments})):
        return None
    rows = (
        _row(*x[:3], {"0": "A", "1": "B"}.get(x[3], ""), speakers.get(key, ""), texts.get(key, ""))
        for key, x in places.items()
    )
    return ["path\tstart\tend\tchannel\tspeaker\ttext", *rows], files


def _fairseq(path: Path, labels: Path) -> tuple[list[str], list[Path]] | None:
    root, *rows = [line for line in read_lines(path) if line.strip()] or [""]
    if "\t" in root.strip() or not rows or not all(re.fullmatch(r"[^\t]+\t\d+\s*", row) for row in rows):
        return None
    texts = list(read_lines(labels))
    if len(texts) < len(rows) or any(map(str.strip, texts[len(rows) :])):
        raise UserError(f"{path} lists {len(rows):,} clips, and {labels.name} has {len(texts):,} lines. Give each one.")
    if labels.suffix == ".ltr":
        texts = [text.replace(" ", "").replace("|", " ") for text in texts]
    names = (os.path.join(root.strip(), row.partition("\t")[0]) for row in rows)
    return ["path\ttext", *(f"{name}\t{_row(text)}" for name, text in zip(names, texts, strict=False))], [labels]
