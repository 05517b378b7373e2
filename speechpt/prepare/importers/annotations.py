"""Turn a corpus's files of timed text into labelled segments, and name each tier and line that gives none."""

import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from speechpt.audio.scan import extension
from speechpt.errors import UserError
from speechpt.prepare.importers.documents import Annotation, Document, Tier
from speechpt.prepare.importers.drafts import DRAFT
from speechpt.prepare.importers.listing import Entry, Listing, Stated
from speechpt.prepare.importers.matching import Match, named_after
from speechpt.prepare.importers.names import OTHER, role_of
from speechpt.prepare.importers.tiers import TierChoice, are_rivals, is_asked_for, utterances, voice_of
from speechpt.prepare.importers.transcripts import FORMATS, PLAIN, SUBTITLES
from speechpt.util.console import say

BETTER = "its recording has a better transcript"
TWO_VERSIONS = "another file annotates the same speech. Keep one, or give it as the source"
COMPLETED = "a copy of it has been filled in, and is taken"
CHOOSE_A_FOLDER = "Give the folder that has the spoken words as the source, and the recordings' with --audio-root."


class Annotated(NamedTuple):
    """A file of timed text, and its recording."""

    name: str  # its path from the source
    document: Document
    match: Match
    microphones: Sequence[Match] = ()  # the sound files that it links, if any of them could be a speaker's own


def list_annotations(files: list[Annotated], asked: str | None, longest: float) -> Listing:
    """`asked` is the value of `--tier`. Words are joined into utterances of at most `longest` seconds."""
    listing = Listing("")
    by_recording = defaultdict(list)
    for file in files:
        by_recording[file.match.recording].append(file)
    by_format = defaultdict(list)
    best_files = {recording: _best_files(own, asked) for recording, own in by_recording.items()}
    # A language that stands beside the original subtitles of one recording is a translation for the others too.
    originals = [x for x, best in best_files.items() if best[0].document.is_subtitles and _is_original(best[0])]
    translations = {_language(x) for recording in originals for x in by_recording[recording] if not _is_original(x)}
    for recording, own in by_recording.items():
        best = best_files[recording]
        if not asked and _language(best[0]) in translations:
            listing.left_out["its language is that of translations (--tier takes it)"] += (x.name for x in own)
            continue
        by_format["subtitles" if best[0].document.is_subtitles else extension(best[0].name)].append(best)
        for file in own:
            if not any(file is x for x in best):
                listing.left_out[BETTER].append(file.name)
    choices = [TierChoice({x.name: x.document for own in groups for x in own}, asked) for groups in by_format.values()]
    if choices and all(choice.finds_nothing for choice in choices):
        raise choices[0].ask(
            f"no tier with text is named {asked}" if asked else "no tier is known to be the transcript"
        )
    for choice, groups in zip(choices, by_format.values(), strict=True):
        for group in groups:
            taken = _without_other_versions(group, choice, listing)
            for file in group:
                if file.name in taken:
                    _list_file(file, taken[file.name], choice, longest, listing)
    return listing


def _language(file: Annotated) -> str:
    """Return what the name of a file of subtitles has between its recording's and its extension."""
    return file.match.ending.rpartition(".")[0].strip("._- ") if extension(file.name) in SUBTITLES else ""


def _is_original(file: Annotated) -> bool:
    return not _language(file) or _language(file).endswith("-orig")  # as yt-dlp names the spoken language


def _best_files(files: list[Annotated], asked: str | None) -> list[Annotated]:
    """Return a recording's files of the best format. The language in a name such as `a.en.srt` becomes its tier's."""
    for file in files:
        for tier in file.document.tiers:
            tier.name = f"{_language(file)} {tier.name}".strip() if _language(file) else tier.name

    def rank(file: Annotated) -> tuple:
        names = [x.name for x in file.document.tiers if any(y.text.strip() and not y.is_draft for y in x.annotations)]
        is_wanted = any(name and is_asked_for(name, asked) for name in names) if asked else bool(names)
        is_translation = role_of(_language(file), abbreviations=False) == OTHER
        format_rank = FORMATS.index(extension(file.name)) if extension(file.name) in FORMATS else len(FORMATS)
        return not is_wanted, is_translation, not (_is_original(file) or asked), format_rank

    best = min(map(rank, files))
    return [file for file in files if rank(file) == best]


def _without_other_versions(group: list[Annotated], choice: TierChoice, listing: Listing) -> dict[str, list[Tier]]:
    """Return the tiers to take, by file. Files may share a recording, but not the same speech in it."""
    taken = {file.name: choice.taken(file.name) for file in group}
    if len(group) == 1:
        return taken
    if group[0].document.is_subtitles and len({tier.name for tiers in taken.values() for tier in tiers}) > 1:
        raise choice.ask(f"{os.path.basename(group[0].match.recording)} has subtitles in several languages")

    def as_one(file: Annotated) -> Tier:
        origin, tiers = file.match.origin, taken[file.name]
        moved = [x._replace(start=x.start + origin, end=x.end + origin) for tier in tiers for x in tier.filled]
        return Tier("", moved, (voice_of(tiers[0]) or "") if len(tiers) == 1 else "")

    wholes = {file.name: as_one(file) for file in group}
    ordered = sorted(group, key=lambda file: (not file.match.ending, len(file.match.ending), file.name))
    for number, first in enumerate(ordered):
        for other in ordered[number + 1 :]:
            one, two = wholes[first.name], wholes[other.name]
            if other.name in taken and are_rivals(one, two, least=True):
                if _completes(other, two, first, one) or _completes(first, one, other, two):
                    earlier, later = (first, other) if _completes(other, two, first, one) else (other, first)
                    if taken.pop(earlier.name, None) is not None:
                        listing.left_out[COMPLETED].append(f"{earlier.name} (for {later.name})")
                    continue
                is_known = len(first.match.ending) not in (0, len(other.match.ending))
                is_copy = [x[:3] for x in one.annotations] == [x[:3] for x in two.annotations]
                if not is_copy and group[0].document.is_subtitles and first.match.ending == other.match.ending:
                    raise UserError(f"{first.name} and {other.name} are for the same speech. {CHOOSE_A_FOLDER}")
                for file, rival in [(other, first)] + [(first, other)] * (not is_known and not is_copy):
                    if taken.pop(file.name, None) is not None:
                        listing.left_out[TWO_VERSIONS].append(f"{file.name} (and {rival.name})")
    return taken


def _completes(copy: Annotated, its_text: Tier, original: Annotated, text: Tier) -> bool:
    """Return whether a file has all the labels of another and more, or as many in a copy that `--fill` made."""
    new, old = (Counter(x.text for x in tier.annotations if not x.is_draft) for tier in (its_text, text))
    was_filled = copy.document.has_marks and not original.document.has_marks
    return not copy.document.is_subtitles and (new > old or (was_filled and new.total() >= old.total()))


def _own_recordings(file: Annotated, taken: list[Tier]) -> dict[str, Match]:
    """Return the recording of each speaker, where each has a microphone."""
    if not file.microphones or not taken:
        return {}
    speakers = {voice_of(tier) or tier.name for tier in taken if tier.filled}
    own = {x: match for x in speakers if (match := named_after(x, list(file.microphones)))}
    voices = speakers | set(filter(None, map(voice_of, file.document.tiers))) if any(map(voice_of, taken)) else speakers
    if len(set(own.values())) == len(speakers) or len(voices) < 2:
        return own
    names = [os.path.basename(x.recording) for x in file.microphones if os.path.isfile(x.recording)]
    if len(names) > 1 and not file.match.ending:  # one with the file's own name is taken for the mix
        raise UserError(
            f"{file.name} links {' and '.join(names)}, and their names do not say which is whose microphone: "
            f"{', '.join(sorted(voices))}. Put each speaker's name in that of their recording, and link it again. Or "
            f"choose one with --path-must-contain {shlex.quote(names[0])}, and the speakers in it with --tier."
        )
    say(f"Warning: {file.name} links several recordings. All its speakers are cut from {file.match.recording}.")
    return {}


def _list_file(file: Annotated, taken: list[Tier], choice: TierChoice, longest: float, listing: Listing) -> None:
    document, kind, microphones = file.document, extension(file.name), _own_recordings(file, taken)
    stated = Stated(extent=document.extent, may_be_whole=kind in PLAIN)

    def entry(tier: Tier, annotation: Annotation, speaker: str | None, source: str = "") -> Entry:
        start, end, text, line = annotation[:4]
        place = f"{file.name} line {line}" if line else f"{file.name} at {start:g} s"
        recording, _, origin = microphones.get(voice_of(tier) or tier.name, file.match)
        return Entry(
            recording,
            round(start + origin, 6),
            round(end + origin, 6),
            text=text,
            speaker=annotation.speaker or speaker,
            stated=stated,
            source=source,
            place=place,
            is_cue=document.is_subtitles,
        )

    if not any(tier.annotations for tier in document.tiers):
        listing.left_out["it has no text with times"].append(file.name)
    for tier in document.tiers:
        if tier in taken:
            source = (f"the tier {tier.name} of " if tier.name else "") + f"{os.path.splitext(file.name)[1]} files"
            speaker = choice.speaker(tier, taken)
            for annotation in utterances(tier, document, longest):
                made = entry(tier, annotation, speaker, source)
                empty = "" if annotation.text.strip() else "its annotation is empty"
                early = "it starts before its recording" if (made.start or 0) < 0 else ""
                if reason := annotation.fault or empty or early or DRAFT * annotation.is_draft:
                    listing.left_out[reason].append(made.name)
                    listing.other_speech += [made] * (not annotation.fault and not document.is_subtitles)
                else:
                    listing.entries.append(made)
        elif texts := [x.text for x in tier.annotations if x.text.strip()]:
            shown = f"{tier.name} of {file.name} ({len(texts):,}, such as {texts[0][:30]!r})"
            listing.left_out[choice.why_not(tier)].append(shown)
            if taken and choice.is_another_speaker(tier, taken):
                listing.other_speech += (entry(tier, x, voice_of(tier) or tier.name) for x in tier.filled)
