"""Choose between a split's `.ltr` and `.wrd` files, so that a correction in either takes effect."""

from collections.abc import Iterable, Iterator
from functools import partial

from speechpt.data.label_lines import LabelLines
from speechpt.data.manifest import Manifest
from speechpt.errors import UserError
from speechpt.text.orthography import orthography_in
from speechpt.text.vocabulary import DICTIONARY, WORD_END, Vocabulary, composed, is_special, read_dictionary, spell
from speechpt.util.ledger import Ledger
from speechpt.util.paths import Place


def label_file(manifest: Manifest, labels: str) -> Place:
    """Return the file that counts. Of `.ltr` and `.wrd`, that is the one that someone has changed, if only one is."""
    file, words = manifest.labels(labels), manifest.labels("wrd")
    if labels != "ltr" or not words.exists():
        if not file.exists():
            raise UserError(
                f"there are no transcripts {file}. Write {words.name} beside {manifest.file.name}, with one line of "
                "words for each clip, in the same order. `speechpt manifest` does that for a labelled corpus."
            )
        return file
    if not file.exists():
        return words
    ledger = Ledger(file.parent)
    if ledger.is_as_last_written(words.name):
        return file
    if ledger.is_as_last_written(file.name):
        return words
    if where := _first_difference(file, words, manifest):
        raise UserError(
            f"{words} and {file.name} hold different transcripts{where}, and nothing shows which was corrected. "
            "Delete or rename the other: either is enough."
        )
    return file


def spelled_lines(manifest: Manifest, labels: str, vocabulary: Vocabulary | None) -> tuple[Place, Iterable[str]]:
    """Return the file that counts, and its lines as symbols. Words are spelled as `vocabulary` spells them."""
    file = label_file(manifest, labels)
    lines = LabelLines(file, manifest)
    if file == manifest.labels(labels):
        return file, lines
    spelled = vocabulary.spell if vocabulary else partial(spell, orthography=orthography_in(file.parent))
    dictionary = manifest.beside(DICTIONARY)
    tags = set(filter(is_special, read_dictionary(dictionary).symbols)) if dictionary.exists() else set()

    def with_tags(line: str) -> str:
        if tags.isdisjoint(words := line.split()):
            return spelled(line)
        return " ".join(f"{word} {WORD_END}" if word in tags else spelled(word) for word in words)

    return file, map(with_tags, map(composed, lines))


def _first_difference(letters: Place, words: Place, manifest: Manifest) -> str:
    lines = LabelLines(letters, manifest)
    try:
        pairs: Iterator[tuple[str, str]] = zip(lines, LabelLines(words, manifest), strict=True)
    except UserError:
        return ", in another number of lines"
    for number, (spelled, written) in enumerate(pairs, 1):
        if WORD_END in spelled:
            ours, theirs = spelled.replace(" ", "").replace(WORD_END, " "), written.replace(WORD_END, " ")
        else:  # phonemes, or a script with no spaces
            ours, theirs = spelled.replace(" ", ""), written.replace(" ", "")
        if composed(" ".join(ours.split())) != composed(" ".join(theirs.split())):
            return f", first for clip {number:,}"
    return ""
