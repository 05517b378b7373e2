"""The folder that `speechpt label` writes: its work so far, and at the end a labelled manifest."""

import json
import math
import statistics
from collections import Counter
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from speechpt.config.geometry import SAMPLE_RATE
from speechpt.data.manifest import MODEL_LABELLED, Manifest, format_manifest
from speechpt.errors import UserError
from speechpt.text.decoding import Word, text_of
from speechpt.text.vocabulary import DICTIONARY, SPECIALS, Vocabulary
from speechpt.util.console import count, say
from speechpt.util.paths import Place
from speechpt.util.text_files import make_folder


class Label(NamedTuple):
    text: str
    confidence: float  # the mean of its words', or 0 if it has none


class Labels:
    """Each transcript is appended to `<split>.labels.jsonl` as it comes. `work` says what they depend on."""

    def __init__(self, folder: Path, split: str, work: dict[str, Any]) -> None:
        self._folder = Place(str(folder))
        self._split = split
        self._journal = folder / f"{split}.labels.jsonl"
        self.done: dict[int, Label] = {}
        make_folder(folder, "--dest")
        if not self._journal.exists():
            if others := [name for name in self._folder.names() if name.endswith((".tsv", ".wrd", ".ltr"))]:
                raise UserError(
                    f"{folder} already holds {others[0]}, which would be lost. Give a new folder as --dest."
                )
            Place(str(self._journal)).write(f"{json.dumps(work)}\n".encode())
        first, *lines = self._journal.read_text("utf-8", "replace").split("\n")
        if first != json.dumps(work):
            raise UserError(
                f"{folder} holds the labels of another model, manifest or decoder, as line 1 of {self._journal.name} "
                "says. Give a new folder as --dest, or delete that one."
            )
        for line in lines:
            with suppress(ValueError, KeyError, TypeError):  # a kill may have cut it short
                entry = json.loads(line)
                self.done[entry["row"]] = Label(entry["text"], entry["confidence"])
        if lines and lines[-1]:
            self._append("")

    def add(self, row: int, words: list[Word]) -> None:
        confidence = statistics.fmean(word.confidence for word in words) if words else 0.0
        self.done[row] = Label(" ".join(text_of(words).split()), confidence)
        self._append(json.dumps({"row": row, **self.done[row]._asdict()}))

    def write(self, manifest: Manifest, vocabulary: Vocabulary, keep: float, model: str) -> Place:
        """Write the most confident share of the clips, in the manifest's order. Return the new manifest."""
        ranked = sorted(
            (row for row in self.done if self.done[row].text), key=lambda row: (-self.done[row].confidence, row)
        )
        kept = sorted(ranked[: math.ceil(round(keep * len(self.done), 6))])
        if not kept:
            raise UserError(f"the model heard no word in {manifest.file}. Check it with `speechpt evaluate`.")
        root = manifest.root.rstrip("/")
        clips = [
            clip._replace(file=clip.file.removeprefix(f"{root}/") if root else clip.file)
            for clip in map(manifest.clip, kept)
        ]
        texts = [self.done[row].text for row in kept]
        spelled = [vocabulary.spell(text) for text in texts]
        symbols = Counter(symbol for line in spelled for symbol in line.split() if symbol not in SPECIALS)
        hours = float(manifest.lengths[kept].sum()) / SAMPLE_RATE / 3600
        least = min(self.done[row].confidence for row in kept)
        facts = {
            "model": PurePath(model).name,
            "clips": len(kept),
            "of": len(manifest),
            "hours": hours,
            "least_confidence": least,
        }
        files = {
            f"{self._split}.{MODEL_LABELLED}": [json.dumps({"labels": "model-labelled"} | facts)],
            f"{self._split}.wrd": texts,
            f"{self._split}.ltr": spelled,
            DICTIONARY: [f"{symbol} {times}" for symbol, times in symbols.most_common()],
        }
        file = self._folder / f"{self._split}.tsv"
        file.remove()  # so that a kill never leaves it beside other clips' transcripts
        for name, lines in files.items():
            (self._folder / name).write("".join(f"{line}\n" for line in lines).encode())
        file.write(format_manifest(manifest.root or ".", clips).encode())
        say(
            f"Kept {len(kept):,} of {count(len(manifest), 'clip')}, {hours:,.2f} hours, with a confidence of "
            f"{least:.3f} or more. They are model-labelled: train on them, and validate on people's transcripts."
        )
        return file

    def _append(self, line: str) -> None:
        with self._journal.open("a", encoding="utf-8") as file:
            file.write(f"{line}\n")
