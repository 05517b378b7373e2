"""The steps of `speechpt manifest`: list the source, open each recording, label, split, write and report."""

import json
import re
import tempfile
from pathlib import Path

from speechpt.data.manifest import MODEL_LABELLED, format_manifest
from speechpt.data.origins import ORIGINS, format_origins, row_key
from speechpt.data.split_names import split_named
from speechpt.errors import UserError
from speechpt.prepare import summary
from speechpt.prepare.amending import labelled_splits
from speechpt.prepare.corrections import Corrections
from speechpt.prepare.doubts import compare_neighbours, leave_out_doubtful
from speechpt.prepare.earlier_splits import SETTINGS, EarlierSplits
from speechpt.prepare.importers.notation import read_notation
from speechpt.prepare.inputs import list_source
from speechpt.prepare.labels import clean_transcripts, correct_labels, format_dictionary
from speechpt.prepare.listed_labels import model_mark
from speechpt.prepare.options import Options, absolute, check_options
from speechpt.prepare.own_splits import settle_own_splits
from speechpt.prepare.shards import pack
from speechpt.prepare.spelling import Spelling
from speechpt.prepare.splits import Division, Splits, choose_splits, describe_weaknesses
from speechpt.prepare.survey import SLOW, Survey, survey_recordings
from speechpt.prepare.transcribed import keep_labelled_or_none, name_speakers
from speechpt.prepare.vad import load_model
from speechpt.prepare.writing import as_lines, check_replaceable, warn_of_other_audio, write_splits
from speechpt.text.vocabulary import DICTIONARY
from speechpt.util.console import say
from speechpt.util.outputs import Outputs, check_destination
from speechpt.util.paths import Place, locate


def write_manifests(options: Options) -> summary.Listed:
    """Write the manifests, labels and shards."""
    check_options(options)
    if options.vad:
        load_model()  # fails now if the extra is missing
    dest = locate(options.dest)
    check_destination(dest, "--dest")
    for split in [options.split] if options.split else ["train", "valid", "test"]:
        check_replaceable(dest / f"{split}.tsv")
    if dest.on_disk:
        return _prepare(options, dest, absolute(dest.path))
    with tempfile.TemporaryDirectory() as scratch:
        return _prepare(options, dest, Path(scratch))


def _prepare(options: Options, dest: Place, local_folder: Path) -> summary.Listed:
    spelling = Spelling(dest, options)
    corrections = Corrections(dest, options.corrections)
    root, listing = list_source(options, local_folder)
    warn_of_other_audio(local_folder, root)
    removed = read_notation(listing, options.raw_text, options.keep_tags)
    if options.speaker_pattern:
        name_speakers(root, listing, options.speaker_pattern)
    compare_neighbours(listing)
    settle_own_splits(root, listing, options)
    survey = survey_recordings(root, listing, options)
    if options.cuts and any(entry.text for entry in listing.entries) and any(row.text is None for row in survey.rows):
        say("A clip that was cut from a longer one has no transcript.")
    keep_labelled_or_none(survey, options, bool(listing.kind))
    if is_labelled := any(row.text for row in survey.rows):
        as_read = list(survey.rows) if corrections.all else []
        removed += clean_transcripts(survey, options, spelling)
        correct_labels(survey, as_read, corrections, spelling)
        leave_out_doubtful(survey, options.keep_doubtful)
    if not survey.rows:
        problem = f"found no usable audio in {absolute(options.source)}."
        if is_labelled:
            problem = f"no clip of {absolute(options.source)} has a usable label. --no-labels lists the audio alone."
        elif options.corrections and labelled_splits(locate(options.source)):
            problem += f" To correct the manifests there, give it as --dest {options.source}, with no SOURCE."
        elif not survey.left_out or options.ext or options.path_must_contain:
            problem += " Check that path, --ext and --path-must-contain."
        raise _with_reasons(problem, survey)
    if options.corrections and not is_labelled:
        raise _with_reasons(f"{absolute(options.source)} gives no transcript, so there is none to correct.", survey)

    is_packed = listing.packed or options.pack
    outputs = Outputs(dest)
    with outputs.locked():  # from reading the earlier splits to replacing them
        earlier = EarlierSplits(dest, survey)
        division = choose_splits(survey, options, earlier)
        if not division.splits:
            raise _with_reasons("no clip is left to list.", survey)
        if not dest.on_disk if listing.packed else options.pack:
            division = division._replace(splits=_pack(division.splits, survey, outputs))
        remembered = corrections.files(bool(is_packed))
        _write(outputs, division, "." if is_packed else str(root), earlier, spelling, remembered)
        report = _write_report(outputs, f"{options.split or 'train'}.report.txt", survey, is_packed)
    describe_weaknesses(division.splits, options, earlier)
    lines = summary.describe_splits(dest, division.splits, survey, options.cuts) + summary.describe_sources(
        division.splits
    )
    lines += summary.describe_removed(removed) + summary.describe_left_out(survey.left_out) + report
    sizes = {split: summary.size_of([row.samples for row in rows]) for split, rows in division.splits.items()}
    left_out = {reason: list(names) for reason, names in survey.left_out.items() if names}
    return summary.Listed("\n".join(lines + corrections.describe(written=division.splits)), sizes, left_out)


def _with_reasons(problem: str, survey: Survey) -> UserError:
    return UserError("\n".join([problem, *summary.describe_left_out(survey.left_out)]))


def _pack(splits: Splits, survey: Survey, outputs: Outputs) -> Splits:
    survey.remarks.pop(SLOW, None)
    with outputs.staging() as staging:
        packed = {split: pack(survey, split, rows, str(outputs.folder), staging) for split, rows in splits.items()}
    if empty := next((split for split, rows in packed.items() if not rows), None):
        raise _with_reasons(f"no clip of {empty} was packed.", survey)
    return packed


def _write(
    outputs: Outputs, division: Division, root: str, earlier: EarlierSplits, spelling: Spelling, more: dict[str, bytes]
) -> None:
    """A packed folder has `.` as its root. It is meant for sharing, so it gets no local path and no person's name."""
    dest, splits, is_packed = outputs.folder, division.splits, root == "."
    origins = division.unlisted + [
        row.origin._replace(side=split_named(split) or "", row=row_key(root, row.clip.name, row.samples))
        for split, rows in splits.items()
        for row in rows
    ]
    files = {ORIGINS: format_origins(earlier.updated(origins))} | more
    speakers = _speaker_names(splits, is_packed)
    for split, rows in splits.items():
        if is_packed:
            _drop_local_root(dest / f"{split}.tsv")
        files[f"{split}.tsv"] = format_manifest(root, (row.clip for row in rows)).encode()
        if any(row.speaker for row in rows):
            files[f"{split}.spk"] = as_lines(speakers.get(row.speaker, "") for row in rows)
        if not (texts := [row.text for row in rows if row.text]):
            continue
        letters = [spelling.spelled(text) for text in texts]
        files |= {f"{split}.wrd": as_lines(texts), f"{split}.ltr": as_lines(letters)}
        if split == "train" or (split.startswith("train") and not (dest / DICTIONARY).exists()):
            files[DICTIONARY] = format_dictionary(letters).encode(errors="replace")
        if any(drafts := [row.by_model for row in rows]):
            files[f"{split}.{MODEL_LABELLED}"] = model_mark(drafts, {"of": len(rows)})
    files |= spelling.files([split for split in splits if f"{split}.wrd" in files])
    write_splits(outputs, splits, files, keep_labels=not is_packed)
    if division.settings:
        (dest / SETTINGS).write(json.dumps({"chosen": division.settings}, sort_keys=True).encode())
    for split in splits:  # format 2's list of what was packed, which the origins replace
        (dest / f".{split}.sources").remove()


def _speaker_names(splits: Splits, is_packed: bool) -> dict[str | None, str]:
    """Return what to write for each speaker: one line, or in a packed folder a number."""
    speakers = dict.fromkeys(row.speaker for rows in splits.values() for row in rows if row.speaker)
    return {x: f"speaker_{n}" if is_packed else " ".join(x.split()) for n, x in enumerate(speakers, 1)}


def _drop_local_root(file: Place) -> None:
    """Give a packed manifest of format 2 the root `.`, so that its backup holds no local path."""
    if file.on_disk and file.exists():
        root, _, rows = file.read().partition(b"\n")
        if root.startswith(b"/") and re.match(rb"[^/\t]+\.zip:", rows):
            file.write(b".\n" + rows)


def _write_report(outputs: Outputs, name: str, survey: Survey, is_packed: bool) -> list[str]:
    """Write the names that the summary has no room for. Return its line that says where."""
    report = summary.full_report(survey).encode(errors="backslashreplace")
    if (is_packed or not report) and outputs.ledger.untouched(name):
        outputs.remove(name)
    elif is_packed and (outputs.folder / name).exists():
        say(f"Warning: {outputs.folder / name} names recordings. Delete it before you share the folder.")
    if not report:
        return []
    if not is_packed:
        outputs.write({name: [report]})
        return [f"{outputs.folder / name} names them all"]
    with tempfile.NamedTemporaryFile(prefix="speechpt_", suffix=".report.txt", delete=False) as file:
        file.write(report)
    return [f"{file.name} names them all"]
