"""The text of a language model: normalised as transcripts are, and fitted to an acoustic model's letters."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from speechpt.errors import UserError
from speechpt.text.kneser_ney import UNKNOWN
from speechpt.text.letters import composed, decomposed
from speechpt.text.lookalikes import folds_into
from speechpt.text.normalise import normalise, usual_case
from speechpt.text.orthography import Orthography
from speechpt.text.proposal import propose
from speechpt.text.vocabulary import WORD_END, Vocabulary, split_unspaced
from speechpt.util.console import count, say

_JUDGED = 20_000  # lines, from which an orthography is proposed
_ADDRESS = re.compile(r"(?:https?://|\bwww\.)[!-~]+")


class Text(NamedTuple):
    name: str
    lines: list[str]
    applied: Orthography | None = None  # that it is already in, as a manifest's labels are


class HeldOutText(NamedTuple):
    sentences: Collection[str] = ()  # their `letters_of`
    orthographies: Collection[Orthography] = ()  # that they are in


def orthography_for(lines: Sequence[str], vocabulary: Vocabulary | None) -> Orthography:
    """Return the rules for a text: a model's own, or else those that the text shows and the model can write."""
    rules = vocabulary and vocabulary.orthography
    if not rules:
        rules = propose(lines[:: max(1, len(lines) // _JUDGED)])
    if not vocabulary:
        return rules
    if not vocabulary.orthography:
        rules = Orthography(
            keep=tuple(x for x in rules.keep if x in vocabulary.letters),
            keep_before_letters=tuple(x for x in rules.keep_before_letters if x in vocabulary.letters),
        )
    alphabet = "".join(set().union(*lines))
    present = set(alphabet.lower() + decomposed(alphabet) + "'")
    folds = {old: new for old, new in folds_into(vocabulary.letters).items() if present.issuperset(old)}
    return replace(rules, map=tuple(sorted((folds | dict(rules.map)).items())))


def sentences_of(
    texts: Sequence[Text], vocabulary: Vocabulary | None, orthography: Orthography | None, held_out: HeldOutText
) -> Iterator[list[str]]:
    """Yield the words of each line that is not held out. An unspellable one becomes `<unk>`.

    `orthography` is that of the manifests, which counts where there is no model.
    """
    written = [line for text in texts for line in text.lines]
    lines, rules = written, orthography
    if not (vocabulary and vocabulary.symbols_are_words):  # phonemes are taken as they are
        rules = orthography if orthography and not vocabulary else orthography_for(written, vocabulary)
        lines = _normalised(texts, rules, vocabulary.case if vocabulary else rules.case)
    if held_out.sentences:
        others = [x for x in held_out.orthographies if x != rules and (x.map or x.delete or x.language)]
        spellings = zip(lines, written, *(normalise(written, orthography=x)[0] for x in others), strict=True)
        lines = [own[0] for own in spellings if not any(letters_of(x) in held_out.sentences for x in own)]
        if dropped := len(written) - len(lines):
            say(f"Leaving out {count(dropped, 'line')} of the text for being transcripts of held-out speech.")
    words = 0
    unspelled: Counter[str] = Counter()
    for line in filter(str.strip, lines):
        sentence = tokens(line, vocabulary)
        words += len(sentence)
        if vocabulary and (unfit := [word for word in sentence if not vocabulary.can_spell(word)]):
            unspelled.update(unfit)
            sentence = [UNKNOWN if word in unspelled else word for word in sentence]
        yield sentence
    if not words:
        names = ", ".join(text.name for text in texts)
        raise UserError(f"there are no words in {names}. Give text, with a sentence on each line.")
    say(f"Read {count(words, 'word')}.")
    if vocabulary and unspelled:
        _report_unspelled(unspelled, words, vocabulary)


def _normalised(texts: Sequence[Text], rules: Orthography, case: str) -> list[str]:
    """Return the lines of all the texts, in order. A replacement is not made twice."""
    if case == "auto":
        case = usual_case([line for text in texts for line in text.lines])
    lines: list[str] = []
    removed: Counter[str] = Counter()
    for applied, group in itertools.groupby(texts, lambda text: text.applied):
        own = replace(rules, map=tuple(x for x in rules.map if not applied or x not in applied.map))
        written = [x if rules.raw else _ADDRESS.sub("[address]", x) for text in group for x in text.lines]
        cleaned, theirs = normalise(written, case, orthography=own)
        lines += cleaned
        removed += theirs
    if removed:
        say(f"Removed from the text: {_commonest(removed)}.")
    return lines


def letters_of(text: str) -> str:
    """Return a sentence's letters and digits, which are the same however it is cased, spaced and punctuated."""
    return "".join(filter(str.isalnum, composed(text).casefold()))


def tokens(line: str, vocabulary: Vocabulary | None) -> list[str]:
    if vocabulary and (vocabulary.symbols_are_words or not vocabulary.word_ends):
        return vocabulary.spell(line).replace(WORD_END, " ").split()
    return split_unspaced(line)


def _report_unspelled(unspelled: Counter[str], words: int, vocabulary: Vocabulary) -> None:
    letters: Counter[str] = Counter()
    for word, times in unspelled.items():
        letters.update(dict.fromkeys(set(word) - vocabulary.letters, times))
    problem = (
        f"the model cannot spell {unspelled.total():,} of the text's {count(words, 'word')}, such as "
        f"{_commonest(unspelled, 5)}.{f' It lacks the letters {_commonest(letters)}.' if letters else ''}"
    )
    if unspelled.total() > words / 2:
        raise UserError(f"{problem} Give text in the model's language and script.")
    say(f"Warning: {problem} They count as unknown words. To keep them, respell them; write numbers as words.")


def _commonest(tally: Counter[str], most: int = 8) -> str:
    return ", ".join(f"{text!r} ({times:,})" for text, times in tally.most_common(most))
