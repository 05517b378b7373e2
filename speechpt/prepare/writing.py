"""Write a folder's splits, for `manifest` and `label`, in an order that never leaves labels beside other rows."""

import io
import itertools
import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from speechpt.audio.clips import EXTENSIONS
from speechpt.audio.scan import extension
from speechpt.data.label_lines import LabelLines
from speechpt.data.manifest import MODEL_LABELLED, read_manifest
from speechpt.errors import UserError
from speechpt.prepare.importers.columns import columns
from speechpt.prepare.importers.table import HEADER_LINES, find_header
from speechpt.text.vocabulary import DICTIONARY, WORD_END
from speechpt.util.console import count, say
from speechpt.util.ledger import Written, content_digest
from speechpt.util.outputs import Outputs, is_stream, stage
from speechpt.util.paths import Place
from speechpt.util.text_files import read_lines

LABEL_SUFFIXES = ("wrd", "ltr", "phn")


def check_replaceable(file: Place) -> None:
    """Refuse to replace a folder, or a corpus's own table, which may be called train.tsv too."""
    if file.on_disk and (file.on_disk.is_dir() or is_stream(file)):
        raise UserError(f"{file} is not a regular file, so no manifest can be there. Choose another --dest.")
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


def as_lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode(errors="replace")


def write_splits(outputs: Outputs, splits: Collection[str], files: dict[str, bytes], keep_labels: bool) -> None:
    """Write the files of these splits, and any others. Nothing changes unless there is room for all.

    With `keep_labels`, label files that change are kept as `*.old1`, even if nobody has edited them.
    """
    with outputs.staging() as staging, outputs.locked():
        corrected = {f"{x}.wrd": words for x in splits if (words := _with_corrections(outputs, x, files))}
        uncorrected = {name: content_digest(io.BytesIO(files[name])) for name in corrected}
        staged = {name: stage(staging / name, [content]) for name, content in (files | corrected).items()}
        own = [name for split in splits for name in files if name.startswith(f"{split}.")]
        for name in sorted(files.keys() - own):  # first, since the origins must outlive the manifests that go
            if name == DICTIONARY and keep_labels and _differs(outputs.folder / name, files[name]):
                outputs.set_aside(name)
            outputs.put(staged[name], Written(name))
        for split in splits:
            _clear(outputs, split, files, keep_labels)
        # A mark comes before its labels, and a manifest after them.
        for name in sorted(own, key=lambda name: (name.endswith(".tsv"), not name.endswith(MODEL_LABELLED))):
            outputs.put(staged[name], Written(name, uncorrected.get(name, "")))
        for split in splits:
            if f"{split}.wrd" in files and (mark := f"{split}.{MODEL_LABELLED}") not in files:
                outputs.remove(mark)


def _with_corrections(outputs: Outputs, split: str, files: dict[str, bytes]) -> bytes | None:
    """Return the new `.wrd` file with the corrections of the present one, for the clips whose labels are as they were.

    The `.ltr` file shows what was corrected, so it stays as the source has it.
    """
    manifest, letters, words = (f"{split}.{suffix}" for suffix in ("tsv", "ltr", "wrd"))
    as_written = outputs.ledger.is_as_last_written
    if words not in files or not (outputs.folder / words).exists() or as_written(words):
        return None
    if not (as_written(manifest) and as_written(letters)):
        return None
    names, spelled = _names((outputs.folder / manifest).read()), (outputs.folder / letters).read().splitlines()
    try:
        edited = LabelLines(outputs.folder / words, read_manifest(outputs.folder / manifest, find_audio=False))
    except UserError:  # its lines no longer go with the rows
        return None
    corrections = {
        (name, line): text.encode()
        for name, line, text in zip(names, spelled, edited, strict=False)
        if text.split() != line.decode().replace(" ", "").replace(WORD_END, " ").split()
    }
    keys = list(zip(_names(files[manifest]), files[letters].splitlines(), strict=True))
    now_in_source = set(zip(_names(files[manifest]), files[words].splitlines(), strict=True))
    corrections = {key: text for key, text in corrections.items() if (key[0], text) not in now_in_source}
    if lost := len(corrections.keys() - set(keys)):
        say(f"{count(lost, 'corrected line')} of {outputs.folder / words} no longer count: their clips have changed.")
    if lost == len(corrections):
        return None
    say(f"Keeping {count(len(corrections) - lost, 'corrected line')} of {outputs.folder / words}.")
    return b"".join(corrections.get(*x) + b"\n" for x in zip(keys, files[words].splitlines(), strict=True))


def _clear(outputs: Outputs, split: str, files: dict[str, bytes], keep_labels: bool) -> None:
    """Take away the split's files that would not go with the new ones. Labels for the same rows may stay."""
    folder, manifest = outputs.folder, f"{split}.tsv"
    exists = (folder / manifest).exists()
    same_rows = exists and _names((folder / manifest).read()) == _names(files[manifest])
    labels = [name for suffix in LABEL_SUFFIXES if (folder / (name := f"{split}.{suffix}")).exists()]
    labels = [name for name in labels if name in files or not same_rows]
    kept = [
        name
        for name in labels
        if name not in files
        or ((keep_labels or not outputs.can_replace(name)) and (not same_rows or _differs(folder / name, files[name])))
    ]
    if exists and not same_rows:
        (outputs.set_aside if kept else outputs.remove)(manifest)  # kept labels need their rows
    for name in kept:
        outputs.set_aside(name)
    if not same_rows:
        for suffix in (*LABEL_SUFFIXES, "spk", MODEL_LABELLED):
            outputs.remove(f"{split}.{suffix}")


def _differs(file: Place, content: bytes) -> bool:
    return file.exists() and file.read() != content


def _names(manifest: bytes) -> list[bytes]:
    return [row.partition(b"\t")[0] for row in manifest.splitlines()[1:]]
