"""The config that a run would have, without its audio or its devices: for `--print-config`, `plan` and `doctor`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.load import Request
from speechpt.config.resizing import sized_keys
from speechpt.config.schema import Config
from speechpt.data.corpus import Corpus, make_buckets, with_one_bucket
from speechpt.data.held_out import for_training
from speechpt.data.manifest import JoinedManifest, Manifest, Names, read_manifest
from speechpt.data.sampler import Share
from speechpt.train.sizing import size_run
from speechpt.train.start import find_start
from speechpt.train.task import RANDOM_WEIGHTS, MakeTask, Task
from speechpt.util.console import say
from speechpt.util.paths import Place, locate

ASSUMED_HOURS = 10
ASSUMED_CLIP_SECONDS = 10


class Preview(NamedTuple):
    task: Task  # whose config has the chosen numbers
    train: Corpus | None  # if it was needed or asked for
    undecided: list[str]  # the keys that the real run may choose otherwise
    assumed: bool = False  # the manifests are missing, so `train` is made up


def preview_run(request: Request, make_task: MakeTask, with_corpus: bool = False) -> Preview:
    """Resolve and size a request. If no starting model is named, the config's own architecture counts."""
    named = request.origin_name()
    config, start = find_start(request, make_task, with_moments=False) if named else (request.resolve(), RANDOM_WEIGHTS)
    task = make_task(config, start)
    model = start.checkpoint or (None if getattr(config.model, "reset_head", True) else start.origin)
    if model and model.vocabulary:  # until the transcripts say more, the head is kept as it is
        task.vocabulary, task.knows_labels = model.vocabulary, True
    keys = [] if start.checkpoint else sized_keys(config, request.kept(config))
    if not keys and not with_corpus:
        return Preview(task, None, [])

    if not (manifest := _listed(config, config.dataset.train_subset, in_each=True)):
        if not keys:
            say(f"There are no manifests in {config.task.data}, so this assumes clips of task.max_sample_size.")
            return Preview(task, None, [])
        say(f"There are no manifests in {config.task.data}, so this assumes {ASSUMED_HOURS} hours of speech.")
        return Preview(task, size_run(request, task, {"train": _assumed_corpus(config)}, Share())["train"], keys, True)
    corpora = {
        "train": _corpus(task, for_training(manifest, config, reads_audio=False), training=True).weighted(config.task)
    }
    if keys and not config.dataset.disable_validation and (valid := _listed(config, config.dataset.valid_subset)):
        corpora["valid"] = _corpus(task, valid, training=False)
    undecided = keys if config.optimization.budget_hours else []
    if undecided:
        say("A run times its devices to fit optimization.budget_hours, so that limit is not applied here.")
    return Preview(task, size_run(request, task, corpora, Share())["train"], undecided)


def _listed(config: Config, split: str, in_each: bool = False) -> Manifest | None:
    """Read a split's manifests, whose audio need not be on this machine. Return None if they are missing."""
    files = [locate(folder) / f"{split}.tsv" for folder in config.task.folders]
    parts = [read_manifest(file, find_audio=False) for file in files if file.exists()]
    if not parts or (in_each and len(parts) < len(files)):
        return None
    return parts[0] if len(files) == 1 else JoinedManifest.of(parts)


def _corpus(task: Task, manifest: Manifest, training: bool) -> Corpus:
    """Return the task's corpus. Speech that is yet to be transcribed is batched by its lengths alone."""
    config = task.config
    suffixes = (config.task.labels or "", "wrd")
    if task.targets(None, training).crops or all(any(x.labels(y).exists() for y in suffixes) for x in manifest.parts):
        return task.corpus(manifest, training)
    lengths = np.where(manifest.lengths > config.task.max_sample_size, 0, manifest.lengths)  # these are left out
    manifest = replace(manifest, lengths=lengths) if lengths.any() else manifest
    return Corpus(manifest, make_buckets(manifest, config if training else with_one_bucket(config)))


def _assumed_corpus(config: Config) -> Corpus:
    samples = max(ASSUMED_CLIP_SECONDS * SAMPLE_RATE, config.task.min_sample_size)
    samples = min(samples, config.task.max_sample_size, config.dataset.max_tokens)
    lengths = np.full(ASSUMED_HOURS * 3600 * SAMPLE_RATE // samples, samples)
    manifest = Manifest(Place("the assumed corpus"), Names(iter(())), lengths)
    return Corpus(manifest, make_buckets(manifest, config))
