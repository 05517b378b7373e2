"""Decide which clip each of a reviewer's corrections is for, and what label that clip then has."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from speechpt.errors import UserError
from speechpt.prepare.correction_files import (
    CORRECT,
    CORRECTIONS,
    DROP,
    KEEP,
    UNDO,
    ClipId,
    Correction,
    format_corrections,
    read_corrections,
    stored_corrections,
    text_digest,
)
from speechpt.text.letters import is_letter
from speechpt.text.markup import TAG
from speechpt.text.normalise import normalise
from speechpt.text.numbers import has_number
from speechpt.text.orthography import Orthography
from speechpt.text.vocabulary import WORD_END
from speechpt.util.console import count, say
from speechpt.util.paths import Place, locate

NO_SUCH_CLIP = "no listed clip has its audio: the recording or the clip's times have changed, or it is left out"
OTHER_TEXT = "the clip's transcript has changed since it was reviewed"
SEVERAL = "several clips have its audio and its transcript"
UNUSABLE = "its text has no word, or has a `|` or a number in digits"
_EVIDENCE = 2000  # labels that show how a typed text is to be normalised


class Labelled(NamedTuple):
    """A clip that a correction may be for."""

    id: ClipId
    name: str
    label: str
    by_model: bool = False
    source: str = ""  # the digest of the source's own text, if that is being read


class Verdict(NamedTuple):
    action: str
    label: str
    by_model: bool
    correction: Correction  # with all the labels that the clip has had


class Matches(NamedTuple):
    verdicts: dict[int, Verdict]  # by the clip's index
    unmatched: dict[Correction, str]  # with the reasons


def match(corrections: Sequence[Correction], clips: Sequence[Labelled], respelled: dict[str, str]) -> Matches:
    """Give each clip the latest correction that was made for its audio and for a label that it has had.

    `respelled` has the corrections' texts under the present orthography.
    """
    by_audio = defaultdict(list)
    for index, clip in enumerate(clips):
        by_audio[_audio_of(clip.id)].append(index)
    verdicts: dict[int, Verdict] = {}
    unmatched: dict[Correction, str] = {}
    latest: dict[tuple, Correction] = {}

    def fits(correction: Correction, index: int) -> bool:
        clip = clips[index]
        known = {text_digest(clip.label), *(verdicts[index].correction.labels if index in verdicts else ())}
        return (
            not known.isdisjoint(correction.labels)
            or respelled.get(correction.was) == clip.label
            or bool(clip.source and clip.source == correction.source)
            or (clip.by_model and correction.by_model)  # a person's text stands, whatever a new model writes
        )

    for correction in sorted(corrections, key=lambda x: x.time):
        own = correction.id
        same_audio = [x for x in by_audio[_audio_of(own)] if _may_be_channel(clips[x].id.channel, own.channel)]
        same_audio = [x for x in same_audio if f"{clips[x].id.path:016x}" not in correction.copies]
        copies = {f"{clips[x].id.path:016x}" for x in same_audio}
        same_audio = [x for x in same_audio if clips[x].id.path == own.path] or same_audio  # unless it has moved
        found = [x for x in same_audio if fits(correction, x)]
        found = [x for x in found if clips[x].name == correction.clip] or found
        if not found:
            unmatched[correction] = OTHER_TEXT if same_audio else NO_SUCH_CLIP
        elif len({clips[x].name for x in found}) > 1:
            unmatched[correction] = SEVERAL
        elif correction.action == CORRECT and not respelled.get(correction.now):
            unmatched[correction] = UNUSABLE
        else:
            copies = (copies - {f"{clips[found[0]].id.path:016x}"}).union(correction.copies)
            correction = correction._replace(copies=tuple(sorted(copies)))
            for index in found:
                verdicts[index] = _verdict(correction, clips[index], verdicts.get(index), respelled)
            latest[own] = correction
    is_current = (x for x in unmatched if x.id not in latest or latest[x.id].time < x.time)
    return Matches(verdicts, {x: unmatched[x] for x in is_current})


def _audio_of(clip: ClipId) -> tuple[int, int, int]:
    return clip.audio or clip.path, clip.start, clip.end


def _may_be_channel(one: int | None, other: int | None) -> bool:
    """A packed clip no longer shows which channel it was."""
    return None in (one, other) or one == other


def _verdict(correction: Correction, clip: Labelled, earlier: Verdict | None, respelled: dict[str, str]) -> Verdict:
    action, was = correction.action, correction.was
    seen = correction.labels | {text_digest(clip.label)} | (earlier.correction.labels if earlier else set())
    is_as_reviewed = bool(clip.source) and clip.source == correction.source and not correction.seen
    if action == CORRECT:
        label = respelled[correction.now]
    elif action == DROP or (action == UNDO and clip.by_model):
        label = clip.label
    elif clip.label in (was, respelled.get(was)) or (is_as_reviewed and not clip.by_model):
        seen -= {text_digest(was)}
        label = was = clip.label
    else:  # they saw an earlier correction, an edited line, or another model's text
        label = respelled.get(was) or was
    seen = (seen | {text_digest(label)}) - {text_digest(text) for text in (was, correction.now) if text}
    stored = correction._replace(was=was, seen=tuple(sorted(seen)), source=clip.source or correction.source)
    by_model = action == UNDO and (clip.by_model or correction.by_model)
    return Verdict(action, label, by_model, stored)


def respell(texts: Collection[str], labels: Sequence[str], orthography: Orthography | None) -> dict[str, str]:
    """Return typed texts in the case, signs and tags of these labels. One that cannot be a label becomes empty."""
    evidence = list(labels[:: 1 + len(labels) // _EVIDENCE])
    tags = {tag.lower(): tag for label in labels for tag in TAG.findall(label)}
    letters = "".join({letter for label in labels for letter in TAG.sub("", label)}).replace("ß", "")
    case = "upper" if letters.isupper() else "lower" if letters.islower() else "keep"
    if not orthography:
        signs = {x for x in letters if x.isdecimal() or not (is_letter(x) or x in " '")}
        orthography = Orthography(keep=tuple(sorted(signs)))
    rules = orthography if orthography.case != "auto" else replace(orthography, case=case)
    lines = normalise([*evidence, *texts], keep_tag=lambda tag: tags.get(tag.lower()), orthography=rules)[0]

    def is_usable(line: str) -> bool:
        return WORD_END not in line and (rules.raw or not has_number(TAG.sub("", line), rules.keep))

    return {text: line if is_usable(line) else "" for text, line in zip(texts, lines[len(evidence) :], strict=True)}


class Corrections:
    """Those of `--corrections` and those in the destination. Make it before the work, to refuse a bad file first."""

    def __init__(self, dest: Place, files: Sequence[str]) -> None:
        self._dest = dest
        self._stored = stored_corrections(dest)
        self._given = {name: read_corrections(locate(name)) for name in files}
        if empty := next((name for name, own in self._given.items() if not own), None):
            raise UserError(f"{empty} holds no correction. Keep, correct or drop a clip on the page, and save again.")
        stored = set(map(_identity, self._stored))
        self._new = [x for own in self._given.values() for x in own if _identity(x) not in stored]
        self.all = [*self._stored, *self._new]
        self._matches: Matches | None = None

    def apply(self, clips: Sequence[Labelled], orthography: Orthography | None) -> dict[int, Verdict]:
        """Return the verdicts by the clips' indices. Refuse a file of which nothing fits."""
        texts = dict.fromkeys(text for x in self.all for text in (x.was, x.now) if text)
        respelled = respell(texts, [clip.label for clip in clips], orthography)
        self._matches = verdicts, unmatched = match(self.all, clips, respelled)
        failed = unmatched.keys() & set(self._new)
        for name, own in self._given.items():
            if failed.issuperset(own):
                raise UserError(
                    f"no correction of {name} fits this corpus, so nothing is changed. For {_name(own[0])}, "
                    f"{unmatched[own[0]]}. Check that it is this corpus's file, and give the options that listed it."
                )
        typed = ((x.correction.now, x.label) for x in verdicts.values() if x.action == CORRECT)
        if changed := [(old, new) for old, new in typed if old.casefold().split() != new.casefold().split()]:
            old, new = (text[:100] for text in changed[0])
            say(f"The orthography respells {count(len(changed), 'correction')}, such as {old!r} as {new!r}.")
        return verdicts

    def files(self, is_packed: bool) -> dict[str, bytes]:
        """Return the file to keep, which also has those that did not fit. Call it with the destination locked."""
        if not self.all:
            return {}
        verdicts, unmatched = self._matches or Matches({}, dict.fromkeys(self.all, NO_SUCH_CLIP))
        read = set(self._stored)
        added_meanwhile = [x for x in stored_corrections(self._dest) if x not in read]
        kept = {_identity(x): x for x in (*unmatched, *added_meanwhile, *(x.correction for x in verdicts.values()))}
        return {CORRECTIONS: format_corrections(sorted(kept.values(), key=lambda x: x.time), is_packed)}

    def describe(self, written: Collection[str] | None = None) -> list[str]:
        """Return the summary's lines, which name the corrections that did not fit.

        A stored one is named only when the corpus is listed again, and not if its split is left as it was.
        """
        if not self._matches:
            return []
        verdicts, unmatched = self._matches
        actions = [verdict.action for verdict in verdicts.values()]
        done = f"{actions.count(CORRECT):,} corrected, {actions.count(KEEP):,} kept, {actions.count(DROP):,} dropped"
        lines = [f"Reviewed clips, which {self._dest / CORRECTIONS} remembers: {done}"]
        new = set(self._new)
        named: dict[str, dict[str, None]] = defaultdict(dict)
        for x, reason in unmatched.items():
            is_elsewhere = written is None or (x.part not in written and (self._dest / f"{x.part}.tsv").exists())
            if x in new or not (is_elsewhere or x.action == UNDO):
                named[reason][_name(x)] = None
        for reason, names in named.items():
            lines.append(f"Warning: {count(len(names), 'correction')} not applied, because {reason}:")
            lines += (f"  {name}" for name in names)
        if named:
            lines.append(f"Review those clips again, or delete their lines from {CORRECTIONS}")
        return lines


def _identity(correction: Correction) -> tuple:
    """Return what a stored correction shares with the line that it was made from."""
    return correction.id, correction.time, correction.action, correction.now


def _name(correction: Correction) -> str:
    text = correction.now or correction.was
    clip = correction.clip if correction.clip.isprintable() else ascii(correction.clip)
    return f"{clip or correction.id} ({correction.action}{f' {text[:40]!r}' * bool(text)})"
