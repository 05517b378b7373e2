"""Find the lists of transcripts in a folder of recordings by what they hold, whatever they are called."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from speechpt.data.split_names import UNASSIGNED, split_in_path
from speechpt.errors import UserError
from speechpt.prepare.importers.annotations import BETTER
from speechpt.prepare.importers.columns import Chosen
from speechpt.prepare.importers.hub import describe_configs
from speechpt.prepare.importers.leftovers import UNUSABLE_LIST
from speechpt.prepare.importers.listing import Entry, Listing, say_the_same
from speechpt.prepare.importers.lists import meanings_in, read_list
from speechpt.prepare.importers.locating import AudioIndex, AudioNotFound, Finder
from speechpt.util.console import say


def add_lists(
    listing: Listing, root: Path, paths: Iterable[str], index: AudioIndex, chosen: Chosen, agree: bool
) -> None:
    """Label the recordings that have no transcript yet. The files that are lists are added to `listing.files`.

    With `agree`, a recording whose own transcript says something else gets both, for which it is left out later.
    """
    lists = {os.path.relpath(path, root): x for path in paths if (x := _read(listing, root, path, index, chosen))}
    if configs := describe_configs(name for name in lists if re.search("(?i)/(train|test)[^/]*/metadata", name)):
        say(f"Warning: {root} {configs}")
    _take_splits(root, lists)
    known = {entry.path: entry for entry in listing.entries}
    seen: dict[tuple, tuple[str, Entry]] = {}
    for name in sorted(lists, key=lambda name: lists[name][0].split == UNASSIGNED):
        for entry in lists[name]:
            first, earlier = seen.setdefault(entry[:4], (name, entry))
            if first != name and not say_the_same(entry, earlier):
                raise UserError(
                    f"{root / first} and {name} have different transcripts of {os.path.basename(entry.path)}. Give "
                    "the one that has the spoken words as the source."
                )
            own = known.get(entry.path)
            if own and (own.start is not None or not (agree or say_the_same(entry, own))):
                listing.left_out[BETTER].append(f"{os.path.basename(entry.path)} in {name}")
            elif not (own and say_the_same(entry, own)) and (first == name or entry.split != UNASSIGNED):
                listing.entries.append(entry)


def _read(listing: Listing, root: Path, path: str, index: AudioIndex, chosen: Chosen) -> list[Entry]:
    """Return the labelled entries of a file, if it lists the folder's recordings."""
    finder = Finder(Path(path), None, index)
    if "text" not in meanings_in(Path(path), finder, chosen):
        return []
    try:
        part = read_list(Path(path), finder, chosen)
    except UserError as error:
        if not isinstance(error, AudioNotFound):
            listing.left_out[UNUSABLE_LIST].append(str(error).replace(os.path.join(root, ""), ""))
            listing.files.add(path)
        return []
    entries, part.entries = [entry for entry in part.entries if entry.text], []
    if entries or chosen:
        listing.extend(part)
    return entries


def _take_splits(root: Path, lists: dict[str, list[Entry]]) -> None:
    """Give the entries of lists such as `text/dev.tsv` their split, where the recordings' own folders do not."""
    splits = {name: split_in_path(name.split(os.sep)) for name in lists}
    folders = {name: os.path.relpath(own[0].path, root).split(os.sep)[:-1] for name, own in lists.items()}
    if len(set(splits.values())) > 1 and any(splits[name] != split_in_path(folders[name]) for name in lists):
        for name, own in lists.items():
            own[:] = (entry._replace(split=entry.split or splits[name] or UNASSIGNED) for entry in own)
