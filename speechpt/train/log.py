"""Write a run's numbers and pictures to stderr, `log.jsonl` and TensorBoard. No failure here ends a run."""

import json
import math
import os
import re
import struct
import threading
import time
from typing import Any

import numpy as np
from rich.text import Text
from tensorboardX import summary
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import masked_crc32c

from speechpt.checkpoint.run_folder import LOG, RunFolder
from speechpt.train.task import Values
from speechpt.util.console import say
from speechpt.util.paths import Place

UPLOAD_SECONDS = 60.0
COLUMNS = 100  # of a log line on stderr


def json_line(split: str, values: Values) -> str:
    """Format a line for programs. JSON has no NaN, so a mean over no samples is null."""
    finite = {name: None if isinstance(x, float) and not math.isfinite(x) else x for name, x in values.items()}
    return json.dumps({"split": split} | finite)


def plain_line(split: str, values: Values, shown: dict[str, str], columns: float = math.inf) -> str:
    """Format a line for people, with as many numbers as fit. `shown` has the task's own keys, with their formats."""
    formats = {"loss": ".3f", **shown, "audio_per_s": ",.0f", "hours_left": ",.2f", "epoch": ".2f"}
    formats |= {"mfu": ".1%", "gnorm": ".2f", "lr": ".2e"}
    parts = {name: f" | {name} {values[name]:{form}}" for name, form in formats.items() if name in values}
    start = f"{split} {values.get('num_updates', '')}".strip()
    if "corpus" in values:
        start += f" | {_ending(values['corpus'])}"
    end = " | partial" if values.get("partial") else ""
    essential = {"loss", "audio_per_s", "hours_left"} if split == "train" else {"loss"}
    optional = [name for name in parts if name not in essential]
    while optional and len(start + "".join(parts.values()) + end) > columns:
        del parts[optional.pop()]
    return start + "".join(parts.values()) + end


def _ending(path: str, most: int = 24) -> str:
    return path if len(path) <= most else f"...{path[3 - most :]}"


def _shortened(line: str) -> str:
    """Cut a line to `COLUMNS` on the screen, where some scripts' characters take two."""
    text = Text(line)
    if text.cell_len <= COLUMNS:
        return line
    text.truncate(COLUMNS - 3)
    return f"{text.plain}..."


class RunLog:
    def __init__(self, run: RunFolder, start: int, shown: dict[str, str]) -> None:
        """`start` is the update that the run continues from. Lines after it describe work that will be done again."""
        self._shown = shown
        lines = run.log_lines()
        kept = [line for line in lines if line["num_updates"] <= start] if start else []  # not even a baseline
        # So will a validation that was partial, or was cut off before its pooled line.
        while kept and kept[-1]["num_updates"] == start and (kept[-1].get("partial") or "corpus" in kept[-1]):
            kept.pop()
        if lines and not kept:
            (run.place / LOG).move(aside := run.place.unused(f"{LOG}.old"))
            say(f"Starting over; the earlier log is now {aside}.")
        self._lines = LogFile(run.place / LOG)
        self._board = LogFile(run.place / "tensorboard" / f"events.out.tfevents.{time.time():.0f}.{start}")
        for line in kept:
            self._lines.append(f"{json_line(line.pop('split'), line)}\n".encode())
        self._add_event(start + 1, file_version="brain.Event:2")
        self._add_event(start + 1, session_log=SessionLog(status=SessionLog.START))  # hides earlier files' later steps

        self._on_disk = bool(run.place.on_disk)
        self._closed = threading.Event()
        threading.Thread(target=self._keep_flushing, daemon=True).start()
        if self._on_disk:
            self.flush()

    def write(self, split: str, values: Values) -> None:
        say(plain_line(split, values, self._shown, COLUMNS))
        self._lines.append(f"{json_line(split, values)}\n".encode())
        group = "_".join([split, *re.findall(r"\w+", values.get("corpus", ""))])
        shares = {f"corpus_shares/{index}": x for index, x in enumerate(values.get("corpus_shares", ()))}
        for name, value in (values | shares).items():
            if name not in ("num_updates", "corpus", "corpus_shares", "averaged") and math.isfinite(value):
                self._add_event(int(values["num_updates"]), summary=summary.scalar(f"{group}/{name}", float(value)))
        if self._on_disk:
            self.flush()

    def text(self, name: str, lines: list[str], update: int) -> None:
        for line in lines:
            say(_shortened(f"  {line}"))
        indented = "\n".join(f"    {line}" for line in lines)  # so that it is not read as Markdown
        self._add_event(update, summary=summary.text(name, indented))

    def picture(self, name: str, image: np.ndarray, update: int) -> None:
        self._add_event(update, summary=summary.image(name, image, dataformats="HWC"))

    def flush(self, durably: bool = False) -> None:
        """Write what is unwritten. Any thread may call it."""
        self._lines.flush(durably)
        self._board.flush(durably)

    def close(self) -> None:
        self._closed.set()
        self.flush()

    def _add_event(self, update: int, **content: Any) -> None:
        """Append one TFRecord. tensorboardX's own writer would hang the run once a write had failed in its thread."""
        event = Event(wall_time=time.time(), step=update, **content).SerializeToString()
        parts = (struct.pack("<Q", len(event)), event)
        self._board.append(b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts))

    def _keep_flushing(self) -> None:
        while not self._closed.wait(UPLOAD_SECONDS):
            self.flush()


class LogFile:
    """A file that only grows. What cannot be written stays in memory until the next flush."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self._content = bytearray()  # on a disk, only the part after `_written`. An object store cannot append.
        self._written: int | None = None  # bytes
        self._failing = False
        self._flushing = threading.Lock()

    def append(self, data: bytes) -> None:
        self._content.extend(data)

    def flush(self, durably: bool) -> None:
        with self._flushing:
            try:
                self._write(bytes(self._content), durably)
                self._failing = False
            except OSError as error:
                if not self._failing:
                    say(f"Warning: cannot write {self._place}: {error.strerror}. Its lines are kept, to write later.")
                self._failing = True

    def _write(self, data: bytes, durably: bool) -> None:
        path = self._place.on_disk
        if path and self._written is not None:
            with path.open("ab") as file:
                file.truncate(min(file.tell(), self._written))  # a write that failed may have left half a line
                file.write(data)
                file.flush()
                if durably:
                    os.fsync(file.fileno())
            self._written += len(data)
        elif len(data) != self._written:
            self._place.write(data)
            self._written = len(data)
        if path:
            del self._content[: len(data)]
