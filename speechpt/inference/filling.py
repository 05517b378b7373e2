"""Write a model's words into the empty annotations of a recording's ELAN or Praat file, in a copy."""

import bisect
import os
import shlex
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from speechpt.audio.scan import extension
from speechpt.errors import UserError
from speechpt.inference.inputs import Inputs
from speechpt.prepare.importers.documents import Document, Tier
from speechpt.prepare.importers.elan import read_elan
from speechpt.prepare.importers.grids import read_grid
from speechpt.prepare.importers.locating import MEDIA, AudioIndex, stem_of
from speechpt.prepare.importers.matching import Match, match_by_link, match_by_name
from speechpt.prepare.importers.names import SPEECH, role_of
from speechpt.prepare.importers.notation import has_words
from speechpt.prepare.importers.tiers import is_asked_for, voice_of
from speechpt.text.decoding import Word, text_of
from speechpt.text.drafts import is_helper_tier, mark_of, marks_tier
from speechpt.text.elan import ASSOCIATION, Eaf
from speechpt.text.textgrid import Grid, Interval, escaped, format_grid, interval_tier
from speechpt.util.console import count, say

LONGEST_INTERVAL = 60.0  # seconds. In Praat, a longer empty one is a part that nobody has divided yet.
_SUBDIVISIONS = ("Time_Subdivision", "Symbolic_Subdivision")

WordsBetween = Callable[[float, float], Sequence[Word]]


class Blank(NamedTuple):
    """A recording's file of annotations, and the tiers in it that are to be filled."""

    path: Path
    origin: float  # the second of the recording at which the file's time is 0
    tiers: list[str]


def find_blanks(inputs: Inputs, kind: str | None, asked: str | None) -> tuple[str, dict[int, Blank]]:
    """Return the format, by default that of the files found, and each row's file. A row without one is a failure."""
    found: dict[str, dict[int, list[tuple[str, Match]]]] = {"eaf": defaultdict(list), "textgrid": defaultdict(list)}
    rows_by_folder = defaultdict(dict)  # type: dict[str, dict[str, int]]
    for row, clip in enumerate(inputs.clips):
        if "://" not in clip.file:
            rows_by_folder[os.path.dirname(path := os.path.abspath(clip.file))][path] = row
    for folder, rows in rows_by_folder.items():
        paths = [os.path.join(folder, name) for name in sorted(os.listdir(folder)) if not name.startswith(".")]
        index = AudioIndex(path for path in paths if extension(path) in MEDIA or path in rows)
        for path in (path for path in paths if extension(path) in found):
            if match := _recording_of(path, index):
                for same in filter(rows.__contains__, index.formats_of(match.recording)):
                    found[extension(path)][rows[same]].append((path, match))
    kind = kind or max(found, key=lambda kind: len(found[kind]))
    blanks = {}
    for row, clip in enumerate(inputs.clips):
        try:
            blanks[row] = _blank(clip.file, found[kind][row], kind, asked)
        except UserError as error:
            if len(inputs.clips) == 1:
                raise
            inputs.refuse(row, str(error).rstrip("."))
    if not blanks:
        raise UserError("no recording has a file that can be filled, as said above.")
    return kind, blanks


def _recording_of(path: str, index: AudioIndex) -> Match | None:
    by_name = match_by_name(path, index)
    try:
        return match_by_link(path, read_elan(Path(path)).media, index, by_name) if extension(path) == "eaf" else by_name
    except UserError:  # which is said again if the file is needed
        return by_name


def _blank(recording: str, files: list[tuple[str, Match]], kind: str, asked: str | None) -> Blank:
    named = [x for x in files if stem_of(os.path.splitext(x[0])[0]) == stem_of(recording)]
    if not files:
        name = ".eaf file" if kind == "eaf" else "TextGrid"
        raise UserError(f"no {name} beside {recording} has its name or links it. Put one there, or leave out --fill.")
    if len(files := named or files) > 1:
        raise UserError(f"both {files[0][0]} and {files[1][0]} belong to {recording}. Give one the recording's name.")
    path, match = Path(files[0][0]), files[0][1]
    if kind == "eaf":
        document, eaf = read_elan(path), _open_eaf(path)
        tiers = [tier for tier in document.tiers if _empty_annotations(eaf, document, tier)]
        return Blank(path, match.origin, _chosen(path, tiers, document.tiers, asked, has_speakers=True))
    grid = read_grid(path)
    every = [Tier(tier.name) for tier in grid.tiers if not tier.has_points]
    return Blank(path, 0, _chosen(path, every, every, asked, has_speakers=False))


def _chosen(path: Path, fillable: list[Tier], every: list[Tier], asked: str | None, has_speakers: bool) -> list[str]:
    """Return the tiers for the spoken words. A translation's empty annotations are not for a recogniser to fill."""
    if asked:
        if not any(is_asked_for(tier.name, asked) for tier in every):
            raise UserError(f"{path} has no tier {asked}. Its tiers are: {', '.join(x.name for x in every)[:300]}.")
        return [tier.name for tier in fillable if is_asked_for(tier.name, asked)]
    is_ours = any(is_helper_tier(tier.name) and role_of(tier.name) != SPEECH for tier in every)
    every = [tier for tier in every if not (is_ours and is_helper_tier(tier.name))]
    spoken = [tier for tier in every if role_of(tier.name) == SPEECH]
    spoken = [x for x in spoken if not any(x.parent == other.name for other in spoken)]
    spoken = spoken or [tier for tier in every if role_of(tier.name) is None and not tier.parent]
    chosen = [tier for tier in spoken if any(tier is x for x in fillable)]
    voices = {voice_of(tier) for tier in spoken} - {None}
    if (len(spoken) > 1 and chosen and not (has_speakers and len(voices) == len(spoken))) or (fillable and not spoken):
        names = [tier.name for tier in chosen or fillable]
        raise UserError(
            f"it is not clear which tiers of {path} are for the spoken words: {', '.join(names)[:300]}. Name them, "
            f"with commas between, as in --tier {shlex.quote(names[0])}."
        )
    return [tier.name for tier in chosen]


def filled(blank: Blank, words: Sequence[Word], frame_seconds: float, folder: Path) -> str:
    """Return the copy, which will lie in `folder`. Each word goes to the annotations that its middle is in."""
    middles = [(word.start + word.end) / 2 * frame_seconds - blank.origin for word in words]

    def between(start: float, end: float) -> Sequence[Word]:
        return words[bisect.bisect_left(middles, start) : bisect.bisect_left(middles, end)]

    if extension(blank.path.name) == "eaf":
        text, drafts = _filled_eaf(blank, between, folder)
    else:
        grid, drafts = _filled_grid(read_grid(blank.path), blank, between)
        text = format_grid(grid)
    where = f" on {', '.join(blank.tiers)}" if blank.tiers else ""
    say(f"Writing {count(drafts, 'draft')}{where} in a copy of {blank.path}.")
    return text


def _text(words: Sequence[Word]) -> str:
    return " ".join(text_of(words).split())


def _open_eaf(path: Path) -> Eaf:
    """Parse a file that `read_elan` has accepted, with its comments."""
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True, insert_pis=True))
    try:
        return Eaf(ElementTree.fromstring(path.read_bytes().lstrip(), parser))
    except ElementTree.ParseError as error:
        raise UserError(f"{path} is not whole XML ({error}). Open it in ELAN, and save it again.") from None


def _empty_annotations(eaf: Eaf, document: Document, tier: Tier) -> list[tuple[float, float, str, str]]:
    """Return the times, id and parent's id of each. ELAN stores none under a parent until something is typed."""
    if tier.name not in eaf.tiers or eaf.constraint_of(tier.name) in _SUBDIVISIONS:
        return []
    empty = [(x.start, x.end, x.key, "") for x in tier.annotations if not x.text.strip() and not x.fault]
    if eaf.constraint_of(tier.name) == ASSOCIATION:
        known = eaf.children(tier.name)
        parents = (x for other in document.tiers if other.name == tier.parent for x in other.annotations)
        empty += [(x.start, x.end, "", x.key) for x in parents if x.key not in known and not x.fault]
    return empty


def _filled_eaf(blank: Blank, between: WordsBetween, folder: Path) -> tuple[str, int]:
    document, eaf = read_elan(blank.path), _open_eaf(blank.path)
    total = 0
    for tier in (tier for tier in document.tiers if tier.name in blank.tiers):
        drafts = {}
        for start, end, key, parent in _empty_annotations(eaf, document, tier):
            if text := _text(between(start, end)):
                key = key or eaf.add_associated(tier.name, parent, "")
                eaf.set_text(key, text)
                drafts[key] = text
        if drafts:
            eaf.mark_drafts(tier.name, drafts)
        total += len(drafts)
    eaf.move_links(blank.path.parent, folder)
    return eaf.text(), total


def _filled_grid(grid: Grid, blank: Blank, between: WordsBetween) -> tuple[Grid, int]:
    """Praat's pauses are empty intervals too, and on one speaker's tier so is all that the others say."""
    spoken = [x for x in grid.tiers if not x.has_points and role_of(x.name) in (SPEECH, None)]
    tiers, total, undivided = list(grid.tiers), 0, 0
    for index, tier in enumerate(grid.tiers):
        if tier.name not in blank.tiers or tier.has_points:
            continue
        others = (x for other in spoken if other is not tier and not is_helper_tier(other.name) for x in other.items)
        own = {x[:2] for x in tier.items}  # an interval with the same ends is about the same speaker
        taken = {
            word for x in others if has_words(x.text) and x[:2] not in own for word in between(x.start, x.end or 0)
        }
        items, marks = list(tier.items), []
        for number, (start, end, text) in enumerate(tier.items):
            words = () if text.strip() else between(start, end or 0)
            if words and (end or 0) - start > LONGEST_INTERVAL:
                undivided += 1
            elif 2 * sum(word in taken for word in words) < len(words):
                items[number] = Interval(start, end, escaped(_text(words)))
                marks.append(Interval(start, end, mark_of(_text(words))))
        tiers[index] = tier._replace(items=items)
        total += len(marks)
        if marks:
            name = marks_tier(tier.name)
            at = next((n for n, x in enumerate(tiers) if x.name == name and not x.has_points), len(tiers))
            earlier = [x for other in tiers[at : at + 1] for x in other.items if x.text]
            tiers[at : at + 1] = [interval_tier(name, tier.start, tier.end, _merged(earlier, marks))]
    if undivided:
        say(f"Leaving {count(undivided, 'interval')} of over {LONGEST_INTERVAL:g} s empty. Divide them in Praat first.")
    return grid._replace(tiers=tiers), total


def _merged(earlier: list[Interval], marks: list[Interval]) -> list[Interval]:
    """Return the new marks, and the earlier ones around them. One whose ends differ keeps its largest free part."""
    starts = [mark.start for mark in marks]
    kept = []
    for start, end, text in earlier:
        near = marks[max(0, bisect.bisect(starts, start) - 1) : bisect.bisect_left(starts, end or 0)]
        edges = [start, *(min(max(time or 0, start), end or 0) for mark in near for time in mark[:2]), end or 0]
        kept.append(Interval(*max(zip(edges[::2], edges[1::2], strict=True), key=lambda x: x[1] - x[0]), text))
    return sorted([*marks, *kept])
