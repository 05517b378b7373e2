"""Score one recording of any length against its transcript: the CTC loss, and the greedy text."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch

from speechpt.losses.ctc import ctc_losses, frames_needed
from speechpt.text.beam_search import Candidates
from speechpt.text.decoder import Decoder
from speechpt.text.decoding import text_of, words_of_path
from speechpt.text.vocabulary import Vocabulary

LONGEST_LOSS = 15_000  # frames. The loss takes memory for frames times letters, so longer recordings are left out.


class ScoredClip(NamedTuple):
    """What is kept of a recording's log-probabilities."""

    statistics: dict[str, float]
    loss_per_letter: float  # in bits. It is infinite with more letters than frames, and NaN past `LONGEST_LOSS`.
    greedy: str
    starts: np.ndarray  # the first frame of each of its characters, other than spaces
    chunks: list[Candidates]  # for the beam search, if there is one


def score_clip(decoder: Decoder, parts: Iterable[np.ndarray], ids: np.ndarray) -> ScoredClip:
    """Go through one recording's log-probabilities. They are held whole only if it is short enough for the loss."""
    vocabulary, parts = decoder.vocabulary, iter(parts)
    held: list[np.ndarray] = []
    path: list[int] = []

    def noted(part: np.ndarray) -> np.ndarray:
        path.extend(part.argmax(-1).tolist())
        if len(path) <= LONGEST_LOSS:
            held.append(part)
        return part

    chunks = list(decoder.chunks(map(noted, parts))) if decoder.search else []
    for part in parts:  # unless the search has taken them
        noted(part)
    statistics = {"frames": float(len(path)), "blanks": float(path.count(vocabulary.blank))}
    per_letter = math.inf if frames_needed(ids) > len(path) else math.nan
    if frames_needed(ids) <= len(path) <= LONGEST_LOSS:
        padded = torch.from_numpy(np.pad(np.concatenate(held), ((0, 1), (0, 0))))[None]  # so that it has a frame
        frames, symbols = torch.tensor([len(path)]), torch.tensor([len(ids)])
        loss = float(ctc_losses(padded, frames, torch.from_numpy(ids)[None], symbols, vocabulary.blank))
        statistics |= {"loss": loss, "sample_size": 1.0}
        per_letter = max(0.0, loss) / math.log(2) / max(1, len(ids))
    greedy = text_of(words_of_path(path, vocabulary))
    return ScoredClip(statistics, per_letter, greedy, _starts(path, vocabulary), chunks)


def _starts(path: list[int], vocabulary: Vocabulary) -> np.ndarray:
    unprinted = vocabulary.silent | vocabulary.word_ends
    frames = np.flatnonzero(np.diff(path, prepend=-1))
    sizes = [0 if path[x] in unprinted else len("".join(vocabulary.symbols[path[x]].split())) for x in frames]
    return np.repeat(frames, np.array(sizes, int)).astype(np.int32)
