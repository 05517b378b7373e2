"""The steps of `speechpt manifest`: list the source, open each recording, label, split, write and report."""

import os

from speechpt.errors import UserError
from speechpt.prepare import summary
from speechpt.prepare.inputs import list_source
from speechpt.prepare.labels import clean_transcripts
from speechpt.prepare.options import Options, absolute, check_options
from speechpt.prepare.shards import pack
from speechpt.prepare.splits import choose_splits
from speechpt.prepare.survey import SLOW, Row, Survey, survey_recordings
from speechpt.prepare.writing import check_replaceable, warn_of_overlap, write_split
from speechpt.util.console import say
from speechpt.util.paths import Place, locate
from speechpt.util.text_files import make_folder


def write_manifests(options: Options) -> str:
    """Write the manifests, labels and shards. Return the summary to show."""
    check_options(options)
    dest = locate(options.dest)
    for split in [options.split] if options.split else ["train", "valid", "test"]:
        check_replaceable(dest / f"{split}.tsv")

    root, listing = list_source(options)
    survey = survey_recordings(root, listing, options)
    if options.cuts and any(entry.text for entry in listing.entries) and any(row.text is None for row in survey.rows):
        say("A clip that was cut from a longer one has no transcript.")
    removed = clean_transcripts(survey, options, from_a_list=bool(listing.kind))
    if not survey.rows:
        source = absolute(options.source)
        problem = f"found no usable audio in {source}. Check that path, --ext and --path-must-contain."
        raise UserError("\n".join([problem, *summary.describe_left_out(survey.left_out)]))

    splits = choose_splits(survey.rows, options)
    _write_splits(dest, splits, survey, options.pack)
    warn_of_overlap(dest, splits)
    if not options.split and "valid" not in splits:
        say("This wrote no valid split. Add one, or set dataset.disable_validation=true.")

    lines = summary.describe_splits(dest, splits, survey)
    lines += summary.describe_removed(removed) + summary.describe_left_out(survey.left_out)
    if report := summary.full_report(survey):
        file = dest / f"{options.split or 'train'}.report.txt"
        file.write(report.encode(errors="backslashreplace"))
        lines.append(f"{file} names them all")
    return "\n".join(lines)


def _write_splits(dest: Place, splits: dict[str, list[Row]], survey: Survey, packed: bool) -> None:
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
        write_split(dest, split, root, rows)
