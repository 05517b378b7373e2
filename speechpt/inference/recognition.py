"""Recognise recordings on every rank and core: the network, then the decoder."""

from collections.abc import Iterator, Sequence

from speechpt.audio.clips import AudioError
from speechpt.inference.engine import Engine
from speechpt.inference.inputs import Flaw, Inputs, audio_progress
from speechpt.inference.ranks import on_all_ranks
from speechpt.text.decoder import Decoder
from speechpt.text.decoding import Word


def recognise(
    engine: Engine, decoder: Decoder, inputs: Inputs, rows: Sequence[int]
) -> Iterator[tuple[int, list[Word], Flaw | None]]:
    """Yield each row with its words and any flaw, on every rank. One that cannot be read is named and passed over."""
    backend = engine.backend
    samples = sum(inputs.lengths[row] for row in rows)
    with audio_progress(samples, backend.ranks.count) as progress, decoder.on_every_core(backend.share.processes_here):

        def work(own: Sequence[int]) -> Iterator[tuple[list[Word] | AudioError, Flaw | None]]:
            for row, words in zip(own, decoder.decode(engine.log_probs(inputs.recordings(own), progress)), strict=True):
                yield words, inputs.flaws.get(row)

        for row, (result, flaw) in zip(rows, on_all_ranks(backend, rows, inputs.lengths, work), strict=True):
            if isinstance(result, AudioError):
                inputs.skip(row, result)
            else:
                yield row, result, flaw
