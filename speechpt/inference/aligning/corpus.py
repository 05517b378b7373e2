"""The folder that `speechpt align` fills for training: the aligned lines, and a list of the clips that are sure."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from speechpt.audio.clips import Clip
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.schema import TaskConfig
from speechpt.data.held_out import held_out_splits
from speechpt.data.origins import StoredOrigins, Timelines, identified, located
from speechpt.data.split_names import is_held_out
from speechpt.errors import UserError
from speechpt.inference.aligning.clips import LabelledClip, clips_of
from speechpt.inference.aligning.lines import Aligned
from speechpt.inference.aligning.reports import as_json
from speechpt.inference.inputs import Inputs
from speechpt.util.console import count, say
from speechpt.util.outputs import Outputs
from speechpt.util.paths import Place, locate

CLIPS, LINES = "clips", "alignment"  # how the files' names begin


def check_folder(dest: Path) -> None:
    """Refuse a folder whose manifests another command wrote."""
    names = Place(str(dest)).names()
    is_ours = any(name.startswith(CLIPS) and name.endswith(".jsonl") for name in names)
    if not is_ours and (others := [name for name in names if name.endswith((".tsv", ".wrd", ".ltr"))]):
        raise UserError(
            f"{dest} already holds {others[0]}, which `speechpt align` did not write. Give a new folder as --dest; "
            "task.data takes several."
        )


def write_clips(
    dest: Path,
    split: str | None,
    inputs: Inputs,
    results: dict[int, list[Aligned]],
    frame_seconds: float,
    corpora: Iterable[TaskConfig],
) -> Path:
    """Write all lines, and the list of clips, which is returned. Clips that `corpora` hold out are left out."""
    clips = [
        (os.path.abspath(inputs.clips[row].file), clip)
        for row, lines in sorted(results.items())
        for clip in clips_of(lines, frame_seconds, inputs.lengths[row] / SAMPLE_RATE)
    ]
    if not is_held_out(split or ""):
        clips = _not_held_out(clips, [x for x in corpora if not locate(x.data).same_as(Place(str(dest)))])
    rows = {
        LINES: [as_json(inputs.clips[row].name, x, frame_seconds) for row in sorted(results) for x in results[row]],
        CLIPS: [{"path": path, **clip._asdict()} for path, clip in clips],
    }
    names = {kind: f"{kind}.{split}.jsonl" if split else f"{kind}.jsonl" for kind in rows}
    files = {names[kind]: [_json_lines(own)] for kind, own in rows.items() if own}
    Outputs(Place(str(dest))).write(files)
    if not clips:
        raise UserError(f"no line is sure enough for a clip. {dest / names[LINES]} has each, with the doubts about it.")
    minutes = sum(clip.end - clip.start for _, clip in clips) / 60
    total = sum(inputs.lengths[row] for row in results) / SAMPLE_RATE / 60
    say(
        f"Cut {count(len(clips), 'clip')}, {minutes:,.1f} of {total:,.1f} minutes. {dest / names[LINES]} has all lines."
    )
    return dest / names[CLIPS]


def _json_lines(rows: Iterable[object]) -> bytes:
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode("utf-8", "backslashreplace")


def _not_held_out(clips: list[tuple[str, LabelledClip]], corpora: list[TaskConfig]) -> list[tuple[str, LabelledClip]]:
    """Leave out what overlaps a valid or test split of the model's own corpora, in the same file or in a copy."""
    splits = [split for corpus in corpora for split in held_out_splits(corpus, find_audio=True)]
    origins = []
    for split in splits:
        own = list(split.clips())
        stored = StoredOrigins(split.file.parent).of_rows(split, range(len(split)))
        origins += [*located(own), *(origin._replace(path=0) for origin in stored if origin)]
        origins += identified([clip for clip, origin in zip(own, stored, strict=True) if not origin])
    if not origins:
        return clips
    held_out = Timelines(origins)
    cut = [Clip(path, round((x.end - x.start) * SAMPLE_RATE), round(x.start * SAMPLE_RATE)) for path, x in clips]
    kept = [clip for clip, origin in zip(clips, identified(cut), strict=True) if not held_out.overlapping(origin)]
    if len(kept) < len(clips):
        files = " or ".join(str(split.file) for split in splits)
        overlap = f"overlap the held-out audio of {files}"
        if not kept:
            raise UserError(
                f"all the clips {overlap}, so none is left to train on. To score on them, add --split test."
            )
        say(f"Leaving out {count(len(clips) - len(kept), 'clip')} that {overlap}.")
    return kept
