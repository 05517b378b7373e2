"""Write a split's files, in an order that never leaves labels beside another manifest's rows."""

import itertools
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from speechpt.audio.clips import EXTENSIONS
from speechpt.audio.scan import extension
from speechpt.data.manifest import format_manifest, read_manifest
from speechpt.errors import UserError
from speechpt.prepare.importers.columns import columns
from speechpt.prepare.importers.table import HEADER_LINES, find_header
from speechpt.prepare.labels import KeepTag, format_dictionary, spelled
from speechpt.prepare.survey import Row
from speechpt.text.vocabulary import DICTIONARY
from speechpt.util.console import count, say
from speechpt.util.paths import Place
from speechpt.util.text_files import read_lines

LABEL_SUFFIXES = ("ltr", "wrd", "phn")


def check_replaceable(file: Place) -> None:
    """Refuse to replace a corpus's own table, which may be called train.tsv too."""
    header = None
    with suppress(UserError):
        header = find_header(list(itertools.islice(read_lines(file), HEADER_LINES)))
    if header and len(columns(header.names)) > 1:
        raise UserError(f"{file} is a corpus's table and not a manifest, and would be replaced. Choose another --dest.")


def warn_of_other_audio(dest: Path, root: Path) -> None:
    """Warn if the destination holds recordings that are not the source's: `manifest A B` looks like two sources."""
    dest, root = dest.resolve(), root.resolve()
    for folder, folders, names in os.walk(dest):
        if Path(folder).is_relative_to(root):
            folders.clear()
        elif other := next((name for name in names if extension(name) in EXTENSIONS), None):
            say(
                f"Warning: {dest} is the destination, so its audio, such as {other}, is not listed. To use two "
                "corpora, list each on its own, and give task.data both folders."
            )
            return
        folders[:] = [name for name in folders if not name.startswith(".")]


def write_split(dest: Place, split: str, root: str, rows: list[Row], keep_tag: KeepTag) -> None:
    file = dest / f"{split}.tsv"
    texts = [row.text for row in rows if row.text]
    labels = {}  # the text of each label file, by name
    if texts:
        labels[f"{split}.wrd"] = "".join(f"{text}\n" for text in texts)
        labels[f"{split}.ltr"] = "".join(f"{spelled(text, keep_tag)}\n" for text in texts)
    manifest = format_manifest(root, (row.clip for row in rows)).encode()
    same_rows = file.exists() and _names(file.read()) == _names(manifest)
    old_labels = [dest / f"{split}.{suffix}" for suffix in LABEL_SUFFIXES]
    back_up_rows = not same_rows and file.exists() and (_is_foreign(file) or any(old.exists() for old in old_labels))
    for old in old_labels:
        if old.name in labels or not same_rows:
            _back_up(old, labels.get(old.name) if same_rows else None)
    if back_up_rows:
        _back_up(file, None)
    file.write(manifest)
    if labels and (split == "train" or (split.startswith("train") and not (dest / DICTIONARY).exists())):
        labels[DICTIONARY] = format_dictionary(labels[f"{split}.ltr"].split("\n"))
        _back_up(dest / DICTIONARY, labels[DICTIONARY])
    for name, text in labels.items():
        (dest / name).write(text.encode(errors="replace"))


def warn_of_overlap(dest: Place, written: Collection[str]) -> None:
    """Warn if a split that was just written shares clips with one from an earlier call."""
    for pair in itertools.combinations(("test", "valid", "train"), 2):
        if sum(split in written for split in pair) == 1 and all((dest / f"{split}.tsv").exists() for split in pair):
            with suppress(UserError):  # training will say what is wrong with it
                small, large = (read_manifest(dest / f"{split}.tsv") for split in pair)
                names = {small.clip(index).name for index in range(len(small))}
                if shared := sum(large.clip(index).name in names for index in range(len(large))):
                    overlap = f"{small.file} shares {count(shared, 'file')} with {large.file}"
                    say(f"Warning: {overlap}, so scores on it will be too optimistic.")


def _is_foreign(file: Place) -> bool:
    """Return whether the file begins unlike the manifests that this command writes."""
    with file.open() as data:
        return not re.match(rb"[^\t\n]+\n[^\t\n]+\t[0-9]+\n", data.read(1 << 16))


def _names(manifest: bytes) -> list[bytes]:
    return [row.partition(b"\t")[0] for row in manifest.splitlines()[1:]]


def _back_up(file: Place, new: str | None) -> None:
    """Rename the file to `*.oldN` unless its text is `new`. Someone may have corrected it by hand."""
    if file.exists() and (new is None or file.read() != new.encode(errors="replace")):
        kept = file.parent.unused(f"{file.name}.old")
        file.move(kept)
        say(f"The earlier {file} is now {kept.name}.")
