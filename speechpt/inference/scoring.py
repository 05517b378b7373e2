"""Score any checkpoint on a split: error rates for a CTC model, and the contrastive scores for a pretrained one."""

import math
import time
from collections import Counter

import numpy as np
import torch
import torch.nn.functional as F

from speechpt.audio.clips import AudioError
from speechpt.audio.reading import stream
from speechpt.backend.base import Backend
from speechpt.interop.pretrained import HEAD, MASK_EMBEDDING, QUANTIZER, Pretrained
from speechpt.checkpoint.format import Progress
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.schema import Config
from speechpt.util.console import count, say
from speechpt.text.error_rates import count_errors, error_rates
from speechpt.data.split import open_split
from speechpt.data.transcripts import read_transcripts
from speechpt.errors import UserError
from speechpt.inference.engine import Engine
from speechpt.inference.inputs import audio_progress
from speechpt.train import pretraining
from speechpt.train.metrics import Values, device_values, position_values
from speechpt.train.start import check_same_model

LONGEST_LOSS = 15_000  # frames. The loss takes memory for frames times letters, so longer recordings are left out.


def score(pretrained: Pretrained, config: Config, split: str, backend: Backend) -> Values:
    """The values of a `valid` log line. The position in a run is known only for our own checkpoints."""
    position = position_values(config, pretrained.progress or Progress())
    with backend.ranks.sync_errors():
        check_same_model(config, pretrained.config, pretrained.source)
    if pretrained.has(HEAD):
        position.pop("temp", None)
        scores = _score_ctc(pretrained, config, split, backend)
    else:
        pretrained.require(QUANTIZER, MASK_EMBEDDING)
        scores = pretraining.evaluate(pretrained, config, split, backend)
    return (position if pretrained.progress else {}) | device_values(backend, skipped=0) | scores


def _score_ctc(pretrained: Pretrained, config: Config, split: str, backend: Backend) -> Values:
    with backend.ranks.sync_errors():
        vocabulary, manifest = pretrained.require_vocabulary(), open_split(config.task, split, "Name one with --split.")
        transcripts = read_transcripts(manifest, vocabulary, config.task.labels or "ltr", allow_unknown=True)
    backend.ranks.check_equal({"the manifest": manifest.fingerprint()})
    engine, clips = Engine(pretrained, backend, config.common.precision, config.common.kernels), len(manifest)
    samples, began = int(manifest.lengths.sum()), time.monotonic()
    counts: Counter[str] = Counter()
    losses, unread = [], 0
    with audio_progress(samples) as heard:
        for index, parts in enumerate(engine.log_probs(map(stream, map(manifest.clip, range(clips))), heard)):
            try:
                log_probs = np.concatenate(list(parts))
            except AudioError as error:
                say(f"Warning: cannot read {manifest.clip(index).name}: {error}.")
                unread += 1
                continue
            best = log_probs.argmax(-1)
            counts.update(count_errors(transcripts.texts[index], vocabulary.decode(best.tolist())))
            counts.update(frames=len(best), blanks=int((best == vocabulary.blank).sum()))
            if len(best) <= LONGEST_LOSS:
                losses.append(_loss(log_probs, transcripts.targets(index), vocabulary.blank))
    if unread:
        raise UserError(
            f"{count(unread, 'clip')} could not be read, as named above, and an error rate without them would mislead. "
            f"Repair them, or remove their rows from {manifest.file} and their transcripts."
        )
    if len(losses) < clips:
        say(f"The loss leaves out {count(clips - len(losses), 'long recording')}. The error rates cover all.")
    return {
        "loss": sum(losses) / (len(losses) or math.nan) / math.log(2),
        **error_rates(counts),
        "blank_share": counts["blanks"] / (counts["frames"] or math.nan),
        "ntokens": len(transcripts.ids),
        "nsentences": clips,
        "partial": False,
        "audio_per_s": samples / SAMPLE_RATE / max(time.monotonic() - began, 1e-9),
    }


def _loss(log_probs: np.ndarray, targets: np.ndarray, blank: int) -> float:
    """In nats, on the host. As in training, a transcript that is too long for its audio adds nothing."""
    if not len(log_probs):
        return 0.0
    arrays = torch.from_numpy(log_probs)[:, None], torch.from_numpy(targets).long()[None]
    return float(F.ctc_loss(*arrays, (len(log_probs),), (len(targets),), blank, "sum", zero_infinity=True))  # type: ignore[arg-type]
