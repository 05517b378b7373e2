"""Score a recogniser on recordings of any length, with validation's loss and error rates, and tune its decoder."""

import itertools
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np
import torch

from speechpt.audio.clips import AudioError
from speechpt.backend.base import Backend
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.data.manifest import Manifest
from speechpt.data.transcripts import Transcripts, read_transcripts
from speechpt.errors import UserError
from speechpt.inference.engine import Engine
from speechpt.inference.inputs import Inputs, audio_progress
from speechpt.inference.ranks import on_all_ranks
from speechpt.interop.pretrained import Pretrained
from speechpt.tasks.ctc import CtcTask, Emissions, note_model_labels
from speechpt.text.beam_search import Candidates, Weights
from speechpt.text.decoder import Decoder, Decoding
from speechpt.text.decoding import Word, text_of, words_of_path
from speechpt.text.error_rates import error_rates
from speechpt.text.error_report import ErrorReport
from speechpt.train.task import Values
from speechpt.util.console import count, progress_bar, say
from speechpt.util.paths import Place

LONGEST_LOSS = 15_000  # frames. The loss takes memory for frames times letters, so longer recordings are left out.
TRIED_WEIGHTS = [
    Weights(0.0, 0.0),
    *itertools.starmap(Weights, itertools.product((0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0), (0.0, -1.0, 1.0, 2.5))),
]


@dataclass(frozen=True)
class ScoringOptions:
    decoding: Decoding = field(default_factory=Decoding)
    tune: bool = False
    errors: Place | None = None  # the table to write


class _Heard(NamedTuple):
    """What is kept of a recording's log-probabilities."""

    statistics: dict[str, float]
    greedy: str
    chunks: list[Candidates]  # for the beam search, if there is one


def score_recogniser(
    model: Pretrained, task: CtcTask, manifest: Manifest, backend: Backend, options: ScoringOptions
) -> Values:
    """Return the scores. Only the leader's include those of a beam search."""
    with backend.ranks.sync_errors():
        task.vocabulary = vocabulary = model.require_vocabulary()
        ignore_case = vocabulary.case != "keep"
        transcripts = Transcripts.joined(
            [
                read_transcripts(x, vocabulary, task.labels, allow_unknown=True, ignore_case=ignore_case)
                for x in manifest.parts
            ]
        )
        decoder = Decoder(vocabulary, options.decoding)
    for part in manifest.parts:
        note_model_labels(part, scored=True)
    if transcripts.recased:
        say(f"The model writes only {vocabulary.case} case, and {transcripts.file} does not. Scoring without case.")
    engine = Engine(model, backend, task.config.common.precision, task.config.common.kernels)
    inputs = Inputs.of_rows(manifest)
    began = time.monotonic()
    heard = _listen(engine, task, decoder, inputs, transcripts)
    seconds = max(time.monotonic() - began, 1e-9)

    sums: Counter[str] = Counter()
    for clip in heard:
        sums.update(clip.statistics)
    if left_out := len(manifest) - int(sums["sample_size"]):
        say(f"The loss leaves out {count(left_out, 'long recording')}. The error rates cover all.")
    values = task.report({name: torch.tensor(sums[name], dtype=torch.float64) for name in task.statistics})
    report = ErrorReport(transcripts.texts, [clip.greedy for clip in heard], transcripts.recased)
    if decoder.search and backend.ranks.leader:
        values |= {f"greedy_{name}": rate for name, rate in error_rates(report.total).items()}
        weights, report = _search(decoder, heard, transcripts, options.tune)
        if options.decoding.lm:
            values |= weights._asdict()
    if options.errors and backend.ranks.leader:
        table = report.table(
            [clip.name for clip in inputs.clips], "," if options.errors.name.lower().endswith(".csv") else "\t"
        )
        options.errors.write(table.encode("utf-8-sig", "backslashreplace"))  # Excel needs the mark to read UTF-8
    return (
        values
        | report.values()
        | {
            "ntokens": len(transcripts.ids),
            "nsentences": len(manifest),
            "partial": False,
            "audio_per_s": sum(inputs.lengths) / SAMPLE_RATE / seconds,
        }
    )


def _listen(engine: Engine, task: CtcTask, decoder: Decoder, inputs: Inputs, transcripts: Transcripts) -> list[_Heard]:
    """Run the network over every recording, once."""
    with audio_progress(sum(inputs.lengths), engine.backend.ranks.count) as progress:

        def work(rows: Sequence[int]) -> Iterator[_Heard | AudioError]:
            for row, parts in zip(rows, engine.log_probs(inputs.recordings(rows), progress), strict=True):
                try:
                    yield _hear(task, decoder, parts, transcripts.targets(row))
                except AudioError as error:
                    yield error

        results = list(on_all_ranks(engine.backend, range(len(inputs.clips)), inputs.lengths, work))
    if unread := {row: result for row, result in enumerate(results) if isinstance(result, AudioError)}:
        for row, error in unread.items():
            say(f"Warning: cannot read {inputs.clips[row].name}: {error}.")
        raise UserError(
            f"{count(len(unread), 'clip')} could not be read, as named above, and an error rate without them would "
            f"mislead. Repair them, or remove their rows from the manifest and their lines from {transcripts.file}."
        )
    return cast(list[_Heard], results)


def _hear(task: CtcTask, decoder: Decoder, parts: Iterable[np.ndarray], ids: np.ndarray) -> _Heard:
    """Go through one recording's log-probabilities. They are held whole only if it is short enough for the loss."""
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
    statistics = {"frames": float(len(path)), "blanks": float(path.count(task.vocabulary.blank))}
    if len(path) <= LONGEST_LOSS:
        padded = torch.from_numpy(np.pad(np.concatenate(held), ((0, 1), (0, 0))))[None]  # so that it has a frame
        emissions = Emissions(padded, torch.arange(len(path) + 1)[None] < len(path))
        loss = task.statistics_of(emissions, torch.from_numpy(ids)[None], torch.tensor([len(ids)]))["loss"]
        statistics |= {"loss": float(loss), "sample_size": 1.0}
    return _Heard(statistics, text_of(words_of_path(path, task.vocabulary)), chunks)


def _search(decoder: Decoder, heard: list[_Heard], transcripts: Transcripts, tune: bool) -> tuple[Weights, ErrorReport]:
    """Decode with the decoder's weights or, to `tune` them, with many. Return the best by WER, and then by CER."""
    tried = list(dict.fromkeys([*TRIED_WEIGHTS, decoder.weights])) if tune else [decoder.weights]
    best = None
    with decoder.on_every_core(), progress_bar("Decoding", len(tried) * len(heard)) as tick:
        for weights in tried:
            texts = []
            for words in decoder.search_all((clip.chunks for clip in heard), weights):
                texts.append(text_of(cast(list[Word], words)))
                tick()
            report = ErrorReport(transcripts.texts, texts, transcripts.recased)
            errors = report.total["wrong_words"], report.total["wrong_characters"]
            if best is None or errors < best[0]:
                best = errors, weights, report
    assert best
    return best[1:]
