"""Recognise recordings on every rank and core: the network, then the decoder."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from speechpt.inference.job import Job, one_by_one
from speechpt.inference.windows import OnProgress, Recordings, Results
from speechpt.text.decoder import Decoder
from speechpt.text.decoding import Word, words_of_path

SEARCHED_SYMBOLS = 64  # of each frame are read from an accelerator. The beam search tries at most 12.


def recognise(job: Job, decoder: Decoder, needs_whole: bool = False) -> Iterator[tuple[int, list[Word]]]:
    """Yield each of the job's rows with its words, as `Job.for_each_recording` does.

    Only the symbols that the decoder can use leave the device.
    """

    def greedy(_row: int, parts: Iterator[np.ndarray]) -> list[Word]:
        ids, log_probs = np.concatenate(list(parts))[..., 0].T
        return words_of_path(ids.astype(int).tolist(), decoder.vocabulary, log_probs.tolist())

    def pruned(recordings: Recordings, progress: OnProgress) -> Results:
        spread = partial(_spread, len(decoder.vocabulary))
        return (map(spread, parts) for parts in job.scores.likeliest(SEARCHED_SYMBOLS, recordings, progress))

    if not decoder.search:
        yield from job.for_each_recording(one_by_one(greedy), partial(job.scores.likeliest, 1), needs_whole)
        return
    prunes = not job.backend.is_cpu and len(decoder.vocabulary) > 2 * SEARCHED_SYMBOLS
    with decoder.on_every_core(job.backend.share.processes_here):
        yield from job.for_each_recording(lambda _, x: decoder.decode(x), pruned if prunes else None, needs_whole)


def _spread(symbols: int, likeliest: np.ndarray) -> np.ndarray:
    """Turn `Engine.likeliest` into [frames, symbols] log-probabilities, in which the other symbols are impossible."""
    log_probs = np.full((len(likeliest), symbols), -np.inf, np.float32)
    np.put_along_axis(log_probs, likeliest[:, 0].astype(int), likeliest[:, 1], axis=1)
    return log_probs
