"""Score a recogniser on recordings of any length, with validation's loss and error rates."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from speechpt.audio.clips import Clip
from speechpt.backend.base import Backend
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.data.held_out_text import train_sentences
from speechpt.data.manifest import Manifest
from speechpt.data.orthographies import check_edits
from speechpt.data.speakers import read_speakers
from speechpt.data.split_names import is_held_out
from speechpt.data.transcripts import Transcripts, check_references, read_transcripts
from speechpt.errors import UserError
from speechpt.inference.clip_scores import score_clip
from speechpt.inference.inputs import Flaw, Inputs
from speechpt.inference.job import Job, one_by_one
from speechpt.inference.tuning import search
from speechpt.interop.exported import Exported
from speechpt.interop.pretrained import Pretrained
from speechpt.tasks.ctc import CtcTask
from speechpt.text.decoder import Decoder, Decoding
from speechpt.text.error_rates import error_rates
from speechpt.text.error_report import ClipFacts, ErrorReport
from speechpt.text.lm_text import letters_of
from speechpt.text.orthography import orthography_in
from speechpt.text.seen import seen_sentences
from speechpt.text.vocabulary import is_unspaced
from speechpt.train.task import Values
from speechpt.util.console import count, say


@dataclass(frozen=True)
class ScoringOptions:
    decoding: Decoding = field(default_factory=Decoding)
    tune: bool = False
    lists_errors: bool = False


class Scores(NamedTuple):
    values: Values
    report: ErrorReport | None = None  # for a recogniser
    clips: Sequence[ClipFacts] = ()  # the report's
    greedy: ErrorReport | None = None  # without any search


def score_recogniser(
    model: Pretrained | Exported, task: CtcTask, manifest: Manifest, backend: Backend, options: ScoringOptions
) -> Scores:
    """Return the scores. Only the leader's include those of a beam search."""
    with backend.ranks.sync_errors():
        task.vocabulary = vocabulary = model.require_vocabulary()
        ignore_case = vocabulary.case != "keep"
        check_references(manifest)
        check_edits(manifest)
        transcripts = Transcripts.joined(
            [
                read_transcripts(x, vocabulary, task.labels, allow_unknown=True, ignore_case=ignore_case)
                for x in manifest.parts
            ]
        )
        speakers = read_speakers(manifest)
        orthographies = [*(orthography_in(part.file.parent) for part in manifest.parts), vocabulary.orthography]
        decoder = Decoder(vocabulary, options.decoding)
        seen = _seen_by_the_language_model(decoder, manifest, transcripts, options.tune)
    if transcripts.recased:
        say(f"The model writes only {vocabulary.case} case, and {transcripts.file} does not. Scoring without case.")
    inputs = Inputs.of_rows(manifest)
    job = Job(model, backend, inputs, task.config.common.precision, task.config.common.kernels)
    job.rows = rows = np.flatnonzero(manifest.included).tolist()
    network = job.scores.log_probs  # which loads the weights, before the clock starts
    began = time.monotonic()
    work = one_by_one(lambda row, parts: score_clip(decoder, parts, transcripts.targets(row)))
    results = job.for_each_recording(work, network, needs_whole=True, on_unusable=partial(_name_unread, inputs))
    clips = [clip for _, clip in results]
    if unread := len(rows) - len(clips):
        raise UserError(
            f"{count(unread, 'clip')} could not be read whole, as named above, and an error rate without them would "
            f"mislead. Repair them, or remove their rows from the manifest and their lines from {transcripts.file}."
        )
    seconds = max(time.monotonic() - began, 1e-9)

    sums: Counter[str] = Counter()
    for clip in clips:
        sums.update(clip.statistics)
    if left_out := len(rows) - int(sums["sample_size"]):
        say(
            f"The loss leaves out {count(left_out, 'recording')} of over five minutes, or with more letters than "
            "frames. The error rates cover all."
        )
    values = task.report({name: torch.tensor(sums[name], dtype=torch.float64) for name in task.statistics})
    references, texts = [transcripts.texts[row] for row in rows], [clip.greedy for clip in clips]
    if is_unspaced("".join(references)):
        say("The references are in a script without spaces, so the WER counts each character as a word.")
    compare = partial(ErrorReport, ignore_case=transcripts.recased, whole_letters=bool(vocabulary.orthography))
    report = greedy = compare(references, texts)
    if decoder.search and backend.ranks.leader:
        values |= {f"greedy_{name}": rate for name, rate in error_rates(report.total).items()}
        unseen = np.flatnonzero(~seen[rows]).tolist()
        chunks, wanted = [clips[x].chunks for x in unseen], [references[x] for x in unseen]
        searched = search(decoder, chunks, wanted, transcripts.recased, options.tune and bool(unseen))
        found = dict(zip(unseen, searched.texts, strict=True))
        report = compare(references, [found.get(*x) for x in enumerate(texts)])
        if options.decoding.lm:
            values |= searched.weights._asdict() | {"seen_by_lm": len(rows) - len(unseen)}
    values |= report.values() | {"ntokens": int(transcripts.counts[rows].sum()), "nsentences": len(rows)}
    values |= report.without_tones(*orthographies) | {"speakers": report.by_speaker([speakers[row] for row in rows])}
    values |= {"partial": False, "audio_per_s": int(manifest.lengths[rows].sum()) / SAMPLE_RATE / seconds}
    facts = [_facts(inputs.clips[row], speakers[row], x.loss_per_letter) for row, x in zip(rows, clips, strict=True)]
    return Scores(values, report, facts, greedy)


def _facts(clip: Clip, speaker: str, loss_per_letter: float) -> ClipFacts:
    start, end = clip.start or 0, (clip.start or 0) + (clip.samples or 0)
    return ClipFacts(clip.name, speaker, start / SAMPLE_RATE, end / SAMPLE_RATE, loss_per_letter)


def _seen_by_the_language_model(
    decoder: Decoder, manifest: Manifest, transcripts: Transcripts, tune: bool
) -> np.ndarray:
    """Return which references the model's text had, which are then scored without it.

    A held-out sentence that the train split has too, as in a corpus of read prompts, is fair knowledge.
    """
    if not (decoder.search and (model := decoder.search.model)):
        return np.zeros(len(manifest), bool)
    seen = seen_sentences(model, list(map(decoder.search.units.split, transcripts.texts)))
    if seen.any():
        parts = (part for part in manifest.parts if is_held_out(part.file.name.removesuffix(".tsv")))
        trained = set().union(*(train_sentences(part.file.parent) for part in parts))
        seen &= [letters_of(text) not in trained for text in transcripts.texts]
    if seen.any():
        problem = (
            f"the language model {model.name} has seen {seen.sum():,} of the {count(len(seen), 'reference')} in "
            f"{transcripts.file}, such as line {seen.argmax() + 1}, and would flatter their score."
        )
        fix = "Write it again with `speechpt lm TEXT MANIFESTS`, which leaves out that folder's held-out transcripts."
        if tune and seen.mean() > 0.5:
            raise UserError(f"{problem} {fix}")
        say(f"Warning: {problem} Those clips are decoded greedily. {fix}")
    return seen


def _name_unread(inputs: Inputs, row: int, flaw: Flaw) -> None:
    say(f"Warning: cannot read {inputs.clips[row].name}: {flaw.cause}.")
