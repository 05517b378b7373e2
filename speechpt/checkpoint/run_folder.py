"""The `checkpoint_<update>` folders of a run. Each appears and disappears in one step, whenever the process is killed.

On a disk, a folder is written and deleted under another name. An object store cannot rename one, so there the file
`.unfinished` names the folder that is being written or deleted, and that folder does not count.
"""

import json
import math
import re
import shutil
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Any

from speechpt.checkpoint.format import CHECKSUMS, STATE, Checkpoint, DamagedError, Snapshot
from speechpt.errors import UserError
from speechpt.util.console import say
from speechpt.util.paths import Place, locate
from speechpt.util.text_files import flush_folder

UNFINISHED = ".unfinished"
BEST = "best.json"
LOG = "log.jsonl"
AVERAGE = "checkpoint_average"  # the mean of the best checkpoints, which no run resumes from
_NAME = re.compile(r"checkpoint_(0|[1-9][0-9]*)")


class RunFolder:
    def __init__(self, place: Place) -> None:
        self.place = place
        self._unfinished = place / UNFINISHED

    def checkpoints(self) -> dict[int, Place]:
        """Return the checkpoint folders by update, oldest first."""
        names = set(self.place.names()) - {self._unfinished_name()}
        found = sorted(int(match[1]) for name in names if (match := _NAME.fullmatch(name)))
        return {update: self._folder(update) for update in found}

    def newest_whole(self, with_moments: bool) -> Checkpoint | None:
        """Open the newest checkpoint that is not damaged. Return None if the run has no checkpoint at all."""
        folders = list(self.checkpoints().values())
        for folder in reversed(folders):
            try:
                return Checkpoint(folder, with_moments)
            except DamagedError as error:
                if folder == folders[0]:
                    raise UserError(
                        f"{error.problem}, and there is no earlier checkpoint. Restore it from a copy; to start the "
                        "run over, set checkpoint.save_dir to a new folder."
                    ) from None
                say(f"Warning: {error.problem}. Going back to the checkpoint before it.")
        return None

    def best(self) -> dict[int, dict[str, float]]:
        """Return `{update: scores}` for the best validation on record, or an empty dictionary."""
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            record = json.loads((self.place / BEST).read())
            scores = {name: float(x) for name, x in record.items() if name not in ("checkpoint", "num_updates")}
            return {int(record["num_updates"]): scores}
        return {}

    def best_is_average(self) -> bool:
        return bool(self.best()) and json.loads((self.place / BEST).read()).get("checkpoint") == AVERAGE

    def record_best(self, update: int, scores: dict[str, float], name: str = "") -> None:
        record = {"checkpoint": name or self._folder(update).name, "num_updates": update, **scores}
        (self.place / BEST).write((json.dumps(record) + "\n").encode())

    def forget_best(self) -> None:
        (self.place / BEST).remove()

    def forget_average(self) -> None:
        if (self.place / AVERAGE).names():
            self._delete(self.place / AVERAGE)

    def log_lines(self) -> list[dict[str, Any]]:
        """Return the lines of `log.jsonl`, with NaN for null. One that a crash cut short is left out."""
        lines = []
        with suppress(FileNotFoundError):
            for text in (self.place / LOG).read().decode("utf-8-sig", "replace").splitlines():
                with suppress(ValueError, KeyError, TypeError):
                    line = json.loads(text)
                    if line["split"] and line["num_updates"] >= 0:
                        lines.append({key: math.nan if value is None else value for key, value in line.items()})
        return lines

    def validations(self) -> dict[int, dict[str, Any]]:
        """Return the log's validation lines by update, without the partial ones and those of single corpora."""
        lines = (line for line in self.log_lines() if line["split"] == "valid" and "corpus" not in line)
        return {line["num_updates"]: line for line in lines if not line.get("partial")}

    def averages(self) -> dict[int, dict[str, Any]]:
        """Return the log's lines for the mean of the best checkpoints, by the update at which the run ended."""
        return {line["num_updates"]: line for line in self.log_lines() if line["split"] == "average"}

    def best_for_use(self) -> Checkpoint | None:
        """Open the best checkpoint, if the run's objective ranks them."""
        for update, scores in self.best().items():
            try:
                checkpoint = Checkpoint(self.place / AVERAGE if self.best_is_average() else self._folder(update))
            except DamagedError as error:
                say(f"Warning: {error.problem}. Taking the run's newest checkpoint instead of its best.")
                return None
            score = f"WER ({scores['wer']:.2f}%)" if "wer" in scores else "validation loss"
            say(f"Taking {checkpoint.folder}, the run's best by {score}.")
            return checkpoint
        return None

    def add(self, snapshot: Snapshot, name: str = "") -> Place:
        folder = self.place / name if name else self._folder(snapshot.update)
        self.sweep()
        if folder.names():  # an earlier save reported a failure, but had written it
            self._delete(folder)
        try:
            if self.place.on_disk:
                snapshot.write(self._unfinished)
                flush_folder(Path(self._unfinished.path))
                self._unfinished.move(folder)
                flush_folder(self.place.on_disk)
            else:
                self._unfinished.write(folder.name.encode())
                snapshot.write(folder)
                self._unfinished.remove()
        except OSError:
            with suppress(OSError):
                self.sweep()
            raise
        return folder

    def retire(self, keep: int, spare: Container[int | None] = ()) -> None:
        """Delete all but the newest `keep` and the updates in `spare`. As in fairseq, 0 or less keeps them all."""
        if keep <= 0:
            return
        for update, folder in list(self.checkpoints().items())[:-keep]:
            if update not in spare:
                self._delete(folder)

    def set_aside_after(self, update: int) -> None:
        """Rename the damaged checkpoints after the one that a run resumes from, so that their names are free."""
        for later, folder in self.checkpoints().items():
            if later > update:
                aside = self.place.unused(f"{folder.name}.damaged")
                folder.move(aside)
                say(f"Moved {folder} to {aside}, which you may delete.")

    def sweep(self) -> None:
        """Remove what a killed save or deletion left."""
        if name := self._unfinished_name():
            (self.place / name).remove()
        self._unfinished.remove()

    def check_saving_works(self) -> None:
        """Fail now, and not at the first save, if folders cannot be renamed here, as in some mounted buckets."""
        if not self.place.on_disk:
            return
        try:
            (self._unfinished / "partial" / STATE).write(b"")
            (self._unfinished / "partial").move(self._unfinished / "whole")
        except OSError as error:
            raise UserError(
                f"checkpoints cannot be saved in {self.place}: making and renaming a folder there failed "
                f"({error.strerror}). Choose another checkpoint.save_dir; for a mounted bucket, give its URL."
            ) from None
        finally:
            self.sweep()

    def free_bytes(self) -> int | None:
        """Return the free space, or None where the storage has no limit or does not report it."""
        usage = shutil.disk_usage(self.place.on_disk) if self.place.on_disk else None
        return usage.free if usage and usage.total else None

    def _delete(self, folder: Place) -> None:
        self.sweep()
        if self.place.on_disk:
            folder.move(self._unfinished)
        else:
            self._unfinished.write(folder.name.encode())
        self.sweep()

    def _folder(self, update: int) -> Place:
        return self.place / f"checkpoint_{update}"

    def _unfinished_name(self) -> str | None:
        with suppress(FileNotFoundError):
            name = "" if self.place.on_disk else self._unfinished.read().decode(errors="replace")
            if name == AVERAGE or _NAME.fullmatch(name):
                return name
        return None


def open_checkpoint(path: str | Path, with_moments: bool = False) -> Checkpoint:
    """Open a checkpoint folder, or the newest undamaged checkpoint of a run folder."""
    place = locate(path)
    if checkpoint := RunFolder(place).newest_whole(with_moments):
        return checkpoint
    names = place.names()
    if STATE in names or CHECKSUMS in names:
        return Checkpoint(place, with_moments)
    problem = f"has no {STATE}" if names else "holds nothing"
    if not names and not place.exists():
        problem = "does not exist"
    raise UserError(f"{place} {problem}. Give a run folder of speechpt's, or a whole checkpoint_<update> folder.")
