"""Transcribe standard input while it arrives."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import cast

import numpy as np

from speechpt.audio.clips import AudioError
from speechpt.audio.piped import read_pipe
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.errors import UserError
from speechpt.inference.endpoints import STEP, utterances
from speechpt.inference.formats import SUBTITLES, Format, json_line
from speechpt.inference.job import Job
from speechpt.inference.read_ahead import read_ahead
from speechpt.inference.silences import only_speech
from speechpt.text.decoder import Decoder
from speechpt.text.decoding import Word, text_of, timed
from speechpt.text.subtitles import subtitles
from speechpt.text.timed import TimedText, line_of
from speechpt.util.console import say

STDIN = 0
BACKLOG = 120 * SAMPLE_RATE  # read while the model loads or works, so that a recorder need not wait
_CONTEXT = 25 * STEP  # 2 s of earlier speech, without which a model mishears short utterances and noises
_RECORDER = "arecord -f S16_LE -r 16000 | speechpt transcribe MODEL -"


@contextmanager
def listening(raw_rate: int | None) -> Iterator[Iterator[np.ndarray]]:
    """Start to read standard input, and yield its samples."""
    if os.isatty(STDIN):
        raise UserError(f"`-` reads audio from a pipe, and there is none. Start it as in `{_RECORDER}`.")
    pipe = open(STDIN, "rb", buffering=0, closefd=False)  # noqa: SIM115
    with read_ahead(lambda _: read_pipe(pipe, raw_rate), [0], [BACKLOG], 1, 4 * BACKLOG) as recordings:
        try:
            yield next(recordings)
        except AudioError as error:
            raise UserError(
                f"cannot use standard input: {error}. Send WAV, as in `{_RECORDER}`, or FLAC, Ogg or MP3. For 16-bit "
                "mono samples with no header, add --raw RATE. Name an MP4 file itself."
            ) from None


def results(job: Job, decoder: Decoder, form: Format, audio: Iterable[np.ndarray]) -> Iterator[str]:
    """Yield the text to print for each utterance that has words. Times count from the stream's start."""
    hop, frame_seconds, cues = job.model.geometry.hop, job.frame_seconds, 0
    scores, context = job.scores, np.zeros(0, np.float32)
    say(f"Listening with {job.model.source} on {job.backend.name}.")
    for start, wave in utterances(audio):
        if job.only_speech:
            wave = np.concatenate(list(only_speech([wave])))
        heard = np.concatenate([context, wave])
        log_probs = np.concatenate(list(next(scores.log_probs([[heard]]))))
        found = next(decoder.decode([[log_probs[len(context) // hop :]]]))
        context = heard[-_CONTEXT:]
        first = round(start / hop)
        if not (words := [x._replace(start=first + x.start, end=first + x.end) for x in cast(list[Word], found)]):
            continue
        if form.kind in SUBTITLES:
            text = TimedText([line_of(words)], frame_seconds, (start + len(wave)) / SAMPLE_RATE)
            yield (result := subtitles(text, form.kind, form.cues, after=cues))
            cues += result.count(" --> ")
        elif form.kind == "json":
            each = timed(words, frame_seconds)
            span = {"start": each[0]["start"], "end": each[-1]["end"]}
            yield json_line({"path": "-", "text": text_of(words), **span, "words": each}, to_file=False)
        else:
            yield f"{text_of(words)}\n"
