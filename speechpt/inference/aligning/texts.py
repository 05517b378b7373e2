"""Find and read each recording's text."""

import os
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

from speechpt.audio.scan import extension
from speechpt.errors import UserError
from speechpt.inference.inputs import Inputs
from speechpt.prepare.importers.locating import stem_of
from speechpt.prepare.importers.notation import has_words, join_lines
from speechpt.prepare.importers.tiers import TierChoice, utterances
from speechpt.prepare.importers.transcripts import NOT_READ, PLAIN, TABLES, TIMED, read_transcript
from speechpt.text.timed import LONGEST_UTTERANCE
from speechpt.util.ledger import Ledger
from speechpt.util.paths import Place
from speechpt.util.text_files import read_text

MOST_CHARACTERS = 5_000_000  # of one text, which is about 100 hours of speech


class Text(NamedTuple):
    path: Path
    lines: list[str]


def read_texts(inputs: Inputs, given: Path | None, for_training: bool) -> dict[int, Text]:
    """Return each row's text: the one that is `given`, or the file beside it. A row without one is a failure."""
    if given and len(inputs.clips) > 1:
        raise UserError(
            f"--text is one recording's text, and there are {len(inputs.clips):,}. Leave it out, and put each text "
            "beside its recording, as story.txt beside story.wav."
        )
    texts, beside, ledger = {}, cache(_texts_in), cache(lambda folder: Ledger(Place(folder)))
    for row, clip in enumerate(inputs.clips):
        try:
            path = given or _only(
                clip.file, [] if "://" in clip.file else beside(Path(clip.file).parent)[stem_of(clip.file)]
            )
            texts[row] = text = Text(path, _lines(path))
            folder, name = os.path.split(os.path.realpath(text.path))
            if for_training and ledger(folder).is_by_model(name):
                raise UserError(
                    f"a model wrote {path}, and nobody has corrected it, so it is no label. Correct it, or use "
                    "`speechpt label`."
                )
        except UserError as error:
            if len(inputs.clips) == 1:
                raise
            texts.pop(row, None)
            inputs.refuse(row, str(error).rstrip("."))
    if not texts:
        raise UserError("no recording has a text that can be used, as said above.")
    return texts


def without_texts(paths: list[str]) -> list[str]:
    """Leave out the texts that a pattern such as `folder/*` names with their recordings, and refuse any other."""
    texts = [path for path in paths if extension(path) in (*PLAIN, *TIMED) and os.path.isfile(path)]
    audio = [path for path in paths if path not in texts]
    recordings = {(Path(path).parent, stem_of(path)) for path in audio}
    for path in texts:
        if (Path(path).parent, stem_of(os.path.splitext(path)[0])) not in recordings:
            raise UserError(f"{path} is a text, and not a recording. Name its recording, and give it as --text {path}.")
    return audio


def _texts_in(folder: Path) -> dict[str, list[Path]]:
    """Return a folder's `a.txt`, `a.wav.txt` and texts of other formats, by the recording's name."""
    found = defaultdict(list)
    for name in sorted(os.listdir(folder)):
        if extension(name) in (*PLAIN, *TIMED, *NOT_READ):
            found[stem_of(os.path.splitext(name)[0])].append(folder / name)
    return found


def _only(recording: str, beside: list[Path]) -> Path:
    """Only plain text is taken unasked, since a timed file beside a recording may be an earlier result."""
    if not (files := [file for file in beside if extension(file.name) in PLAIN]):
        fix = f"Put it beside it as {Path(recording).stem}.txt, or give --text FILE"
        if timed := [file for file in beside if extension(file.name) in TIMED]:
            fix = f"To align the words of {timed[0].name}, name it with --text; `speechpt manifest` uses its own times"
        elif beside:
            fix = f"{beside[0].name} is in a format that is not read: {NOT_READ[extension(beside[0].name)]}"
        raise UserError(f"{recording} has no text. {fix}.")
    if len(files) > 1:
        raise UserError(f"both {files[0]} and {files[1]} are beside {recording}. Keep one, or give --text FILE.")
    return files[0]


def _lines(path: Path) -> list[str]:
    """Return a plain text's lines, or the words of each cue or annotation without their times."""
    if not path.is_file():
        raise UserError(
            f"{path} is not a file. Give --text a text file, with the words in the order that they are said."
        )
    content = read_transcript(path)
    if not isinstance(content, str):
        tiers = TierChoice({path.name: content}, None).taken(path.name)
        timed = [x for tier in tiers for x in utterances(tier, content, LONGEST_UTTERANCE) if not x.is_draft]
        timed.sort(key=lambda x: x.start)
        lines = [join_lines(x.text.split("\n")) for x in timed]
    elif extension(path.name) in TABLES and not content:
        raise UserError(f"{path} is not a table or JSON with times and text. Save the words alone as a .txt file.")
    else:
        lines = _in_their_places(content.split("\n"), read_text(path).split("\n"))
    if not any(map(has_words, lines)):
        raise UserError(f"{path} has no words. Write what is said in it, best with a sentence on each line.")
    if sum(map(len, lines)) > MOST_CHARACTERS:
        raise UserError(f"{path} has over {MOST_CHARACTERS:,} characters. Give only this recording's text.")
    return lines


def _in_their_places(kept: list[str], whole: list[str]) -> list[str]:
    """Put back empty lines for those of `whole` that had no words, or only a time, so that lines keep their numbers."""
    lines, taken = [], 0
    for line in whole:
        is_next = taken < len(kept) and line.rstrip().endswith(kept[taken])
        lines.append(kept[taken] if is_next else "")
        taken += is_next
    return lines if taken == len(kept) else kept
