"""Word and character errors, as counts that add up over clips and ranks."""

import math
from collections import Counter

import jiwer

from speechpt.text.letters import composed, letters_in
from speechpt.text.vocabulary import split_unspaced, without_gaps

KINDS = ("substitutions", "deletions", "insertions")


def count_errors(reference: str, hypothesis: str, whole_letters: bool = False) -> Counter[str]:
    """Count the reference's words and characters, and the edits of each. A space counts as a character.

    In a script without spaces, each character is a word, and spaces between those do not count. With `whole_letters`,
    a letter and its marks are one character, whether or not Unicode composes them.
    """
    said, heard = _words(reference), _words(hypothesis)
    words = jiwer.process_words(" ".join(said), " ".join(heard))
    reference, hypothesis = _one_code_each(_letters(reference, whole_letters), _letters(hypothesis, whole_letters))
    characters = jiwer.process_characters(reference, hypothesis)
    edits = {kind: getattr(words, kind) for kind in KINDS}
    return Counter(
        words=len(said),
        characters=len(reference),
        wrong_words=sum(edits.values()),
        wrong_characters=sum(getattr(characters, kind) for kind in KINDS),
        **edits,
    )


def substituted_words(reference: str, hypothesis: str) -> list[tuple[str, str]]:
    """Return each of the reference's words that another replaced, with that other."""
    said, heard = _words(reference), _words(hypothesis)
    return _substituted(said, heard, jiwer.process_words(" ".join(said), " ".join(heard)).alignments[0])


def substituted_letters(reference: str, hypothesis: str, whole_letters: bool = False) -> list[tuple[str, str]]:
    """Return each of the reference's letters that another replaced, with that other. A space is no letter."""
    said, heard = _letters(reference, whole_letters), _letters(hypothesis, whole_letters)
    one, other = _one_code_each(said, heard)
    alignment = jiwer.process_characters(one, other).alignments[0]
    return [pair for pair in _substituted(said, heard, alignment) if " " not in pair]


def _substituted(said: list[str], heard: list[str], alignment: list[jiwer.AlignmentChunk]) -> list[tuple[str, str]]:
    return [
        pair
        for x in alignment
        if x.type == "substitute"
        for pair in zip(said[x.ref_start_idx : x.ref_end_idx], heard[x.hyp_start_idx : x.hyp_end_idx], strict=True)
    ]


def _words(text: str) -> list[str]:
    return split_unspaced(composed(text))


def _letters(text: str, whole: bool) -> list[str]:
    text = without_gaps(" ".join(composed(text).split()))
    return letters_in(text) if whole else list(text)


def _one_code_each(*texts: list[str]) -> list[str]:
    """Join each text's letters, with a private character for each that has several code points."""
    long = {x for letters in texts for x in letters if len(x) > 1}
    codes = {letter: chr(0xF0000 + number) for number, letter in enumerate(long)}
    return ["".join(map(codes.get, letters, letters)) for letters in texts]


def error_rates(counts: Counter[str]) -> dict[str, float]:
    """Return the word and character error rates, in percent."""
    return {
        "wer": 100 * counts["wrong_words"] / (counts["words"] or math.nan),
        "cer": 100 * counts["wrong_characters"] / (counts["characters"] or math.nan),
    }
