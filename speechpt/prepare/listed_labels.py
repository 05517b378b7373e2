"""The labels that a folder of manifests has now, for reviewing and correcting them."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from speechpt.data.label_files import label_file
from speechpt.data.label_lines import LabelLines
from speechpt.data.manifest import MODEL_LABELLED, Manifest
from speechpt.data.orthographies import applied_orthography
from speechpt.text.letters import composed
from speechpt.text.orthography import orthography_in
from speechpt.text.vocabulary import DICTIONARY, SPECIALS, WORD_END, Vocabulary, is_special, read_dictionary
from speechpt.util.ledger import Ledger


class ListedLabels:
    """One split's labels. `words` count in training, and differ from `written` where `.wrd` was edited by hand."""

    def __init__(self, manifest: Manifest) -> None:
        folder = manifest.file.parent
        self.orthography = applied_orthography(manifest.file) or orthography_in(folder)
        has_dictionary = (folder / DICTIONARY).exists()
        symbols = read_dictionary(folder / DICTIONARY) if has_dictionary else Vocabulary((*SPECIALS, WORD_END))
        self.vocabulary = replace(symbols, orthography=self.orthography)

        counts, letters = label_file(manifest, "ltr"), manifest.labels("ltr")
        ledger = Ledger(folder)
        are_as_written = all(ledger.is_as_last_written(file.name) for file in (letters, manifest.file))
        typed = [] if counts == letters else [" ".join(composed(x).split()) for x in LabelLines(counts, manifest)]
        if counts == letters or are_as_written:
            self.letters = list(LabelLines(letters, manifest))
            self.written = [self.vocabulary.join(composed(line).split()) for line in self.letters]
        else:
            self.letters, self.written = list(map(self.spell, typed)), typed
        self.words = typed or self.written

        self.mark: dict[str, Any] = {}
        self.by_model = [manifest.is_model_labelled] * len(manifest)
        with suppress(OSError, ValueError, TypeError):
            self.mark = dict(json.loads(manifest.labels(MODEL_LABELLED).read()))
            if "rows" in self.mark and ledger.is_as_last_written(manifest.file.name):
                drafts = set(self.mark["rows"])
                self.by_model = [row in drafts for row in range(len(manifest))]

    def spell(self, words: str) -> str:
        """Spell words as a `.ltr` line of this folder, in which a tag of its dictionary is one symbol."""
        vocabulary = self.vocabulary
        if vocabulary.symbols_are_words:
            return words
        return " ".join(
            f"{word} {WORD_END}" if is_special(word) and word in vocabulary.ids else vocabulary.spell(word)
            for word in words.split()
        )


def model_mark(by_model: list[bool], facts: dict[str, Any]) -> bytes:
    """Return the file that marks a split as model-labelled. If only some rows are, it lists them."""
    rows = [row for row, is_draft in enumerate(by_model) if is_draft]
    mark = {"labels": "model-labelled"} | facts | {"clips": len(rows), "rows": rows}
    if len(rows) == len(by_model):
        del mark["rows"]
    return f"{json.dumps(mark)}\n".encode()
