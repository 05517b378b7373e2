"""Keep the transcripts of valid and test splits out of a language model's text."""

from collections.abc import Iterable

from speechpt.data.split_names import is_held_out
from speechpt.text.lm_text import letters_of
from speechpt.text.vocabulary import split_unspaced
from speechpt.util.paths import Place
from speechpt.util.text_files import read_lines

SHORTEST = 4  # words. A shorter line, such as `thank you`, belongs to the language and to no one split.


def is_held_out_file(file: Place) -> bool:
    """Return whether this is the `.wrd` file of a valid or test manifest, or a backup of one."""
    split, is_words, _ = file.name.partition(".wrd")
    return bool(is_words) and is_held_out(split) and (file.parent / f"{split}.tsv").exists()


def transcript_files(folder: Place) -> list[Place]:
    """Return the `.wrd` file of each manifest in the folder."""
    try:
        names = set(folder.names())
    except PermissionError:  # a text may lie in a folder that cannot be listed
        return []
    return [
        folder / name for name in sorted(names) if name.endswith(".wrd") and f"{name.removesuffix('.wrd')}.tsv" in names
    ]


def train_sentences(folder: Place) -> set[str]:
    """Return the `letters_of` each transcript in the folder that is not held out."""
    files = (file for file in transcript_files(folder) if not is_held_out_file(file))
    return {letters_of(line) for file in files for line in read_lines(file)}


def held_out_sentences(folders: Iterable[Place]) -> set[str]:
    """Return the `letters_of` each held-out transcript, but for those that its own train split has too."""
    sentences: set[str] = set()
    for folder in folders:
        lines = (line for file in filter(is_held_out_file, transcript_files(folder)) for line in read_lines(file))
        if own := {letters_of(line) for line in lines if len(split_unspaced(line)) >= SHORTEST}:
            sentences |= own - train_sentences(folder)
    return sentences
