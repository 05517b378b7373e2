"""Words and phrases that the beam search should prefer, such as names."""

from collections.abc import Iterable

from speechpt.text.letters import decomposed
from speechpt.text.lm_text import orthography_for
from speechpt.text.normalise import normalise
from speechpt.text.vocabulary import Vocabulary, is_unspaced, without_gaps
from speechpt.util.console import say

BONUS = 10.0  # nats for each time that one is said


class Hotwords:
    """Follows a text letter by letter. A `match` is the longest end of the text that begins a hotword.

    A part of the bonus comes with each letter, so that a hotword stays in the beam until it is whole.
    """

    def __init__(self, phrases: Iterable[str], vocabulary: Vocabulary) -> None:
        self._whole: set[str] = set()
        self._advance: dict[str, float] = {}  # by match
        self.words: set[str] = set()
        phrases = list(phrases)
        phrases = normalise(phrases, vocabulary.case, orthography=orthography_for(phrases, vocabulary))[0]
        for phrase in filter(None, phrases if vocabulary.symbols_are_words else map(without_gaps, phrases)):
            if not all(map(vocabulary.can_spell, phrase.split())):
                say(f"Warning: the model has no letters to spell the hotword {phrase!r}, so it has no effect.")
                continue
            self.words.update(phrase.split())
            if vocabulary.word_ends or vocabulary.symbols_are_words:  # so that `ann` is not found in `planned`
                phrase = " " * (not is_unspaced(phrase[0])) + phrase + " " * (not is_unspaced(phrase[-1]))
            else:
                phrase = phrase.replace(" ", "")
            phrase = decomposed(phrase)  # a head may have a letter and its marks as one symbol, or as several
            self._whole.add(phrase)
            for length in range(1, len(phrase)):
                match = phrase[:length]
                self._advance[match] = max(self._advance.get(match, 0), BONUS * len(match.strip()) / (len(phrase) + 1))

    def follow(self, match: str, letters: str) -> tuple[str, float]:
        """Return the match after these letters, and the bonus of the hotwords that they complete."""
        earned = 0.0
        for letter in decomposed(letters) if self._whole else ():
            ends = [(match + letter)[first:] for first in range(len(match) + 1)]
            earned += BONUS * any(end in self._whole for end in ends)
            match = next((end for end in ends if end in self._advance), "")
        return match, earned

    def advance(self, match: str) -> float:
        """Return the part of a bonus that this match has so far."""
        return self._advance.get(match, 0.0)
