"""The folder that `speechpt label` writes: its work so far, and at the end a labelled manifest."""

import json
import math
import statistics
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from speechpt.config.geometry import SAMPLE_RATE
from speechpt.data.manifest import MODEL_LABELLED, Manifest, format_manifest
from speechpt.data.origins import ORIGINS, StoredOrigins, format_origins, row_key
from speechpt.data.orthographies import orthography_files
from speechpt.errors import UserError, without_secrets
from speechpt.prepare.writing import as_lines, write_splits
from speechpt.text.decoding import Word, text_of
from speechpt.text.vocabulary import DICTIONARY, SPECIALS, Vocabulary
from speechpt.util.console import count, say
from speechpt.util.locks import Locked, file_lock
from speechpt.util.outputs import Outputs, check_destination
from speechpt.util.paths import Place

JOURNAL = "labels.jsonl"


class Label(NamedTuple):
    text: str
    confidence: float  # the mean of its words', or 0 if it has none


@contextmanager
def claim_folder(folder: Path, split: str) -> Iterator[None]:
    """Refuse a folder that has people's manifests, or in which another command is labelling this split."""
    place = Place(str(folder))
    check_destination(place, "--dest")
    names = place.names()
    labelled = {name.removesuffix(f".{JOURNAL}") for name in names if name.endswith(f".{JOURNAL}")}
    if others := [x for x in names if x.endswith((".tsv", ".wrd", ".ltr")) and x[:-4] not in labelled]:
        raise UserError(f"{folder} already holds {others[0]}, which would be lost. Give a new folder as --dest.")
    try:
        with file_lock(folder / f".{split}.labelling", wait=False):
            yield
    except Locked:
        raise UserError(f"another `speechpt label` is writing {split} in {folder}. Give another --dest.") from None


class Labels:
    """Each transcript is appended to `<split>.labels.jsonl` as it comes, with the digest of its audio.

    The first line has the `method`: the digest of the model and the decoding.
    """

    def __init__(self, folder: Path, split: str, method: str, audio: list[str]) -> None:
        self._outputs = Outputs(Place(str(folder)))
        self._split = split
        self._audio = audio
        self._journal = folder / f"{split}.{JOURNAL}"
        self._header = json.dumps({"method": method})
        first, *lines = self._journal.read_text("utf-8", "replace").split("\n") if self._journal.exists() else [""]
        if first and first != self._header:
            say(f"{folder} has the labels of another model or decoder, so they are made again.")
            with self._outputs.locked():
                self._outputs.set_aside(self._journal.name)
            lines = []
        known = {}
        for line in lines:
            with suppress(ValueError, KeyError, TypeError):  # a kill may have cut it short
                entry = json.loads(line)
                known[entry["audio"]] = Label(entry["text"], entry["confidence"])
        self.done = {row: known[digest] for row, digest in enumerate(audio) if digest in known}
        self._others = {digest: known[digest] for digest in known.keys() - set(audio)}
        self._rewrite()

    def add(self, row: int, words: list[Word]) -> None:
        confidence = statistics.fmean(word.confidence for word in words) if words else 0.0
        self.done[row] = Label(" ".join(text_of(words).split()), confidence)
        with self._journal.open("a", encoding="utf-8") as file:
            file.write(f"{self._line(row)}\n")

    def write(self, manifest: Manifest, vocabulary: Vocabulary, keep: float, model: str) -> Place:
        """Write the most confident share of the clips, in the manifest's order. Return the new manifest."""
        included = manifest.included
        rows = [row for row in self.done if included[row]]
        ranked = sorted((row for row in rows if self.done[row].text), key=lambda row: (-self.done[row].confidence, row))
        kept = sorted(ranked[: math.ceil(round(keep * len(rows), 6))])
        if not kept:
            raise UserError(f"the model heard no word in {manifest.file}. Check it with `speechpt evaluate`.")
        texts = [self.done[row].text for row in kept]
        spelled = [vocabulary.spell(text) for text in texts]
        symbols = Counter(symbol for line in spelled for symbol in line.split() if symbol not in SPECIALS)
        hours = float(manifest.lengths[kept].sum()) / SAMPLE_RATE / 3600
        least = min(self.done[row].confidence for row in kept)
        facts = {"labels": "model-labelled", "model": PurePath(without_secrets(model)).name, "clips": len(kept)}
        facts |= {"of": len(manifest), "hours": hours, "least_confidence": least}
        files = {
            f"{self._split}.{MODEL_LABELLED}": as_lines([json.dumps(facts)]),
            f"{self._split}.wrd": as_lines(texts),
            f"{self._split}.ltr": as_lines(spelled),
            DICTIONARY: as_lines(f"{symbol} {times}" for symbol, times in symbols.most_common()),
        }
        files |= orthography_files(vocabulary.orthography, [self._split])
        write_splits(self._outputs, [self._split], files | self._listing(manifest, kept), keep_labels=False)
        say(
            f"Kept {len(kept):,} of {count(len(manifest), 'clip')}, {hours:,.2f} hours, with a confidence of "
            f"{least:.3f} or more. They are model-labelled: train on them, and validate on people's transcripts."
        )
        return self._outputs.folder / f"{self._split}.tsv"

    def _listing(self, manifest: Manifest, rows: list[int]) -> dict[str, bytes]:
        """Return the manifest of these rows, and their origins, by which training knows a packed or copied clip."""
        root = manifest.root.rstrip("/")
        clips = [x._replace(file=x.file.removeprefix(f"{root}/") if root else x.file) for x in map(manifest.clip, rows)]
        root = manifest.root or "."
        origins = StoredOrigins(self._outputs.folder).all()
        for index, part in enumerate(manifest.parts):
            first = sum(map(len, manifest.parts[:index]))
            own = {row - first: clip for row, clip in zip(rows, clips, strict=True) if 0 <= row - first < len(part)}
            stored = StoredOrigins(part.file.parent).of_rows(part, list(own))
            for origin, clip in zip(stored, own.values(), strict=True):
                if origin:
                    origins.append(origin._replace(side="", row=row_key(root, clip.name, clip.samples or 0)))
        files = {f"{self._split}.tsv": format_manifest(without_secrets(root), clips).encode()}
        return files | ({ORIGINS: format_origins(origins)} if origins else {})

    def _line(self, row: int) -> str:
        return json.dumps({"row": row, **self.done[row]._asdict(), "audio": self._audio[row]})

    def _rewrite(self) -> None:
        """Number the lines by the present manifest. Those of other audio stay, with no row."""
        others = (json.dumps({"row": None, **label._asdict(), "audio": x}) for x, label in sorted(self._others.items()))
        Place(str(self._journal)).write(as_lines([self._header, *others, *map(self._line, self.done)]))
