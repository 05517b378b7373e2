"""Word and character errors, as counts that add up over clips and ranks."""

import math
from collections import Counter

import jiwer

from speechpt.text.vocabulary import composed


def count_errors(reference: str, hypothesis: str) -> Counter[str]:
    """Count the reference's words and characters, and the edits of each. A space counts as a character."""
    reference, hypothesis = (" ".join(composed(text).split()) for text in (reference, hypothesis))
    if not reference or not hypothesis:  # some versions of jiwer refuse an empty text
        wrong_words = len((reference + hypothesis).split())
        wrong_characters = len(reference + hypothesis)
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
    """Return the word and character error rates, in percent."""
    return {
        "wer": 100 * counts["wrong_words"] / (counts["words"] or math.nan),
        "cer": 100 * counts["wrong_characters"] / (counts["characters"] or math.nan),
    }
