"""Match a transcript's file to its recording: by its link, then by its name beside it, then by its name anywhere."""

import itertools
import os
import re
from typing import NamedTuple

from speechpt.audio.clips import EXTENSIONS
from speechpt.audio.scan import extension
from speechpt.errors import UserError
from speechpt.prepare.importers.documents import Media
from speechpt.prepare.importers.locating import AudioIndex, folded, stem_of


class Match(NamedTuple):
    recording: str
    ending: str = ""  # what the file's name has after the recording's, such as `.en.srt`
    origin: float = 0  # the second of the recording at which the file's time is 0


def match_by_name(path: str, index: AudioIndex, ending: str = "") -> Match | None:
    """Find the recording whose name is the longest start of the file's, or all that comes before `ending`."""
    folder, name = os.path.split(path)
    cuts = [x.start() for x in re.finditer(r"[._ -]+(?=[^\W\d_])|\.(?=[^.]*$)", name) if x.start()]
    for cut in [len(name) - len(ending)] if ending else reversed(cuts):
        if recording := index.find(os.path.join(folder, name[:cut])):
            return Match(recording, name[cut:])
    return None


def match_by_link(path: str, media: list[Media], index: AudioIndex, by_name: Match | None) -> Match | None:
    """Follow the links of an ELAN file, and take the offset of the one that leads to the recording.

    A recording of the file's own name beside it comes before a namesake of a link in some other folder.
    """
    folder = os.path.dirname(path)
    links = [(os.path.normpath(os.path.join(folder, x)), link) for link in media for x in link.paths]
    beside = [(os.path.join(folder, os.path.basename(x)), link) for x, link in links]
    own = by_name.recording if by_name else ""

    def exact(target: str) -> str | None:
        return target if extension(target) in EXTENSIONS and os.path.isfile(target) else None

    ways = [(exact, links), (index.at, links + beside)]
    if os.path.dirname(own) != folder:
        ways.append((index.near, beside))
    found = [
        (recording, link, target) for find, targets in ways for target, link in targets if (recording := find(target))
    ]
    if found:
        ranks = [(x != own, not link.is_audio, extension(x) != extension(target)) for x, link, target in found]
        recording, link, _ = found[ranks.index(min(ranks))]
        return Match(recording, by_name.ending if by_name and recording == own else "", link.origin)
    return by_name and renamed(path, media, by_name)


def microphones_of(path: str, media: list[Media], index: AudioIndex) -> list[Match]:
    """Return the sound files that an ELAN file links, if there are several. One that is lost is placed beside it."""
    links = {os.path.splitext(link.paths[0])[0]: link for link in media if link.is_audio and link.paths}
    return [
        match_by_link(path, [link], index, None)
        or Match(os.path.join(os.path.dirname(path), os.path.basename(link.paths[0])))
        for link in (links.values() if len(links) > 1 else ())
    ]


def named_after(speaker: str, microphones: list[Match]) -> Match | None:
    """Return the one recording whose name or folder has the most of a speaker's, as `day1_al.wav` has of `Al Li`."""

    def parts(name: str) -> set[str]:
        words = re.findall(r"[^\W_]+", folded(name))
        return {x for x in words if not x.isdecimal()} | set(map("".join, itertools.pairwise(words)))

    names = (f"{os.path.basename(os.path.dirname(x.recording))}/{stem_of(x.recording)}" for x in microphones)
    scores = [len(parts(speaker) & parts(name)) for name in names]
    return microphones[scores.index(max(scores))] if any(scores) and scores.count(max(scores)) == 1 else None


def renamed(path: str, media: list[Media], by_name: Match) -> Match:
    """Give a recording that was found by its name the offset of the link that must stand for it."""
    same = [link for link in media if any(stem_of(x) == stem_of(by_name.recording) for x in link.paths)]
    origins = {link.origin for link in same or [link for link in media if link.is_audio] or media}
    if len(origins) > 1:
        raise UserError(
            f"{path} links recordings with different offsets, and none is named {os.path.basename(by_name.recording)}. "
            "Link that recording in ELAN, under Edit > Linked Files."
        )
    return by_name._replace(origin=origins.pop() if origins else 0)
