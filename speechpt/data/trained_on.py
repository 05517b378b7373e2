"""The labelled audio that a run has trained on. No score counts it, even if the splits are drawn anew."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from speechpt.data.corpus import Corpus
from speechpt.data.manifest import Manifest
from speechpt.data.origins import Origin, StoredOrigins, Timelines, format_origins, located
from speechpt.data.split_names import is_held_out
from speechpt.errors import UserError
from speechpt.util.console import count, say
from speechpt.util.paths import Place

TRAINED_ON = "trained_on.npy"  # in the run folder


def record_training(run: Place, corpus: Corpus, earlier_runs: Iterable[Place]) -> None:
    """Record the corpus's labelled clips, with those of the runs that this one resumes or starts from."""
    origins: list[Iterable[Origin]] = [record.all() for record in _records(earlier_runs)]
    if corpus.transcripts:
        is_trained = np.zeros(len(corpus.manifest), bool)
        is_trained[np.concatenate([bucket.clips for bucket in corpus.buckets])] = True
        origins.insert(0, itertools.compress(_origins(corpus.manifest), is_trained))
    if origins:
        (run / TRAINED_ON).write(format_origins(itertools.chain(*origins)))


def for_scoring(manifest: Manifest, runs: Iterable[Place]) -> Manifest:
    """Return a valid or test split, with the rows marked that any of these runs has trained on."""
    if not is_held_out(manifest.parts[0].file.name.removesuffix(".tsv")):
        return manifest
    if (seen := rows_trained_on(manifest, runs)) is None:
        return manifest
    if seen.all():
        raise UserError(
            f"the model has been trained on every clip of {manifest.file}, so its scores would say nothing of new "
            "speech. Use the valid or test split of the folder that it was trained from."
        )
    if seen.any():
        say(f"Leaving {count(int(seen.sum()), 'clip')} of {manifest.file} unscored, since the model trained on them.")
    return replace(manifest, excluded=seen)


def rows_trained_on(manifest: Manifest, runs: Iterable[Place]) -> np.ndarray | None:
    """Return whether any of these runs has trained on each row, or None if none has a record."""
    if not (records := _records(runs)):
        return None
    origins = list(_origins(manifest))
    timelines = Timelines(origin for record in records for origin in record.of_recordings(origins))

    def was_trained_on(origin: Origin) -> bool:  # and not another recording that has since taken its path
        return any(not origin.audio or other.audio in (0, origin.audio) for other in timelines.overlapping(origin))

    return np.array(list(map(was_trained_on, origins)))


def _origins(manifest: Manifest) -> Iterator[Origin]:
    for part in manifest.parts:
        stored = StoredOrigins(part.file.parent).of_rows(part, range(len(part)))
        for here, known in zip(located(part.clips()), stored, strict=True):
            # A packed clip's times count in the recording that it was cut from, and not in its shard.
            yield Origin(*known[:4]) if known else here


def _records(runs: Iterable[Place]) -> list[StoredOrigins]:
    return [record for run in dict.fromkeys(runs) if len(record := StoredOrigins(run, TRAINED_ON))]
