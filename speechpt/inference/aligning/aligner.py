"""Align a job's recordings with their texts, and keep what a second run can use again."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

import speechpt
from speechpt.errors import UserError
from speechpt.inference.aligning.frames import KEPT, Frames, SavedFrames
from speechpt.inference.aligning.lines import Aligned, align
from speechpt.inference.aligning.script import script_of
from speechpt.inference.aligning.texts import Text
from speechpt.inference.inputs import is_intact
from speechpt.inference.job import Job, one_by_one
from speechpt.text.orthography import Orthography, format_orthography
from speechpt.util.console import some
from speechpt.util.ledger import digest_of
from speechpt.util.paths import Place

SAVED = ".speechpt_frames"  # in the destination
SEARCH_FRAME = 0.02  # seconds. The search's costs and lengths are for such frames.


class Aligner:
    """Every rank makes one. With `dest`, the model's output and the results are saved there as they come."""

    def __init__(self, job: Job, texts: dict[int, Text], orthography: Orthography, dest: Path | None) -> None:
        self._job, self._texts, self._orthography = job, texts, orthography
        self._vocabulary = job.model.require_vocabulary()
        self._repeats = max(1, round(job.frame_seconds / SEARCH_FRAME))  # of each of a slower model's frames
        self.frame_seconds = job.frame_seconds / self._repeats  # of the results
        self._folders: list[Place | None] = [None] * len(job.inputs.clips)
        if dest:
            method = job.method()
            self._folders = [Place(str(dest / SAVED / digest_of(audio, method))) for audio in job.digests]
        self.romanised: set[str] = set()  # the letters that the model lacks
        job.leave_out(set(job.rows) - texts.keys())

    def made_from(self, row: int) -> str:
        """Return a digest of what decides a row's result, apart from the audio and the model."""
        text = self._texts.get(row)
        return digest_of(speechpt.__version__, text and text.lines, format_orthography(self._orthography))

    def finished(self) -> dict[int, list[Aligned]]:
        """Leave out the rows whose results are saved, and on the leader return those."""
        found = {}
        for row in self._job.rows if self._job.ranks.leader else ():
            if file := self._result_file(row):
                with suppress(OSError, ValueError, TypeError):
                    found[row] = list(map(Aligned.from_json, json.loads(file.read())))
        self._job.leave_out(found)
        return found

    def results(self) -> Iterator[tuple[int, list[Aligned]]]:
        """Yield each row's lines, on every rank. A recording whose text does not fit is named, and is a failure."""
        job, saved = self._job, {}

        def known(row: int) -> int:
            saved[row] = SavedFrames(self._folders[row])
            return saved[row].count

        def work(row: int, parts: Iterator[np.ndarray]) -> tuple[list[Aligned] | str, set[str]]:
            frames = saved.pop(row).completed_by(parts)
            if self._repeats > 1:
                frames = Frames(*(np.repeat(x, self._repeats, axis=0) for x in frames))
            try:
                script = script_of(self._texts[row].lines, self._vocabulary, self._orthography)
                return align(frames, script, self._vocabulary, self.frame_seconds), script.romanised
            except UserError as error:
                return str(error).rstrip("."), set()

        counts, symbols = map(known, job.own_rows()), min(KEPT, len(self._vocabulary))
        for row, (lines, romanised) in job.for_each_recording(
            one_by_one(work), lambda audio, progress: job.scores.likeliest(symbols, audio, progress, counts)
        ):
            if isinstance(lines, str):
                job.inputs.refuse(row, f"with {self._texts[row].path}, {lines}")
                continue
            self.romanised |= romanised
            if job.ranks.leader and is_intact(job.inputs.flaws.get(row)) and (file := self._result_file(row)):
                file.write(json.dumps(lines).encode())
            yield row, lines

    def describe_romanised(self) -> str:
        letters = some(sorted(self.romanised), 20)
        return f"The model lacks the letters {letters}. It aligned them by their nearest ones; the results keep yours."

    def _result_file(self, row: int) -> Place | None:
        folder = self._folders[row]
        return folder and folder / f"{self.made_from(row)}.json"
