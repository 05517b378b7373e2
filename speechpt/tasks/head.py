"""Choose a CTC head's symbols, and extend a trained head to another language's, keeping what it knows."""

import unicodedata
from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from speechpt.text.vocabulary import SPECIALS, WORD_END, Vocabulary, composed, is_special, is_unspaced

NEW_SYMBOL_PENALTY = 2.0  # on the bias of a letter that copies another, so that the known one wins until it is taught


def in_one_case(corpora: Sequence[Sequence[str]]) -> list[str]:
    """Join the symbols of several corpora. If some are all in upper case and the rest in lower, the first decides."""
    letters = ("".join(x for x in symbols if not is_special(x)) for symbols in corpora)
    cases = [Vocabulary((text,)).case for text in letters if text.lower() != text.upper()]
    case = cases[0] if set(cases) == {"lower", "upper"} else "keep"
    return list(dict.fromkeys(x if is_special(x) else recased(x, case) for symbols in corpora for x in symbols))


def recased(text: str, case: str) -> str:
    """Return the text in `lower` or `upper` case, letter for letter: ß does not become SS. `keep` changes nothing."""
    if case == "keep":
        return text
    return "".join(y if len(y := getattr(x, case)()) == 1 else x for x in text)


def extend_vocabulary(known: Vocabulary, symbols: Collection[str]) -> Vocabulary:
    """Return `known` in the case of the transcripts' `symbols`, with those that it lacks added at the end."""
    known = _in_case(known, Vocabulary(tuple(symbols)).case)
    new = [x for x in symbols if x not in (*SPECIALS, WORD_END) and x not in known.ids and known.id_of(x) is None]
    if not new:
        return known
    if WORD_END in symbols and WORD_END not in known.ids and not is_unspaced("".join(symbols)):
        return Vocabulary((*known.symbols, *new, WORD_END), known.blank)
    return Vocabulary((*known.symbols, *new), known.blank, known.spaced)


def is_one_symbol(text: str, known: Vocabulary) -> bool:
    """Return whether a label is a letter with its accents, a tag, or one of the head's own symbols."""
    letters = sum(unicodedata.category(x) not in ("Mn", "Mc", "Me", "Lm") for x in text)
    return letters <= 1 or is_special(text) or known.id_of(text) is not None


def known_share(known: Vocabulary, symbols: Collection[str]) -> float:
    """Return the share of `symbols` that the head has, in either case or without their accents."""
    letters = [x for x in symbols if x not in (*SPECIALS, WORD_END)]
    return sum(_nearest(known, x) is not None for x in letters) / max(1, len(letters))


def extend_weights(
    weight: Tensor, bias: Tensor, known: Vocabulary, extended: Vocabulary, fresh: Tensor
) -> tuple[Tensor, Tensor]:
    """Return a head's weight and bias with a row for each new symbol. `fresh` is a random weight of the full size.

    A new symbol starts as the known letter that it resembles, as ä does a, or else near the mean of the letters.
    """
    letters = sorted(set(range(len(known))) - known.silent - known.word_ends) or list(range(len(known)))
    weights, biases = list(weight), list(bias)
    for index in range(len(known), len(extended)):
        if (like := _nearest(known, extended.symbols[index])) is not None:
            weights.append(weight[like])
            biases.append(bias[like] - NEW_SYMBOL_PENALTY)
        else:
            weights.append(weight[letters].mean(0) + 0.1 * fresh[index])
            biases.append(bias[letters].mean())
    return torch.stack(weights), torch.stack(biases)


def _in_case(known: Vocabulary, case: str) -> Vocabulary:
    """Rename the letters of a head that has only the other case. Phonemes keep theirs, in which case has a meaning."""
    if {case, known.case} != {"lower", "upper"} or known.symbols_are_words:
        return known
    symbols, taken = [], set(known.symbols)
    for symbol in known.symbols:
        other = recased(composed(symbol), case)
        symbols.append(symbol if is_special(symbol) or other in taken else other)
        taken.add(other)
    return Vocabulary(tuple(symbols), known.blank, known.spaced)


def _nearest(known: Vocabulary, symbol: str) -> int | None:
    """Return the id of the symbol itself, of its other case, or of its first letter without accents."""
    if is_special(symbol):
        return known.id_of(symbol)
    base = unicodedata.normalize("NFKD", symbol.casefold())[:1]
    ids = map(known.id_of, (symbol, symbol.lower(), symbol.upper(), base, base.upper()))
    return next((index for index in ids if index is not None), None)
