"""Read transcripts beside the audio: LibriSpeech's `*.trans.txt`, or a `.txt` or `.lab` file for each clip."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from speechpt.errors import UserError
from speechpt.prepare.importers.kaldi import read_keyed
from speechpt.util.console import count, say
from speechpt.util.text_files import read_text

_TIMED = re.compile(r"(\d+(?:[.,]\d+)?)\s+(\d+(?:[.,]\d+)?)(?:\s+(.*))?")
_SILENCE = ("sil", "sp", "pau", "h#")


def transcripts_beside(root: Path, audio: Sequence[str], others: Sequence[str]) -> dict[str, str]:
    """Return each clip's transcript, where it has one. All names are POSIX paths relative to `root`."""
    folders = {posixpath.dirname(name) for name in audio}
    listed: dict[str, tuple[str, str]] = {}  # by a clip's stem: its `*.trans.txt` file and its words
    files = defaultdict(list)  # by a clip's stem or name
    errors = []
    for name in others:
        if name.lower().endswith(".trans.txt") and posixpath.dirname(name) in folders:
            try:
                for utterance, (words, _) in read_keyed(root / name).items():
                    listed[posixpath.join(posixpath.dirname(name), utterance)] = name, " ".join(words.split())
            except UserError as error:
                errors.append(str(error))
        elif name.lower().endswith((".txt", ".lab")):
            files[name[:-4].removesuffix(".normalized")].append(name)

    transcripts = {}
    for name in audio:
        stem = posixpath.splitext(name)[0]
        found = dict([listed[stem]]) if stem in listed else {}  # words by file
        try:
            for file in sorted({*files.get(stem, ()), *files.get(name, ())}, key=_is_lab):
                words, timed = _read_words(root / file)
                if words and not (found and timed and _is_lab(file)):  # a timed `.lab` may hold an aligner's phones
                    found[file] = words
            if len(set(found.values())) > 1:
                raise UserError(f"{root / name} has different transcripts in {' and '.join(found)}. Keep one of them.")
            if words := next(iter(found.values()), ""):
                transcripts[name] = words
        except UserError as error:
            errors.append(str(error))
    if errors:
        say(f"Warning: {count(len(errors), 'transcript')} cannot be used. The first: {errors[0]}")
    return transcripts


def _is_lab(file: str) -> bool:
    return file.lower().endswith(".lab")


def _read_words(path: Path) -> tuple[str, bool]:
    """Return the words as one line, and whether the file gave their times."""
    lines = [line.strip() for line in read_text(path).split("\n")]
    lines = [line for line in lines if line and not line.startswith("\\\t")]  # Audacity's frequency ranges
    timed = [match for line in lines if (match := _TIMED.fullmatch(line))]
    if not timed or len(timed) < len(lines) or not _are_times(timed):
        return " ".join(" ".join(lines).split()), False
    labels = (re.sub(r"\s-\d+\.\d+$", "", match[3] or "").strip() for match in timed)  # HTK adds a log likelihood
    return " ".join(" ".join(label for label in labels if label not in _SILENCE).split()), True


def _are_times(lines: list[re.Match[str]]) -> bool:
    """Tell start and end times from a sentence that happens to begin with two numbers."""
    start, end = lines[0][1], lines[-1][2]
    first, last = (float(time.replace(",", ".")) for time in (start, end))
    if end.isdigit() and "\t" not in lines[0][0]:  # samples, or HTK's units of 100 ns
        return first < last and last >= (1000 if first == 0 else 10_000)
    return first <= last and (first == 0 or len(lines) > 1 or "\t" in lines[0][0])
