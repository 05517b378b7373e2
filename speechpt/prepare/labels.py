"""Decide which rows get labels, and format fairseq's `dict.ltr.txt`."""

from collections import Counter
from collections.abc import Iterable

from speechpt.errors import UserError
from speechpt.prepare.options import Options
from speechpt.prepare.survey import Survey
from speechpt.text.normalise import normalise
from speechpt.util.console import count, say


def clean_transcripts(survey: Survey, options: Options, from_a_list: bool) -> Counter[str]:
    """Normalise the transcripts, so that all rows or none have one. Return counts of the characters removed."""
    rows = survey.rows
    removed: Counter[str] = Counter()
    texts = [" ".join((row.text or "").split()) for row in rows]
    if not options.raw_text:
        texts, removed = normalise(texts, options.text_case)
    elif with_bar := next((row for row, text in zip(rows, texts, strict=True) if "|" in text), None):
        raise UserError(
            f"the transcript of {with_bar.clip.name} has a `|`, which marks the end of a word in label files. Remove "
            "it, or leave out --raw-text."
        )
    missing = [row.clip.name for row, text in zip(rows, texts, strict=True) if not text]
    # Unlabelled clips in a folder may be meant for pretraining. In a list they are more likely omissions.
    if not options.labelled_only and len(missing) > len(rows) * (0.5 if from_a_list else 0.1):
        if len(missing) < len(rows):
            say(
                f"Warning: writing no labels, because there is no transcript for {count(len(missing), 'clip')} of "
                f"{len(rows):,}, such as {missing[0]}. --labelled-only leaves those out."
            )
        survey.rows = [row._replace(text=None) for row in rows]
        return Counter()
    if missing:
        survey.left_out["it has no transcript"] += missing
    survey.rows = [row._replace(text=text) for row, text in zip(rows, texts, strict=True) if text]
    return removed


def format_dictionary(transcripts: Iterable[str]) -> str:
    counts: Counter[str] = Counter()
    for words in transcripts:
        counts.update(f"{words.replace(' ', '|')}|")
    return "".join(f"{letter} {count}\n" for letter, count in sorted(counts.items(), key=lambda x: (-x[1], x[0])))
