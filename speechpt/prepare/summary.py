"""Format the summary and the report of `speechpt manifest`."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from speechpt.audio.scan import LeftOut
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.schema import TaskConfig
from speechpt.data.corpus import LONG
from speechpt.prepare.survey import Row, Survey
from speechpt.util.console import count, some
from speechpt.util.paths import Place

EXAMPLES = 5  # names shown for each reason
REMOVED_SHOWN = 30
SOURCES_SHOWN = 12
PERCENTILES = {"shortest": 0, "10%": 10, "median": 50, "90%": 90, "longest": 100}


class Listed(NamedTuple):
    """What `speechpt manifest` has done."""

    summary: str
    splits: dict[str, dict[str, float]]  # the `clips` and `seconds` of each split that was written
    left_out: dict[str, list[str]]  # names, by the reason


def size_of(lengths: Sequence[int]) -> dict[str, float]:
    return {"clips": len(lengths), "seconds": sum(lengths) / SAMPLE_RATE}


def describe_splits(dest: Place, splits: dict[str, list[Row]], survey: Survey, cut: bool) -> list[str]:
    noun = "file" if all(row.clip.start is None for row in survey.rows) else "clip"
    lines = []
    for split, rows in splits.items():
        labels = f", with {split}.ltr and {split}.wrd" if rows[0].text else ""
        if drafts := sum(row.by_model for row in rows):
            labels += f"; {drafts:,} model-labelled"
        lines.append(f"{dest / split}.tsv: {count(len(rows), noun)}, {_hours(sum(x.samples for x in rows))}{labels}")

    recordings = survey.recordings
    lengths = np.array([row.samples for row in survey.rows])
    if noun == "clip" or cut:
        whole = sum(info.samples for info in recordings)
        held = f"They hold {lengths.sum() / whole:.0%} of {count(len(recordings), 'recording')}, {_hours(whole)}"
        lines.append(f"{held}; {_hours(whole - lengths.sum())} were dropped" if cut else held)
    rates = Counter(info.rate for info in recordings)
    lines.append("Sample rates: " + ", ".join(f"{rate} Hz ({count(n, 'file')})" for rate, n in rates.most_common()))
    spread = (f"{name} {np.percentile(lengths, q) / SAMPLE_RATE:,.1f} s" for name, q in PERCENTILES.items())
    lines.append("Lengths: " + ", ".join(spread))

    resampled = len(recordings) - rates[SAMPLE_RATE]
    multichannel = sum(info.channels > 1 for info in recordings)
    if resampled or multichannel:
        lines.append(f"On reading, {resampled:,} will be resampled to 16 kHz and {multichannel:,} made mono")
    if short := int((lengths < TaskConfig.min_sample_size).sum()):
        seconds = TaskConfig.min_sample_size / SAMPLE_RATE
        lines.append(f"Listed, but under the {seconds:g} s that pretraining asks by default: {count(short, noun)}")
    if long := int((lengths > LONG).sum()):
        advice = "Add --segment, with a new --dest"
        if survey.rows[0].text:  # which would drop their transcripts
            advice = (
                "Mark their sentences in ELAN, Praat or subtitles. To pretrain on them: --segment --dest unlabelled"
            )
        lines.append(f"Listed, but so long that training would use little of them: {count(long, noun)}. {advice}")
    return lines + [f"Listed, but {remark}: {some(names, EXAMPLES)}" for remark, names in survey.remarks.items()]


def describe_sources(splits: dict[str, list[Row]]) -> list[str]:
    """Say where the labels were taken from, with one of each source's, and how many speakers are known."""
    rows = [row for own in splits.values() for row in own]
    by_source = defaultdict(list)
    for row in rows:
        if row.text:
            by_source[row.source or "the source"].append(row)
    sources = sorted(by_source, key=lambda source: -len(by_source[source]))
    lines = []
    for source in sources[:SOURCES_SHOWN]:
        row = by_source[source][len(by_source[source]) // 2]
        lines.append(f"Took {count(len(by_source[source]), 'label')} from {source}, such as {(row.text or '')[:60]!r}")
    if rest := [f"{source} ({len(by_source[source]):,})" for source in sources[SOURCES_SHOWN:]]:
        lines.append(f"Took the other labels from {', '.join(rest)}")
    if speakers := Counter(row.speaker for row in rows if row.speaker):
        known = f"{speakers.total():,} of {count(len(rows), 'clip')}"
        lines.append(f"Speakers, known for {known}: {some([name[:30] for name, _ in speakers.most_common()])}")
    return lines


def describe_removed(removed: Counter[str]) -> list[str]:
    def shown(text: str) -> str:
        return text if text.isprintable() else unicodedata.name(text[0], ascii(text))

    commonest = [f"{shown(text)} ({times:,})" for text, times in removed.most_common(REMOVED_SHOWN)]
    more = f" and {len(removed) - REMOVED_SHOWN:,} more" if len(removed) > REMOVED_SHOWN else ""
    return [f"Removed from the transcripts: {' '.join(commonest)}{more}. --raw-text keeps them"] if removed else []


def describe_left_out(left_out: LeftOut) -> list[str]:
    lines = [f"Left out {len(names):,} because {reason}: {some(names, EXAMPLES)}" for reason, names in left_out.items()]
    return lines or ["Left out: nothing"]


def full_report(survey: Survey) -> str:
    """List every name with its reason. Return nothing if the summary already shows them all."""
    groups = [("left out", survey.left_out), ("listed", survey.remarks)]
    if all(len(names) <= EXAMPLES for _, reasons in groups for names in reasons.values()):
        return ""
    return "".join(f"{name}\t{status}\t{why}\n" for status, group in groups for why in group for name in group[why])


def _hours(samples: int) -> str:
    return f"{samples / SAMPLE_RATE / 3600:,.2f} hours"
