"""Score the beam search on a split, and tune its weights without flattering that score."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from speechpt.text.beam_search import Candidates
from speechpt.text.decoder import Decoder
from speechpt.text.decoding import Word, text_of
from speechpt.text.error_report import ErrorReport
from speechpt.text.units import Weights
from speechpt.util.console import progress_bar

FOLDS = 5  # of consecutive clips, since a manifest keeps a speaker's together
TRIED_WEIGHTS = [
    Weights(0.0, 0.0),
    *itertools.starmap(Weights, itertools.product((0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0), (0.0, -1.0, 1.0, 2.5))),
]


class Searched(NamedTuple):
    weights: Weights  # the best on all the clips
    texts: list[str]  # each by the weights that are best on the other folds


def search(
    decoder: Decoder, clips: Sequence[list[Candidates]], references: Sequence[str], ignore_case: bool, tune: bool
) -> Searched:
    """Decode with the decoder's weights or, to `tune` them, with many. The best have the lowest WER, and then CER."""
    tried = list(dict.fromkeys([*TRIED_WEIGHTS, decoder.weights])) if tune else [decoder.weights]
    texts: list[list[str]] = []  # [weights, clip]
    with decoder.on_every_core(), progress_bar("Decoding", len(tried) * len(clips)) as tick:
        for weights in tried:
            texts.append([])
            for words in decoder.search_all(clips, weights):
                texts[-1].append(text_of(cast(list[Word], words)))
                tick()
    if not tune:
        return Searched(decoder.weights, texts[0])
    counts = (ErrorReport(references, own, ignore_case).counts for own in texts)
    errors = np.array(
        [[(x["wrong_words"], x["wrong_characters"]) for x in own] for own in counts]
    )  # [weights, clip, 2]

    def best(totals: np.ndarray) -> int:
        return int(np.lexsort(totals.T[::-1])[0])

    unseen = []
    for fold in np.array_split(np.arange(len(clips)), min(FOLDS, len(clips))):
        chosen = best(np.delete(errors, fold, axis=1).sum(1)) if len(clips) > 1 else tried.index(decoder.weights)
        unseen += [texts[chosen][clip] for clip in fold]
    return Searched(tried[best(errors.sum(1))], unseen)
