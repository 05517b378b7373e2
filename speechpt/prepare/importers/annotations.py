"""Read timed transcripts of long recordings: ELAN, Praat, SRT and WebVTT."""

import fnmatch
import html
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from speechpt.errors import UserError
from speechpt.text.markup import without_speaker_tags
from speechpt.util.extras import import_extra
from speechpt.util.text_files import read_text

_SOUND = re.compile(r"\(([^()]{1,40})\)")  # subtitles describe sounds in parentheses


class Utterance(NamedTuple):
    start: float | None  # seconds. None in ELAN, for an annotation that has not been aligned.
    end: float | None
    text: str
    speaker: str | None = None


Tiers = dict[str, list[Utterance]]


def read_annotations(path: Path, tier: str | None) -> list[Utterance]:
    """Return the utterances that have text. `tier` has names or patterns, such as `tx@*`, with commas between."""
    try:
        tiers = READERS[path.suffix.lower()[1:]](path)
    except UserError:
        raise
    except Exception as error:  # the libraries share no class of errors
        raise UserError(f"{path} cannot be read ({error!r:.200}). Open it in its program and save it again.") from None
    tiers = {name: filled for name, all_ in tiers.items() if (filled := [x for x in all_ if x.text.strip()])}
    names = list(tiers)
    if tier and names != [""]:  # subtitles have one tier, with no name
        patterns = [pattern.strip() for pattern in tier.split(",")]
        names = [x for x in names if x in (tier, *patterns) or any(fnmatch.fnmatchcase(x, y) for y in patterns)]
    if not tiers:
        raise UserError(f"{path} has no text with times. Annotate the recording, or remove that file.")
    if not names or (len(names) > 1 and not tier):
        raise UserError(
            f"{path} has the tiers {', '.join(tiers)[:300]}. Name those that have the spoken words with --tier, as in "
            f"--tier '{next(iter(tiers))}'."
        )
    return [utterance for name in names for utterance in tiers[name]]


def _elan(path: Path) -> Tiers:
    """Read with ElementTree: pympi refuses files that ELAN opens, such as those that name no schema."""
    document = ElementTree.parse(path).getroot()
    media = document.find("HEADER/MEDIA_DESCRIPTOR[@TIME_ORIGIN]")
    audio = [x for x in document.iterfind("HEADER/MEDIA_DESCRIPTOR") if x.get("MIME_TYPE", "").startswith("audio")]
    media = audio[0] if audio else media
    origin = 0 if media is None else int(media.get("TIME_ORIGIN", 0))  # where in the file ELAN's time 0 is
    slots = {
        slot.get("TIME_SLOT_ID"): (int(value) + origin) / 1000
        for slot in document.iter("TIME_SLOT")
        if (value := slot.get("TIME_VALUE"))
    }
    by_id = {x.get("ANNOTATION_ID"): x for x in document.iterfind("TIER/ANNOTATION/*")}

    def times(annotation: ElementTree.Element) -> tuple[float | None, float | None]:
        if parent := annotation.get("ANNOTATION_REF"):
            return times(by_id[parent])
        return slots.get(annotation.get("TIME_SLOT_REF1")), slots.get(annotation.get("TIME_SLOT_REF2"))

    def utterances(tier: ElementTree.Element) -> Iterator[Utterance]:
        # Words that subdivide an annotation have no times of their own, so they are joined again.
        for (start, end), parts in itertools.groupby(tier.iterfind("ANNOTATION/*"), times):
            text = " ".join(part.findtext("ANNOTATION_VALUE", "") for part in parts)
            yield Utterance(start, end, text, tier.get("PARTICIPANT") or None)

    return {tier.get("TIER_ID", "?"): list(utterances(tier)) for tier in document.iter("TIER")}


def _praat(path: Path) -> Tiers:
    textgrid_io = import_extra("praatio.utilities.textgrid_io", "corpora", f"Reading {path.name}")
    grid = textgrid_io.parseTextgridStr(read_text(path) + "\n")  # without a last line end, it loses an interval
    tiers: Tiers = defaultdict(list)
    for tier in grid["tiers"]:
        if tier["class"] == "IntervalTier":
            tiers[tier["name"]] += (Utterance(float(start), float(end), text) for start, end, text in tier["entries"])
    return tiers


def _srt(path: Path) -> Tiers:
    pysubs2 = import_extra("pysubs2", "corpora", f"Reading {path.name}")
    cues = pysubs2.SSAFile.from_string(read_text(path), "srt")
    return {"": _spoken([Utterance(cue.start / 1000, cue.end / 1000, cue.plaintext) for cue in cues])}


def _webvtt(path: Path) -> Tiers:
    webvtt = import_extra("webvtt", "corpora", f"Reading {path.name}")
    text = read_text(path).lstrip()
    cues = []
    shown = ""
    for cue in webvtt.from_string(text):
        lines = [line for line in html.unescape(cue.text).split("\n") if line.strip()]
        new = lines[1:] if "<c>" in text and lines[:1] == [shown] else lines  # YouTube's captions repeat a line
        shown = lines[-1] if lines else shown
        start, end = (time.in_milliseconds() / 1000 for time in (cue.start_time, cue.end_time))
        cues.append(Utterance(start, end, "\n".join(new), cue.voice))
    return {"": _spoken(cues)}


def _spoken(cues: list[Utterance]) -> list[Utterance]:
    """Remove speakers' names from the start of each line, and turn descriptions of sounds into tags."""
    lines = [_SOUND.sub(r"[\1]", cue.text).split("\n") for cue in cues]
    cleaned = iter(without_speaker_tags(list(itertools.chain.from_iterable(lines)), Counter()))
    return [x._replace(text=" ".join(itertools.islice(cleaned, len(own)))) for x, own in zip(cues, lines, strict=True)]


READERS = {"eaf": _elan, "textgrid": _praat, "vtt": _webvtt, "srt": _srt}  # the first that a recording has is used
