"""`common.profile`: a trace of one update, in the run folder."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from speechpt.backend.base import Backend
from speechpt.util.console import say
from speechpt.util.paths import Place

SETTLED = 3  # updates pass first, while the loader's workers start


def with_one_profiled(updates: range, backend: Backend, run: Place) -> Iterator[int]:
    chosen = updates[: SETTLED + 1][-1:] if backend.ranks.leader else ()
    for update in updates:
        if update not in chosen:
            yield update
            continue
        with tempfile.TemporaryDirectory(prefix="speechpt_") as scratch:
            with backend.profiling(Path(scratch)):
                yield update
            try:
                for file in filter(Path.is_file, Path(scratch).rglob("*")):
                    (run / "profile" / file.relative_to(scratch).as_posix()).write(file.read_bytes())
                say(f"Wrote a trace of update {update} in {run / 'profile'}.")
            except OSError as error:
                say(f"Warning: cannot write the trace: {error}.")
