"""Check labels against their audio, whatever their source, and leave out those that cannot be what was said."""

import bisect
import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator

from rich.cells import cell_len

from speechpt.config.geometry import SAMPLE_RATE
from speechpt.prepare.importers.documents import simultaneous
from speechpt.prepare.importers.listing import Entry, Listing
from speechpt.prepare.importers.notation import has_words, plain_words
from speechpt.prepare.importers.subtitles import repeated_start
from speechpt.prepare.survey import Row, Survey
from speechpt.text.markup import TAG
from speechpt.util.console import count, say

TOO_MANY = "its transcript has too many letters for its time"
TOO_FEW = "its transcript has far too few letters for its time"
REPEATS = "its transcript repeats that of the clip before"
TALKED_OVER = "another speaker's speech overlaps it"
FRAME_RATE = 50  # a second. CTC needs a frame for each symbol.
_BRIEF = 0.5  # seconds of overlap that loose boundaries explain
_TOUCHING = 0.05  # seconds


def compare_neighbours(listing: Listing) -> None:
    """End lines that linger on the screen, and note a doubt on each segment that repeats or overlaps another."""
    entries = listing.entries
    by_recording: dict[tuple, list[int]] = defaultdict(list)
    others = defaultdict(list)
    for n, entry in enumerate(entries):
        if entry.end is not None:
            by_recording[entry.path, entry.channel].append(n)
    for entry in listing.other_speech:
        others[entry.path, entry.channel].append(entry)
    shortened = 0
    for recording, own in by_recording.items():
        own.sort(key=lambda n: entries[n][1:3])
        by_speaker = defaultdict(list)
        for n in own:
            if entries[n].text:
                by_speaker[entries[n].speaker].append(n)
        for turns in by_speaker.values():
            shortened += _end_lingering_lines(entries, turns)
            for n in list(_repeating(entries, turns)):
                entries[n] = entries[n]._replace(doubt=REPEATS)
        for n in list(_talked_over(entries, own, others[recording])):
            entries[n] = entries[n]._replace(doubt=entries[n].doubt or TALKED_OVER)
    if shortened:
        say(f"Ending {count(shortened, 'line')} where the next begins: most overlap, as captions that stay on show do.")


def _span(entry: Entry) -> tuple[float, float]:
    return entry.start or 0, entry.end or 0


def _words(entry: Entry) -> list[str]:
    return plain_words(entry.text or "")


def _continues(before: Entry, entry: Entry) -> bool:
    """Return whether a text begins with the end of the one before."""
    return repeated_start(" ".join(_words(before)), " ".join(_words(entry))) > 0


def _end_lingering_lines(entries: list[Entry], turns: list[int]) -> int:
    """If most of one voice's lines overlap the next, each was shown for longer than it was spoken."""
    overlapping = []
    for m, n in itertools.pairwise(turns):
        (start, end), (next_start, next_end) = _span(entries[m]), _span(entries[n])
        least = _TOUCHING if entries[m].is_cue else 2 * _BRIEF
        if start < next_start < end - least and end <= next_end and not _continues(entries[m], entries[n]):
            overlapping.append((m, next_start))
    if len(overlapping) < 2 or 2 * len(overlapping) < len(turns):
        return 0
    for n, end in overlapping:
        entries[n] = entries[n]._replace(end=end)
    return len(overlapping)


def _repeating(entries: list[Entry], turns: list[int]) -> Iterator[int]:
    """People repeat a word or two. A recogniser's loop repeats sentences, and rolling captions each line's end."""
    for words, same in itertools.groupby(turns, lambda n: _words(entries[n])):
        run = list(same)
        if len("".join(words).encode()) >= 8 and (len(words) > 2 or (len(words) > 1 and len(run) > 2)):
            yield from run[1:]
    touching = [
        (m, n) for m, n in itertools.pairwise(turns) if abs(_span(entries[n])[0] - _span(entries[m])[1]) <= _TOUCHING
    ]
    rolled = [n for m, n in touching if _continues(entries[m], entries[n]) and len(_words(entries[m])) > 2]
    if len(rolled) > 1 and 2 * len(rolled) >= len(turns):
        yield from rolled


def _talked_over(entries: list[Entry], own: list[int], others: list[Entry]) -> Iterator[int]:
    """Yield the segments in which two voices sound for over half a second, or a quarter of the time."""
    speech = [x for x in (*(entries[n] for n in own), *others) if not x.text or has_words(x.text) or x.text == "xxx"]
    stretches = simultaneous((*_span(x), x.speaker) for x in speech)
    starts = [start for start, _ in stretches]
    before = [0.0, *itertools.accumulate(end - start for start, end in stretches)]

    def until(time: float) -> float:
        at = bisect.bisect(starts, time)
        return before[at] - max(stretches[at - 1][1] - time, 0) if at else 0

    latest = None  # the labelled segment so far that ends last
    for n in (n for n in own if entries[n].text):
        start, end = _span(entries[n])
        if until(end) - until(start) > min(_BRIEF, (end - start) / 4) + 1e-6:
            yield n
        if latest is not None and min(_span(entries[latest])[1], end) - start > _BRIEF + 0.1:
            # With no names to go by, other words in the same audio are another speaker's.
            words, earlier = _words(entries[n]), _words(entries[latest])
            if " ".join(words) not in " ".join(earlier) and not _continues(entries[latest], entries[n]):
                yield from (latest, n)
        if latest is None or end > _span(entries[latest])[1]:
            latest = n


def leave_out_doubtful(survey: Survey, keep: bool) -> None:
    """Leave out and name the labelled rows that are in doubt. With `keep`, only name them."""
    letters = [_letters(row.text or "") for row in survey.rows]
    rates = [size / row.samples * SAMPLE_RATE for size, row in zip(letters, survey.rows, strict=True) if row.text]
    if not rates:
        return
    usual = statistics.median_high([rate for rate in rates if rate <= FRAME_RATE] or rates)
    kept = []
    for row, size in zip(survey.rows, letters, strict=True):
        if doubt := row.text and not row.is_checked and (_misfit(size, row.samples / SAMPLE_RATE, usual) or row.doubt):
            (survey.remarks if keep else survey.left_out)[doubt + " (--keep-doubtful lists it)" * (not keep)].append(
                _name(row)
            )
        if keep or not doubt:
            kept.append(row)
    survey.rows = kept


def _letters(text: str) -> int:
    """Count the symbols, and a Chinese, Japanese or Korean character, which is a syllable, as two."""
    text = TAG.sub("x", text)
    return len(text) if text.isascii() else cell_len(text)


def _misfit(letters: int, seconds: float, usual: float) -> str:
    """`usual` is the corpus's median of letters a second."""
    if letters > FRAME_RATE * seconds or letters > max(3 * usual, 25) * seconds + 10:
        return TOO_MANY
    if seconds > 5 * letters / usual + 5 or (seconds > 20 and letters < seconds / 2):
        return TOO_FEW
    return ""


def _name(row: Row) -> str:
    place = f"{row.clip.file} from {row.clip.start / SAMPLE_RATE:g} s" if row.clip.start else row.clip.file
    details = row.place, f"{row.samples / SAMPLE_RATE:.1f} s", repr((row.text or "")[:30])
    return f"{place} ({', '.join(filter(None, details))})"
