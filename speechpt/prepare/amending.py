"""Apply corrections to the manifests that a folder has, without listing the corpus again."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from speechpt.audio.clips import Clip
from speechpt.data.manifest import MODEL_LABELLED, Manifest, format_manifest, read_manifest
from speechpt.data.speakers import read_speakers
from speechpt.errors import UserError
from speechpt.prepare.correction_files import DROP, clip_ids
from speechpt.prepare.corrections import Corrections, Labelled, Verdict
from speechpt.prepare.listed_labels import ListedLabels, model_mark
from speechpt.prepare.summary import Listed, size_of
from speechpt.prepare.writing import as_lines, write_splits
from speechpt.text.vocabulary import DICTIONARY
from speechpt.util.console import count
from speechpt.util.outputs import Outputs
from speechpt.util.paths import Place
from speechpt.util.text_files import read_lines


class _Split(NamedTuple):
    name: str
    manifest: Manifest
    labels: ListedLabels


def labelled_splits(folder: Place) -> list[str]:
    names = set(folder.names())
    splits = (name.removesuffix(".tsv") for name in sorted(names) if name.endswith(".tsv"))
    return [split for split in splits if not names.isdisjoint({f"{split}.wrd", f"{split}.ltr"})]


def amend_manifests(dest: Place, files: Sequence[str]) -> Listed:
    """Apply these files' corrections, and those that the folder has kept."""
    if not labelled_splits(dest):
        raise UserError(f"{dest} holds no labelled manifest. Name the folder that was reviewed with --dest.")
    outputs = Outputs(dest)
    with outputs.locked():
        corrections = Corrections(dest, files)
        if not corrections.all:
            return Listed("", {}, {})
        manifests = {name: read_manifest(dest / f"{name}.tsv") for name in labelled_splits(dest)}
        splits = [_Split(name, manifest, ListedLabels(manifest)) for name, manifest in manifests.items()]
        clips = [clip for split in splits for clip in _clips(split)]
        verdicts = corrections.apply(clips, next(filter(None, (x.labels.orthography for x in splits)), None))

        written = corrections.files(is_packed=any(x.manifest.clip(0).member for x in splits))
        lines, changed, first = [], {}, 0
        for split in splits:
            own = {row: verdicts[first + row] for row in range(len(split.manifest)) if first + row in verdicts}
            first += len(split.manifest)
            if own:
                written |= _amended(split, own)
                lengths = enumerate(split.manifest.lengths.tolist())
                left = [samples for row, samples in lengths if row not in own or own[row].action != DROP]
                changed[split.name] = size_of(left)
                lines.append(f"{split.manifest.file}: {count(len(left), 'clip')}")
        written |= _extended_dictionary(splits, written)
        write_splits(outputs, list(changed), written, keep_labels=not any(x.manifest.clip(0).member for x in splits))
    return Listed("\n".join(lines + corrections.describe()), changed, {})


def _clips(split: _Split) -> list[Labelled]:
    _, manifest, labels = split
    ids = clip_ids(manifest, range(len(manifest)))
    return list(map(Labelled, ids, manifest.names, labels.written, labels.by_model))


def _amended(split: _Split, verdicts: dict[int, Verdict]) -> dict[str, bytes]:
    """Return the split's files. `write_splits` brings back the lines of `.wrd` that were edited by hand."""
    name, manifest, labels = split
    words, letters, by_model = list(labels.written), list(labels.letters), list(labels.by_model)
    for row, verdict in verdicts.items():
        by_model[row] = verdict.by_model
        if verdict.label != words[row]:
            words[row], letters[row] = verdict.label, labels.spell(verdict.label)
    rows = [row for row in range(len(manifest)) if row not in verdicts or verdicts[row].action != DROP]
    if not rows:
        raise UserError(f"the corrections drop every clip of {manifest.file}. Take one back, or delete that split.")
    clips = list(map(Clip.named, manifest.names, manifest.lengths.tolist()))
    files = {f"{name}.tsv": format_manifest(manifest.written_root or ".", (clips[row] for row in rows)).encode()}
    for suffix, lines in (("wrd", words), ("ltr", letters), ("spk", read_speakers(manifest))):
        if manifest.labels(suffix).exists() and (suffix != "spk" or any(lines)):
            files[f"{name}.{suffix}"] = as_lines(lines[row] for row in rows)
    if any(by_model[row] for row in rows):
        files[f"{name}.{MODEL_LABELLED}"] = model_mark([by_model[row] for row in rows], labels.mark)
    return files


def _extended_dictionary(splits: list[_Split], written: dict[str, bytes]) -> dict[str, bytes]:
    """Return the dictionary with any letters that corrections bring to training. Its own keep their ids."""
    file, known = splits[0].manifest.beside(DICTIONARY), splits[0].labels.vocabulary
    trained = (written.get(f"{split.name}.ltr", b"") for split in splits if split.name.startswith("train"))
    new = Counter(symbol for lines in trained for symbol in lines.decode().split() if symbol not in known.ids)
    if not new or not file.exists():
        return {}
    return {DICTIONARY: as_lines([*filter(str.strip, read_lines(file)), *(f"{x} {n}" for x, n in new.most_common())])}
