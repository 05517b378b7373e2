"""The steps of `speechpt manifest`: list the source, open each recording, label, split, write and report."""

import os
import tempfile
from functools import partial
from pathlib import Path

from speechpt.errors import UserError
from speechpt.prepare import summary
from speechpt.prepare.earlier_splits import earlier_sides, remember_sides
from speechpt.prepare.inputs import list_source
from speechpt.prepare.labels import KeepTag, clean_transcripts, tags_to_keep
from speechpt.prepare.options import Options, absolute, check_options
from speechpt.prepare.own_splits import settle_own_splits
from speechpt.prepare.shards import pack
from speechpt.prepare.splits import choose_splits, warn_of_weak_splits
from speechpt.prepare.survey import SLOW, Row, Survey, survey_recordings
from speechpt.prepare.vad import load_model
from speechpt.prepare.writing import check_replaceable, warn_of_other_audio, warn_of_overlap, write_split
from speechpt.util.console import say
from speechpt.util.paths import Place, locate
from speechpt.util.text_files import make_folder


def write_manifests(options: Options) -> str:
    """Write the manifests, labels and shards. Return the summary to show."""
    check_options(options)
    if options.vad:
        load_model()  # fails now if the extra is missing
    dest = locate(options.dest)
    for split in [options.split] if options.split else ["train", "valid", "test"]:
        check_replaceable(dest / f"{split}.tsv")
    if dest.on_disk:
        return _prepare(options, dest, absolute(dest.path))
    with tempfile.TemporaryDirectory() as scratch:
        return _prepare(options, dest, Path(scratch))


def _prepare(options: Options, dest: Place, local_folder: Path) -> str:
    root, listing = list_source(options, local_folder)
    warn_of_other_audio(local_folder, root)
    settle_own_splits(root, listing, options)
    survey = survey_recordings(root, listing, options)
    if options.cuts and any(entry.text for entry in listing.entries) and any(row.text is None for row in survey.rows):
        say("A clip that was cut from a longer one has no transcript.")
    keep_tag = tags_to_keep(dest, options.keep_tags)
    removed = clean_transcripts(survey, options, bool(listing.kind), keep_tag)
    if not survey.rows:
        source = absolute(options.source)
        problem = f"found no usable audio in {source}."
        if not survey.left_out or options.ext or options.path_must_contain:
            problem += " Check that path, --ext and --path-must-contain."
        raise UserError("\n".join([problem, *summary.describe_left_out(survey.left_out)]))

    splits = choose_splits(survey.rows, options, partial(earlier_sides, dest, root, options=options))
    packs = not dest.on_disk if listing.packed else options.pack
    _write_splits(dest, written := dict(splits), survey, packs, keep_tag)
    remember_sides(dest, root, splits, options, packs)
    warn_of_overlap(dest, written)
    warn_of_weak_splits(written, options)

    lines = summary.describe_splits(dest, written, survey, options.cuts)
    lines += summary.describe_removed(removed) + summary.describe_left_out(survey.left_out)
    if report := summary.full_report(survey):
        file = dest / f"{options.split or 'train'}.report.txt"
        file.write(report.encode(errors="backslashreplace"))
        lines.append(f"{file} names them all")
    return "\n".join(lines)


def _write_splits(dest: Place, splits: dict[str, list[Row]], survey: Survey, packed: bool, keep_tag: KeepTag) -> None:
    root = str(survey.root)
    if dest.on_disk:
        make_folder(dest.on_disk, "--dest")
    if packed:
        survey.remarks.pop(SLOW, None)
        root = os.path.abspath(dest.path) if dest.on_disk else str(dest)
        for split, rows in splits.items():
            splits[split] = pack(survey, split, rows, str(dest))
            if not splits[split]:
                problem = f"no clip of {split} was packed."
                raise UserError("\n".join([problem, *summary.describe_left_out(survey.left_out)]))
    for split, rows in splits.items():
        write_split(dest, split, root, rows, keep_tag)
