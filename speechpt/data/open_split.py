"""Open a split for use: find its manifest and its audio, and check its lengths against the files' headers."""

from dataclasses import replace

import numpy as np

from speechpt.audio.clips import CODEC_PADDING, AudioError, Clip
from speechpt.audio.opening import open_decoder, retry
from speechpt.audio.reading import AudioInfo, at_16k, measure
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.schema import TaskConfig
from speechpt.data.manifest import MODEL_LABELLED, JoinedManifest, Manifest, read_manifest
from speechpt.errors import UserError
from speechpt.util.console import count, say
from speechpt.util.paths import locate
from speechpt.util.workers import in_parallel

SAMPLED = 256  # headers that are checked
SAMPLED_REMOTELY = 16
SAMPLED_IF_LABELLED = 20_000  # a labelled clip that outgrows its bucket cannot be cropped
MOST_MEASURED = 500_000


def open_split(task: TaskConfig, split: str, if_missing: str = "", in_each: bool = True) -> Manifest:
    """Return a split's manifest, over all corpora. `if_missing` is the advice if a folder has only other splits.

    Unless the split must be `in_each` corpus, those without it are passed over.
    """
    corpora = [replace(task, data=x, audio_root=root) for x, root in zip(task.folders, task.audio_roots, strict=True)]
    if len(corpora) == 1:
        return _open_one(corpora[0], split, if_missing)
    if not in_each and (having := [x for x in corpora if (locate(x.data) / f"{split}.tsv").exists()]):
        for corpus in corpora:
            if corpus not in having:
                say(f"{corpus.data} has no {split}.tsv, so it has no part in the validation.")
        corpora = having
    if not in_each and (by_people := [x for x in corpora if not _is_model_labelled(x, split)]):
        for corpus in corpora:
            if corpus not in by_people:
                say(f"The {split} split of {corpus.data} is model-labelled, so it has no part in the validation.")
        corpora = by_people
    return JoinedManifest.of([replace(_open_one(x, split, if_missing), corpus=x.data) for x in corpora])


def _is_model_labelled(task: TaskConfig, split: str) -> bool:
    return bool(task.labels) and (locate(task.data) / f"{split}.{MODEL_LABELLED}").exists()


def _open_one(task: TaskConfig, split: str, if_missing: str) -> Manifest:
    folder = locate(task.data)
    file = folder / f"{split}.tsv"
    if not file.exists():
        others = ", ".join(name.removesuffix(".tsv") for name in folder.names() if name.endswith(".tsv"))
        if others:
            raise UserError(f"there is no manifest {file}; that folder has the splits: {others}. {if_missing}".strip())
        raise UserError(
            f"there is no manifest {file}. Write one with `scripts/prepare_manifest.sh AUDIO_DIR` or `speechpt "
            "manifest AUDIO_DIR`, or name the folder that holds the manifests (task.data; --data for evaluate)."
        )
    manifest = read_manifest(file, task.audio_root)
    if not manifest.audio_is_there():
        origin = f"task.audio_root={task.audio_root}" if task.audio_root else f"{file}, line 1"
        raise UserError(
            f"{origin}: the audio is not under the root folder {manifest.root!r} (there is no "
            f"{manifest.clip(0).file}). If it has moved, set task.audio_root to the folder where it is now."
        )
    return _with_true_lengths(manifest, SAMPLED_IF_LABELLED if task.labels else SAMPLED)


def _with_true_lengths(manifest: Manifest, sampled: int) -> Manifest:
    """Correct the lengths from a sample of headers. fairseq's script counts samples at each file's own rate."""
    rows = manifest.spread(SAMPLED_REMOTELY if "://" in manifest.clip(0).file else sampled)
    headers = {row: info for row in rows if (info := _header(manifest.clip(row)))}
    lengths = manifest.lengths
    wrong = {row for row, info in headers.items() if not _near(info.samples, lengths[row])}
    native = {row for row in wrong if _near(headers[row].samples, at_16k(lengths[row], headers[row].rate))}
    rates = {info.rate for info in headers.values()}
    if len(native) > len(headers) / 2 and len(rates) == 1:
        rate = rates.pop()
        say(f"{manifest.file} counts samples at {rate} Hz. Taking its lengths to 16 kHz.")
        lengths = np.ceil(lengths * float(SAMPLE_RATE) / rate).astype(np.int64)
    elif native or len(wrong) > min(SAMPLED, max(1, len(headers) / 2)):
        return _measured(manifest)
    # A clip that is longer than its row says would not fit its bucket.
    if longer := [row for row, info in headers.items() if info.samples > lengths[row] + CODEC_PADDING]:
        lengths = lengths.copy()
        for row in longer:
            say(f"Warning: {manifest.clip(row).name} {wrong_length(headers[row].samples, lengths[row])}.")
            lengths[row] = headers[row].samples
    return replace(manifest, lengths=lengths)


def wrong_length(found: int, listed: int) -> str:
    return f"has {found} samples, not the manifest's {listed}"


def _measured(manifest: Manifest) -> Manifest:
    problem = f"{manifest.file} does not count its lengths at 16 kHz, or at any one rate."
    if len(manifest) > MOST_MEASURED:
        raise UserError(f"{problem} Write it again with `speechpt manifest`.")
    say(f"{problem} Reading the headers of {count(len(manifest), 'file')}; `speechpt manifest` would do that once.")
    headers = in_parallel(_header, [manifest.clip(row) for row in range(len(manifest))], "Measuring")
    lengths = [info.samples if info else listed for info, listed in zip(headers, manifest.lengths, strict=True)]
    return replace(manifest, lengths=np.array(lengths, np.int64))


def _near(samples: int, listed: int) -> bool:
    return abs(samples - listed) <= min(CODEC_PADDING, samples // 4)


def _header(clip: Clip) -> AudioInfo | None:
    """Read a file's header. Return None for a segment, a bad file, or one that must be decoded to be measured."""

    def read() -> AudioInfo | None:
        with open_decoder(clip, require_length=True) as decoder:
            return None if decoder.cut else measure(decoder)

    try:
        return retry(read) if clip.start is None else None
    except AudioError:
        return None
