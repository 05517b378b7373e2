"""Group the rows that must stay on one side: a speaker's, a folder's, a recording's, and copies of each other."""

import posixpath
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from speechpt.data.origins import TOUCHING
from speechpt.errors import UserError
from speechpt.prepare.survey import Row
from speechpt.text.vocabulary import split_unspaced

SAME_SENTENCE = 4  # words. Files that share a longer transcript may be one recording, at other speeds or with noise.


def keys_of(rows: Sequence[Row], unit: str) -> list:
    """Return each row's speaker, folder, recording or own number."""
    if unit == "clip":
        return list(range(len(rows)))
    if unit == "file":
        return [row.clip.recording for row in rows]
    if unit == "speaker" or all(row.speaker for row in rows):  # a folder is only a stand-in for the speaker
        return [row.speaker or row.clip.recording for row in rows]
    # Take the highest folders that differ: a speaker's folder may have a subfolder for each chapter or day.
    folders = [posixpath.dirname(row.clip.file) for row in rows]
    depth = len(posixpath.commonpath([f"/{folder}" for folder in set(folders)]).rstrip("/").split("/"))
    return ["/".join(folder.split("/")[:depth]) or "." for folder in folders]


def check_unit(rows: Sequence[Row], unit: str) -> None:
    if unit == "speaker" and not all(row.speaker for row in rows):
        raise UserError("--valid-by speaker: the source does not name every clip's speaker. Try --valid-by folder.")


def groups_of(rows: Sequence[Row], unit: str, joined: bool = True) -> list[list[int]]:
    """Return the rows' indices by group, in order. If `joined`, groups that share audio become one."""
    parents = list(range(len(rows)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = index = parents[parents[index]]
        return index

    first: dict[Hashable, int] = {}
    for index, link in (*enumerate(keys_of(rows, unit)), *(_shared_audio(rows, unit) if joined else ())):
        parents[root(index)] = root(first.setdefault(link, index))
    groups = defaultdict(list)
    for index in range(len(rows)):
        groups[root(index)].append(index)
    return list(groups.values())


def _shared_audio(rows: Sequence[Row], unit: str) -> Iterator[tuple[int, Hashable]]:
    """Yield rows' indices with links, which are equal for rows that have the same speech."""
    recordings = [row.origin.audio or row.origin.path for row in rows]
    for index, row in enumerate(rows):
        yield index, (recordings[index],) if unit == "file" else (recordings[index], row.origin.start, row.origin.end)
        if row.clip.start is None and len(split_unspaced(row.text or "")) >= SAME_SENTENCE:
            if unit in ("file", "clip"):
                yield index, (row.text,)
            elif not row.speaker:  # several speakers may read one sentence, so across folders the name must match too
                yield index, (row.text, posixpath.basename(row.clip.file))
    if unit == "clip":
        link, end = (0, 0), 0  # of the run of overlapping segments so far
        for index in sorted(range(len(rows)), key=lambda index: (recordings[index], rows[index].origin.start)):
            origin = rows[index].origin
            if recordings[index] != link[0] or origin.start >= end - TOUCHING:
                link, end = (recordings[index], index), 0
            end = max(end, origin.end)
            yield index, link
