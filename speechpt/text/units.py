"""Score a growing text with a language model, in that model's own units: words, letters or pieces of words."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

from speechpt.errors import UserError
from speechpt.text.kneser_ney import END, UNKNOWN
from speechpt.text.language_model import LanguageModel, State
from speechpt.text.letters import composed, decomposed, letters_in, plain_forms
from speechpt.text.lm_text import tokens
from speechpt.text.lookalikes import folds_into
from speechpt.text.orthography import Orthography
from speechpt.text.vocabulary import Vocabulary, is_special, is_unspaced
from speechpt.util.console import say

UNKNOWN_COST = -23.0  # nats, beyond the language model's own `<unk>`, which stands for all unknown words together
MOST_READINGS = 8  # ways to divide one text that are followed
_LONGEST_WORD = 24  # characters, in a script without spaces
_LEAST_SPELLED = 0.5  # of a model's words; under this share, it is for another language or script
_SPACES = ("|", "<space>", "<sp>", "<spc>", "<w>", "<sil>", "[space]", "\u2581", "\u2423", "_", "#", ">", "@", "*")
_RECASE: dict[str, Callable[[str], str]] = {"upper": str.upper, "lower": str.lower, "keep": str}


class Weights(NamedTuple):
    lm_weight: float
    word_score: float


class Units(Protocol):
    """A `context` is all that the score of what follows depends on."""

    def start(self) -> Hashable: ...

    def extend(self, context: Any, index: int | None, weights: Weights) -> tuple[Hashable, float, float]:
        """Add a symbol, or None for a space. Return the context, the score gained, and one that is still in doubt."""

    def end(self, context: Any, weights: Weights) -> float:
        """Return the score of ending the sentence, after a space."""

    def split(self, text: str) -> list[str]:
        """Return a text as the model's units, or nothing if they are too small to recognise a sentence by."""


def units_for(vocabulary: Vocabulary, model: LanguageModel | None, hotwords: Collection[str]) -> Units:
    """Find out what the model's tokens are. Refuse a model that the acoustic model's letters cannot spell."""
    if not model:
        return Words(vocabulary, None, {}, "keep", hotwords)
    unit, forms = _forms(vocabulary, model.words)
    forms = _in_own_letters(forms, vocabulary)
    case = _case_for(vocabulary, [x for form in forms if (x := form.strip())], model.name)
    if not unit:
        return Words(vocabulary, model, forms, case, hotwords)
    say(f"{model.name} is a model of {unit}, so the search divides each text into those.")
    return Pieces(vocabulary, model, forms, case, hotwords)


def _forms(vocabulary: Vocabulary, words: Sequence[str]) -> tuple[str, dict[str, str]]:
    """Return what the tokens are, unless they are plain words, and each token by the text that it stands for."""
    plain = [x for x in words if not is_special(x)]
    as_they_are = {x: x for x in words}
    if vocabulary.symbols_are_words or not plain:
        return "", as_they_are

    def share(test: Callable[[str], object]) -> float:
        sample = plain[:: max(1, len(plain) // 2000)]
        return sum(map(bool, map(test, sample))) / len(sample)

    if share(lambda x: len(x) > 1 and x.startswith("\u2581")) > 0.05:  # SentencePiece
        return "pieces of words", {x.replace("\u2581", " "): x for x in plain}
    if share(lambda x: x.endswith("@@")) > 0.05:  # subword-nmt
        return "pieces of words", {x[:-2] if x.endswith("@@") else f"{x} ": x for x in plain}
    if share(lambda x: len(x) > 2 and x.startswith("##")) > 0.05:  # WordPiece
        return "pieces of words", {x[2:] if x.startswith("##") else f" {x}": x for x in plain}
    spaces = [x for name in _SPACES for x in (name, name.upper()) if x in as_they_are and x not in vocabulary.letters]
    space = {" ": spaces[0]} if spaces and vocabulary.word_ends else {}
    symbols = {x.lower() for x in vocabulary.symbols}
    long = [x for x in plain if len(letters_in(x)) > 1 and x.lower() not in symbols]
    if not vocabulary.word_ends or share(is_unspaced) > 0.5:
        has_words = any(map(is_unspaced, long)) or len(long) > len(plain) / 2
        if has_words:
            return "words, in a script without spaces", {x: x for x in plain}
        return ("single letters", {x: x for x in plain} | space) if space else ("", as_they_are)
    if len(long) <= 0.1 * len(plain) and (space or len(plain) >= max(8, 0.7 * len(vocabulary.letters))):
        return "single letters", {x: x for x in plain} | space
    return "", as_they_are


def _in_own_letters(forms: dict[str, str], vocabulary: Vocabulary) -> dict[str, str]:
    """Write the forms in NFC, and with the acoustic model's encoding of each letter that has two."""
    folds = Orthography(map=tuple(folds_into(vocabulary.letters).items()))
    own = {form: token for form, token in forms.items() if form.isascii() and "'" not in form}
    for form, token in forms.items():
        if form not in own:
            fitted = composed(form)
            fitted = fitted if vocabulary.can_spell(fitted.strip()) else folds.replaced(plain_forms(fitted))
            own[fitted] = forms.get(fitted, token)
    return own


def _case_for(vocabulary: Vocabulary, words: Sequence[str], name: str) -> str:
    """Return how to write the acoustic model's words for a language model: `keep`, `lower` or `upper`."""
    recase = _RECASE[vocabulary.case]
    sample = words[:: max(1, len(words) // 20_000)]
    as_written = sum(map(vocabulary.can_spell, sample)) / max(1, len(sample))
    recased = sum(vocabulary.can_spell(recase(word)) for word in sample) / max(1, len(sample))
    fix = "Write one that fits with `speechpt lm TEXT --vocabulary CHECKPOINT`."
    lacking = Counter(x for word in sample for x in composed(recase(word)) if x not in vocabulary.letters)
    letters = f" It lacks {', '.join(repr(x) for x, _ in lacking.most_common(8))}." if lacking else ""
    written = set(recase("".join(words)))
    covered = sum(x in written for x in vocabulary.letters) / max(1, len(vocabulary.letters))
    if covered > _LEAST_SPELLED and is_unspaced("".join(vocabulary.letters)):  # a large text has many rare characters
        return "keep"
    if max(as_written, recased) < _LEAST_SPELLED:
        raise UserError(
            f"the acoustic model's letters spell only {max(as_written, recased):.0%} of the words in {name}, "
            f"so it would not help.{letters} {fix}"
        )
    if as_written < _LEAST_SPELLED:
        theirs = "lower" if vocabulary.case == "upper" else "upper"
        say(
            f"Warning: the acoustic model writes {vocabulary.case} case, and {name} {theirs} case. Looking "
            f"its words up in {theirs} case. {fix}"
        )
        return theirs
    if as_written < 0.9:
        say(
            f"Warning: the acoustic model cannot spell {1 - as_written:.0%} of the words in {name}, for "
            f"their case or their letters.{letters} {fix}"
        )
    return "keep"


def _begins_one(texts: Sequence[str], letters: str, longer: bool = False) -> bool:
    """Return whether one of the sorted texts begins with these letters."""
    at = bisect_left(texts, f"{letters}\0" if longer else letters)
    return at < len(texts) and texts[at].startswith(letters)


class Words:
    """A unit ends at a space, or with each symbol where those are phonemes or a script without spaces.

    The context is the model's state and the word in progress.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        model: LanguageModel | None,
        forms: dict[str, str],
        case: str,
        hotwords: Collection[str],
    ) -> None:
        self._vocabulary, self._model, self._forms, self._recase = vocabulary, model, forms, _RECASE[case]
        self._sorted = sorted(forms)
        self._hotwords = {unit for word in hotwords for unit in tokens(word, vocabulary)}
        self._hot_beginnings = {word[:length] for word in hotwords for length in range(1, len(word) + 1)}
        every_symbol = vocabulary.symbols_are_words or not vocabulary.word_ends
        by_character = not any(len(word) > 1 and is_unspaced(word) for word in forms)
        self._is_a_word = [every_symbol or (by_character and is_unspaced(symbol)) for symbol in vocabulary.symbols]

    def start(self) -> tuple[State, str]:
        return self._model and self._model.start(), ""

    def extend(self, context: Any, index: int | None, weights: Weights) -> tuple[Hashable, float, float]:
        state, word = context
        if index is not None and not self._is_a_word[index]:
            word += self._vocabulary.symbols[index]
            # A word that can only end as an unknown one pays now, and so leaves the beam early.
            is_lost = (
                self._model and word not in self._hot_beginnings and not _begins_one(self._sorted, self._recased(word))
            )
            return (state, word), 0.0, weights.lm_weight * UNKNOWN_COST if is_lost else 0.0
        gained = 0.0
        for done in filter(None, (word, "" if index is None else self._vocabulary.symbols[index])):
            gained += weights.word_score
            if self._model:
                token = self._forms.get(self._recased(done))
                log_prob, state = self._model.score(state, token or UNKNOWN)
                gained += weights.lm_weight * (log_prob + (0 if token or done in self._hotwords else UNKNOWN_COST))
        return (state, ""), gained, 0.0

    def end(self, context: Any, weights: Weights) -> float:
        return weights.lm_weight * self._model.score(context[0], END)[0] if self._model else 0.0

    def split(self, text: str) -> list[str]:
        words = map(self._recased, tokens(_RECASE[self._vocabulary.case](text), self._vocabulary))
        return [self._forms.get(word, word) for word in words]

    def _recased(self, word: str) -> str:
        word = self._recase(word)
        return word if word.isascii() else composed(word)


# The scores of the ways to divide a text, by the model's state and the letters that are in no token yet.
_Readings = dict[tuple[State, str], float]


class Pieces:
    """The text does not show where a unit ends, so its score is that of the best way to divide it into the tokens.

    The context is the readings, and whether a space is due. It is scored only once a letter follows it.
    """

    def __init__(
        self, vocabulary: Vocabulary, model: LanguageModel, forms: dict[str, str], case: str, hotwords: Collection[str]
    ) -> None:
        self._vocabulary, self._model, self._case = vocabulary, model, case
        self._forms = {decomposed(form): token for form, token in forms.items()}
        self._sorted = sorted(self._forms)
        self._letters = [self._recased(symbol) for symbol in vocabulary.symbols]
        self._hot_letters = set(self._recased("".join(hotwords)))
        self._has_spaces = any(" " in form for form in forms)
        self._opens_with_a_space = any(form.startswith(" ") and form != " " for form in forms)
        self._tokens_are_words = not vocabulary.word_ends or is_unspaced("".join(self._sorted))

    def start(self) -> Hashable:
        return (((self._model.start(), ""), 0.0),), self._opens_with_a_space

    def extend(self, context: Any, index: int | None, weights: Weights) -> tuple[Hashable, float, float]:
        held, space_is_due = context
        if index is None:
            return (held, True), 0.0 if self._tokens_are_words else weights.word_score, 0.0
        readings = self._after_a_space(dict(held), weights) if space_is_due else dict(held)
        for letter in self._letters[index]:
            readings = self._after(readings, letter, weights)
        ranked = sorted(readings, key=readings.__getitem__, reverse=True)
        kept = dict.fromkeys([*ranked[:MOST_READINGS], next(x for x in ranked if not x[1])])  # one can always go on
        best = readings[ranked[0]]
        return (tuple((x, readings[x] - best) for x in kept), False), best, 0.0

    def end(self, context: Any, weights: Weights) -> float:
        """Some models have a space before each sentence's end, and some have none."""
        held = dict(context[0])
        ways = [*held.items(), *self._after_a_space(held, weights).items()]
        return max(x + weights.lm_weight * self._model.score(state, END)[0] for (state, rest), x in ways if not rest)

    def split(self, text: str) -> list[str]:
        """Take the longest token that fits, each time."""
        units = []
        for rest in self._recased(_RECASE[self._vocabulary.case](text)).split() if self._tokens_are_words else ():
            at = 0
            while at < len(rest):
                size = next((n for n in range(_LONGEST_WORD, 0, -1) if rest[at : at + n] in self._forms), 1)
                units.append(self._forms.get(rest[at : at + size], UNKNOWN))
                at += size
        return units

    def _after_a_space(self, readings: _Readings, weights: Weights) -> _Readings:
        if self._has_spaces:
            return self._after(readings, " ", weights)
        return {reading: score for reading, score in readings.items() if not reading[1]}

    def _after(self, readings: _Readings, letter: str, weights: Weights) -> _Readings:
        after: _Readings = {}
        for (state, rest), score in readings.items():
            letters = rest + letter
            ways = [((state, letters), score)] if _begins_one(self._sorted, letters, longer=True) else []
            if (token := self._forms.get(letters)) or not rest:
                log_prob, following = self._model.score(state, token or UNKNOWN)
                log_prob += 0 if token or letter in self._hot_letters else UNKNOWN_COST
                bonus = weights.word_score * (self._tokens_are_words and letter != " ")
                ways.append(((following, ""), score + weights.lm_weight * log_prob + bonus))
            for reading, total in ways:
                after[reading] = max(total, after.get(reading, total))
        return after

    def _recased(self, text: str) -> str:
        return decomposed(_RECASE[self._case](text))
