"""The orthography beside a folder's manifests, and the record of the one that each split's labels were made by."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import fields, replace

from speechpt.data.manifest import Manifest
from speechpt.errors import UserError
from speechpt.text.letters import composed, is_letter
from speechpt.text.normalise import normalise
from speechpt.text.orthography import ORTHOGRAPHY, Orthography, format_orthography, orthography_in, read_orthography
from speechpt.text.vocabulary import Vocabulary, is_special
from speechpt.util.console import say
from speechpt.util.ledger import Ledger
from speechpt.util.paths import Place
from speechpt.util.text_files import read_lines

PROPOSED = "Proposed by `speechpt manifest`. After an edit, run that command again: it then keeps this file."
_CHECKED_LINES = 2000


def orthography_files(orthography: Orthography | None, splits: Iterable[str]) -> dict[str, bytes]:
    """Return the files to write beside labels that follow this orthography, by name."""
    if not orthography:
        return {}
    return dict.fromkeys([ORTHOGRAPHY, *map(_record_name, splits)], format_orthography(orthography).encode())


def _record_name(split: str) -> str:
    return f".{split}.orthography"


def is_proposal(folder: Place) -> bool:
    """Return whether the folder's orthography is one that `manifest` proposed and nobody has changed."""
    return bool(Ledger(folder).untouched(ORTHOGRAPHY)) and PROPOSED in next(read_lines(folder / ORTHOGRAPHY), "")


def applied_orthography(split_file: Place) -> Orthography | None:
    """Return the orthography that a split's labels were made by, if that is on record."""
    record = split_file.parent / _record_name(split_file.name.rpartition(".")[0])
    return read_orthography(record) if record.exists() else None


def orthography_of(split_file: Place) -> Orthography | None:
    """Return the orthography beside a split's `.tsv` or `.wrd` file. Refuse labels that an edit of it has outdated."""
    folder, split = split_file.parent, split_file.name.rpartition(".")[0]
    orthography, applied = orthography_in(folder), applied_orthography(split_file)
    if not orthography:
        return applied
    if not applied:
        _warn_of_unapplied_rules(orthography, folder / f"{split}.wrd")
    elif (changed := _changes(applied, orthography)) and not is_proposal(folder):
        raise UserError(
            f"`{'`, `'.join(changed)}` in {folder / ORTHOGRAPHY} changed after the labels of {split} were written. Run "
            f"the `speechpt manifest` command that wrote {split}.tsv again: it keeps that file and the splits."
        )
    return orthography


def check_edits(manifest: Manifest) -> None:
    for part in manifest.parts:
        orthography_of(part.file)


def warn_of_edits(manifest: Manifest) -> None:
    """For a run that resumes, which keeps the orthography that it began with."""
    try:
        check_edits(manifest)
    except UserError as error:
        say(f"Warning: {error} Then start a new run: this one keeps its own orthography.")


def _changes(old: Orthography, new: Orthography) -> list[str]:
    """Name the settings that differ and that shape labels. Tone marks do so only as signs to keep."""
    names = [x.name for x in fields(old) if getattr(old, x.name) != getattr(new, x.name)]
    return [name.replace("_", " ") for name in names if name != "tones" or old.signs != new.signs]


def _warn_of_unapplied_rules(orthography: Orthography, words: Place) -> None:
    lines = itertools.islice(read_lines(words), _CHECKED_LINES) if words.exists() else ()
    if number := next((n for n, line in enumerate(lines, 1) if _would_change(orthography, line)), 0):
        say(
            f"Warning: {words}, line {number} has what {ORTHOGRAPHY} maps or deletes. Labels are trained on as they "
            "are written; `speechpt manifest` writes them by that file."
        )


def _would_change(orthography: Orthography, line: str) -> bool:
    return orthography.replaced(line) != composed(line)


def respelling(vocabulary: Vocabulary, split_file: Place) -> Callable[[list[str]], list[str]] | None:
    """Return what brings a split's references into a model's orthography, or None if they are in it."""
    wanted, applied = vocabulary.orthography, applied_orthography(split_file)
    if not wanted or vocabulary.symbols_are_words or (applied and not _changes(applied, wanted)):
        return None
    done = applied or Orthography(raw=True)
    had = done.signs.union(done.keep_before_letters)
    if not done.raw and (lost := wanted.signs.union(wanted.keep_before_letters) - had):
        say(
            f"Warning: the model writes {' '.join(sorted(lost))}, which {split_file.name}'s labels were made without. "
            f"If its transcripts have such signs, list them again with --orthography and the model's {ORTHOGRAPHY}."
        )
    own = {x for x in vocabulary.letters if not is_letter(x) and x != "'"} - set(wanted.keep_before_letters)
    rules = replace(
        wanted,
        keep=tuple(sorted({*wanted.keep, *had, *own})),
        map=tuple(x for x in wanted.map if x not in done.map),
    )

    def respell(texts: list[str]) -> list[str]:
        if done.raw:
            return normalise(texts, keep_tag=lambda tag: tag if tag in vocabulary.ids else None, orthography=rules)[0]
        return [" ".join(x if is_special(x) else rules.replaced(x) for x in text.split()) for text in texts]

    return respell
