"""Word and character errors, as counts that add up over clips and ranks."""

import math
from collections import Counter

import jiwer

from speechpt.text.vocabulary import composed

KINDS = ("substitutions", "deletions", "insertions")


def count_errors(reference: str, hypothesis: str) -> Counter[str]:
    """Count the reference's words and characters, and the edits of each. A space counts as a character."""
    reference, hypothesis = _plain(reference), _plain(hypothesis)
    words, characters = jiwer.process_words(reference, hypothesis), jiwer.process_characters(reference, hypothesis)
    edits = {kind: getattr(words, kind) for kind in KINDS}
    return Counter(
        words=len(reference.split()),
        characters=len(reference),
        wrong_words=sum(edits.values()),
        wrong_characters=sum(getattr(characters, kind) for kind in KINDS),
        **edits,
    )


def substituted_words(reference: str, hypothesis: str) -> list[tuple[str, str]]:
    """Return each of the reference's words that another replaced, with that other."""
    reference, hypothesis = _plain(reference), _plain(hypothesis)
    said, heard = reference.split(), hypothesis.split()
    return [
        pair
        for x in jiwer.process_words(reference, hypothesis).alignments[0]
        if x.type == "substitute"
        for pair in zip(said[x.ref_start_idx : x.ref_end_idx], heard[x.hyp_start_idx : x.hyp_end_idx], strict=True)
    ]


def _plain(text: str) -> str:
    return " ".join(composed(text).split())


def error_rates(counts: Counter[str]) -> dict[str, float]:
    """Return the word and character error rates, in percent."""
    return {
        "wer": 100 * counts["wrong_words"] / (counts["words"] or math.nan),
        "cer": 100 * counts["wrong_characters"] / (counts["characters"] or math.nan),
    }
