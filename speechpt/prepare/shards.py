"""Pack clips into uncompressed zip files, whose members a manifest names by offset and size."""

import hashlib
import io
import itertools
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import soundfile

from speechpt.audio.clips import CODEC_PADDING, AudioError, Clip
from speechpt.audio.identity import as_pcm16
from speechpt.audio.opening import open_bytes
from speechpt.audio.reading import stream
from speechpt.audio.scan import extension
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.prepare.survey import Row, Survey
from speechpt.util.outputs import move_into_place
from speechpt.util.paths import locate
from speechpt.util.text_files import flush_to_disk
from speechpt.util.workers import in_parallel

SHARD_SAMPLES = 10 * 3600 * SAMPLE_RATE  # some 600 MB of FLAC
_MAX_GAP = 60 * SAMPLE_RATE  # a shorter gap between segments is decoded, not skipped by a seek


def pack(survey: Survey, split: str, rows: list[Row], dest: str, staging: Path) -> list[Row]:
    """Copy the rows' audio into shards in `dest`, and return rows that point into them."""
    packed = []
    jobs = list(enumerate(_rows_by_shard(rows)))
    shards = in_parallel(partial(_write_shard, split, dest, staging), jobs, f"Packing {split}", 1)
    for row, result in zip(rows, itertools.chain.from_iterable(shards), strict=True):
        if isinstance(result, str):
            survey.left_out[result].append(row.clip.name)
        else:
            packed.append(row._replace(clip=result))
    return packed


def _rows_by_shard(rows: list[Row]) -> Iterator[list[Row]]:
    first = samples = 0
    for index, row in enumerate(rows, 1):
        samples += row.samples
        if samples >= SHARD_SAMPLES or index == len(rows):
            yield rows[first:index]
            first = index
            samples = 0


def _write_shard(split: str, folder: str, staging: Path, job: tuple[int, list[Row]]) -> list[Clip | str]:
    """Write one shard. Return each row's clip in it, or the reason why the row could not be packed."""
    number, rows = job
    dest = locate(folder)
    digest = hashlib.sha256()  # goes in the name, so that a shard of an older manifest is never replaced
    members: list[tuple[int, int] | str] = []  # each clip's offset and size, or why it failed
    file = staging / f"{split}-{number}"
    with file.open("wb") as out, zipfile.ZipFile(out, "w") as archive:
        for run in _runs([row.located for row in rows]):
            end = len(members) + len(run)
            try:
                for kind, data in _contents(run):  # numbered, since a recording's name may be a person's
                    archive.writestr(info := zipfile.ZipInfo(f"{len(members):06}.{kind}"), data)
                    members.append((out.tell() - len(data), len(data)))
                    digest.update(f"{info.CRC} {members[-1]}".encode())
            except AudioError as error:
                members += [str(error)] * (end - len(members))
    shard = dest / f"{split}-{number:05}-{digest.hexdigest()[:8]}.zip"
    flush_to_disk(file)
    move_into_place(file, shard)
    file.unlink(missing_ok=True)
    return [
        member if isinstance(member, str) else Clip(shard.name, row.samples, member=member)
        for row, member in zip(rows, members, strict=True)
    ]


def _runs(clips: list[Clip]) -> list[list[Clip]]:
    """Group consecutive segments of a recording, to decode them in one pass: a seek can be slow."""
    runs: list[list[Clip]] = []
    for before, clip in itertools.pairwise([Clip(""), *clips]):
        same = before.start is not None and (before.recording, before.channel) == (clip.recording, clip.channel)
        gap = (clip.start or 0) - (before.start or 0) - (before.samples or 0)
        if same and gap >= 0 and (gap < _MAX_GAP or clip.read == "through"):
            runs[-1].append(clip)
        else:
            runs.append([clip])
    return runs


def _contents(run: list[Clip]) -> Iterator[tuple[str, bytes]]:
    """Yield each clip's extension and bytes. A whole file is copied; a segment or a channel becomes FLAC at 16 kHz."""
    first = run[0]
    if first.start is None and first.channel is None:
        with open_bytes(first) as file:
            data = file.read()
        yield extension(first.file), data
        return
    position = first.start or 0
    buffer = np.zeros(0, np.float32)  # the decoded samples from `position` on
    blocks = stream(first._replace(samples=(run[-1].start or 0) + (run[-1].samples or 0) - position))
    for clip in run:
        start, size = clip.start or 0, clip.samples or 0
        while position + len(buffer) < start + size and (block := next(blocks, None)) is not None:
            dropped = min(len(buffer), start - position)
            position += dropped
            buffer = np.concatenate([buffer[dropped:], block])
        wave = buffer[start - position :][:size]
        if len(wave) < max(1, size - CODEC_PADDING):
            raise AudioError("it ends before this segment does")
        if np.abs(wave).max() > 2:  # floats at the scale of integers, which FLAC would clip
            kind, subtype = "wav", "FLOAT"
        else:
            kind, subtype = "flac", "PCM_16"
            wave = as_pcm16(wave)
        soundfile.write(encoded := io.BytesIO(), wave, SAMPLE_RATE, subtype, format=kind)
        yield kind, encoded.getvalue()
