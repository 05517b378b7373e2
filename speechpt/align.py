"""Align long recordings with their texts: into manifests of labelled clips, or as JSON, subtitles or annotations."""

import argparse
import sys
from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speechpt import manifest
from speechpt.cli.args import add_checkpoint_flags, new_parser, run_command
from speechpt.cli.calls import as_list, call
from speechpt.cli.formats import add_format_flags, format_from_flags
from speechpt.cli.jobs import add_job_flags, open_job, start
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.data.orthographies import is_proposal
from speechpt.errors import UserError, without_secrets
from speechpt.inference.formats import ANNOTATIONS, SUBTITLES, SUFFIXES, Format, deliver, json_line
from speechpt.inference.inputs import Inputs
from speechpt.text.orthography import ORTHOGRAPHY, Orthography, format_orthography, orthography_in, read_orthography
from speechpt.util.console import count, say
from speechpt.util.ledger import Ledger
from speechpt.util.outputs import Outputs, check_destination
from speechpt.util.paths import Place, locate
from speechpt.util.text_files import user_path

if TYPE_CHECKING:
    from speechpt.inference.aligning.aligner import Aligner
    from speechpt.inference.aligning.lines import Aligned
    from speechpt.inference.job import Job

__all__ = ["run"]
_Path = str | PathLike[str]
_Results = dict[int, list["Aligned"]]  # by row

EXAMPLES = [
    "facebook/wav2vec2-base-960h story.mp3 --text story.txt",
    "runs/finetune_auto recordings --dest aligned",
    "runs/finetune_auto recordings --format eaf --dest recordings",
]
DEFAULT_DEST = Path("aligned")


def run(
    checkpoint: _Path, audio: _Path | Iterable[_Path], dest: _Path | None = None, **options: Any
) -> list[dict[str, Any]]:
    """Return each line, as `--format json` prints it. With `dest`, also write the manifests there.

    `options` are the command's flags, as in `text="story.txt"`.
    """
    if "format" in options:
        raise UserError("align.run returns the lines, and with dest writes manifests. The command has other formats.")

    def action(args: argparse.Namespace) -> list[dict[str, Any]]:
        job, aligner, results = _align(args, lambda job, aligner, *_: dict(_aligned(job, aligner)))
        lines = ((job.inputs.clips[row].name, line) for row in sorted(results) for line in results[row])
        from speechpt.inference.aligning.reports import as_json

        return [as_json(without_secrets(path), line, aligner.frame_seconds) for path, line in lines]

    options |= {"dest": dest, "format": "manifest" if dest else "json"}
    return call(_parser(), action, [checkpoint, *as_list(audio)], options)


def main(argv: list[str] | None = None) -> int:
    def command(args: argparse.Namespace) -> int:
        _align(args, _write_each)
        return 0

    return run_command(_parser(), command, argv)


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("align", __doc__, EXAMPLES)
    add_checkpoint_flags(parser)
    add = parser.add_argument
    add("audio", nargs="+", help="audio files, or folders of them")
    add("--text", type=user_path, metavar="FILE", help="one recording's text; default: the .txt file beside each")
    add(
        "--format", choices=("manifest", "json", *SUBTITLES, *ANNOTATIONS), default="manifest", help="default: manifest"
    )
    add("--dest", type=user_path, metavar="DIR", help=f"default: {DEFAULT_DEST} for manifests, and otherwise stdout")
    add("--split", metavar="NAME", help="put every clip in this one split")
    add(
        "--orthography",
        metavar="FILE",
        help="the spelling rules; default: the model's, or else proposed from the texts",
    )
    add_format_flags(parser)
    add_job_flags(parser)
    return parser


def _align(
    args: argparse.Namespace, give: Callable[["Job", "Aligner", Format, Path | None], _Results]
) -> tuple["Job", "Aligner", _Results]:
    """`give` takes over for every format but manifests."""
    start(args)
    from speechpt.inference.aligning.corpus import check_folder
    from speechpt.inference.aligning.texts import read_texts, without_texts

    form, for_training = format_from_flags(args, args.format), args.format == "manifest"
    dest = args.dest or (DEFAULT_DEST if for_training else None)
    if args.split is not None and not (for_training and args.split.replace("-", "_").isidentifier()):
        raise UserError(f"--split {args.split!r} must be a plain name, such as test, and is only for manifests.")
    if dest:
        check_destination(Place(str(dest)), "--dest")
    if dest and for_training:
        check_folder(dest)
        if url := next((x for x in args.audio if "://" in x), None):
            raise UserError(f"{url} is a URL, which these manifests cannot list. Mount it, or copy it to a disk.")
    own_rules = _own_orthography(args.orthography, dest if for_training else None)
    inputs = Inputs.of_files(without_texts(args.audio))
    form.check_destination(inputs, dest)
    texts = read_texts(inputs, args.text, for_training)

    from speechpt.inference.aligning.aligner import Aligner
    from speechpt.text.proposal import propose

    job = open_job(args, inputs)
    with job.ranks.sync_errors():
        given = own_rules or job.model.require_vocabulary().orthography
        if not given and dest and for_training and (earlier := orthography_in(Place(str(dest)))):
            given = None if is_proposal(Place(str(dest))) else earlier
        orthography = given or propose([line for text in texts.values() for line in text.lines])
    aligner = Aligner(job, texts, job.ranks.gather(orthography)[0], dest)
    if dest and for_training:
        results = _write_manifests(job, aligner, dest, args.split, given)
    else:
        results = give(job, aligner, form, dest)
    inputs.check_all_were_read()
    return job, aligner, results


def _own_orthography(flag: str | None, dest: Path | None) -> Orthography | None:
    """Return the rules that the user has named, or has written or edited in the destination."""
    if flag:
        return read_orthography(locate(flag))
    folder = dest and Place(str(dest))
    return orthography_in(folder) if folder and not Ledger(folder).untouched(ORTHOGRAPHY) else None


def _aligned(job: "Job", aligner: "Aligner") -> Iterable[tuple[int, list["Aligned"]]]:
    from speechpt.inference.aligning.reports import summary

    job.announce("Aligning", "recording")
    for row, lines in aligner.results():
        say(summary(job.inputs.clips[row].name, lines, aligner.frame_seconds))
        yield row, lines
    if aligner.romanised:
        say(aligner.describe_romanised())


def _write_each(job: "Job", aligner: "Aligner", form: Format, dest: Path | None) -> _Results:
    """Print or write each result as it comes, and keep none."""
    from speechpt.inference.aligning.reports import as_json, as_timed_text

    inputs, files = job.inputs, None
    if dest:
        texts = list(map(aligner.made_from, range(len(inputs.clips))))
        files, finished = job.result_files(dest, SUFFIXES[form.kind], "align", *form.options(), besides_audio=texts)
        if finished:
            say(f"Skipping {count(len(finished), 'recording')} whose alignment by this model and text is in {dest}.")
    for row, lines in _aligned(job, aligner):
        if not job.ranks.leader:
            continue
        if form.kind == "json":
            path = without_secrets(inputs.clips[row].name)
            result = "".join(json_line(as_json(path, line, aligner.frame_seconds), bool(files)) for line in lines)
        else:
            text = as_timed_text(lines, aligner.frame_seconds, inputs.lengths[row] / SAMPLE_RATE)
            result = form.timed_text(text, inputs, row, files)
        deliver(result, inputs, row, files, is_utf8=form.kind in ANNOTATIONS)
    return {}


def _write_manifests(
    job: "Job", aligner: "Aligner", dest: Path, split: str | None, rules: Orthography | None
) -> _Results:
    """List the clips, and hand that list to `speechpt manifest`, which draws the splits and writes the labels."""
    from speechpt.inference.aligning.corpus import write_clips

    if results := aligner.finished():
        say(f"Going on from {count(len(results), 'recording')} already aligned in {dest}.")
    results |= dict(_aligned(job, aligner))
    with job.ranks.sync_errors():
        if job.ranks.leader and results:
            clips = write_clips(dest, split, job.inputs, results, aligner.frame_seconds, job.model.corpora())
            if rules and (rules != orthography_in(Place(str(dest))) or is_proposal(Place(str(dest)))):
                Outputs(Place(str(dest))).write({ORTHOGRAPHY: [format_orthography(rules).encode()]})
            print(without_secrets(manifest.run(clips.absolute(), dest, split=split)["summary"]))
    return results


if __name__ == "__main__":
    sys.exit(main())
