"""Word and character errors, as counts that add up over clips and ranks."""

import math
from collections import Counter

import jiwer

from speechpt.text.vocabulary import composed


def count_errors(reference: str, hypothesis: str) -> Counter[str]:
    """The gap between two words counts as one character."""
    reference, hypothesis = (" ".join(composed(text).split()) for text in (reference, hypothesis))
    if not reference or not hypothesis:  # which some versions of jiwer refuse
        wrong_words, wrong_characters = len((reference + hypothesis).split()), len(reference + hypothesis)
    else:
        alignments = jiwer.process_words(reference, hypothesis), jiwer.process_characters(reference, hypothesis)
        wrong_words, wrong_characters = (x.substitutions + x.deletions + x.insertions for x in alignments)
    return Counter(
        words=len(reference.split()),
        characters=len(reference),
        wrong_words=wrong_words,
        wrong_characters=wrong_characters,
    )


def error_rates(counts: Counter[str]) -> dict[str, float]:
    """In percent."""
    return {
        "wer": 100 * counts["wrong_words"] / (counts["words"] or math.nan),
        "cer": 100 * counts["wrong_characters"] / (counts["characters"] or math.nan),
    }
