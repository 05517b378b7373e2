"""Find the references that a language model was estimated from. Scoring it on those would flatter it."""

from collections.abc import Sequence

import numpy as np

from speechpt.text.language_model import LanguageModel

COVERED = 0.9  # of a sentence's n-grams
CHANCE = 0.01  # that any sentence of a split is taken for seen, were n-grams found independently
MANY = 0.1  # of a split's n-grams


def seen_sentences(model: LanguageModel, sentences: Sequence[Sequence[str]]) -> np.ndarray:
    """Return which sentences the model has nearly every n-gram of, where chance does not explain that.

    The chance of having an n-gram is measured on the other sentences. It is also measured on all of them backwards,
    which is as high where a few words, such as digits, come in every order.
    """
    sizes = np.array([max(0, len(words) - 1) for words in sentences])
    found = np.array([model.ngrams_found(words) for words in sentences])
    backwards = sum(model.ngrams_found(words[::-1]) for words in sentences)
    covered = (found >= COVERED * sizes) & (sizes > 0)
    chance = max((backwards + 1) / (sizes.sum() + 2), found[~covered].sum() / max(1, sizes[~covered].sum()))
    by_chance = np.where(sizes > 0, chance**sizes, 0)
    if covered.sum() > 3 * by_chance.sum() + 3 and sizes[covered].sum() >= MANY * sizes.sum():
        return covered
    return covered & (by_chance < CHANCE / len(sentences))
