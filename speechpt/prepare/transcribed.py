"""Settle what is known of each clip besides its audio: its speaker, and whether the corpus is a labelled one."""

import re
from pathlib import Path

from speechpt.errors import UserError
from speechpt.prepare.importers.listing import Listing
from speechpt.prepare.inputs import name_under
from speechpt.prepare.options import Options
from speechpt.prepare.survey import Survey
from speechpt.util.console import count, say, some

_FEWEST_LABELLED = 0.1  # of the clips. With fewer, the corpus may as well be meant for pretraining.


def name_speakers(root: Path, listing: Listing, pattern: str) -> None:
    """Apply `--speaker-pattern` to each file's name, or else its path. The group `speaker`, or the first, counts."""
    search = re.compile(pattern).search
    unmatched = []
    for n, entry in enumerate(listing.entries):
        path = entry.place if listing.packed else name_under(root, entry.path)
        texts = [path, f"{root.name}/{path}"] if "/" in pattern else [path.rpartition("/")[2], path]
        match = next(filter(None, map(search, texts)), None)
        if speaker := match and (match.groupdict().get("speaker") or next(filter(None, match.groups()), match[0])):
            listing.entries[n] = entry._replace(speaker=speaker)
        else:
            unmatched.append(path)
    names = list(dict.fromkeys(unmatched))
    if unmatched and len(unmatched) == len(listing.entries):
        raise UserError(f"--speaker-pattern {pattern!r} matches no recording, such as {names[0]!r}. Correct it.")
    if unmatched:
        say(f"Warning: --speaker-pattern finds no speaker for {count(len(names), 'recording')}: {some(names)}.")


def keep_labelled_or_none(survey: Survey, options: Options, from_a_list: bool) -> None:
    """Leave out the rows with no transcript, unless the audio is being cut for pretraining. Then drop the labels."""
    labelled, missing = ([row for row in survey.rows if bool(row.text) == has] for has in (True, False))
    if not missing or not (labelled or options.labelled_only):
        return
    share = f"{count(len(missing), 'clip')} of {len(survey.rows):,}"
    problem = f"there is no transcript for {share}, such as {missing[0].clip.name}"
    if not options.labelled_only:
        if options.cuts and len(missing) > (0.5 if from_a_list else 0.1) * len(survey.rows):
            say(f"Warning: writing no labels, because {problem}. --labelled-only leaves those out.")
            survey.rows = [row._replace(text=None, by_model=False) for row in survey.rows]
            return
        if len(labelled) < _FEWEST_LABELLED * len(survey.rows):
            raise UserError(
                f"{problem}. To fine-tune on the others, add --labelled-only. To pretrain on them all, add --no-labels."
            )
        if (samples := sum(row.samples for row in missing)) > sum(row.samples for row in labelled) / 10:
            say(
                f"Warning: {problem}, so {samples / sum(row.samples for row in survey.rows):.0%} of the audio is left "
                "out. To pretrain on everything, list it in another folder too: --no-labels --dest unlabelled."
            )
    survey.left_out["it has no transcript"] += (row.clip.name for row in missing)
    survey.rows = labelled
