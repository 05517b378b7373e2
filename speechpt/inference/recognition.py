"""Recognise recordings on every rank and core: the network, then the decoder."""

from collections.abc import Iterator

from speechpt.inference.job import Job
from speechpt.text.decoder import Decoder
from speechpt.text.decoding import Word


def recognise(job: Job, decoder: Decoder, needs_whole: bool = False) -> Iterator[tuple[int, list[Word]]]:
    """Yield each of the job's rows with its words, as `Job.for_each_recording` does."""
    with decoder.on_every_core(job.backend.share.processes_here):
        yield from job.for_each_recording(lambda _, outputs: decoder.decode(outputs), needs_whole=needs_whole)
