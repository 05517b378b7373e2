"""Read Kaldi's data folders: `wav.scp`, and `segments`, `text` and `utt2spk` where they exist."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from speechpt.errors import UserError
from speechpt.prepare.importers.listing import Entry, Listing, with_full_paths
from speechpt.prepare.importers.pipes import NotReproduced, resolve
from speechpt.prepare.importers.times import span
from speechpt.util.text_files import read_text


def read_kaldi(scp: Path, audio_root: Path | None) -> Listing:
    listing = Listing("a Kaldi folder")
    recordings = read_keyed(scp)
    for name, (command, number) in recordings.items():
        if not command:
            raise UserError(f"{scp}, line {number}: {name[:200]!r} is alone. Write an id, a space and a path or pipe.")
    texts, speakers = (_read_optional(scp.with_name(name)) for name in ("text", "utt2spk"))
    segments = scp.with_name("segments")
    utterances = _segments(segments) if os.path.isfile(segments) else ((name, name, None, None) for name in recordings)
    for utterance, recording, times, channel in utterances:
        text = texts.pop(utterance, None)
        try:
            if recording not in recordings:
                raise NotReproduced(f"its recording is not in {scp.name}")
            audio = resolve(recordings[recording][0])
            if times is not None:
                audio = audio.cut(*times)
            if channel is not None:
                audio = audio.pick(channel)
        except NotReproduced as reason:
            listing.left_out[str(reason)].append(utterance)
        else:
            speaker = speakers.get(utterance)
            listing.entries.append(Entry(audio.path, audio.start, audio.end, audio.channel, text, speaker))
    if texts:
        listing.left_out["it has a line in `text` but no audio"] += texts
    listing.entries = with_full_paths(listing.entries, scp, audio_root)
    return listing


def _segments(path: Path) -> Iterator[tuple[str, str, tuple[float, float | None], int | None]]:
    for utterance, (rest, number) in read_keyed(path).items():
        where = f"{path}, line {number}"
        if not (match := re.fullmatch(r"(\S+)\s+(\S+)\s+(\S+)(?:\s+(\d{1,3}))?", rest)):
            raise UserError(f"{where}: write the utterance, the recording, the start, the end and at most a channel.")
        yield utterance, match[1], span(where, match[2], match[3]), int(match[4]) if match[4] else None


def _read_optional(path: Path) -> dict[str, str]:
    return {key: rest for key, (rest, _) in read_keyed(path).items() if rest} if os.path.isfile(path) else {}


def read_keyed(path: Path) -> dict[str, tuple[str, int]]:
    """Map each line's id to the rest of the line and the line's number."""
    keyed: dict[str, tuple[str, int]] = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if match := re.fullmatch(r"(\S+)\s*(.*)", line.strip()):
            key, rest = match.groups()
            earlier, first = keyed.setdefault(key, (rest, number))
            if earlier != rest:
                raise UserError(f"{path}, line {number}: {key[:200]!r} has another value on line {first}. Remove one.")
    return keyed
