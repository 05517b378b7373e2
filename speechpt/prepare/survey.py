"""Turn a listing's entries into manifest rows: measure each recording, and check and cut it if asked."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from speechpt.audio.clips import AudioError, Clip
from speechpt.audio.damage import Hole, amount, early_by, loses_words, lost_between
from speechpt.audio.identity import audio_id
from speechpt.audio.opening import open_decoder, retry
from speechpt.audio.reading import AudioInfo, check_channel, measure
from speechpt.audio.scan import LeftOut, extension
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.data.origins import Origin, located
from speechpt.prepare.importers.hub import POINTER, is_pointer
from speechpt.prepare.importers.listing import Entry, Listing
from speechpt.prepare.inputs import name_under
from speechpt.prepare.options import SILENCE_FLOOR, Options
from speechpt.prepare.segments import Analysis, analyse, cut_at_pauses, is_silent, speech_in
from speechpt.prepare.stated import (
    OUTSIDE,
    Contradicted,
    as_one_if_short,
    fit_to_recording,
    refuse_times_of_another_recording,
)
from speechpt.util.workers import in_parallel

MAX_CLIPPED = 0.001  # of a file's samples
OVERSHOOT = SAMPLE_RATE // 2  # a segment may end this far past its recording, as in Kaldi
ROUNDING = SAMPLE_RATE // 64  # an entry that ends this near the file's end is the whole file
LONGEST_LABELLED = 40 * SAMPLE_RATE  # a labelled clip up to this long is not cut, which would lose its transcript
CUT_OFF = "it is cut off: its header promises more"
SLOW = "slow to seek in, which --pack cures"
_NO_INDEX = ("mp3", "mp2", "aac", "amr")  # a seek in these reads all that comes before
_SLOW_OFFSET = 1800 * SAMPLE_RATE  # past this offset, such a seek is slow


class Row(NamedTuple):
    clip: Clip  # its file is a path from the root
    text: str | None
    speaker: str | None
    split: str | None
    located: Clip  # the same, with its whole path
    origin: Origin
    by_model: bool = False  # a model wrote the text
    source: str = ""  # where the text is from
    place: str = ""  # the file and line of an annotation
    doubt: str = ""  # why the text may not be what the audio says
    is_checked: bool = False  # a person has listened, and kept or corrected the text

    @property
    def samples(self) -> int:
        return self.clip.samples or 0

    @property
    def name(self) -> str:
        """Name the row in a message, with the line that it is from."""
        if not self.place:
            return self.clip.name
        return f"{self.clip.file} from {(self.clip.start or 0) / SAMPLE_RATE:g} s ({self.place})"


@dataclass
class Survey:
    root: Path
    left_out: LeftOut = field(default_factory=lambda: defaultdict(list))
    rows: list[Row] = field(default_factory=list)
    recordings: list[AudioInfo] = field(default_factory=list)
    remarks: LeftOut = field(default_factory=lambda: defaultdict(list))  # warnings about files that are listed


def survey_recordings(root: Path, listing: Listing, options: Options) -> Survey:
    by_recording = defaultdict(list)
    for entry in listing.entries:
        by_recording[entry.path, -1 if entry.channel is None else entry.channel].append(entry)
    jobs = [by_recording[key] for key in sorted(by_recording)]
    result = Survey(root, listing.left_out)
    first_seen: dict[tuple, str] = {}  # the name of a split's first clip with given samples, to find duplicates
    for part, digest in in_parallel(partial(_examine, root, options), jobs, "Scanning", 1 if options.cuts else 32):
        result.recordings += part.recordings
        for reason, names in part.left_out.items():
            result.left_out[reason] += names
        for remark, names in part.remarks.items():
            result.remarks[remark] += names
        for row in sorted(part.rows, key=lambda row: row.clip.start or 0):
            audio = digest, row.clip.start, row.samples, row.split
            if audio in first_seen:
                result.left_out["it is a duplicate"].append(f"{row.clip.name} (of {first_seen[audio]})")
                continue
            if options.check:
                first_seen[audio] = row.clip.name
            result.rows.append(row)
    refuse_times_of_another_recording(listing, result.left_out.get(OUTSIDE, []))
    return result


def _examine(root: Path, options: Options, entries: list[Entry]) -> tuple[Survey, bytes]:
    """Return the survey of one recording, and the digest of its samples if it was decoded."""
    try:
        try:
            return retry(partial(_examine_with, root, options, entries, ""))
        except AudioError:
            if not options.cuts and not any(entry.start for entry in entries):
                raise
            return _examine_with(root, options, entries, "av")  # libsndfile gives up at the first glitch
    except AudioError as error:
        reason = f"it is {POINTER}" if is_pointer(Path(entries[0].path)) else str(error)
        return Survey(root, {reason: [name_under(root, entries[0].path)]}), b""


def _examine_with(root: Path, options: Options, entries: list[Entry], read: str) -> tuple[Survey, bytes]:
    name = name_under(root, entries[0].path)
    channel = entries[0].channel
    has_segments = any(entry.start for entry in entries)
    with open_decoder(Clip.named(entries[0].path, 0)._replace(samples=None, read=read)) as decoder:
        if decoder.channels == 1 and all(entry.stated.may_be_mono for entry in entries):
            channel = None
        check_channel(channel, decoder.channels)
        must_decode = options.check or options.cuts or (has_segments and decoder.seeks_by_time)
        analysis = analyse(decoder, channel, options.vad) if must_decode else None
        info = measure(decoder, analysis.samples if analysis else None)
    survey = Survey(root, recordings=[info])
    lacks_words = loses_words(info.cut, info.samples / SAMPLE_RATE)
    with_amount = f"{name} (lacks {amount(info.cut)})" if info.cut else name
    if lacks_words and (options.check or all(entry.text and not entry.end for entry in entries)):
        return Survey(root, {CUT_OFF: [with_amount]}), b""
    recording = Clip.named(entries[0].path, info.samples)._replace(read=read)
    origin = next(located([recording]))._replace(audio=audio_id(recording))
    whole = Clip.named(name, info.samples)._replace(channel=channel if decoder.channels > 1 else None)
    for entry in as_one_if_short(entries, info):
        try:
            entry = fit_to_recording(entry, info, alone=len(entries) == 1)
        except Contradicted as reason:
            survey.left_out[str(reason)].append(name)
            continue
        for start, end, text in _parts(entry, whole, analysis, options, survey.left_out):
            if text and (lost := _lost_to_damage(decoder.holes, start / SAMPLE_RATE, end / SAMPLE_RATE)):
                survey.left_out[lost].append(f"{name} from {start / SAMPLE_RATE:g} s")
                continue
            part = whole._replace(start=start, samples=end - start, read=read if decoder.even else "through")
            clip = whole if end - start == info.samples and not read else part
            source = clip._replace(file=recording.file), origin._replace(start=start, end=end)
            about_text = (entry.by_model, entry.source, entry.place, entry.doubt) if text else ()
            survey.rows.append(Row(clip, text, entry.speaker, entry.split, *source, *about_text))
    far = max((row.clip.start or 0 for row in survey.rows), default=0) > _SLOW_OFFSET
    remarks = {
        "cut off, so only what is there counts": info.cut,
        "damaged in places, which are read as silence or skipped": decoder.holes or read,
        "clipped": options.check and analysis and analysis.clipped > MAX_CLIPPED,
        SLOW: any(row.clip.read == "through" for row in survey.rows) or (far and extension(name) in _NO_INDEX),
    }
    survey.remarks = {remark: [with_amount] for remark, applies in remarks.items() if applies and survey.rows}
    return survey, analysis.digest if analysis else b""


def _lost_to_damage(holes: Sequence[Hole], start: float, end: float) -> str:
    """Return why a labelled stretch of a damaged recording no longer goes with its transcript, if it does not."""
    if loses_words(lost_between(holes, start, end), end - start):
        return "its audio is damaged, and lacks words of its transcript"
    if loses_words(early_by(holes, start), end - start):
        return "it follows a damaged part, after which the file's times are wrong"
    return ""


def _parts(
    entry: Entry, whole: Clip, analysis: Analysis | None, options: Options, left_out: LeftOut
) -> list[tuple[int, int, str | None]]:
    """Return the start, end and transcript of each clip that the entry gives."""

    def leave_out(reason: str, start: float | None = entry.start) -> list:
        left_out[reason].append(
            whole.name + (f" from {start:g} s" if start else "") + f" ({entry.place})" * bool(entry.place)
        )
        return []

    samples = whole.samples or 0
    shortest = round(options.min_seconds * SAMPLE_RATE)
    longest = round(options.max_seconds * SAMPLE_RATE)
    start = round((entry.start or 0) * SAMPLE_RATE)
    end = round(entry.end * SAMPLE_RATE) if entry.end else samples
    if start >= min(end, samples) or (entry.text and end > samples + OVERSHOOT):
        return leave_out(OUTSIDE)
    if end > samples or (not start and end > samples - ROUNDING):
        end = samples
    span = start, end
    if analysis and (options.check or options.drops_silence) and is_silent(analysis, span, options.silence_floor):
        return leave_out(f"it is silent: never above {options.silence_floor or SILENCE_FLOOR:g} dB (--silence-floor)")
    if not analysis or not options.cuts or (entry.text and end - start <= max(longest, LONGEST_LABELLED)):
        return [(start, end, entry.text)]
    kept = list(speech_in(analysis, span, options.silence_floor, shortest)) if options.drops_silence else [span]
    mostly_speech = sum(last - first for first, last in kept) >= (0.9 if options.vad else 0.5) * (end - start)
    if end - start <= longest and mostly_speech:
        return [(start, end, None)]
    if not kept:
        return leave_out(f"it has no quarter of a second of {'speech' if options.vad else 'sound'}")
    parts: list[tuple[int, int, str | None]] = []
    for part in kept:
        if part[1] - part[0] < shortest:
            leave_out("it is a lone sound, far under --min-seconds", part[0] / SAMPLE_RATE)
        else:
            parts += ((*clip, None) for clip in cut_at_pauses(analysis, part, shortest, longest))
    return parts
